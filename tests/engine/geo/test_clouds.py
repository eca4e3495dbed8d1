import laspy
import numpy as np
import pyproj
import pytest
from affine import Affine
from support import DATA, needs_data, read, write_raster

from engine import api
from engine.errors import CallunaError
from engine.geo.clouds import las


def write_cloud(path, ground_class=2, epsg=32632, unit=1.0):
    """A slope 300 m up, with a 10 m block that no pulse gets through, and one bird."""
    x, y = np.random.default_rng(0).uniform(0, 40, (2, 30_000))
    tree = (abs(x - 20) < 5) & (abs(y - 20) < 5)
    z, classes = 300 + 0.2 * x + 10 * tree, np.where(tree, 5, ground_class)
    z[0], classes[0] = 900, 18
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.offsets, header.scales = np.array([500_000, 6_329_960, 0]) / unit, [0.001] * 3
    header.add_crs(pyproj.CRS(epsg))
    cloud = laspy.LasData(header)
    cloud.x, cloud.y, cloud.z = (x + 500_000) / unit, (y + 6_329_960) / unit, z / unit
    cloud.classification = classes
    cloud.write(path)
    return path


@pytest.mark.parametrize(("name", "pixel"), [("a.las", 1.0), ("a.laz", 0.05)])
def test_heights_on_an_image_grid(name, pixel, tmp_path, monkeypatch):
    monkeypatch.setattr(las, "_CHUNK", 7000)
    side = int(40 / pixel)
    transform = Affine(pixel, 0, 500_000, 0, -pixel, 6_330_000)
    image = write_raster(
        tmp_path / "image.tif", np.ones((side, side), np.uint8), transform=transform
    )
    paths = {key: tmp_path / f"{key}.tif" for key in ("out", "terrain", "surface")}
    api.height(cloud=write_cloud(tmp_path / name), image=image, **paths)
    height, terrain, surface = (read(path) for path in paths.values())
    y, x = (np.indices((side, side)) + 0.5) * pixel
    from_middle = np.maximum(abs(x - 20), abs(y - 20))
    assert np.abs(terrain - (300 + 0.2 * x)).max() < 0.15
    assert np.abs(height[from_middle < 4.4] - 10).max() < 0.25
    assert height[from_middle > 5.6].max() < 0.25
    assert np.allclose(surface, terrain + height, atol=1e-3)


def test_feet_become_metres(tmp_path):
    cloud = write_cloud(tmp_path / "feet.las", epsg=2263, unit=0.3048006)
    assert api.height(cloud=cloud, out=tmp_path / "h.tif")["tallest_m"] == pytest.approx(
        10, abs=0.2
    )


def test_faulty_clouds_are_explained_and_leave_nothing(tmp_path):
    with pytest.raises(CallunaError, match="no points classified as ground"):
        api.height(cloud=write_cloud(tmp_path / "a.las", ground_class=1), out=tmp_path / "h.tif")
    for cloud in (write_cloud(tmp_path / "a.las"), write_cloud(tmp_path / "a.laz")):
        cloud.write_bytes(cloud.read_bytes()[:60_000])
        with pytest.raises(CallunaError, match="Cannot read"):
            api.height(cloud=cloud, out=tmp_path / "h.tif")
    assert len(list(tmp_path.iterdir())) == 2


@needs_data
def test_a_real_cloud_with_true_elevations(tmp_path):
    source = DATA / "formats" / "Topography.laz"
    result = api.height(cloud=source, out=tmp_path / "h.tif", terrain=tmp_path / "t.tif")
    cloud, terrain = laspy.read(source), read(tmp_path / "t.tif")
    ground = np.asarray(cloud.z)[np.isin(cloud.classification, (2, 9))]
    assert result["points"] == len(cloud.points)
    assert ground.min() - 0.01 <= terrain[terrain > 0].min() < terrain.max() <= ground.max() + 0.01
    assert 15 < result["tallest_m"] < 30
