"""Each kind of graph, against a small case worked out by hand."""

import numpy as np
import pytest
from support import read

from engine.graphs import BUILDERS, NODE_FEATURES, Picture
from engine.graphs.keypoints import Keypoints, detect, join_neighbours
from engine.graphs.pixels import pixel_graph
from engine.graphs.superpixels import join_boundaries, join_regions, segment

# 0 and 3 meet only at a corner, as do 1 and 2. 0 and 1 share two pixel sides.
IDS = np.array([[0, 1], [0, 1], [2, 3]])
COLOURS = np.array([[0, 0, 0], [30, 40, 0], [0, 0, 255], [30, 40, 120]], np.uint8)


def edges_of(graph):
    return dict(zip(map(tuple, graph.edges.T.tolist()), graph.weights.tolist(), strict=True))


def on_a_line(xs):
    return Keypoints(
        np.zeros((len(xs), 128), np.uint8),
        np.array([(x, 0) for x in xs], np.float32).reshape(-1, 2),
    )


def test_each_keypoint_hears_from_its_five_nearest():
    edges = edges_of(join_neighbours(on_a_line([0, 1, 2, 3, 4, 5, 100])))
    assert {source for source, target in edges if target == 6} == {1, 2, 3, 4, 5}
    assert {source for source, target in edges if target == 0} == {1, 2, 3, 4, 5}
    assert 6 not in {source for source, _ in edges}
    assert list(edges.values()) == [1.0] * 35


@pytest.mark.parametrize("count", [0, 1, 2, 4, 9])
def test_few_or_coincident_keypoints_never_link_to_themselves(count):
    edges = edges_of(join_neighbours(on_a_line([7] * count)))
    assert len(edges) == count * max(min(5, count - 1), 0)
    assert all(source != target for source, target in edges)


@pytest.mark.parametrize("quick", [True, False])
def test_a_keypoint_is_found_where_a_spot_is(quick):
    rows, columns = np.indices((80, 80)) + 0.5
    spot = 30 + 200 * np.exp(-((columns - 50) ** 2 + (rows - 24) ** 2) / 18)
    found = detect(
        Picture(np.dstack([spot] * 3).astype(np.uint8), np.ones((80, 80), bool)), quick=quick
    )
    assert found.positions[0] == pytest.approx((50, 24), abs=0.8)


def test_regions_are_joined_by_colour_distance_even_at_corners():
    graph = join_regions(COLOURS[IDS], IDS)
    assert len(edges_of(graph)) == 12
    assert edges_of(graph)[0, 1] == pytest.approx(50 / 255)
    assert edges_of(graph)[3, 0] == pytest.approx(130 / 255)
    assert graph.nodes[1].tolist() == [30, 40, 0, 0, 0, 0]
    assert graph.positions[1].tolist() == [1.5, 1.0]


def test_boundaries_are_joined_by_their_length():
    one_way = {(0, 1): 1.0, (0, 2): 0.5, (1, 3): 0.5, (2, 3): 0.5}
    assert edges_of(join_boundaries(COLOURS[IDS], IDS)) == one_way | {
        (b, a): w for (a, b), w in one_way.items()
    }


def test_superpixels_follow_colour_edges():
    rgb = np.zeros((60, 60, 3), np.uint8)
    rgb[:, 23:] = 200
    ids = segment(Picture(rgb, np.ones((60, 60), bool)), None)
    assert not set(ids[:, :23].ravel()) & set(ids[:, 23:].ravel())


def test_the_grid_joins_four_neighbours_and_skips_gaps():
    graph = pixel_graph(
        Picture(COLOURS.reshape(2, 2, 3), np.array([[True, True], [True, False]])), None
    )
    assert set(edges_of(graph)) == {(0, 1), (1, 0), (0, 2), (2, 0)}
    assert graph.nodes.tolist() == COLOURS[:3].tolist()


@pytest.mark.parametrize("kind", BUILDERS)
@pytest.mark.parametrize("most", [None, 36])
def test_real_texture_and_an_empty_picture(kind, most, heath):
    rgb = np.ascontiguousarray(read(heath.image)[:, :150, :150].transpose(1, 2, 0))
    graph = BUILDERS[kind](Picture(rgb, np.ones((150, 150), bool)), most)
    assert graph.nodes.shape[1] == NODE_FEATURES[kind]
    assert 1 < len(graph.nodes) == graph.edges.max() + 1 <= 1.5 * (most or 150**2)
    assert len(BUILDERS[kind](Picture(rgb, np.zeros((150, 150), bool)), most).nodes) == 0
