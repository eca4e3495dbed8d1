import numpy as np
import pytest
import shapely
from support import metres, read_features, sources, write_features, write_raster

from engine import api
from engine.annotation.outline import Click, Outliner
from engine.data.layers import layer_source
from engine.geo.colours import distinct_colours
from engine.geo.heath import HEATH
from engine.geo.imagery.stack import open_stack
from engine.geo.labels.files import read_drawn
from engine.geo.legend import make_legend
from engine.training.incremental import IncrementalLearner

COLOURS = {"moss": (60, 110, 50), "sand": (200, 190, 150), "pond": (30, 50, 120)}


@pytest.fixture(scope="module")
def stripes(tmp_path_factory):
    """Three stands of 60 m side by side, and labels of the first two."""
    folder = tmp_path_factory.mktemp("stripes")
    pixels = np.repeat(np.array(list(COLOURS.values())).T, 60, axis=1)[:, None].repeat(120, axis=1)
    noise = np.random.default_rng(0).normal(0, 6, pixels.shape)
    image = write_raster(folder / "image.tif", (pixels + noise).astype(np.uint8))
    shapes = [metres(x, y, x + 12, y + 12) for x in (20, 80) for y in (10, 90)]
    names = ["moss", "moss", "sand", "sand"]
    return image, write_features(folder / "labels.gpkg", shapes, {"class": names})


@pytest.fixture(scope="module", params=["by colour", pytest.param("model", marks=pytest.mark.slow)])
def outliner(request, stripes):
    with open_stack(stripes[0]) as stack:
        drawn, learner = read_drawn(stripes[1], None), IncrementalLearner(stack)
        learnt = learner.learn(learner.source_of(drawn)) if request.param == "model" else None
        yield Outliner(stack, 40, drawn, learnt)


def at(x, y, adds=True):
    return Click(shapely.Point(x, y), adds)


def test_an_outline_stops_at_a_class_that_has_no_label(outliner):
    shape = outliner.outline([at(100, 60)], "sand")
    left, _, right, _ = shape.bounds
    assert 56 <= left < right <= 124
    assert shape.area > 2500


def test_an_outline_never_covers_a_label_of_another_class(outliner):
    label = shapely.box(80, 10, 92, 22)
    assert outliner.outline([at(100, 30)], " SAND").intersection(label).area > 100
    assert outliner.outline([at(100, 30)], "moss").intersection(label).area == 0
    assert outliner.outline([at(86, 16)], "moss") is None


def test_clicks_add_and_remove_ground(outliner):
    alone = outliner.outline([at(30, 40)], "moss")
    added = outliner.outline([at(30, 40), at(150, 60)], "moss")
    assert added.contains(alone.buffer(-0.1))
    assert added.contains(shapely.Point(150, 60))
    removed = outliner.outline([at(30, 40), at(150, 60), at(160, 60, False)], "moss")
    assert removed.contains(alone.buffer(-0.1))
    assert not removed.contains(shapely.Point(165, 60))
    assert outliner.outline([at(30, 40), at(-5, 0, False), at(999, 0)], "moss").equals(alone)


def test_a_higher_tolerance_spreads_further(outliner):
    areas = [outliner.outline([at(30, 60)], "moss", share).area for share in (0.25, 1, 4)]
    assert areas == sorted(areas)
    assert areas[0] < areas[2]


@pytest.mark.slow
def test_points_of_two_classes_in_one_stand_share_it_and_keep_off_earlier_labels(heath, tmp_path):
    drawn, fields = read_features(heath.labels)
    out = tmp_path / "labels.gpkg"
    api.import_labels(image=heath.image, labels=heath.labels, out=out)
    x, y = read_features(heath.reference)[0][0].centroid.coords[0]
    points = shapely.points([(x - 0.3, y), (x + 0.3, y)])
    points = write_features(tmp_path / "p.gpkg", points, {"class": ["salix", "Pond"]})
    assert api.outline(**sources(heath), points=points, out=out)["outlined"] == 2
    shapes, found = read_features(out)
    assert len(shapes) == len(drawn) + 2
    for shape, name in zip(shapes[-2:], found["class"][-2:], strict=True):
        assert shape.intersection(shapely.union_all(shapes[found["class"] != name])).area < 1e-4
    assert list(found["class"][:-2]) == list(fields["class"])


def test_a_long_stroke_counts_as_narrow(stripes, tmp_path):
    strokes = [metres(x, 5, x + 2, 115) for x in (20, 80)]
    labels = write_features(tmp_path / "l.gpkg", strokes, {"class": ["moss", "sand"]})
    with open_stack(stripes[0]) as stack:
        assert max(layer_source(stack, read_drawn(labels, None)).class_widths) < 6


def test_a_label_layer_may_start_empty_and_grow(stripes, tmp_path):
    out = tmp_path / "labels.gpkg"
    assert api.annotate(image=stripes[0], empty=True, out=out)["classes"] == []
    assert api.annotate(classes=["mire"], out=out)["classes"] == ["mire"]


def test_each_new_class_gets_a_colour_that_is_unlike_the_others():
    taken = [entry.colour for entry in HEATH]
    for name in ["Trees", *"abcdefghi"]:
        colour = distinct_colours([name], taken)[name]
        levels = np.array([list(bytes.fromhex(one[1:])) for one in [colour, *taken]])
        assert np.linalg.norm(levels[1:] - levels[0], axis=1).min() > 35
        taken.append(colour)


def test_training_colours_plain_labels_as_the_panel_does():
    names = ["10", "9", "Water", "alder", "Birch", "open water"]
    legend = make_legend(names, "labels.gpkg")
    in_the_panel = distinct_colours(reversed(names))
    assert dict(zip(legend.names, legend.colours, strict=True)) == in_the_panel
    assert len(set(legend.colours)) == len(names)
    assert in_the_panel["open water"] == "#3b7dd8"
