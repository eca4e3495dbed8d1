"""The scales that the fast model works at, chosen from the width of the labels.

The ratios were chosen on the four densely labelled sites and on Vust's training stands.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...geo.grid import round_up
from ...geo.sensor import Sensor

WEIGHTS = "mobilenetv3_large_100.ra_in1k"

# All sizes are in pixels of the photo, which is the image shrunk by `Config.shrink`.
STRIDES = (4, 8, 16)  # of the trunk's stages
BLOCK = STRIDES[-1]  # the grid that context is pooled on
_STAGE_REACHES = (16, 48, 96)  # how far a cell's scores see through each stage
_CONTEXT_MARGIN = 64  # beyond its span: what its features see, and the interpolation

CLASSIFIER_REACH = 3 * BLOCK  # how far a cell's scores see among features: smoothing and covers

_CELLS_ACROSS_LABEL = 3
_WIDEST_CELL_METRES = 1.0  # so that wide labels do not cost a satellite image its resolution
_LABEL_WIDTH_TO_SHRINK = 96  # narrower labels lose accuracy at half size
_SPAN_PER_LABEL_WIDTH = 4  # a context may judge a class whose labels are a quarter of its span
_MOST_PASSES = 3
# Context counts for more as the narrowest labels widen between these widths in the image.
_NARROW_AND_WIDE, _CONTEXT_WEIGHTS = (48, 150), (0.16, 0.6)


class Window(NamedTuple):
    """A square of context, in blocks."""

    side: int
    cover: int  # a block is judged by the windows centred on this many blocks around it

    @property
    def span(self) -> int:
        return (self.side + self.cover - 1) * BLOCK


WINDOWS = (Window(side=1, cover=3), Window(side=3, cover=3), Window(side=5, cover=5))


@dataclass(frozen=True, kw_only=True)
class Config:
    backbone: str = WEIGHTS
    shrink: int  # image pixels across one pixel of the photo
    cell: int  # photo pixels across a map cell
    stages: int  # of the trunk
    contexts: int  # how many of WINDOWS are computed
    common_contexts: int  # how many of those suit the labels of every class
    passes: int  # of smoothing, each twice as wide as the last

    def __post_init__(self) -> None:
        fewest_stages = 2 if self.contexts else 1
        if not (
            self.shrink in (1, 2)
            and self.cell in (1, 2, 4)
            and fewest_stages <= self.stages <= len(STRIDES)
            and self.common_contexts <= self.contexts <= len(WINDOWS)
            and self.passes <= _MOST_PASSES
        ):
            raise ValueError("it declares a size out of range")

    def halo(self, contexts: int) -> int:
        """With the first so many of WINDOWS."""
        smoothing = (2**self.passes - 1) * self.cell
        local = round_up(_STAGE_REACHES[self.stages - 1] + smoothing, BLOCK)
        if not contexts:
            return local
        return max(local, (WINDOWS[contexts - 1].span - BLOCK) // 2 + _CONTEXT_MARGIN)


def wide_enough(widths: np.ndarray, window: Window) -> np.ndarray:
    """Which classes have labels wide enough to be judged by this context."""
    return widths * _SPAN_PER_LABEL_WIDTH >= window.span


def by_label_width(narrowest: float, for_narrow: float, for_wide: float) -> float:
    """Wide labels ask for a map of stands, and narrow ones for small patches too."""
    return float(np.interp(narrowest, _NARROW_AND_WIDE, (for_narrow, for_wide)))


def context_weight(narrowest: float) -> float:
    return by_label_width(narrowest, *_CONTEXT_WEIGHTS)


def choose_scales(sensor: Sensor, class_widths: Sequence[float]) -> Config:
    """The narrowest class sets the cell and the smoothing, and the median one the trunk's depth."""
    widths = np.array(class_widths)
    # One pixel of a cube tells its class.
    widest_cell = 1.0 if sensor.is_cube else widths.min() / _CELLS_ACROSS_LABEL
    if sensor.pixel_size:
        widest_cell = min(widest_cell, _WIDEST_CELL_METRES / max(sensor.pixel_size))
    elif sensor.coarse:
        widest_cell = 1.0
    can_shrink = widths.min() >= _LABEL_WIDTH_TO_SHRINK and widest_cell >= 2 * STRIDES[0]
    shrink = 2 if can_shrink else 1
    cell = max(size for size in (1, 2, 4) if size == 1 or size <= widest_cell)
    widths = widths / shrink
    suited = [np.count_nonzero(wide_enough(widths, window)) for window in WINDOWS]
    common_contexts = sum(classes == len(widths) for classes in suited)
    # Validation may call for wider context than the labels suggest. On a cube its margin would
    # cost too much reading to keep that open.
    contexts = sum(classes >= 2 or not sensor.is_cube for classes in suited)
    stages = sum(stride <= np.median(widths) for stride in STRIDES)
    smoothed_sides = [(2 * 2**turn + 1) * cell for turn in range(_MOST_PASSES)]
    return Config(
        shrink=shrink,
        cell=cell,
        stages=max(int(stages), 2 if contexts else 1),
        contexts=int(contexts),
        common_contexts=int(common_contexts),
        passes=int(sum(2 * side <= widths.min() for side in smoothed_sides)),
    )
