"""A raster of class codes as training labels."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import rasterio.features
import shapely
import skimage.measure
from affine import Affine

from ...errors import CallunaError
from ...tasks.limits import MAX_FEATURES
from ..legend import make_legend
from ..maps.class_rasters import ClassRaster
from ..maps.files import Band, write_band
from ..patch import UNKNOWN

_TILE = 2048  # bounds memory


def open_labels(path: Path) -> ClassRaster:
    return ClassRaster(path, zero_is_class=False)


def trace(raster: ClassRaster) -> tuple[np.ndarray, np.ndarray]:
    """A polygon for each connected run of one class, and its index in the legend."""
    _require_few_enough_patches(raster)
    shapes, classes = [], []
    for box in raster.grid.box.tiles(_TILE):
        indexes = raster.read(box)
        placement = raster.grid.transform @ Affine.translation(box.left, box.top)
        for outline, index in rasterio.features.shapes(
            indexes, indexes != UNKNOWN, transform=placement
        ):
            shapes.append(shapely.geometry.shape(outline))
            classes.append(index)
    return np.array(shapes, object), np.array(classes, int)


def _require_few_enough_patches(raster: ClassRaster) -> None:
    """Count the patches first, which takes far less time and memory than tracing them."""
    patches = 0
    for box in raster.grid.box.tiles(_TILE):
        patches += skimage.measure.label(raster.read(box), UNKNOWN, connectivity=1).max()
        if patches > MAX_FEATURES:
            raise CallunaError(
                f"{raster.path} has more than {MAX_FEATURES:,} separate patches, which is the "
                "limit. Use a part of it, or remove its specks (Raster > Analysis > Sieve)."
            )


def copy_with_legend(path: Path, out: Path) -> None:
    """Save a label raster as one GeoTIFF that needs no side file for its names."""
    with open_labels(path) as raster, tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        found, grid, draft = raster.legend, raster.grid, Path(scratch, out.name)
        band = Band.of_classes(make_legend(found.names, path, found.entries))
        stored = np.array([*found.codes, band.nodata], band.dtype)  # UNKNOWN picks the last
        with write_band(draft, band, grid, grid, {}) as write:
            for box in grid.box.tiles(_TILE):
                write(box, stored[raster.read(box)])
        shutil.copyfile(draft, out)  # a move would keep it closed to other users of Windows
