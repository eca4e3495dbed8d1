"""The Height task: a LAS or LAZ cloud to terrain, surface and canopy-height rasters."""

import math
from contextlib import ExitStack

import numpy as np
from affine import Affine
from rasterio.crs import CRS

from ..errors import CallunaError
from ..geo.areas import nominal_side
from ..geo.clouds.cells import TILE, Cells, no_ground
from ..geo.clouds.crs import CloudCrs, decide_crs
from ..geo.clouds.extent import Extent, measure_extent
from ..geo.clouds.las import LasFile
from ..geo.datasets import open_dataset
from ..geo.grid import Grid
from ..geo.maps.files import Band, require_no_imagery, write_band
from ..geo.placement import grid_of
from ..io.outputs import staging
from ..runtime import progress
from ..tasks.declare import Result
from ..tasks.preparing import Height

NODATA = -9999
_MOST_CELLS = 2_000_000_000
_POINTS_PER_CELL = 2
_ROUND_CELL_SIZES = (0.05, 0.1, 0.2, 0.25, 0.5, 1, 2, 5, 10)


def run(job: Height) -> Result:
    cloud, image, inputs = LasFile(job.cloud), None, []
    if job.image:
        with open_dataset(job.image) as dataset:
            image, inputs = grid_of(dataset), dataset.files
    reference = decide_crs(job, cloud, image)
    with progress.span(0, 0.25):
        extent = measure_extent(cloud, reference.horizontal.metres)
    if extent is None:
        raise no_ground(job.cloud)
    cell_metres = job.pixel_size or _cell_metres(extent, reference)
    if image:
        # Cells much smaller than the spacing of the points would mostly be empty.
        step = max(1, round(cell_metres / _pixel_metres(image, reference)))
        target, grid = image, image.scaled(step, step)
    else:
        target = grid = _own_grid(extent, reference, cell_metres)
    if grid.height * grid.width > _MOST_CELLS:
        raise CallunaError(
            f"The rasters for {job.cloud} would have over {_MOST_CELLS:,} cells. Give a larger "
            f"pixel size, or clip the cloud. {reference.account}"
        )
    paths = {
        n: p
        for n, p in (("height", job.out), ("terrain", job.terrain), ("surface", job.surface))
        if p
    }
    tallest = 0.0
    with staging(inputs) as stage, ExitStack() as opened:
        drafts = {name: stage.draft(path) for name, path in paths.items()}
        for path in paths.values():
            require_no_imagery(path)
        with progress.span(0.25, 0.6):
            cells = Cells(drafts["height"].parent, grid, extent, reference)
            opened.callback(cells.close)
            cells.gather(cloud)
        files = {
            name: opened.enter_context(
                write_band(draft, Band(name, nodata=NODATA, unit="metre"), grid, target, {})
            )
            for name, draft in drafts.items()
        }
        boxes = list(grid.box.tiles(TILE))
        with progress.span(0.6, 1):
            for box in progress.track(boxes, "Making rasters", len(boxes)):
                layers = cells.layers(box)
                tallest = max(tallest, float(np.nanmax(layers["height"], initial=0)))
                for name, write in files.items():
                    write(box, np.nan_to_num(layers[name], nan=NODATA))
    lines = [f"{cells.points:,} points, up to {tallest:.1f} m above ground.", reference.account]
    if extent.strays and not image:
        lines.append(f"{extent.strays:,} stray points far from all others are left out.")
    lines += [f"{name.capitalize()}: {path}" for name, path in paths.items()]
    return {
        **{name: str(path) for name, path in paths.items()},
        "points": cells.points,
        "ground_points": cells.ground_points,
        "tallest_m": tallest,
        "horizontal_unit": reference.horizontal.name,
        "height_unit": reference.vertical.name,
        "summary": "\n".join(lines),
    }


def _cell_metres(extent: Extent, reference: CloudCrs) -> float:
    spacing = reference.horizontal.metres * math.sqrt(extent.area_per_point * _POINTS_PER_CELL)
    return min(_ROUND_CELL_SIZES, key=lambda size: abs(size - spacing))


def _pixel_metres(image: Grid, reference: CloudCrs) -> float:
    """An image without a CRS is in the cloud's coordinates."""
    if image.crs:
        return nominal_side(image)
    return math.sqrt(abs(image.transform.determinant)) * reference.horizontal.metres


def _own_grid(extent: Extent, reference: CloudCrs, cell_metres: float) -> Grid:
    left, bottom, right, top = extent.bounds
    size = cell_metres / reference.horizontal.metres
    left, top = math.floor(left / size) * size, math.ceil(top / size) * size
    return Grid(
        CRS.from_wkt(reference.crs.to_wkt()) if reference.crs else None,
        Affine(size, 0, left, 0, -size, top),
        math.floor((top - bottom) / size) + 1,
        math.floor((right - left) / size) + 1,
    )
