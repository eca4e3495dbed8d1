"""Where a raster lies: by its transform, or by its control points."""

import numpy as np
from affine import Affine
from rasterio.io import DatasetReader

from ..errors import CallunaError
from .grid import Grid

# Labels are drawn on the image as QGIS warps it, so the grid must agree with that within a pixel.
_GREATEST_MISFIT_PIXELS = 1.0
_WARP_IT = "Warp it first (Raster > Projections > Warp, or gdalwarp)."


def grid_of(dataset: DatasetReader) -> Grid:
    crs, transform = dataset.crs, dataset.transform
    if transform.is_identity:
        if dataset.gcps[0]:
            crs, transform = crs or dataset.gcps[1], _through_control_points(dataset)
        elif dataset.tags(ns="RPC") or dataset.tags(ns="GEOLOCATION"):
            raise CallunaError(
                f"{dataset.name} is placed by a sensor model (RPCs or geolocation arrays), not on "
                f"a grid. {_WARP_IT}"
            )
    is_on_earth = crs and (crs.is_geographic or crs.is_projected)  # a local CRS says nothing
    return Grid(crs if is_on_earth else None, transform, dataset.height, dataset.width)


def _through_control_points(dataset: DatasetReader) -> Affine:
    points = dataset.gcps[0]
    pixels = np.array([(point.col, point.row, 1) for point in points], float)
    places = np.array([(point.x, point.y) for point in points])
    terms, _, rank, _ = np.linalg.lstsq(pixels, places - places[0])
    transform = Affine.translation(*places[0]) @ Affine(*terms.T.ravel())
    if rank < 3 or transform.is_degenerate:
        raise CallunaError(
            f"{dataset.name} is placed by control points that are too few, or all in a line. "
            "Add some in the Georeferencer."
        )
    fitted = np.column_stack(~transform @ tuple(places.T))
    errors = fitted - pixels[:, :2]
    misfit = np.linalg.norm(errors, axis=1).max()
    if misfit > _GREATEST_MISFIT_PIXELS:
        raise CallunaError(
            f"{dataset.name} is placed by control points that lie up to {misfit:.1f} pixels from "
            f"any regular grid. {_WARP_IT}"
        )
    return transform
