"""Each block of the papers' networks, against a slow and literal rendering of its equation."""

import itertools
import math

import numpy as np
import pytest
import torch
from networks import untrained
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torch.nn import functional
from torch.testing import assert_close

from engine.geo.sensor import Sensor
from engine.graphs import Graph
from engine.graphs.batching import collate_graphs
from engine.models.layers.discriminant import Discriminant
from engine.models.layers.neighbours import NeighbourVote
from engine.models.plantgraphnet.graph_branch import GraphBranch
from engine.models.spectral import cemanet, lightvit, plantvit
from engine.models.spectral.spectrum import Spectrum

CLOSE = {"atol": 2e-4, "rtol": 1e-4}


@pytest.fixture(autouse=True)
def _seeded_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def shaken(module):
    """Zero and identity starts would hide mistakes."""
    for parameter in module.parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    return module.eval()


def grid(*sizes):
    return itertools.product(*map(range, sizes))


@pytest.mark.parametrize("cell", [2, 4])
def test_aware_enhancement(cell):
    block, x = shaken(cemanet.AwareEnhancement(6, cell)), torch.randn(1, 6, 11, 11)
    padded, cells = functional.pad(x[0], (0, 1, 0, 1)), torch.empty(1, 6, 12 // cell, 12 // cell)
    for i, j in grid(12 // cell, 12 // cell):
        f = block.ffn(
            torch.stack([padded[:, i * cell + a, j * cell + b].mean() for a, b in grid(cell, cell)])
        )
        g = f * torch.sigmoid(f)
        cosine = g @ block.relevant / (g.norm() * block.relevant.norm())
        cells[0, :, i, j] = (min(max(cosine, 0), 1) * g) @ block.mix
    assert cells.any()
    assert_close(
        block(x), functional.interpolate(cells, 12, mode="bilinear")[..., :11, :11], **CLOSE
    )


def test_retention_sums_its_three_paths():
    block, x = (
        shaken(cemanet.Retention(6, serial=True, aware=True, layer_norm=True)),
        torch.randn(2, 6, 11, 11),
    )
    (local, wide), (a, b, c), point = block.aware, block.serial, block.point(x)
    assert (local.cell, wide.cell) == (2, 4)
    assert_close(block(x), local(point) + wide(point) + c(b(a(point))), **CLOSE)


def test_calibration_fusion():
    block, sources = shaken(cemanet.CalibrationFusion(4, 2)), list(torch.randn(2, 1, 4, 4, 5))
    predicted, joint = (
        block.predict(torch.cat(sources, 1))[0].reshape(2, 5, 4, 5),
        sources[0][0] + sources[1][0],
    )
    expected = torch.stack([channel * torch.sigmoid(channel.mean()) for channel in joint])
    for s, c, h, w in grid(2, 4, 4, 5):
        dw, dh = predicted[s, c // 2 * 2 : c // 2 * 2 + 2, h, w]
        moved = sum(
            sources[s][0, c, y, x] * max(0, 1 - abs(h + dh - y)) * max(0, 1 - abs(w + dw - x))
            for y, x in grid(4, 5)
        )
        expected[c, h, w] += (1 + torch.tanh(predicted[s, 4, h, w])) * moved
    assert_close(block(sources)[0], expected, **CLOSE)


@pytest.mark.parametrize("components", [2, 3, 30])
def test_the_spectral_stem_is_a_3d_convolution(components):
    stem, x = (
        shaken(cemanet.SpectralStem(components, 8, 6, layer_norm=True)),
        torch.randn(2, components, 11, 11),
    )
    assert_close(
        stem(x), stem.plane(stem.norm(stem.cube(x[:, None]).flatten(1, 2)).relu()), **CLOSE
    )


def test_involution():
    block, x, guide = (
        shaken(plantvit.Involution(16)),
        torch.randn(1, 8, 4, 5),
        torch.randn(1, 16, 4, 5),
    )
    first, _, second = block.kernels
    padded, expected = functional.pad(x[0], (1, 1, 1, 1)), torch.empty(8, 4, 5)
    for c, h, w in grid(8, 4, 5):
        hidden = (first.weight[..., 0, 0] @ guide[0, :, h, w] + first.bias).relu()
        kernel = (second.weight[..., 0, 0] @ hidden + second.bias).reshape(3, 3, 4)[..., c % 4]
        expected[c, h, w] = (kernel * padded[c, h : h + 3, w : w + 3]).sum()
    assert_close(block(x, guide)[0], expected, **CLOSE)


def test_the_published_extractor_is_relu_of_a_weighted_sum():
    network = shaken(untrained("plantvit", paper=True)[0].predictor.network)
    spectra, heights = torch.randn(1, 15, 3, 3), torch.randn(1, 1, 3, 3)
    expected = spectra[0, :, 1, 1]
    for layer, _ in network.spectra:
        expected = (layer.weight[..., 0, 0] @ expected + layer.bias).clamp(min=0)
    assert_close(network.spectra(spectra)[0, :, 1, 1], expected, **CLOSE)
    layer, _ = network.lidar
    expected = ((layer.weight * heights).sum(dim=(1, 2, 3)) + layer.bias).clamp(min=0)
    assert_close(network.lidar(heights)[0, :, 1, 1], expected, **CLOSE)


def test_every_linear_layer_of_plantgraphnet_starts_as_xavier_has_it():
    trainer, _ = untrained("plantgraphnet", count=3, paper=True, window=48, without=("image",))
    named = dict(trainer.predictor.network.named_parameters())
    matrices = [weight for weight in named.values() if weight.ndim == 2]
    assert len(matrices) == 3 * 3 + 2
    for weight in matrices:
        assert weight.abs().max() == pytest.approx(math.sqrt(6 / sum(weight.shape)), rel=0.02)
    assert not any(bias.any() for name, bias in named.items() if name.endswith("bias"))


@pytest.mark.parametrize("name", ["cemanet", "plantvit"])
def test_only_the_default_recipe_cuts_off_outliers(name):
    glint, valid = 1e4 * torch.randn(1, 21, 1, 1), torch.ones(1)
    for paper in (False, True):
        spectrum = untrained(name, paper=paper)[0].predictor.preprocessor.spectrum
        assert (spectrum(glint, valid).abs().max() > 8) == paper


def test_integrator():
    block, sources = shaken(plantvit.Integrator(6, 8, 2)), list(torch.randn(2, 1, 6, 4, 4))
    weights = block.shares.exp() / block.shares.exp().sum()
    expected = sum(
        w * norm(conv(x)).clamp(min=0)
        for w, (conv, norm, _), x in zip(weights, block.reduce, sources, strict=True)
    )
    assert_close(block(sources), expected, **CLOSE)


def attend(query, keys, values):
    """One query, two heads."""
    heads = []
    for q, k, v in zip(query.chunk(2), keys.chunk(2, 1), values.chunk(2, 1), strict=True):
        weights = torch.stack([(q @ key / math.sqrt(len(q))).exp() for key in k])
        heads.append(weights @ v / weights.sum())
    return torch.cat(heads)


def test_window_and_global_attention():
    block, x, overview = (
        shaken(lightvit.Attention(8, 2)),
        torch.randn(1, 8, 8, 8),
        torch.randn(1, 16, 8),
    )
    q, k, v = block.qkv(x[0]).chunk(3, -1)
    gathered = torch.stack(
        [attend(g, k.flatten(0, 1), v.flatten(0, 1)) for g in block.global_query(overview[0])]
    )
    updated, expected = block.global_norm(overview[0] + gathered), torch.empty(8, 8, 8)
    for i, j in grid(8, 8):
        window = np.s_[i // 4 * 4 : i // 4 * 4 + 4, j // 4 * 4 : j // 4 * 4 + 4]
        local = attend(q[i, j], k[window].flatten(0, 1), v[window].flatten(0, 1))
        expected[i, j] = block.out(local + attend(q[i, j], *block.global_kv(updated).chunk(2, -1)))
    assert_close([part[0] for part in block(x, overview)], [expected, updated], **CLOSE)


def test_gated_feed_forward():
    block, x = shaken(lightvit.GatedFeedForward(8, 4)), torch.randn(1, 2, 2, 8)
    rows = torch.stack([block.mlp(token) for token in x.reshape(4, 8)])
    whole = functional.gelu(block.whole(rows.mean(0)))
    gates = [
        block.token_gate(torch.cat([functional.gelu(block.each(row)), whole])).sigmoid()
        for row in rows
    ]
    assert_close(
        block(x).reshape(4, 8),
        rows * block.channel_gate(whole).sigmoid() * torch.stack(gates),
        **CLOSE,
    )


def test_the_published_transformer_has_post_norm_and_three_stages():
    model = lightvit.LightViT(8, 16, 96, 3, 2, published=True).eval()
    assert [stage.shape[1:] for stage in model(torch.randn(1, 8, 16, 16))] == [
        (96, 8, 8),
        (192, 4, 4),
        (384, 2, 2),
    ]
    assert [block.attention.heads for block in model.blocks] == [3, 3, 6, 6, 12, 12]
    block, z, overview = model.blocks[0], torch.randn(1, 8, 8, 96), torch.randn(1, 16, 96)
    middle = functional.layer_norm(z + block.attention(z, overview)[0], [96])
    assert_close(
        block(z, overview)[0],
        functional.layer_norm(middle + block.feed_forward(middle), [96]),
        **CLOSE,
    )


def ring(count):
    edges = np.array([np.arange(count), (np.arange(count) + 1) % max(count, 1)], np.int32)
    return Graph(
        np.random.default_rng(0).integers(255, size=(count, 5), dtype=np.uint8),
        np.zeros((count, 2)),
        edges,
        np.full(count, 0.5, np.float32),
    )


def test_graph_layers():
    branch, graph = shaken(GraphBranch(5, 6, published=True)), ring(4)
    hidden = torch.from_numpy(graph.nodes) / 255
    for layer, norm in zip(branch.layers, branch.norms, strict=True):
        heard = [
            layer.lin3(hidden[i]) + 0.5 * (layer.lin1(hidden[i - 1]) - layer.lin2(hidden[i]))
            for i in range(4)
        ]
        hidden = norm(torch.stack(heard)).relu()
    assert_close(branch(collate_graphs([ring(2), graph]))[1], branch.out(hidden.sum(0)), **CLOSE)


@pytest.mark.parametrize("sizes", [(0, 0), (0, 1), (0, 3)])
def test_a_graph_without_nodes_gives_zeros_under_batch_norm(sizes):
    embeddings = shaken(GraphBranch(5, 6, published=True)).train()(
        collate_graphs(list(map(ring, sizes)))
    )
    assert not embeddings[0].any()
    assert embeddings.isfinite().all()


def test_published_components_are_whitened_principal_ones():
    pixels = (
        np.random.default_rng(0).normal(size=(500, 6))
        @ np.random.default_rng(1).normal(size=(6, 6))
    ).astype(np.float32)
    spectrum = Spectrum(Sensor(6), 3, published=True, clamped=False)
    spectrum.fit(pixels, np.zeros(500, int))
    found = spectrum(torch.from_numpy(pixels)[..., None, None], torch.ones(1)).flatten(1)
    assert np.allclose(found.abs(), np.abs(PCA(3, whiten=True).fit_transform(pixels)), atol=0.01)


def test_the_discriminant_is_linear_discriminant_analysis():
    classes = np.arange(600) % 3
    values = (np.random.default_rng(0).normal(size=(600, 5)) + np.eye(5)[classes]).astype(
        np.float32
    )
    discriminant = Discriminant(5, 3, 0)
    discriminant.fit(values, classes, 1e-9)
    found = discriminant(torch.from_numpy(values)[..., None, None]).flatten(1).softmax(1)
    assert np.allclose(
        found,
        LinearDiscriminantAnalysis(solver="lsqr").fit(values, classes).predict_proba(values),
        atol=1e-3,
    )


def test_a_second_fit_of_the_spectrum_keeps_nothing_of_the_first():
    bright = np.random.default_rng(0).normal(9, 1, (300, 12)).astype(np.float32)
    refitted, fresh = (Spectrum(Sensor(12), 4, published=False, clamped=True) for _ in range(2))
    refitted.fit(bright, np.arange(300) % 2)
    for spectrum in (refitted, fresh):
        spectrum.fit(bright - 9, np.arange(300) % 2)  # too dark to be normalised
    assert_close(refitted.state_dict(), fresh.state_dict())


def test_the_nearest_example_wins_the_vote_and_is_saved_with_it():
    """No line parts these classes."""
    corners, classes = torch.tensor([[0.0, 0], [4, 4], [0, 4], [4, 0], [4, 1]]), [0, 0, 1, 1, 1]
    fitted, loaded = NeighbourVote(2, 2), NeighbourVote(2, 2)
    fitted.fit(corners, torch.tensor(classes))
    loaded.load_state_dict(fitted.state_dict())
    assert loaded(corners + 0.3).argmax(dim=1).tolist() == classes
    assert loaded(corners).isfinite().all()
    assert loaded(torch.tensor([[0.0, 2]])).exp().tolist() == [pytest.approx([0.5, 0.5])]
    with pytest.raises(ValueError, match="do not match"):
        loaded.load_state_dict(fitted.state_dict() | {"counts": torch.tensor([5, 0])})
