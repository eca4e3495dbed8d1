"""Call each cell same, changed or cannot tell, and write the three maps.

Two flights never score alike, even where nothing happened. How far they differ is measured where
their classes agree, and a change must stand out from that.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from compression import zstd
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from numpy.lib.format import read_array, write_array

from ..geo.areas import row_areas
from ..geo.grid import Box, Grid
from ..geo.legend import Legend
from ..geo.maps.files import CHANGE_TAG, Band, write_band
from ..geo.patch import UNKNOWN
from ..runtime import progress

STATES = Legend(("same", "changed", "cannot tell"), (1, 2, 3), ("#f0f0f0", "#d7191c", "#fdc863"))
SAME, CHANGED, CANNOT_TELL = range(len(STATES))
MAPS = ("before", "after", "change")
MOST_STRENGTH = 16.0
_LEVELS = 256  # strength is kept as a byte
# Chosen on the tuning seeds of the later flights, and on the sugar beet and oak pairs.
_NOISE_QUANTILE, _LEAST_STRENGTH = 0.99, 2.0


class Evidence(NamedTuple):
    """Each is [rows, columns]. Classes are indexes, UNKNOWN where a flight has no data."""

    before: np.ndarray
    after: np.ndarray
    was: np.ndarray  # the classes that a change there would be between
    became: np.ndarray
    strength: np.ndarray  # up to MOST_STRENGTH


@dataclass(frozen=True)
class Sheet:
    """What the three maps share."""

    legend: Legend
    cells: Grid
    saved: Grid
    tags: Mapping[str, str]


def write_maps(tiles: Iterable[tuple[Box, Evidence]], sheet: Sheet, folder: Path) -> np.ndarray:
    """Gives square metres [state, class before, class after]."""
    count, noise = len(sheet.legend), np.zeros(_LEVELS, np.int64)
    shape = (len(STATES), count, count)
    areas = np.zeros(shape)
    with TemporaryDirectory(dir=folder) as scratch:
        kept, boxes = Path(scratch, "evidence"), []
        with progress.span(0, 0.9), zstd.open(kept, "wb", level=1) as file:
            for box, evidence in tiles:
                levels = (evidence.strength * ((_LEVELS - 1) / MOST_STRENGTH)).astype(np.uint8)
                agree = (evidence.before == evidence.after) & (evidence.before != UNKNOWN)
                noise += np.bincount(levels[agree], minlength=_LEVELS)
                for layer in evidence._replace(strength=levels):
                    write_array(file, layer)
                boxes.append(box)
        bar = _bar(noise)
        with (
            progress.span(0.9, 1),
            zstd.open(kept) as file,
            _writing(sheet, Path(scratch)) as write,
        ):
            for box in progress.track(boxes, "Writing the maps", len(boxes)):
                before, after, states = _decide(
                    Evidence(*(read_array(file) for _ in Evidence._fields)), bar
                )
                write(box, before, after, states)
                seen = states != UNKNOWN
                pairs = np.ravel_multi_index((states[seen], before[seen], after[seen]), shape)
                weights = np.broadcast_to(row_areas(box, sheet.cells)[:, None], box.shape)
                areas += np.bincount(pairs, weights[seen], areas.size).reshape(shape)
        for name in MAPS:
            for part in Path(scratch).glob(f"{name}.tif*"):
                part.move_into(folder)
    return areas


def _bar(noise: np.ndarray) -> int:
    """The level of strength that a change must pass."""
    usual = int(np.searchsorted(noise.cumsum(), _NOISE_QUANTILE * noise.sum()))
    return max(usual, round(_LEAST_STRENGTH / MOST_STRENGTH * _LEVELS))


def _decide(evidence: Evidence, bar: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    before, after, was, became, strength = evidence
    is_shared = (before != UNKNOWN) & (after != UNKNOWN)
    is_changed = is_shared & (strength > bar) & (was != became)
    states = np.where(before == after, np.int16(SAME), np.int16(CANNOT_TELL))
    states[is_changed], states[~is_shared] = CHANGED, UNKNOWN
    return np.where(is_changed, was, before), np.where(is_changed, became, after), states


@contextmanager
def _writing(sheet: Sheet, folder: Path) -> Iterator[Callable[..., None]]:
    """Gives a function that takes a box, and its indexes in each of the maps."""
    legends = (sheet.legend, sheet.legend, STATES)
    with ExitStack() as opened:
        files = []
        for name, legend in zip(MAPS, legends, strict=True):
            tags = {k: v for k, v in sheet.tags.items() if k != CHANGE_TAG or legend is STATES}
            band, path = Band.of_classes(legend), folder / f"{name}.tif"
            files.append(
                opened.enter_context(write_band(path, band, sheet.cells, sheet.saved, tags))
            )

        def write(box: Box, *layers: np.ndarray) -> None:
            for file, legend, indexes in zip(files, legends, layers, strict=True):
                file(box, legend.stored(indexes))

        yield write
