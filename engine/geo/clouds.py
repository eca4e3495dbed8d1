"""The Height task: a LAS or LAZ cloud to terrain, surface and canopy-height rasters."""

from __future__ import annotations

import errno
import math
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import laspy
import numpy as np
import pyproj
from affine import Affine
from lazrs import LazrsError
from rasterio.crs import CRS

from .. import progress
from ..errors import CallunaError
from ..outputs import staging
from ..tasks.declare import Result
from ..tasks.preparing import Height
from .areas import METRES_PER_DEGREE, nominal_side
from .grid import Box, Grid
from .maps import Band, write_band
from .raster import grid_of, open_dataset
from .terrain import fill_pits, terrain_from

GROUND, WATER = 2, 9
NOISE = (7, 18)
NODATA = -9999
_CHUNK = 1_000_000
_TILE = 1024
_MARGIN = 48  # cells of context, so that terrain is bridged across a tile's edge
_MOST_CELLS = 2_000_000_000
_POINTS_PER_CELL = 2


def height(job: Height) -> Result:
    header = _read_header(job.cloud)
    cloud_crs = header.parse_crs()
    own = _own_grid(header, cloud_crs, job.pixel_size)
    target, inputs = own, []
    if job.image:
        with open_dataset(job.image) as image:
            target, inputs = grid_of(image), image.files
    # Cells much smaller than the spacing of the points would mostly be empty.
    step = max(1, round(nominal_side(own) / nominal_side(target)))
    grid = target.scaled(step, step)
    if grid.height * grid.width > _MOST_CELLS:
        raise CallunaError(
            f"The rasters for {job.cloud} would have over {_MOST_CELLS:,} cells. Give a larger "
            "pixel size, or clip the cloud."
        )
    paths = {
        n: p
        for n, p in (("height", job.out), ("terrain", job.terrain), ("surface", job.surface))
        if p
    }
    tallest = 0.0
    with staging(inputs) as stage, ExitStack() as opened:
        drafts = {name: stage.draft(path) for name, path in paths.items()}
        with progress.span(0, 0.6):
            cells = _Cells(drafts["height"].parent, grid)
            opened.callback(cells.close)
            cells.gather(job.cloud, header, cloud_crs)
        files = {
            name: opened.enter_context(
                write_band(draft, Band(name, nodata=NODATA), grid, target, {})
            )
            for name, draft in drafts.items()
        }
        boxes = list(grid.box.tiles(_TILE))
        with progress.span(0.6, 1):
            for box in progress.track(boxes, "Making rasters", len(boxes)):
                layers = cells.layers(box)
                tallest = max(tallest, float(np.nanmax(layers["height"], initial=0)))
                for name, write in files.items():
                    write(box, np.nan_to_num(layers[name], nan=NODATA))
    lines = [f"{name.capitalize()}: {path}" for name, path in paths.items()]
    return {
        **{name: str(path) for name, path in paths.items()},
        "points": cells.points,
        "ground_points": cells.ground_points,
        "tallest_m": tallest,
        "summary": "\n".join(
            [f"{cells.points:,} points, up to {tallest:.1f} m above ground.", *lines]
        ),
    }


def _unreadable(path: Path, cause: object) -> CallunaError:
    return CallunaError(
        f"Cannot read {path} as LAS or LAZ ({cause}). Check that the file is whole."
    )


def _read_header(path: Path) -> laspy.LasHeader:
    try:
        with laspy.open(path) as reader:
            header = reader.header
    except (laspy.LaspyException, LazrsError, ValueError) as error:
        raise _unreadable(path, error) from error
    if not header.point_count:
        raise _unreadable(path, "it has no points")
    return header


def _chunks(path: Path, expected: int) -> Iterator[laspy.ScaleAwarePointRecord]:
    try:
        with laspy.open(path) as reader:
            for points in reader.chunk_iterator(_CHUNK):
                expected -= len(points)
                yield points
    except (laspy.LaspyException, LazrsError, ValueError) as error:
        raise _unreadable(path, error) from error
    if expected > 0:
        raise _unreadable(path, f"{expected:,} points are missing")


def _metres_per_unit(crs: pyproj.CRS | None, axis: int) -> float:
    """Without a vertical CRS, heights are taken to be in the horizontal unit."""
    if crs is None or (crs.is_geographic and len(crs.axis_info) < 3):
        return 1.0
    return float(crs.axis_info[axis].unit_conversion_factor)


def _own_grid(header: laspy.LasHeader, crs: pyproj.CRS | None, pixel_size: float | None) -> Grid:
    (left, bottom, _), (right, top, _) = header.mins, header.maxs
    unit = METRES_PER_DEGREE if crs and crs.is_geographic else _metres_per_unit(crs, 0)
    spacing = unit * math.sqrt(
        (right - left) * (top - bottom) * _POINTS_PER_CELL / header.point_count
    )
    round_sizes = (0.05, 0.1, 0.2, 0.25, 0.5, 1, 2, 5, 10)
    size = (pixel_size or min(round_sizes, key=lambda size: abs(size - spacing))) / unit
    left, top = math.floor(left / size) * size, math.ceil(top / size) * size
    return Grid(
        CRS.from_wkt(crs.to_2d().to_wkt()) if crs else None,
        Affine(size, 0, left, 0, -size, top),
        math.floor((top - bottom) / size) + 1,
        math.floor((right - left) / size) + 1,
    )


class _Cells:
    """For each cell, its highest point and the sum and count of its ground points, on disk."""

    def __init__(self, folder: Path, grid: Grid) -> None:
        self.grid, self.points, self.ground_points = grid, 0, 0
        self.base = 0.0  # taken off all heights: a new file is zeros, which must mean "no point"
        shape = (3, grid.height, grid.width)
        # A mapped file that meets a full disk ends the process, with no error to catch.
        if (needed := 4 * math.prod(shape)) > shutil.disk_usage(folder).free:
            raise OSError(errno.ENOSPC, f"the work needs {needed / 1e9:.2g} GB")
        self.store: np.ndarray = np.memmap(folder / "cells", np.float32, "w+", shape=shape)

    def close(self) -> None:
        self.store = np.empty(0)  # Windows cannot remove a file that is still mapped

    def gather(self, path: Path, header: laspy.LasHeader, crs: pyproj.CRS | None) -> None:
        to_metres = _metres_per_unit(crs, -1)
        self.base = math.floor(header.mins[2] * to_metres) - 100
        to_grid = (
            crs
            and self.grid.crs
            and pyproj.Transformer.from_crs(crs.to_2d(), self.grid.crs, always_xy=True)
        )
        top, ground_sum, ground_count = self.store.reshape(3, -1)
        chunks = _chunks(path, header.point_count)
        for points in progress.track(chunks, "Reading points", -(-header.point_count // _CHUNK)):
            xy = np.asarray(points.x), np.asarray(points.y)
            columns, rows = np.floor(
                ~self.grid.transform @ (to_grid.transform(*xy) if to_grid else xy)
            )
            classes = np.asarray(points.classification)
            kept = (
                (rows >= 0)
                & (rows < self.grid.height)
                & (columns >= 0)
                & (columns < self.grid.width)
            )
            kept &= ~np.isin(classes, NOISE) & ~np.asarray(points.withheld, bool)
            cells = (rows[kept] * self.grid.width + columns[kept]).astype(np.int64)
            heights = (np.asarray(points.z)[kept] * to_metres - self.base).astype(np.float32)
            np.maximum.at(top, cells, heights)
            on_ground = np.isin(classes[kept], (GROUND, WATER))
            reached, which = np.unique(cells[on_ground], return_inverse=True)
            ground_sum[reached] += np.bincount(which, heights[on_ground])
            ground_count[reached] += np.bincount(which)
            self.points += len(cells)
            self.ground_points += int((classes[kept] == GROUND).sum())
        if not self.points:
            raise CallunaError(
                f"No point of {path} lies on the image. Check the site and the CRS of both."
            )
        if not self.ground_points:
            raise CallunaError(
                f"{path} has no points classified as ground (class 2) in this area, so heights "
                "above ground cannot be found. Classify its ground first, for example with PDAL's "
                "SMRF filter."
            )

    def layers(self, box: Box) -> dict[str, np.ndarray]:
        """NaN where no point is near."""
        margin = _MARGIN
        while True:
            outer = box.grown(margin).clipped(self.grid.box)
            top, ground_sum, ground_count = self.store[:, outer.slices[0], outer.slices[1]]
            if ground_count.any() or not top.any() or margin > _TILE:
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
