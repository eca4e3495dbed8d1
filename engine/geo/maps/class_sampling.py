"""Read a class raster on another grid, with another pixel size or CRS."""

import math

import numpy as np
import shapely
from scipy import ndimage

from ..grid import Box, Grid
from ..patch import UNKNOWN
from .class_rasters import ClassRaster

# Pixels between the points that are reprojected exactly. A projection is straight over so few.
_KNOT_SPACING = 32
# A centre that falls on a pixel's edge must go the same way each time, whatever the rounding.
_NUDGE = 1e-4
_NOWHERE = -1e9
_FINER_FROM = 1.01  # pixels across one; by judgement, less is only the scale error of a projection


def pixels_across(raster: ClassRaster, grid: Grid) -> float:
    """How many of the raster's pixels go across one of `grid`."""
    row, column = grid.height // 2, grid.width // 2
    pixel = grid.to_world(np.array([shapely.box(column, row, column + 1, row + 1)]))
    corners = raster.grid.to_pixels(pixel, grid.crs)
    return math.sqrt(shapely.area(corners)[0]) if np.isfinite(shapely.bounds(corners)).all() else 1


def read_on_grid(
    raster: ClassRaster, table: np.ndarray, grid: Grid, box: Box, across: float
) -> np.ndarray:
    """For each pixel of `box`, what `table` gives the code under its centre, or UNKNOWN.

    As with polygons, a label too small to hold a centre gets the pixel that it lies in.
    """
    found = np.full(box.shape, UNKNOWN, np.int16)
    is_finer = across > _FINER_FROM
    # The centres in a margin tell which labels at the edge belong to the next box.
    outer = box.grown(2 * is_finer)
    centres = _centres(outer, grid, raster.grid)
    if centres is None:
        return found
    rows, columns = centres
    inside = (
        (rows >= 0) & (rows < raster.grid.height) & (columns >= 0) & (columns < raster.grid.width)
    )
    rows, columns = rows[inside], columns[inside]
    if not rows.size:
        return found
    window = Box(rows.min(), columns.min(), rows.max() + 1, columns.max() + 1)
    window = window.grown(math.ceil(across) * is_finer).clipped(raster.grid.box)
    values, centres = raster.read(window, table), (rows - window.top, columns - window.left)
    around = np.full(outer.shape, UNKNOWN, np.int16)
    around[inside] = values[centres]
    if is_finer:
        _add_missed_labels(
            around, grid.cropped(outer), values, raster.grid.cropped(window), centres
        )
    return around[box.within(outer).slices]


def _centres(box: Box, grid: Grid, source: Grid) -> tuple[np.ndarray, np.ndarray] | None:
    """The source's row and column under each pixel's centre. None if all lie outside it."""
    (down, row_weights), (along, column_weights) = map(_knots, box.shape)
    knots = shapely.points(*np.meshgrid(box.left + along + 0.5, box.top + down + 0.5))
    moved = shapely.get_coordinates(source.to_pixels(grid.to_world(knots.ravel()), grid.crs))
    moved = np.where(np.isfinite(moved), moved + _NUDGE, _NOWHERE)
    if (moved.max(axis=0) < 0).any() or (moved.min(axis=0) >= (source.width, source.height)).any():
        return None
    columns, rows = (
        np.floor(row_weights @ axis.reshape(knots.shape) @ column_weights.T).astype(np.int64)
        for axis in moved.T
    )
    return rows, columns


def _knots(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Positions along a side, and the weights [pixels, knots] that interpolate between them."""
    knots = np.arange(0, size + _KNOT_SPACING, _KNOT_SPACING)
    distances = abs(np.arange(size)[:, None] - knots) / _KNOT_SPACING
    return knots, np.maximum(1 - distances, 0)


def _add_missed_labels(
    coarse: np.ndarray,
    coarse_grid: Grid,
    fine: np.ndarray,
    fine_grid: Grid,
    centres: tuple[np.ndarray, np.ndarray],
) -> None:
    """Give each island of `fine` that no centre hit the pixel under it, if that is still free."""
    islands, count = ndimage.label(fine != UNKNOWN)
    missed = np.ones(count + 1, bool)
    missed[0] = missed[islands[centres]] = False
    rows, columns = np.nonzero(missed[islands])
    if not rows.size:
        return
    first = np.unique(islands[rows, columns], return_index=True)[1]
    rows, columns = rows[first], columns[first]
    spots = fine_grid.to_world(shapely.points(columns + 0.5, rows + 0.5))
    under = np.floor(shapely.get_coordinates(coarse_grid.to_pixels(spots, fine_grid.crs)))[:, ::-1]
    inside = ((under >= 0) & (under < coarse.shape)).all(axis=1)
    places = tuple(under[inside].astype(int).T)
    known, found = coarse[places], fine[rows, columns][inside]
    coarse[places] = np.where(known == UNKNOWN, found, known)
