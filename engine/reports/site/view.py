"""The site as a page shows it: north up, with square pixels, and small enough to hold."""

import math
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import rasterio.warp
from affine import Affine
from rasterio.enums import Resampling

from ...errors import CallunaError
from ...geo.areas import nominal_metres
from ...geo.grid import Box, Grid, divide_up
from ...geo.imagery.bands import visible_bands
from ...geo.imagery.joining import Joined
from ...geo.imagery.raster import Raster
from ...geo.maps.files import ClassMap
from ...geo.patch import UNKNOWN
from ...runtime import progress
from ...runtime.prefetch import prefetch

_SIDE = 1600  # pixels: over 200 to the inch across an A4 page
_READ_SIDE = 2 * _SIDE  # at most, as rasters are read at a whole fraction of their size
_TILE, _READERS = 4096, 2
_CUT_PERCENTILES = (1, 99)


def view_of(grid: Grid) -> Grid:
    left, bottom, right, top = grid.to_world(np.array([grid.box.polygon]))[0].bounds

    def spanning(rows: int, columns: int) -> Grid:
        pixel = Affine.scale((right - left) / columns, (bottom - top) / rows)
        return Grid(grid.crs, Affine.translation(left, top) @ pixel, rows, columns)

    across, down = nominal_metres(spanning(_SIDE, _SIDE))
    return spanning(*(math.ceil(_SIDE * side / max(across, down)) for side in (down, across)))


def classes_on(view: Grid, mapped: ClassMap) -> np.ndarray:
    """Class indexes, UNKNOWN where there is none."""
    grid = mapped.grid
    rows, columns = (min(side, _READ_SIDE) for side in grid.box.shape)
    reduced = grid.scaled(grid.width / columns, grid.height / rows)
    classes = mapped.read_reduced((rows, columns))
    return _warped(classes, reduced, view, UNKNOWN, Resampling.nearest)


def photo_on(view: Grid, file: Path | Joined) -> np.ndarray:
    """[rows, columns, red green blue] from 0 to 1, and NaN where the image has no data."""
    with closing(Raster(file)) as image:
        shown = visible_bands(image.count, image.wavelengths)
        image.use_bands([image.indexes[band] for band in dict.fromkeys(shown)])
        bands, grid = _read_reduced(image, view)
    if image.dtype is np.uint8:
        bands /= 255
    else:
        for band in bands:
            low, high = np.nanpercentile(band, _CUT_PERCENTILES)
            band[:] = (band - low) / max(high - low, np.finfo(np.float32).tiny)
    is_finer = math.prod(nominal_metres(grid)) < math.prod(nominal_metres(view))
    resampling = Resampling.average if is_finer else Resampling.nearest
    layers = [_warped(band, grid, view, np.nan, resampling) for band in bands]
    return np.dstack([layers[index % len(layers)] for index in range(3)]).clip(0, 1)


def _read_reduced(image: Raster, view: Grid) -> tuple[np.ndarray, Grid]:
    elsewhere = CallunaError(f"{image.path} has no data under the map. Give the site's image.")
    outline = view.outline_on(image.grid)
    if not (np.isfinite(outline.bounds).all() and outline.intersects(image.grid.box.polygon)):
        raise elsewhere
    box = Box.around(outline).clipped(image.grid.box)
    step = divide_up(max(box.shape), _READ_SIDE)
    reduced = Box(0, 0, *(side // step for side in box.shape))
    bands = np.full((image.count, *reduced.shape), np.nan, np.float32)

    def read(tile: Box) -> None:
        pixels = tile.in_pixels(step).moved(box.top, box.left)
        # Without overviews every block must be decoded, and GDAL's own thinning is slow.
        values, valid = image.read_every(step if has_overviews else 1, pixels)
        is_whole = valid.all() or _shrunk(valid * np.uint8(255), tile) == 255
        for band, layer in zip(bands, values, strict=True):
            np.copyto(band[tile.slices], _shrunk(layer, tile), where=is_whole)

    has_overviews = bool(image.dataset.overviews(1))
    columns = reduced.right if image.in_strips else divide_up(_TILE, step)
    tiles = list(reduced.tiles(divide_up(_TILE**2, columns * step**2), columns))
    for _ in progress.track(prefetch(read, tiles, _READERS), "Reading the image", len(tiles)):
        pass
    bands[:, (bands == 0).all(axis=0)] = np.nan  # a black border would flood the page
    if np.isnan(bands).all():
        raise elsewhere
    return bands, image.grid.cropped(box).scaled(step, step)


def _shrunk(layer: np.ndarray, tile: Box) -> np.ndarray:
    return cv2.resize(layer, tile.shape[::-1], interpolation=cv2.INTER_AREA)


def _warped(
    values: np.ndarray, grid: Grid, view: Grid, gap: float, resampling: Resampling
) -> np.ndarray:
    warped = np.full(view.box.shape, gap, values.dtype)
    rasterio.warp.reproject(
        values,
        warped,
        src_transform=grid.transform,
        src_crs=grid.crs or view.crs,
        dst_transform=view.transform,
        dst_crs=view.crs,
        src_nodata=gap,
        resampling=resampling,
    )
    return warped
