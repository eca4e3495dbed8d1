"""Compare two class maps, of any tool, without their imagery."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from ..errors import CallunaError, listing
from ..geo.areas import nominal_side, require_metres
from ..geo.datasets import open_dataset
from ..geo.field import Field
from ..geo.grid import Box, Grid
from ..geo.legend import Legend, are_numbers, make_legend
from ..geo.maps.files import ClassMap
from ..geo.patch import UNKNOWN
from ..monitoring.zones import TILE, open_map
from ..runtime import progress
from ..tasks.names import fold
from .alignment import LEAST_MATCHED_SHARE, Alignment, Layers, align, shifted
from .flights import shared_box
from .maps import Verdict

_LEAST_WIDTH = 7  # by judgement, in cells: two maps of one flight differ in narrower strips
_MOST_UNNAMED = 50  # by judgement: a raster with more values, and no names, is a grey image
_READING = threading.Lock()  # the alignment reads on several threads, and a dataset takes one


@dataclass(frozen=True)
class FinishedMaps:
    before: ClassMap
    after: ClassMap
    legend: Legend
    is_shared: np.ndarray  # which classes both maps have
    alignment: Alignment | None

    @property
    def width(self) -> int:
        """In cells: a narrower difference may be a misfit, or the edge of a coarser cell."""
        coarsening = max(1, nominal_side(self.after.grid) / nominal_side(self.before.grid))
        remaining = self.alignment.remaining if self.alignment else np.empty(0)
        misfit = np.quantile(remaining, 0.95) if len(remaining) else 0
        return math.ceil(max(_LEAST_WIDTH * coarsening, 2 * misfit)) | 1

    def verdicts(self) -> Iterator[tuple[Box, Verdict]]:
        grid, width = self.before.grid, self.width
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (width, width))
        shifts = self.alignment.shifts if self.alignment else Field.of_zeros(2, grid.box, 1, 1)
        is_shared, boxes = np.append(self.is_shared, False), list(grid.box.tiles(TILE))
        for box in progress.track(boxes, "Comparing the maps", len(boxes)):
            outer = box.grown(width)
            before = _read(self.before, grid, self.legend, outer)[0][0]
            after = shifted(partial(_read, self.after, grid, self.legend), shifts, outer)[0][0]
            differs = (before != after) & is_shared[before] & is_shared[after]
            is_wide = cv2.morphologyEx(differs.view(np.uint8), cv2.MORPH_OPEN, disc)
            layers = (before, after, is_wide.view(bool), differs)
            yield box, Verdict(*(layer[box.within(outer).slices] for layer in layers))


@contextmanager
def open_maps(first: Path, later: Path) -> Iterator[FinishedMaps]:
    for path in (first, later):
        with open_dataset(path) as dataset:
            if dataset.count > 2:
                raise _takes_labels(path)
    with open_map(first, ()) as before, open_map(later, ()) as after:
        for mapped in (before, after):
            require_metres(mapped.grid, mapped.path)
            if len(mapped.legend) > _MOST_UNNAMED and are_numbers(mapped.legend.names):
                raise _takes_labels(mapped.path)
        shared = shared_box(before.grid, after.grid, first, later)
        spelled = {fold(name): name for one in (after, before) for name in one.legend.names}
        known = [*before.legend.entries, *after.legend.entries]
        legend = make_legend(list(spelled.values()), first, known)
        own = [set(map(fold, mapped.legend.names)) for mapped in (before, after)]
        is_shared = np.array([fold(name) in own[0] & own[1] for name in legend.names])
        if not is_shared.any():
            raise CallunaError(
                f"{first} has the classes {listing(before.legend.names)}, and {later} has "
                f"{listing(after.legend.names)}. Give the same classes the same names."
            )
        readers = (partial(_read, mapped, before.grid, legend) for mapped in (before, after))
        with progress.span(0, 0.3):
            alignment = align(next(readers), next(readers), shared)
        is_aligned = alignment.matched_share > LEAST_MATCHED_SHARE
        yield FinishedMaps(before, after, legend, is_shared, alignment if is_aligned else None)


def _takes_labels(image: Path) -> CallunaError:
    return CallunaError(
        f"{image} is an image, and comparing flights takes labels. Give those of the first flight "
        "as --labels."
    )


def _read(mapped: ClassMap, grid: Grid, legend: Legend, box: Box) -> Layers:
    """As one layer of indexes into `legend`."""
    with _READING:
        classes = mapped.read_on(grid, box)
    return mapped.legend.indexes_in(legend).astype(np.int16)[classes][None], classes != UNKNOWN
