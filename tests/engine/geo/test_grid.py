import numpy as np
import pytest
import shapely
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from rasterio.crs import CRS
from support import METRE_GRID, write_raster

from engine.geo.grid import Box, Grid, reproject
from engine.geo.imagery.stack import open_stack
from engine.geo.patch import Patch, random_view, reach_of_views

corners, sizes = st.integers(-50, 50), st.integers(1, 60)


@given(corners, corners, sizes, sizes, st.integers(1, 40))
def test_tiles_cover_a_box_exactly_once(top, left, height, width, side):
    box = Box(top, left, top + height, left + width)
    covered = np.zeros(box.shape, int)
    for tile in box.tiles(side):
        assert max(tile.shape) <= side
        covered[tile.within(box).slices] += 1
    assert (covered == 1).all()


@pytest.mark.parametrize(
    ("crs", "transform", "expected"),
    [
        (32632, Affine(0.5, 0, 500_000, 0, -0.5, 6_330_000), (0.5, 0.5)),
        (2263, Affine(10, 0, 1_000_000, 0, -10, 200_000), (3.048, 3.048)),
        (3857, Affine(2, 0, 1_000_000, 0, -2, 8_399_738), (1.0, 1.0)),
        (4326, Affine(1e-5, 0, 9, 0, -1e-5, 60), (0.558, 1.114)),
    ],
)
def test_pixel_size_is_in_metres_on_the_ground(crs, transform, expected):
    assert Grid(CRS.from_epsg(crs), transform, 10, 10).pixel_metres == pytest.approx(
        expected, rel=5e-3
    )


@given(st.sampled_from([0.25, 0.5, 1.0, 2.0]), st.floats(0, 3), st.sampled_from([32632, 32633]))
def test_a_lidar_plane_lands_on_the_right_image_pixels(tmp_path_factory, size, shift, epsg):
    folder, crs = tmp_path_factory.mktemp("aligned"), CRS.from_epsg(epsg)
    image = write_raster(folder / "image.tif", np.ones((3, 20, 20), np.uint8))
    x, y = reproject(np.array([shapely.Point(METRE_GRID @ (0, 0))]), "EPSG:32632", crs)[0].coords[0]
    side = int(60 / size)
    grid = Grid(crs, Affine(size, 0, x - 20 + shift, 0, -size, y + 20 - shift), side, side)
    centres = grid.to_world(shapely.points(np.indices((side, side))[::-1].reshape(2, -1).T + 0.5))
    east, north = shapely.get_coordinates(reproject(centres, crs, "EPSG:32632")).T
    plane = (east - 500_000 + 2 * (6_330_000 - north)).reshape(side, side).astype(np.float32)
    lidar = write_raster(folder / "lidar.tif", plane, crs=crs, transform=grid.transform)
    with open_stack(image, [lidar]) as stack:
        stack.lidar[0].relative = [False]
        found = stack.read(stack.grid.box).pixels[3]
    rows, columns = np.indices((20, 20)) + 0.5
    assert np.abs(found - (columns + 2 * rows)).max() < 0.15


@given(st.integers(0, 1000), st.sampled_from([12, 41, 150]))
def test_a_view_stays_within_its_stated_reach_and_keeps_its_classes_aligned(seed, size):
    side = reach_of_views(size)
    classes = (np.indices((side, side))[1] > side // 2).astype(np.int16)
    patch = Patch(np.stack([classes * 200]).astype(np.uint8), np.ones((side, side), bool), classes)
    view = random_view(patch, size, np.random.default_rng(seed))
    assert view.valid.shape == (size, size)
    assert view.valid.all()
    assert ((view.pixels[0] > 100) == view.classes).mean() > 0.97
