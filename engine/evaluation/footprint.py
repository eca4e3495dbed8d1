"""The outline of the ground that a model learnt from. Maps carry it, and `assess` checks it."""

from __future__ import annotations

import base64
import zlib
from typing import Any

import numpy as np
import shapely
from rasterio.crs import CRS

from ..geo.grid import Grid

FOOTPRINT_TAG = "CALLUNA_TRAINING_GROUND"
_MOST_CORNERS = 40_000


def footprint(learnt: np.ndarray, grid: Grid) -> dict[str, Any]:
    shapes = shapely.simplify(learnt, 0.25)
    side = 8.0
    while shapely.get_num_coordinates(shapes).sum() > _MOST_CORNERS:
        # Too detailed for metadata: cover the labels with ever larger squares.
        bounds = shapely.bounds(learnt) / side
        bounds = np.unique(np.hstack([np.floor(bounds[:, :2]), np.ceil(bounds[:, 2:])]), axis=0)
        shapes, side = shapely.box(*(bounds * side).T), side * 2
    packed = zlib.compress(shapely.to_wkb(shapely.geometrycollections(grid.to_world(shapes))))
    return {
        "crs": grid.crs.to_wkt() if grid.crs else None,
        "wkb": base64.b64encode(packed).decode(),
    }


def footprint_shapes(stored: dict[str, Any], grid: Grid) -> np.ndarray:
    """The stored outline in `grid`'s pixel coordinates."""
    wkb = zlib.decompressobj().decompress(base64.b64decode(stored["wkb"]), 64 * _MOST_CORNERS)
    crs = CRS.from_wkt(stored["crs"]) if stored["crs"] else None
    shapes = grid.to_pixels(shapely.get_parts(shapely.from_wkb(wkb)), crs)
    return shapely.make_valid(shapes[np.isfinite(shapely.bounds(shapes)).all(axis=1)])
