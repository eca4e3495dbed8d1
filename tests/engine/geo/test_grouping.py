"""Which files are bands, which are tiles, and which are other images."""

import kinds
import numpy as np
import pytest
from affine import Affine
from support import METRE_GRID, write_raster

from engine.errors import CallunaError
from engine.geo.imagery.grouping import one_image, separate_images, separate_layers
from engine.geo.imagery.stack import open_stack

NOISE = np.random.default_rng(0).random((40, 40), np.float32)


def pixels(image):
    with open_stack(image) as stack:
        return stack.read(stack.grid.box).pixels


def tile(path, column, level):
    placed = METRE_GRID @ Affine.translation(40 * column, 0)
    return write_raster(path, level + NOISE, transform=placed)


def test_tiles_of_two_layers_are_joined_by_their_names_in_any_order(tmp_path):
    names = [("west", "dsm"), ("west", "dtm"), ("east", "dtm"), ("east", "dsm")]
    files = [
        tile(tmp_path / f"{side}_{kind}.tif", side == "east", 20 if kind == "dsm" else 10)
        for side, kind in names
    ]
    levels = [np.unique(pixels(layer).astype(int)).tolist() for layer in separate_layers(files)]
    assert levels == [[20], [10]]


def test_tiles_that_their_names_do_not_sort_are_refused(tmp_path):
    files = [tile(tmp_path / f"{'abcd'[at]}.tif", at // 2, 10 * at) for at in range(4)]
    with pytest.raises(CallunaError, match="a folder of their own"):
        separate_layers(files)


@pytest.mark.parametrize("names", [("B1", "B2", "B3"), ("x_red", "x_green", "x_blue")])
def test_band_files_in_two_folders_are_two_flights(names, tmp_path):
    files = []
    for year, gain in [("2025", 1), ("2026", 0.5)]:
        (tmp_path / year).mkdir()
        bands = zip(names, (gain * kinds.RGB).astype(np.uint8), strict=True)
        files += [write_raster(tmp_path / year / f"{name}.tif", band) for name, band in bands]
    first, later = map(pixels, separate_images(files))
    assert np.array_equal(first, kinds.RGB)
    assert np.array_equal(later, kinds.RGB // 2)


def test_parts_that_were_cut_along_a_boundary_are_tiles(tmp_path):
    whole, below = kinds.RGB.clip(min=1), np.tri(*kinds.RGB.shape[1:], dtype=bool)
    parts = [
        write_raster(tmp_path / f"{number}.tif", whole * part, nodata=0)
        for number, part in enumerate([below, ~below])
    ]
    assert np.array_equal(pixels(one_image(parts)), whole)
