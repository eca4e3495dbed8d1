"""PlantGraphNet's graph of superpixels, against slow and literal renderings."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from networks import made_up_patch, untrained
from support import mapped, read
from torch.testing import assert_close

from engine import api
from engine.geo.grid import Box
from engine.geo.sensor import Sensor
from engine.models.plantgraphnet.superpixels import Superpixels, assign
from engine.models.registry import choose_network
from engine.models.trainer import JobSummary

SIDE, ROWS, COLUMNS = 4, 3, 5
SEEDS = st.integers(0, 10_000)


def ground(seed):
    """Two windows of colours, and a cover with gaps."""
    torch.manual_seed(seed)
    colours = torch.randn(2, 3, SIDE * ROWS, SIDE * COLUMNS)
    cover = (torch.rand_like(colours[:, :1]) > 0.2).float()
    cover[0, :, :SIDE, :SIDE] = 0
    return colours, cover


@given(SEEDS)
def test_each_cell_joins_the_nearest_seed_with_data(seed):
    colours, cover = ground(seed)
    members, rng = assign(colours, cover, SIDE), np.random.default_rng(seed)
    for window, _, y, x in rng.choice(cover.nonzero().numpy(), 10):
        costs = {}
        for row, column in np.ndindex(ROWS, COLUMNS):
            block = (
                window,
                slice(None),
                *Box(row, column, row + 1, column + 1).in_pixels(SIDE).slices,
            )
            if cover[block].any() and max(abs(row - y // SIDE), abs(column - x // SIDE)) <= 1:
                mean = colours[block][:, cover[block][0] > 0].mean(dim=1)
                apart = np.hypot((y + 0.5) / SIDE - row - 0.5, (x + 0.5) / SIDE - column - 0.5)
                cost = (colours[window, :, y, x] - mean).square().mean() + 0.12 * apart**2
                costs[(window * ROWS + row) * COLUMNS + column] = cost
        assert members[window, 0, y, x] == min(costs, key=costs.get)


@given(SEEDS)
def test_a_node_has_the_moments_of_its_cells(seed):
    colours, cover = ground(seed)
    coarse = torch.randn(2, 2, SIDE * ROWS // 2, SIDE * COLUMNS // 2)
    nodes = Superpixels(assign(colours, cover, SIDE), cover, SIDE)
    means, squares = nodes.moments([colours, coarse])
    enlarged = coarse.repeat_interleave(2, 2).repeat_interleave(2, 3)
    cells = torch.cat([colours, enlarged], dim=1).movedim(1, -1)
    for node in nodes.members[cover > 0].unique():
        own = cells[((nodes.members == node) & (cover > 0))[:, 0]]
        assert_close([means[node], squares[node]], [own.mean(0), own.square().mean(0)])
        assert nodes.sizes[node] == len(own) / SIDE**2


@given(SEEDS, st.sampled_from([1, 2, 4]))
def test_a_message_is_the_mean_of_like_neighbours(seed, distance):
    colours, cover = ground(seed)
    nodes = Superpixels(assign(colours, cover, SIDE), cover, SIDE)
    looks, values = torch.randn(2, 2 * ROWS * COLUMNS, 4)
    found = nodes.edges(looks, distance, tolerance=0.7).pass_messages(values)
    numbers = np.arange(len(looks)).reshape(2, ROWS, COLUMNS)
    for (window, row, column), node in np.ndenumerate(numbers):
        near = itertools.product(*((at - distance, at, at + distance) for at in (row, column)))
        others = [numbers[window, y, x] for y, x in near if 0 <= y < ROWS and 0 <= x < COLUMNS]
        likeness = torch.exp(-(looks[others] - looks[node]).square().mean(dim=1) / 0.7)
        weights = likeness * nodes.sizes[others, 0]
        if nodes.sizes[node]:
            expected = weights @ values[others] / weights.sum()
            assert_close(found[node], expected, atol=1e-3, rtol=0)


@torch.no_grad()
def test_nothing_beyond_the_halo_reaches_a_cell():
    predictor = untrained("plantgraphnet-regions", count=1)[0].predictor
    predictor.network.reduce.axes.normal_()
    layout, rng = predictor.layout, np.random.default_rng(0)
    wide = made_up_patch(predictor.sensor, 3 * layout.step + 2 * layout.halo, 0, rng)
    cells = layout.step // layout.cell
    middle = predictor.predict_tile(wide).features[..., cells:-cells, cells:-cells]
    alone = predictor.predict_tile(wide.crop(wide.box.grown(-layout.step))).features
    assert middle.std(dim=(2, 3)).any()
    assert_close(alone, middle)


@pytest.mark.parametrize(
    ("choices", "network"),
    [
        ({}, "plantgraphnet-regions"),
        ({"graph": "regions"}, "plantgraphnet-regions"),
        ({"graph": "keypoints"}, "plantgraphnet"),
        ({"graph": "regions", "window": 150}, "plantgraphnet"),
        ({"backbone": "resnet18"}, "plantgraphnet"),
        ({"sensor": Sensor(200)}, "plantgraphnet"),
        ({"paper": True}, "plantgraphnet-paper"),
    ],
)
def test_options_that_describe_windows_choose_the_network_for_windows(choices, network):
    summary = JobSummary(**{"sensor": Sensor(3), "label_width": 50, **choices})
    assert choose_network("plantgraphnet", summary) == network


@pytest.mark.parametrize("part", ["graph", "image"])
def test_either_branch_maps_by_itself(part, site, tmp_path):
    inputs, out = {"image": site["image"]}, tmp_path / "m.calluna"
    api.train(**inputs, labels=site["labels"], model="plantgraphnet", without=part, out=out)
    found = mapped(out, tmp_path, **inputs)
    assert api.assess(map=tmp_path / "mapped.tif", reference=site["labels"])["macro_f1"] > 0.9
    assert np.array_equal(found > 0, read(site["map"]) > 0)
