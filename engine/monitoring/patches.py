"""Trace the patches of a map tile by tile, and join those that the tiles cut."""

from typing import NamedTuple

import numpy as np
import rasterio.features
import shapely
from affine import Affine
from rasterio.crs import CRS
from scipy import ndimage, sparse
from scipy.sparse.csgraph import connected_components

from ..geo.grid import Box, reproject
from .zones import Companion


class Pieces(NamedTuple):
    shapes: np.ndarray  # in cell coordinates
    classes: np.ndarray
    confidence: np.ndarray  # summed over the cells
    on_edge: np.ndarray  # of its tile


def trace(
    classes: np.ndarray,
    box: Box,
    wanted: list[int],
    confidence: Companion | None,
    fewest_cells: float,
) -> Pieces:
    """Cells that share a side are one patch."""
    ids, owners = np.zeros(classes.shape, np.int32), [-1]
    for k in wanted:
        own, count = ndimage.label(classes == k)
        np.add(own, len(owners) - 1, out=ids, where=own > 0)
        owners += [k] * count
    on_edge = np.isin(
        np.arange(len(owners)), np.concatenate([ids[0], ids[-1], ids[:, 0], ids[:, -1]])
    )
    kept = on_edge | (np.bincount(ids.ravel(), minlength=len(owners)) >= fewest_cells)
    kept[0] = False
    sums = np.bincount(
        ids.ravel(), confidence.read(box).ravel() if confidence else None, len(owners)
    )
    traced = list(
        rasterio.features.shapes(ids, kept[ids], transform=Affine.translation(box.left, box.top))
    )
    rings = ([np.array(ring) for ring in outline["coordinates"]] for outline, _ in traced)
    shapes = np.array([shapely.Polygon(shell, holes) for shell, *holes in rings], object)
    which = np.array([number for _, number in traced], int)
    return Pieces(shapes, np.array(owners)[which], sums[which].astype(float), on_edge[which])


def joined(pieces: Pieces) -> Pieces:
    """Make whole the patches that tiles cut."""
    shapes, classes, confidence, on_edge = pieces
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
    return Pieces(whole, classes[first], np.bincount(patch, confidence), on_edge[first])


def place_fields(spots: np.ndarray, crs: CRS | None) -> dict[str, np.ndarray]:
    """Where to walk to, in the map's CRS and for a GPS."""
    x, y = shapely.get_coordinates(spots).T
    longitude, latitude = shapely.get_coordinates(reproject(spots, crs, "EPSG:4326")).T
    return {"x": x, "y": y, "longitude": longitude.round(7), "latitude": latitude.round(7)}
