"""Trace the patches of a map tile by tile, and join those that the tiles cut."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import rasterio.features
import shapely
from affine import Affine
from rasterio.crs import CRS
from scipy import ndimage, sparse
from scipy.sparse.csgraph import connected_components

from ..errors import CallunaError
from ..geo.areas import nominal_side, square_metres
from ..geo.grid import Box, Grid, reproject
from ..runtime import progress
from ..tasks.limits import MAX_FEATURES
from .zones import TILE

# Tracing drops patches below this share of the smallest area, and the exact test comes later. The
# slack, set by judgement, allows for cells whose area varies over the map.
_TRACED_AREA_SHARE = 0.8

# From a tile and its patch numbers, which count from 1: figures for each number, and for 0.
Measure = Callable[[Box, np.ndarray], np.ndarray]


class Patches(NamedTuple):
    """The largest first. A patch is made of pieces, one or more in each tile that it reaches."""

    shapes: np.ndarray  # in cell coordinates
    classes: np.ndarray
    areas: np.ndarray  # in square metres
    piece_figures: np.ndarray
    patch_of_piece: np.ndarray


class _Pieces(NamedTuple):
    shapes: np.ndarray
    classes: np.ndarray
    figures: np.ndarray
    on_edge: np.ndarray  # of its tile


def find_patches(
    read: Callable[[Box], np.ndarray],
    grid: Grid,
    wanted: Sequence[int],
    min_area: float = 0,
    measure: Measure = lambda _, numbers: np.empty((numbers.max() + 1, 0)),
    too_many: str = "",
) -> Patches:
    """Cells of one class that share a side are one patch. `too_many` refuses over the limit."""
    boxes, found, count = list(grid.box.tiles(TILE)), [], 0
    fewest_cells = _TRACED_AREA_SHARE * min_area / nominal_side(grid) ** 2
    for box in progress.track(boxes, "Tracing patches", len(boxes)):
        found.append(_trace(read(box), box, wanted, measure, fewest_cells))
        count += len(found[-1].shapes)
        if too_many and count > MAX_FEATURES:
            raise CallunaError(too_many)
    pieces = _Pieces(*map(np.concatenate, zip(*found, strict=True)))
    shapes, classes, patch_of_piece = _joined(pieces)
    areas = square_metres(shapes, grid)
    order = np.argsort(-areas, kind="stable")[: np.count_nonzero(areas >= min_area)]
    position = np.full(len(shapes), -1)
    position[order] = np.arange(len(order))
    owners = position[patch_of_piece]
    figures = pieces.figures[owners >= 0]
    return Patches(shapes[order], classes[order], areas[order], figures, owners[owners >= 0])


def _trace(
    classes: np.ndarray, box: Box, wanted: Sequence[int], measure: Measure, fewest_cells: float
) -> _Pieces:
    ids, owners = np.zeros(classes.shape, np.int32), [-1]
    for k in wanted:
        if (is_own := classes == k).any():
            own, count = ndimage.label(is_own)
            np.add(own, len(owners) - 1, out=ids, where=is_own)
            owners += [k] * count
    on_edge = np.isin(
        np.arange(len(owners)), np.concatenate([ids[0], ids[-1], ids[:, 0], ids[:, -1]])
    )
    kept = on_edge | (np.bincount(ids.ravel(), minlength=len(owners)) >= fewest_cells)
    kept[0] = False
    traced = list(
        rasterio.features.shapes(ids, kept[ids], transform=Affine.translation(box.left, box.top))
    )
    rings = ([np.array(ring) for ring in outline["coordinates"]] for outline, _ in traced)
    shapes = np.array([shapely.Polygon(shell, holes) for shell, *holes in rings], object)
    which = np.array([number for _, number in traced], int)
    return _Pieces(shapes, np.array(owners)[which], measure(box, ids)[which], on_edge[which])


def _joined(pieces: _Pieces) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The whole patches' shapes and classes, and which of them each piece is part of."""
    shapes, classes, _, on_edge = pieces
    edge = np.flatnonzero(on_edge)
    pairs = edge[shapely.STRtree(shapes[edge]).query(shapes[edge])]
    pairs = pairs[:, (pairs[0] < pairs[1]) & (classes[pairs[0]] == classes[pairs[1]])]
    # Those that share a line, not just a corner.
    pairs = pairs[:, shapely.relate_pattern(*shapes[pairs], "****1****")]
    links = sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (len(shapes),) * 2)
    _, first, patch = np.unique(
        connected_components(links, directed=False)[1], return_index=True, return_inverse=True
    )
    whole, sizes = shapes[first], np.bincount(patch)
    by_patch, ends = np.argsort(patch, kind="stable"), np.cumsum(sizes)
    for index in np.flatnonzero(sizes > 1):
        start, end = int(ends[index] - sizes[index]), int(ends[index])
        parts = by_patch[start:end]
        whole[index] = shapely.union_all(shapes[parts])
    return whole, classes[first], patch


def place_fields(spots: np.ndarray, crs: CRS | None) -> dict[str, np.ndarray]:
    """Where to walk to, in the map's CRS and for a GPS."""
    x, y = shapely.get_coordinates(spots).T
    longitude, latitude = shapely.get_coordinates(reproject(spots, crs, "EPSG:4326")).T
    return {"x": x, "y": y, "longitude": longitude.round(7), "latitude": latitude.round(7)}
