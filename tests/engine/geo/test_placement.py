"""Images that are placed by control points or a sensor model."""

import kinds
import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.control import GroundControlPoint
from support import METRE_GRID, UTM, read, write_raster

from engine import api
from engine.errors import CallunaError
from engine.geo.imagery.stack import open_stack

CORNERS = [(0, 0), (72, 0), (0, 72), (72, 72)]


def placed(path, values, transform=METRE_GRID, corners=CORNERS, slip=0):
    points = [GroundControlPoint(y, x, *transform @ (x, y)) for x, y in corners]
    points[0].x += slip
    return write_raster(path, values, transform=None, gcps=points)


@pytest.mark.parametrize("turn", [0, 30])
@pytest.mark.parametrize("finer", [1, 2])
def test_the_map_lies_where_the_control_points_say(turn, finer, site, tmp_path):
    transform = METRE_GRID @ Affine.rotation(turn)
    values = kinds.RGB.repeat(finer, axis=1).repeat(finer, axis=2)
    image = placed(tmp_path / "a.tif", values, transform @ Affine.scale(1 / finer))
    api.classify(model_file=site["model"], image=image, out=tmp_path / "map.tif")
    with rasterio.open(tmp_path / "map.tif") as drawn:
        assert drawn.crs == UTM
        assert drawn.transform.almost_equals(transform, 0.01)
    assert (read(tmp_path / "map.tif") == kinds.STANDS + 1).mean() > 0.9


def test_a_lidar_layer_and_a_map_are_placed_too(site, tmp_path):
    shifted = METRE_GRID @ Affine.translation(24, 0)
    heights = placed(tmp_path / "h.tif", kinds.STANDS.astype(np.float32), shifted)
    with open_stack(site["image"], [heights]) as stack:
        assert stack.read(stack.grid.box).pixels[3, 30, [30, 60]].tolist() == [0, 1]
    drawn = placed(tmp_path / "m.tif", kinds.STANDS.astype(np.uint8) + 1)
    assert api.assess(map=site["map"], reference=drawn)["overall_accuracy"] == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"slip": 12}, r"up to \d.\d pixels from any regular grid"),
        ({"corners": CORNERS[:2]}, "too few"),
    ],
)
def test_control_points_that_make_no_grid_are_refused(options, cause, site, tmp_path):
    image = placed(tmp_path / "a.tif", kinds.RGB, **options)
    with pytest.raises(CallunaError, match=cause):
        api.classify(model_file=site["model"], image=image, out=tmp_path / "map.tif")


def test_a_sensor_model_is_refused(site, tmp_path):
    image = write_raster(tmp_path / "a.tif", kinds.RGB, transform=None, crs=None)
    with rasterio.open(image, "r+") as dataset:
        dataset.update_tags(ns="GEOLOCATION", X_DATASET="lon.tif", Y_DATASET="lat.tif")
    with pytest.raises(CallunaError, match=r"sensor model.*Warp it"):
        api.classify(model_file=site["model"], image=image, out=tmp_path / "map.tif")


def test_a_crs_that_the_user_set_in_qgis_wins(tmp_path):
    image = placed(tmp_path / "a.tif", kinds.RGB)
    (tmp_path / "a.gdal").write_text(f"vrt://{image}?a_srs=EPSG:32633")
    with open_stack(tmp_path / "a.gdal") as stack:
        assert stack.grid.crs == "EPSG:32633"
        assert stack.grid.transform.almost_equals(METRE_GRID, 0.01)
