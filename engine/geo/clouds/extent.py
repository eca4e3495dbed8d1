"""Where a cloud's points lie, and how densely. The bounds in its header are often stale."""

import math
from dataclasses import dataclass

import numpy as np

from .las import GROUND, LasFile

_BLOCK_METRES = 100
# A block is surveyed ground if it has this many points, or this share of the fullest block's.
_SURVEYED_POINTS, _SURVEYED_SHARE = 100, 0.01


@dataclass(frozen=True)
class Extent:
    """In the file's units."""

    bounds: tuple[float, float, float, float]  # left, bottom, right, top
    area_per_point: float
    lowest_ground: float
    strays: int  # points far from all others, which the bounds leave out


def measure_extent(cloud: LasFile, metres_per_unit: float) -> Extent | None:
    """None for a cloud without ground points."""
    side = _BLOCK_METRES / metres_per_unit
    parts, lowest_ground = [], math.inf
    for points in cloud.chunks("Finding the extent"):
        places = np.stack([points.x, points.y])
        parts.append(_by_block(np.ones(len(points.x)), places, places, side))
        lowest_ground = points.z.min(where=points.classes == GROUND, initial=lowest_ground)
    if math.isinf(lowest_ground):
        return None
    counts, lows, highs = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
    counts, lows, highs = _by_block(counts, lows, highs, side)

    # Points that lost their position pile up on one spot, which has no area.
    areas = (highs - lows).prod(axis=0)
    enough = min(_SURVEYED_POINTS, _SURVEYED_SHARE * counts[areas > 0].max(initial=0))
    surveyed = (counts >= enough) & (areas > 0) if areas.any() else counts > 0
    near_low = lows[:, surveyed].min(axis=1, keepdims=True) - side
    near_high = highs[:, surveyed].max(axis=1, keepdims=True) + side
    near = ((highs >= near_low) & (lows <= near_high)).all(axis=0)
    (left, bottom), (right, top) = lows[:, near].min(axis=1), highs[:, near].max(axis=1)
    return Extent(
        (left, bottom, right, top),
        area_per_point=areas[surveyed].sum() / counts[surveyed].sum(),
        lowest_ground=lowest_ground,
        strays=int(counts[~near].sum()),
    )


def _by_block(
    counts: np.ndarray, lows: np.ndarray, highs: np.ndarray, side: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Merge boxes of points, with corners of shape (2, n), into one box for each block."""
    columns, rows = np.floor(lows / side).astype(np.int64)
    blocks = (columns << 32) + rows
    order = np.argsort(blocks, kind="stable")  # fast on points in the order of their scanning
    firsts = np.flatnonzero(np.diff(blocks[order], prepend=blocks[order[:1]] - 1))
    return (
        np.add.reduceat(counts[order], firsts),
        np.minimum.reduceat(lows[:, order], firsts, axis=1),
        np.maximum.reduceat(highs[:, order], firsts, axis=1),
    )
