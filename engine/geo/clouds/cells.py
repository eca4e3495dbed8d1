"""Gather a cloud's points in the cells of a grid, on disk."""

import errno
import math
import shutil
from pathlib import Path

import numpy as np
import pyproj

from ...errors import CallunaError
from ..grid import Box, Grid
from .crs import CloudCrs
from .extent import Extent
from .las import GROUND, WATER, LasFile
from .terrain import fill_pits, terrain_from

TILE = 1024
_MARGIN = 48  # cells of context, so that terrain is bridged across a tile's edge
_BASE_DEPTH_METRES = 100  # below the lowest ground; by judgement, deeper than any real point


def no_ground(path: Path) -> CallunaError:
    return CallunaError(
        f"{path} has no points classified as ground (class 2) in this area, so heights above "
        "ground cannot be found. Classify its ground first, for example with PDAL's SMRF filter."
    )


class Cells:
    """For each cell, its highest point and the sum and count of its ground points, on disk."""

    def __init__(self, folder: Path, grid: Grid, extent: Extent, reference: CloudCrs) -> None:
        self.grid, self.reference, self.points, self.ground_points = grid, reference, 0, 0
        # Taken off all heights: a new file is zeros, which must mean "no point".
        self.base = (
            math.floor(extent.lowest_ground * reference.vertical.metres) - _BASE_DEPTH_METRES
        )
        shape = (3, grid.height, grid.width)
        # A mapped file that meets a full disk ends the process, with no error to catch.
        if (needed := 4 * math.prod(shape)) > shutil.disk_usage(folder).free:
            raise OSError(errno.ENOSPC, f"the work needs {needed / 1e9:.2g} GB")
        self.store: np.ndarray = np.memmap(folder / "cells", np.float32, "w+", shape=shape)

    def close(self) -> None:
        self.store = np.empty(0)  # Windows cannot remove a file that is still mapped

    def _transformer(self, path: Path) -> pyproj.Transformer | None:
        if not (self.reference.crs and self.grid.crs):
            return None
        try:
            return pyproj.Transformer.from_crs(self.reference.crs, self.grid.crs, always_xy=True)
        except pyproj.exceptions.ProjError as error:
            raise CallunaError(
                f"The CRS of {path} cannot be used ({error}). Give the right one as --cloud-crs."
            ) from error

    def gather(self, cloud: LasFile) -> None:
        to_grid, to_metres = self._transformer(cloud.path), self.reference.vertical.metres
        top, ground_sum, ground_count = self.store.reshape(3, -1)
        for x, y, z, classes in cloud.chunks("Reading points"):
            places = to_grid.transform(x, y) if to_grid else (x, y)
            with np.errstate(invalid="ignore"):  # a point outside the projection is infinite
                columns, rows = np.floor(~self.grid.transform @ places)
            kept = (
                (rows >= 0)
                & (rows < self.grid.height)
                & (columns >= 0)
                & (columns < self.grid.width)
            )
            cells = (rows[kept] * self.grid.width + columns[kept]).astype(np.int64)
            heights = (z[kept] * to_metres - self.base).astype(np.float32)
            np.maximum.at(top, cells, heights)
            on_ground = np.isin(classes[kept], (GROUND, WATER))
            reached, which = np.unique(cells[on_ground], return_inverse=True)
            ground_sum[reached] += np.bincount(which, heights[on_ground])
            ground_count[reached] += np.bincount(which)
            self.points += len(cells)
            self.ground_points += int((classes[kept] == GROUND).sum())
        if not self.points:
            raise CallunaError(
                f"No point of {cloud.path} lies on the image. {self.reference.account} Check the "
                "site, or give the cloud's CRS as --cloud-crs."
            )
        if not self.ground_points:
            raise no_ground(cloud.path)

    def layers(self, box: Box) -> dict[str, np.ndarray]:
        """NaN where no point is near."""
        margin = _MARGIN
        while True:
            outer = box.grown(margin).clipped(self.grid.box)
            top, ground_sum, ground_count = self.store[:, outer.slices[0], outer.slices[1]]
            if ground_count.any() or not top.any() or margin > TILE:
                break
            margin *= 4
        surface = fill_pits(np.where(top > 0, top, np.nan))
        terrain = terrain_from(ground_sum, ground_count, np.isfinite(surface))
        inside = box.within(outer).slices
        surface, terrain = np.maximum(surface, terrain)[inside], terrain[inside]
        return {
            "height": surface - terrain,
            "terrain": terrain + self.base,
            "surface": surface + self.base,
        }
