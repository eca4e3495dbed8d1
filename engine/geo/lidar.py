"""LiDAR rasters as the networks need them: small holes filled, and free of the site's altitude."""

from __future__ import annotations

from pathlib import Path

import cv2
import numpy as np
from scipy import ndimage

from .areas import nominal_side
from .grid import Box, Grid
from .raster import Raster

GROUND_REACH_METRES = 40
HOLE_REACH = 2  # in the LiDAR's own pixels
_GROUND_CELLS = 21  # across that reach


class Lidar:
    """One LiDAR file, read on the image's grid."""

    def __init__(self, path: Path) -> None:
        self.raster = Raster(path, is_image=False)
        # Bands flagged here are given as height above the local ground.
        self.relative = [not _rests_on_zero(band) for band in self.raster.probe]

    def read(self, box: Box, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
        """Return float32 values and where every band has one."""
        own, wanted = nominal_side(self.raster.grid), nominal_side(grid)
        reach = min(HOLE_REACH * max(1, round(own / wanted)), 256)
        outer = box.grown(reach)
        values = _with_gaps(*self.raster.read(outer, grid))
        rows, columns = box.within(outer).slices
        values = np.stack([fill_holes(band, reach)[rows, columns] for band in values])
        if any(self.relative):
            values[self.relative] -= self._ground(box, grid)
        valid = np.isfinite(values).all(axis=0)
        return np.where(valid, values, np.float32(0)), valid

    def _ground(self, box: Box, grid: Grid) -> np.ndarray:
        """The surface with all that is narrower than the reach taken off: a grey opening."""
        size = nominal_side(grid)
        step = max(1, round(GROUND_REACH_METRES / _GROUND_CELLS / size))
        cells = max(5, round(GROUND_REACH_METRES / (step * size))) | 1
        outer = box.in_cells(step).grown(cells + 1)
        coarse = _with_gaps(*self.raster.read(outer, grid.scaled(step, step)))[self.relative]
        rows, columns = box.within(outer.in_pixels(step)).slices
        at = np.meshgrid(
            (np.arange(rows.start, rows.stop) + 0.5) / step - 0.5,
            (np.arange(columns.start, columns.stop) + 0.5) / step - 0.5,
            indexing="ij",
        )
        grounds = []
        for band in coarse:
            lowest = ndimage.minimum_filter(np.nan_to_num(band, nan=np.inf), cells)
            opened = ndimage.maximum_filter(np.where(np.isinf(lowest), -np.inf, lowest), cells)
            opened[np.isinf(opened) | np.isnan(band)] = np.nan
            grounds.append(ndimage.map_coordinates(fill_holes(opened, 3), at, order=1))
        return np.stack(grounds)


def _rests_on_zero(values: np.ndarray) -> bool:
    """Heights above ground have open ground near zero, and next to nothing below it."""
    values = values[np.isfinite(values)]
    return not values.size or bool(
        (np.abs(values) < 0.25).mean() > 0.01 and (values < -1).mean() < 0.01
    )


def _with_gaps(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    return np.where(valid, values, np.float32(np.nan))


def fill_holes(band: np.ndarray, reach: int) -> np.ndarray:
    """Give each gap the mean of the values within reach. Wider gaps stay NaN."""
    known = np.isfinite(band)
    if known.all():
        return band
    size = (2 * reach + 1,) * 2
    total, count = (
        cv2.boxFilter(
            layer.astype(np.float64), -1, size, normalize=False, borderType=cv2.BORDER_CONSTANT
        )
        for layer in (np.where(known, band, 0), known)
    )
    means = np.divide(total, count, out=np.full(band.shape, np.nan), where=count > 0.5)
    return np.where(known, band, means).astype(np.float32)
