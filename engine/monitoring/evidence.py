"""Where in each patch the model is surest, and how sure it is there."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from ..geo.grid import Box
from ..geo.maps.files import ClassMap
from ..geo.patch import UNKNOWN
from .companions import Companion
from .patches import Patches

# A cell's evidence is averaged over squares of these sides, with these weights. The small ones,
# chosen on the densely labelled sites and the quilt, give a speck little. The large ones find the
# middle of a patch of which the model is sure throughout.
_SQUARES = {1: 1.0, 3: 1.0, 9: 1.0, 27: 0.1, 81: 0.1}
_SPECK_CELLS = 4  # a patch of this size counts half, as it borrows from any sure one beside it
_LEAST_DOUBT = 1e-3
_STEPS = 1000  # whole numbers sum exactly, so that the tiles do not decide a tie
_PIECE = np.dtype(
    [(name, float) for name in ("evidence", "column", "row", "confidence", "around", "sides")]
)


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
        """For `find_patches`. `surest` joins the pieces' figures."""
        outer, count = box.grown(max(_SQUARES) // 2), int(numbers.max()) + 1
        inner, cells = box.within(outer), np.flatnonzero(numbers)
        pieces = np.zeros(count, _PIECE)
        if not len(cells):
            return pieces
        classes, owners = self.mapped.read(outer), numbers.ravel()[cells]
        confidence = self.confidence.read(outer) if self.confidence else np.zeros(outer.shape)
        weights = self._weights(outer, confidence)
        evidence = np.zeros(box.shape)
        for k in self.wanted:
            if (is_own := classes == k).any():
                own = weights * is_own
                sums = (
                    weight / side**2 * cv2.boxFilter(own, -1, (side, side), normalize=False)
                    for side, weight in _SQUARES.items()
                )
                np.copyto(evidence, np.asarray(sum(sums))[inner.slices], where=is_own[inner.slices])
        values, peaks = evidence.ravel()[cells], np.zeros(count)
        np.maximum.at(peaks, owners, values)
        is_peak, peak_cells = values == peaks[owners], np.full(count, numbers.size)
        np.minimum.at(peak_cells, owners[is_peak], cells[is_peak])
        rows, columns = np.divmod(peak_cells, box.shape[1])
        pieces["evidence"], pieces["row"], pieces["column"] = (
            peaks,
            rows + box.top,
            columns + box.left,
        )
        pieces["confidence"] = np.bincount(owners, confidence[inner.slices].ravel()[cells], count)
        pieces["around"], pieces["sides"] = _longest_neighbours(
            numbers, classes, inner, len(self.mapped.legend)
        )
        return pieces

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
    pieces, owners, count = patches.piece_figures, patches.patch_of_piece, len(patches.shapes)

    def best_pieces(*keys: np.ndarray) -> np.ndarray:
        order = np.lexsort((*keys, owners))
        return order[np.searchsorted(owners[order], np.arange(count))]

    best = pieces[best_pieces(pieces["column"], pieces["row"], -pieces["evidence"])]
    cell_counts = shapely.area(patches.shapes)
    return Surest(
        evidence=best["evidence"] * cell_counts / (cell_counts + _SPECK_CELLS),
        cells=np.column_stack([best["column"], best["row"]]),
        confidence=np.bincount(owners, pieces["confidence"], count),
        around=pieces["around"][best_pieces(-pieces["sides"])].astype(int),
    )
