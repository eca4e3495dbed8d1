"""What a LiDAR band holds: heights above the ground, or the elevations of a surface.

Taking the local ground off is right for a surface, and changes a canopy height only inside closed
stands wider than the ground's reach. So the question arises only where the local ground is not at
zero, and there terrain and a canopy differ: terrain rises gradually and lies open, while a canopy
begins with a step and is rough.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

# All of these are set by judgement.
GROUND_REACH_METRES = 40  # the side of the window in which the local ground is sought
LEAST_REACH_CELLS = 5  # the least side of that window, for a coarse raster
_LEAST_OPEN_SHARE = 0.03  # of the cells, for open ground to count as evidence
_RISE_OVER_ROUGHNESS = 4  # a rise is terrain if it is this many times the rest of the relief
_GENTLE_STEP_SHARE = 0.25  # of a rise; a greater step between two cells is the edge of a stand
_LEAST_RAMP_SHARE = 0.25  # of the rows or columns, which must climb the rise in gentle steps
_STANDING_SHARE = 0.1  # of the top height; anything lower counts as ground
# Shares of the non-zero cells, where zeros are a border around one clipped area.
_LEAST_MAIN_PART, _MOST_INNER_ZEROS = 0.95, 0.01
_MOST_EDGE_COVER = 0.5  # of each side of the raster, where that border surrounds the area
# These are in metres.
_NEAR_GROUND = 0.5
_LEAST_RISE = 0.4
_SMOOTH = 0.25  # crowns bend by more than this from one metre to the next, and low cover by less
_LOW_RELIEF = 1.5
_BELOW_ANY_CANOPY = -1
_HIGHEST_CLOSED_CANOPY = 45  # that has no gap within the ground's reach


class Relief(NamedTuple):
    why_surface: str  # empty for heights above ground
    is_open: bool  # the ground shows within reach everywhere, so both readings agree
    has_zero_gaps: bool  # if it is a surface
    lowest: float
    levels: tuple[float, float]  # of the values as they are: see `_levels`
    levels_above_ground: tuple[float, float]


def read_relief(values: np.ndarray, cell_metres: float) -> Relief:
    """From a band [rows, columns] with cells of a metre or more, NaN where it has no data."""
    if not np.isfinite(values).any():
        return Relief("it has no data here", False, False, 0, (0, 0), (0, 0))
    has_zero_gaps, has_border = _zeros_as_gaps(values)
    inner = np.where(values == 0, np.nan, values) if has_border else values
    ground = _local_ground(inner, max(LEAST_REACH_CELLS, round(GROUND_REACH_METRES / cell_metres)))
    why_surface = _why_surface(inner, ground)
    return Relief(
        why_surface,
        is_open=bool(np.nanpercentile(np.abs(ground), 98) < _NEAR_GROUND),
        has_zero_gaps=has_zero_gaps,
        lowest=float(np.nanpercentile(inner, 1)),
        levels=_levels(values),
        levels_above_ground=_levels(inner - ground),
    )


def _local_ground(values: np.ndarray, reach: int) -> np.ndarray:
    known = np.isfinite(values)
    lowest = ndimage.minimum_filter(np.where(known, values, np.inf), reach | 1)
    opened = ndimage.maximum_filter(np.where(known, lowest, -np.inf), reach | 1)
    return np.where(known, opened, np.nan)


def _why_surface(values: np.ndarray, ground: np.ndarray) -> str:
    """The evidence that the values are elevations, for a message. Empty if there is none."""
    low, high = np.nanpercentile(ground, [1, 99])
    if low < _BELOW_ANY_CANOPY or high > _HIGHEST_CLOSED_CANOPY:
        return f"its ground lies at {low if low < _BELOW_ANY_CANOPY else high:.0f}"
    # An exact zero is a canopy height's ground, the sea or a border: none of them is terrain.
    terrain = np.where(ground == 0, np.nan, ground)
    is_open = _is_smooth(values) & (values - terrain < _LOW_RELIEF)
    if is_open.sum() > _LEAST_OPEN_SHARE * np.isfinite(values).sum():
        if (rise := _gradual_rise(np.where(is_open, terrain, np.nan))) > _LEAST_RISE:
            return f"its open ground rises gradually by {rise:.1f} m"
        if low > _NEAR_GROUND:
            return f"its open ground lies at {low:.1f} m"
    # In a plot not much wider than the reach, the local ground is flat whatever the slope.
    if (tilt := _clear_tilt(values)) > max(_LOW_RELIEF, low):
        return f"it tilts by {tilt:.1f} m"
    # Under closed cover, terrain shows only as a rise that dwarfs the canopy's own roughness.
    roughness = np.nanmedian(values - ground)
    if low > _NEAR_GROUND and (rise := _gradual_rise(ground)) > _RISE_OVER_ROUGHNESS * roughness:
        return f"it never reaches zero, and rises gradually by {rise:.1f} m"
    return ""


def _clear_tilt(values: np.ndarray) -> float:
    """The rise across the band at its median slope, or 0 if the rest of the relief rivals it."""
    steps = [np.diff(values, axis=axis) for axis in (0, 1)]
    if not all(np.isfinite(step).any() for step in steps):
        return 0.0
    slopes = np.array([np.nanmedian(step) for step in steps])
    level = values - np.tensordot(slopes, np.indices(values.shape), 1)
    tilt = float(np.hypot(*(slopes * values.shape)))
    return tilt if tilt > _RISE_OVER_ROUGHNESS * np.ptp(np.nanpercentile(level, [25, 75])) else 0.0


def _is_smooth(values: np.ndarray) -> np.ndarray:
    """Where the cells around lie close to a plane."""
    bend = np.abs(values - ndimage.convolve(values, np.full((3, 3), 1 / 9), mode="nearest"))
    return np.asarray(ndimage.maximum_filter(np.nan_to_num(bend, nan=np.inf), 3) < _SMOOTH)


def _gradual_rise(ground: np.ndarray) -> float:
    """The range of the ground, or 0 if small steps do not account for it."""
    rise = float(np.ptp(np.nanpercentile(ground, [1, 99])))
    steps = [np.abs(np.diff(ground, axis=axis)) for axis in (0, 1)]
    # A ramp climbs its whole rise along most of its rows or columns, while a flat stand does not.
    climbed = sum(step[step < rise * _GENTLE_STEP_SHARE].sum() for step in steps)
    lines = np.sqrt(np.isfinite(ground).sum())
    return rise if climbed > rise * lines * _LEAST_RAMP_SHARE else 0.0


def _zeros_as_gaps(values: np.ndarray) -> tuple[bool, bool]:
    """Whether exact zeros could be a border that clipping left, and whether they surely are."""
    is_zero = values == 0
    parts, count = ndimage.label(np.isfinite(values) & ~is_zero)
    if not (count and is_zero.any()):
        return False, False
    sizes = np.bincount(parts.ravel())[1:]
    coverage = parts == sizes.argmax() + 1
    rim = values[ndimage.binary_dilation(is_zero) & coverage]
    # The sea is at zero too, but the shore rises from it without a step.
    if not rim.size or np.median(np.abs(rim)) < _NEAR_GROUND or sizes.max() < sizes.sum() / 2:
        return False, False
    if np.percentile(values[coverage], 1) > _HIGHEST_CLOSED_CANOPY / 2:
        return True, True  # no canopy is that tall right up to its gaps
    gaps_inside = (ndimage.binary_fill_holes(coverage) & is_zero).sum()
    is_whole = (
        sizes.max() > _LEAST_MAIN_PART * sizes.sum()
        and gaps_inside < _MOST_INNER_ZEROS * sizes.sum()
    )
    sides = (coverage[0], coverage[-1], coverage[:, 0], coverage[:, -1])
    is_clear_of_edges = all(side.mean() < _MOST_EDGE_COVER for side in sides)
    is_surrounded = is_clear_of_edges and sizes.sum() > is_zero.sum() / 2
    return bool(is_whole), bool(is_whole and is_surrounded)


def _levels(heights: np.ndarray) -> tuple[float, float]:
    """The median and 95th percentile of what stands above the ground. Both scale with the unit."""
    heights = heights[np.isfinite(heights)]
    standing = heights[heights > _STANDING_SHARE * max(np.percentile(heights, 99), 0)]
    median, high = np.percentile(standing, [50, 95]) if standing.size else (0, 0)
    return float(median), float(high)
