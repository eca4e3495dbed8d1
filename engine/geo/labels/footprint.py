"""The outline of the ground that a model learnt from. Maps carry their part, for `assess`."""

import base64
import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import rasterio.features
import shapely
from affine import Affine
from rasterio.crs import CRS

from ..grid import Box, Grid
from .shapes import only_areas

FOOTPRINT_TAG = "CALLUNA_TRAINING_GROUND"
ELSEWHERE_TAG = "CALLUNA_TRAINED_ELSEWHERE"
# These bound the size of a footprint, packed and unpacked.
_MOST_CORNERS = 40_000
_MOST_BYTES_PER_CORNER = 64
_SIMPLIFY_PIXELS = 0.25
_FIRST_SQUARE_PIXELS = 8.0


def footprint(learnt: np.ndarray, grid: Grid) -> dict[str, Any]:
    shapes = shapely.simplify(learnt, _SIMPLIFY_PIXELS)
    side = _FIRST_SQUARE_PIXELS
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
    packed = base64.b64decode(stored["wkb"])
    wkb = zlib.decompressobj().decompress(packed, _MOST_BYTES_PER_CORNER * _MOST_CORNERS)
    crs = CRS.from_wkt(stored["crs"]) if stored["crs"] else None
    shapes = grid.to_pixels(shapely.get_parts(shapely.from_wkb(wkb)), crs)
    return shapely.make_valid(shapes[np.isfinite(shapely.bounds(shapes)).all(axis=1)])


class MappedFootprint:
    """Gathers the part of a model's footprint that lies on mapped cells.

    Labels may mark a protected species, so a map must not give away any that lie elsewhere.
    """

    def __init__(self, stored: dict[str, Any] | None, pixels: Grid, cell: int) -> None:
        self._is_known, self._pixels, self._cell = bool(stored), pixels, cell
        self._tree = shapely.STRtree(footprint_shapes(stored, pixels) if stored else [])
        self._parts = [np.empty(0, object)]

    def add(self, cells: Box, is_mapped: np.ndarray) -> None:
        box = cells.in_pixels(self._cell)
        near = self._tree.geometries[self._tree.query(box.polygon)]
        if len(near):
            to_pixels = Affine.translation(box.left, box.top) @ Affine.scale(self._cell)
            traced = rasterio.features.shapes(
                is_mapped.view(np.uint8), is_mapped, connectivity=4, transform=to_pixels
            )
            mapped = shapely.union_all([shapely.geometry.shape(outline) for outline, _ in traced])
            parts = only_areas(shapely.intersection(only_areas(near), mapped))
            self._parts.append(parts[shapely.area(parts) > 0])

    def add_tagged(self, tags: Mapping[str, str]) -> None:
        """What another gathered, for a part of the same map."""
        if FOOTPRINT_TAG in tags:
            self._parts.append(footprint_shapes(json.loads(tags[FOOTPRINT_TAG]), self._pixels))

    def tags(self) -> dict[str, str]:
        shapes = np.concatenate(self._parts)
        if len(shapes):
            return {FOOTPRINT_TAG: json.dumps(footprint(shapes, self._pixels))}
        return {ELSEWHERE_TAG: "yes"} if self._is_known else {}
