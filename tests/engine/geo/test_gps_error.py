"""Points that a GPS put a little beside their stand."""

import json

import numpy as np
import pytest
import shapely
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from support import METRE_GRID, write_features, write_raster

from engine import api
from engine.data.layers import layer_source
from engine.errors import CallunaError
from engine.geo.imagery.stack import open_stack
from engine.geo.labels.files import read_drawn

PLACES = [(20.5, 20.5), (80.5, 20.5), (20.5, 80.5)]
CLASSES = ["heath", "heath", "grass"]


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    pixels = np.random.default_rng(0).integers(50, 200, (3, 100, 100), np.uint8)
    return write_raster(tmp_path_factory.mktemp("gps") / "image.tif", pixels)


def points(path, places=PLACES, classes=CLASSES, **fields):
    shapes = [shapely.Point(METRE_GRID @ place) for place in places]
    return write_features(path, shapes, {"class": classes, **fields})


def placed(image, path, error=None):
    with open_stack(image) as stack:
        return layer_source(stack, read_drawn(path, "class"), error).labels


def widths(labels):
    left, _, right, _ = shapely.bounds(labels.shapes).T
    return (right - left).round(2).tolist()


@pytest.mark.parametrize(
    ("fields", "stated", "expected"),
    [
        ({}, None, [1, 1, 1]),
        ({}, 8, [8, 8, 8]),
        ({"ESRIGNSS_H_RMS": [6.0, np.nan, 10.0]}, None, [6, 8, 10]),
        ({"gps_error": ["6,5", "unknown", "0.02"]}, None, [6.5, 3.26, 1]),
        ({"gps_error": [0.0, 6.0, 9999.0]}, None, [1, 6, 3]),
        ({"gps_error": [6.0, 6.0, 6.0]}, 0, [1, 1, 1]),
    ],
)
def test_a_point_is_as_wide_as_its_error(image, tmp_path, fields, stated, expected):
    assert widths(placed(image, points(tmp_path / "p.gpkg", **fields), stated)) == expected


def test_a_table_from_a_danish_spreadsheet_gives_its_errors(image, tmp_path):
    rows = [
        "{};{};{};6,0".format(*METRE_GRID @ place, name).replace(".", ",")
        for place, name in zip(PLACES, CLASSES, strict=True)
    ]
    (tmp_path / "p.csv").write_text("\n".join(["x;y;class;GPS_error", *rows]))
    assert widths(placed(image, tmp_path / "p.csv")) == [6, 6, 6]


def test_a_column_that_qgis_read_as_true_and_false_is_in_metres(tmp_path):
    pixels = np.random.default_rng(0).integers(50, 200, (3, 900, 900), np.uint8)
    fine = write_raster(tmp_path / "fine.tif", pixels, transform=METRE_GRID @ Affine.scale(0.1))
    path = points(tmp_path / "p.gpkg", gps_error=[True, True, False])
    assert widths(placed(fine, path)) == [10, 10, 1]


def test_polygons_keep_their_shape(image, tmp_path):
    square = shapely.box(*METRE_GRID @ (50, 53), *METRE_GRID @ (53, 50))
    shapes = [square, shapely.Point(METRE_GRID @ PLACES[0])]
    path = write_features(tmp_path / "p.gpkg", shapes, {"class": ["grass", "heath"]})
    assert widths(placed(image, path, 8)) == [3, 8]


@given(st.integers(0, 10_000), st.floats(0, 100))
def test_no_point_is_lost_and_no_two_classes_overlap(image, seed, error):
    rng = np.random.default_rng(seed)
    places = np.column_stack(np.divmod(rng.permutation(100 * 100)[:40], 100)) + 0.5
    path = points(image.with_name("random.gpkg"), places.tolist(), ["a", "b"] * 20)
    labels = placed(image, path, error)
    assert len(labels) == 40
    first, second = (shapely.union_all(labels.shapes[labels.classes == k]) for k in (0, 1))
    assert first.intersection(second).area < 1e-6


def test_a_saved_job_holds_the_discs_and_does_not_grow_them_again(image, tmp_path):
    labels, job = points(tmp_path / "p.gpkg"), tmp_path / "job"
    api.save_job(image=image, labels=labels, point_error=8, out=job)
    assert widths(placed(image, job / "labels.gpkg")) == [8, 8, 8]
    assert "point_error" not in json.loads((job / "job.json").read_text())["settings"]


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_an_error_in_metres_needs_a_pixel_size(tmp_path):
    pixels = np.random.default_rng(0).integers(50, 200, (3, 100, 100), np.uint8)
    photo = write_raster(tmp_path / "photo.tif", pixels, crs=None, transform=None)
    (tmp_path / "p.csv").write_text("x,y,class\n20,20,heath\n80,80,grass\n")
    with pytest.raises(CallunaError, match="no pixel size"):
        placed(photo, tmp_path / "p.csv", 3)
