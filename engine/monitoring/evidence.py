"""Where in each patch the model is surest, and how sure it is there."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from ..geo.grid import Box
from ..geo.maps.files import ClassMap
from ..geo.patch import UNKNOWN
from .patches import Patches
from .zones import Companion

# A cell's evidence is averaged over squares of these sides, so that a speck gets little. They were
# chosen on the densely labelled sites and the quilt; other sides did about as well.
_SIDES = (1, 3, 9)
_SIDES_WITHOUT_CONFIDENCE = (3, 9, 27, 81)  # to find the middle of a patch
_LEAST_DOUBT = 1e-3
_STEPS = 1000  # whole numbers sum exactly, so that the tiles do not decide a tie


class Surest(NamedTuple):
    """For each patch."""

    evidence: np.ndarray
    cells: np.ndarray  # [patches, column and row]
    confidence: np.ndarray  # summed over its cells
    around: np.ndarray  # the class that borders it most, or UNKNOWN


@dataclass(frozen=True)
class Evidence:
    mapped: ClassMap
    wanted: list[int]
    confidence: Companion | None
    unfamiliar: Companion | None

    def measure(self, box: Box, numbers: np.ndarray) -> np.ndarray:
        """For `find_patches`. The columns are those that `surest` takes apart."""
        sides = _SIDES if self.confidence else _SIDES_WITHOUT_CONFIDENCE
        outer, count = box.grown(max(sides) // 2), int(numbers.max()) + 1
        inner, cells = box.within(outer), np.flatnonzero(numbers)
        if not len(cells):
            return np.zeros((count, 6))
        classes, owners = self.mapped.read(outer), numbers.ravel()[cells]
        confidence = self.confidence.read(outer) if self.confidence else np.zeros(outer.shape)
        weights = self._weights(outer, confidence)
        evidence = np.zeros(box.shape)
        for k in self.wanted:
            if (is_own := classes == k).any():
                own = weights * is_own
                sums = (cv2.boxFilter(own, -1, (n, n), normalize=False) / n**2 for n in sides)
                np.copyto(evidence, sum(sums)[inner.slices], where=is_own[inner.slices])
        values, peaks = evidence.ravel()[cells], np.zeros(count)
        np.maximum.at(peaks, owners, values)
        is_peak, peak_cells = values == peaks[owners], np.full(count, numbers.size)
        np.minimum.at(peak_cells, owners[is_peak], cells[is_peak])
        rows, columns = np.divmod(peak_cells, box.shape[1])
        summed = np.bincount(owners, confidence[inner.slices].ravel()[cells], count)
        around = _longest_neighbours(numbers, classes, inner, len(self.mapped.legend))
        return np.column_stack([peaks, columns + box.left, rows + box.top, summed, *around])

    def _weights(self, box: Box, confidence: np.ndarray) -> np.ndarray:
        """By the log of the doubt, 99% counts twice as much as 90%. Strange ground counts less."""
        weights = np.ones(box.shape)
        if self.confidence:
            weights = -np.log((1 - confidence.astype(float)).clip(_LEAST_DOUBT, 1))
        if self.unfamiliar:
            weights /= 1 + self.unfamiliar.read(box).clip(min=0)
        return np.round(_STEPS * weights)


def _longest_neighbours(
    numbers: np.ndarray, classes: np.ndarray, inner: Box, class_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each patch number, the class with which it shares most sides, and how many."""
    pairs = []
    for step in ((0, 1), (0, -1), (1, 0), (-1, 0)):
        beside = classes[inner.moved(*step).slices]
        differs = (numbers > 0) & (beside != classes[inner.slices]) & (beside != UNKNOWN)
        pairs.append(numbers[differs] * class_count + beside[differs])
    distinct, sides = np.unique(np.concatenate(pairs), return_counts=True)
    longest_last = np.argsort(sides, kind="stable")
    owners, neighbours = np.divmod(distinct[longest_last], class_count)
    around, lengths = np.full(numbers.max() + 1, UNKNOWN), np.zeros(numbers.max() + 1)
    around[owners], lengths[owners] = neighbours, sides[longest_last]
    return around, lengths


def surest(patches: Patches) -> Surest:
    evidence, columns, rows, confidence, around, sides = patches.piece_figures.T
    owners, count = patches.patch_of_piece, len(patches.shapes)

    def best_pieces(*keys: np.ndarray) -> np.ndarray:
        order = np.lexsort((*keys, owners))
        return order[np.searchsorted(owners[order], np.arange(count))]

    best = best_pieces(columns, rows, -evidence)
    return Surest(
        evidence=evidence[best],
        cells=np.column_stack([columns[best], rows[best]]),
        confidence=np.bincount(owners, confidence, count),
        around=around[best_pieces(-sides)].astype(int),
    )
