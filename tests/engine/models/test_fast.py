"""The parts of the fast model."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from networks import made_up_patch
from sklearn.linear_model import LogisticRegression
from torch.nn import functional
from torch.testing import assert_close

from engine.data.source import MarkedPatch
from engine.geo.patch import TURNS, Patch, turned, turned_places
from engine.geo.sensor import Sensor
from engine.models.fast import solvers
from engine.models.fast.cached import Samples
from engine.models.fast.imputation import BandImputer
from engine.models.fast.scales import WEIGHTS, choose_scales
from engine.models.fast.training import FastTrainer
from engine.models.fast.trunk import Trunk
from engine.models.layers.backbone import pretrained
from engine.models.layers.smoothing import smooth_along_colour
from engine.models.trainer import JobSummary

SEEDS = st.integers(0, 10_000)


@pytest.fixture(autouse=True, scope="module")
def single_precision():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("engine.runtime.device.cpu_has_bfloat16", lambda: False)
        yield


def marked(patch, rng, count=40, turn=0):
    rows, columns = rng.integers(len(patch.valid), size=(2, count))
    classes = np.full(count, patch.label)
    places = np.column_stack([classes, rows, columns])
    return MarkedPatch(patch, rows, columns, classes, classes, places, np.arange(count) % 2 * turn)


def fitted(sensor, widths):
    rng = np.random.default_rng(0)
    trainer = FastTrainer(JobSummary(sensor, np.median(widths), widths), len(widths))
    trainer.load_pretrained(None)
    patches = [made_up_patch(sensor, 96, k, rng) for k in range(len(widths))]
    pixels = np.hstack([patch.pixels[:, :16].reshape(sensor.channels, -1) for patch in patches]).T
    trainer.predictor.preprocessor.fit(pixels, np.arange(len(pixels)) // 8)
    samples = trainer.sample(marked(patch, rng, turn=3) for patch in patches)
    trainer.fit(samples, samples, 1e4, rng)
    return trainer, samples


def tile_logits(predictor, patch):
    with torch.no_grad():
        return predictor.predict_tile(predictor.band_reducer()(patch)).logits


CASES = [
    (Sensor(3), (5, 5, 5)),
    (Sensor(1), (9, 50, 50)),
    (Sensor(5, 1), (40, 40, 90)),
    (Sensor(3), (150, 150, 600)),
    (Sensor(0, 1), (20, 20, 20)),
    (Sensor(40, 2), (3, 3, 4)),
    (Sensor(40), (3, 25, 25)),
]


@pytest.mark.parametrize(("sensor", "widths"), CASES, ids=lambda value: str(value)[:30])
def test_a_cell_scores_the_same_in_any_tile_or_strip(sensor, widths, monkeypatch):
    predictor = fitted(sensor, widths)[0].predictor
    layout, rng = predictor.layout, np.random.default_rng(1)
    patch = made_up_patch(sensor, 2 * (layout.halo + 2 * layout.step), 1, rng)
    patch.valid[: layout.halo + 5, : layout.halo + 9] = False
    wide = tile_logits(predictor, patch)
    for module in ("fast.bands", "fast.trunk", "fast.features", "fast.dense", "layers.smoothing"):
        whole = lambda function, layers, *_: list(function(*layers))  # noqa: E731
        monkeypatch.setattr(f"engine.models.{module}.in_strips", whole)
    narrow = tile_logits(predictor, patch.crop(patch.box.grown(-layout.step)))
    inset = layout.step // layout.cell
    assert narrow.shape == (1, len(widths), 2 * inset, 2 * inset)
    assert_close(narrow, wide[..., inset:-inset, inset:-inset], atol=2e-3, rtol=0)


@pytest.mark.parametrize(("sensor", "widths"), [CASES[0], CASES[5]], ids=["photo", "cube"])
def test_the_classifiers_learn_from_the_features_that_the_map_gives_them(sensor, widths):
    trainer, _ = fitted(sensor, widths)
    predictor, rng = trainer.predictor, np.random.default_rng(1)
    patch = made_up_patch(sensor, 64, 1, rng)
    marks = marked(patch, rng)
    network = predictor.network
    mapped = predictor.predict(predictor.preprocessor.encode([patch])).logits[0]
    at_places = network.classify_places(trainer.sample([marks]).features) + network.log_shares
    # Interpolating in two steps differs a little from doing it in one.
    assert_close(at_places, mapped[:, marks.rows, marks.columns].T, atol=0.3, rtol=0)


def test_a_refit_forgets_the_earlier_labels():
    trainer, samples = fitted(*CASES[2])
    fresh = copy.deepcopy(trainer)

    def state(trainer, samples):
        trainer.fit(samples, samples, 1e4, np.random.default_rng(0))
        return copy.deepcopy(trainer.predictor.state_dict())

    wrong = state(trainer, samples._replace(classes=(samples.classes + 1) % 3))
    right = state(trainer, samples)
    assert_close(right, state(fresh, samples), atol=0, rtol=0)
    assert not torch.allclose(
        right["network.regression.weight"], wrong["network.regression.weight"]
    )


def test_a_context_that_judges_no_classes_costs_no_margin():
    unused, used = (fitted(Sensor(3), (9, width, 50))[0].predictor for width in (9, 50))
    assert unused.config.contexts == used.config.contexts == 3
    assert unused.layout.halo < used.layout.halo
    patch = made_up_patch(Sensor(3), 2 * unused.layout.halo + 96, 1, np.random.default_rng(1))
    inner = tile_logits(unused, patch.crop(patch.box.grown(-32)))
    assert_close(inner, tile_logits(unused, patch)[..., 16:-16, 16:-16], atol=2e-3, rtol=0)


def test_context_never_outvotes_a_class_with_narrow_labels():
    trainer, samples = fitted(Sensor(3), (9, 50, 50))
    network = trainer.predictor.network
    for context in network.contexts:
        context.judged[:] = torch.tensor([False, True, True])
    logits = network.classify_places(samples.features)
    for context in network.contexts:
        context.judged[:] = False
    local = network.classify_places(samples.features)
    assert_close(logits[:, 0] - logits[:, 1:].amax(dim=1), local[:, 0] - local[:, 1:].amax(dim=1))
    assert not torch.allclose(logits[:, 1], local[:, 1], atol=0.01)


@pytest.mark.parametrize(("sensor", "widths"), [CASES[0], CASES[3], CASES[5]], ids=str)
def test_both_routes_give_the_same_scores(sensor, widths):
    predictor = fitted(sensor, widths)[0].predictor
    layout = predictor.layout
    patch = made_up_patch(sensor, 2 * (layout.halo + layout.step), 1, np.random.default_rng(1))
    with torch.no_grad():
        by_window = predictor.predict_tile_by_window(patch).logits
    assert_close(by_window, tile_logits(predictor, patch), atol=2e-3, rtol=0)


@given(SEEDS, st.sampled_from([6, 60]))
def test_lost_bands_follow_the_brightness_and_colour_of_the_others(seed, bands):
    rng = np.random.default_rng(seed)
    materials = 1000 + 500 * np.cos(np.outer([1, 4], np.linspace(0, 3, bands)))
    spectra = (rng.uniform(0.1, 1, (400, 2)) @ materials).astype(np.float32)
    imputer = BandImputer(bands)
    imputer.fit(spectra)
    whole = torch.from_numpy(spectra.T.reshape(1, bands, 20, 20))
    holed = whole.clone()
    holed[:, : bands // 4] = holed[:, -1, rng.integers(20, size=5)] = torch.nan
    assert_close(imputer(holed), whole, rtol=0.1, atol=20)
    assert holed.isnan().any()


@pytest.mark.parametrize(
    ("sensor", "widths", "cell", "passes"),
    [
        (Sensor(3), (5, 5), 1, 0),
        (Sensor(3), (9, 300), 2, 0),
        (Sensor(3), (40, 90), 4, 2),
        (Sensor(3, pixel_size=(0.012, 0.012)), (150, 600), 8, 3),
        (Sensor(10, pixel_size=(10, 10)), (150, 600), 1, 3),
        (Sensor(200), (4, 4), 1, 0),
    ],
)
def test_the_narrowest_labels_set_the_cell_and_the_smoothing(sensor, widths, cell, passes):
    config = choose_scales(sensor, widths)
    assert (config.cell * config.shrink, config.passes) == (cell, passes)


@given(st.integers(0, 300), st.lists(st.floats(0.1, 5000), min_size=2, max_size=9))
def test_any_labels_get_scales_that_a_model_file_may_hold(bands, widths):
    config = choose_scales(Sensor(bands, 1), widths)
    assert config.cell * config.shrink <= max(1, min(widths) / 3)
    assert config.halo(config.contexts) % 16 == 0


@given(SEEDS, st.integers(0, TURNS - 1))
def test_a_place_turns_with_its_pixel(seed, turn):
    rng = np.random.default_rng(seed)
    values, (row, column) = rng.random((6, 10)), rng.integers((6, 10))
    place = 2 * (np.array([[column, row]]) + 0.5) / (10, 6) - 1
    seen = turned(values, turn)
    x, y = ((turned_places(place, turn)[0] + 1) / 2 * seen.shape[::-1]).astype(int)
    assert seen[y, x] == values[row, column]


@torch.no_grad()
def test_the_folded_trunk_matches_mobilenet_before_its_first_gate():
    trunk, source, photo = Trunk(1), pretrained(WEIGHTS, None).eval(), torch.rand(1, 3, 64, 64)
    trunk.load_pretrained(source.state_dict())
    mean, std = (torch.tensor(source.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    moved = functional.pad((photo - mean) / std, (-1, 1, -1, 1))
    hidden = source.blocks[1][0](source.blocks[0](source.bn1(source.conv_stem(moved))))
    block = source.blocks[1][1]
    wide = block.bn2(block.conv_dw(block.bn1(block.conv_pw(hidden))))
    assert_close(trunk(photo)[0][:, 16:], wide, atol=2e-3, rtol=1e-3)


def test_the_regression_is_scikit_learns():
    rng = np.random.default_rng(0)
    classes = np.arange(300) % 3
    values = (rng.normal(size=(300, 6)) + classes[:, None]) @ rng.normal(size=(6, 6)) + 5
    rows = torch.tensor(values).float()
    layer = solvers.fit_regression(rows, torch.tensor(classes), torch.full((300,), 1 / 300))
    standard = (values - values.mean(axis=0)) / values.std(axis=0)
    reference = LogisticRegression(alpha=300 * solvers._REGRESSION_PENALTY).fit(standard, classes)
    found = functional.linear(rows, *layer).softmax(dim=1).detach().numpy()
    assert found == pytest.approx(reference.predict_proba(standard), abs=0.01)


def test_the_perceptron_learns_a_class_with_two_looks():
    rng = np.random.default_rng(0)
    corners = rng.integers(2, size=(400, 2))
    values = torch.tensor(corners + rng.normal(0, 0.1, (400, 2))).float()
    classes = torch.tensor(corners[:, 0] ^ corners[:, 1])
    hidden, output = torch.nn.Linear(2, 48), torch.nn.Linear(48, 2)
    solvers.fit_perceptron(hidden, output, values, classes, torch.full((400,), 1 / 400), rng)
    assert torch.equal(output(hidden(values).relu()).argmax(dim=1), classes)


def test_smoothing_removes_noise_but_stops_at_a_change_of_colour_and_at_a_gap():
    torch.manual_seed(0)
    step = (torch.arange(32) >= 13).float().expand(1, 1, 32, 32)
    noisy, cover = step + 0.2 * torch.randn(1, 1, 32, 32), torch.ones(1, 1, 32, 32)
    noisy[..., :8, :], cover[..., :8, :] = 99, 0
    errors = smooth_along_colour(noisy, step, cover, passes=2) - step
    assert float(errors[..., 8:, :].abs().max()) < 0.2


def test_validation_widens_the_context_of_small_labels_in_wide_stands():
    """Both classes are light and dark spots of 16 pixels. Only their mix tells them apart."""
    rng, sensor = np.random.default_rng(0), Sensor(3)
    trainer = FastTrainer(JobSummary(sensor, 8), 2)
    trainer.load_pretrained(None)
    trainer.predictor.preprocessor.fit(rng.uniform(60, 180, (99, 3)).astype("f4"), np.zeros(99))
    parts = []
    for label in range(30):
        spots = (rng.random((8, 8)) < (0.25, 0.75)[label % 2]).repeat(16, 0).repeat(16, 1)
        pixels = rng.normal(60 + 120 * spots, 5, (3, 128, 128)).astype(np.float32)
        rows, columns = rng.integers(52, 60, (2, 16))
        labels = np.full(16, label)
        places = np.column_stack([labels, rows, columns])
        patch = Patch(pixels, np.ones((128, 128), bool))
        marks = MarkedPatch(patch, rows, columns, labels % 2, labels, places, np.zeros(16, int))
        parts.append(trainer.sample([marks]))
    trainer.fit(Samples.join(parts), None, 30 * 64, rng)
    assert trainer.predictor.config.common_contexts == 0
    assert all(context.judged.all() for context in trainer.predictor.network.contexts[:2])
