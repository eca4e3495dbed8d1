"""Write the maps before and after, and the map that calls each cell same, changed or neither."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..geo.areas import row_areas
from ..geo.grid import Box, Grid
from ..geo.labels.footprint import MappedFootprint
from ..geo.legend import Legend
from ..geo.maps.files import Band, write_band
from ..geo.patch import UNKNOWN
from ..io.outputs import staging

STATES = Legend(("same", "changed", "cannot tell"), (1, 2, 3), ("#f0f0f0", "#d7191c", "#fdc863"))
SAME, CHANGED, CANNOT_TELL = range(len(STATES))
MAPS = ("before", "after", "change")


class Verdict(NamedTuple):
    """Each is [rows, columns]. Classes are indexes, UNKNOWN where a flight has no data."""

    before: np.ndarray
    after: np.ndarray
    is_changed: np.ndarray
    is_doubtful: np.ndarray  # though its class may be the same

    @property
    def states(self) -> np.ndarray:
        is_same = (self.before == self.after) & ~self.is_doubtful
        states = np.where(is_same, np.int16(SAME), np.int16(CANNOT_TELL))
        states[self.is_changed] = CHANGED
        states[(self.before == UNKNOWN) | (self.after == UNKNOWN)] = UNKNOWN
        return states


@dataclass(frozen=True)
class Sheet:
    """What the three maps share."""

    legend: Legend
    cells: Grid
    saved: Grid
    tags: Sequence[Mapping[str, str]]  # of each
    learnt: MappedFootprint | None = None


def write_maps(tiles: Iterable[tuple[Box, Verdict]], sheet: Sheet, folder: Path) -> np.ndarray:
    """Gives square metres [state, class before, class after]."""
    areas = np.zeros((len(STATES), len(sheet.legend), len(sheet.legend)))
    legends = (sheet.legend, sheet.legend, STATES)
    with staging() as stage, ExitStack() as opened:
        files = []
        late_tags = sheet.learnt.tags if sheet.learnt else dict
        for name, legend, tags in zip(MAPS, legends, sheet.tags, strict=True):
            draft, band = stage.draft(folder / f"{name}.tif"), Band.of_classes(legend)
            writing = write_band(draft, band, sheet.cells, sheet.saved, tags, late_tags)
            files.append(opened.enter_context(writing))
        for box, verdict in tiles:
            before, after, states = layers = verdict.before, verdict.after, verdict.states
            for write, legend, indexes in zip(files, legends, layers, strict=True):
                write(box, legend.stored(indexes))
            seen = states != UNKNOWN
            if sheet.learnt:
                sheet.learnt.add(box, seen)
            kinds = np.ravel_multi_index((states[seen], before[seen], after[seen]), areas.shape)
            weights = np.broadcast_to(row_areas(box, sheet.cells)[:, None], box.shape)
            areas += np.bincount(kinds, weights[seen], areas.size).reshape(areas.shape)
    return areas
