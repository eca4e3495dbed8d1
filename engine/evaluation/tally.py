"""Count, for each labelled shape, which classes a map gives its pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..geo.grid import Box
from ..geo.labels.shapes import Labels


@dataclass(frozen=True)
class Tally:
    counts: np.ndarray  # [units, classes + 1]; the last column is unmapped
    classes: np.ndarray  # [units]: the true class
    groups: np.ndarray  # [units]: units of one group are not independent of each other

    @classmethod
    def empty(cls, classes: np.ndarray, groups: np.ndarray, class_count: int) -> Tally:
        return cls(np.zeros((len(classes), class_count + 1), np.int64), classes, groups)

    @classmethod
    def join(cls, parts: Sequence[Tally]) -> Tally:
        return cls(
            *map(
                np.concatenate, zip(*((p.counts, p.classes, p.groups) for p in parts), strict=True)
            )
        )

    def add(self, units: np.ndarray, mapped: np.ndarray) -> None:
        """Count one for each pair. A mapped class of UNKNOWN (-1) lands in the last column."""
        if len(units):
            width, first = self.counts.shape[1], int(units.min())
            found = np.bincount((units.astype(np.int64) - first) * width + mapped % width)
            self.counts.reshape(-1)[first * width :][: len(found)] += found

    def add_cells(self, labels: Labels, cells: Box, mapped: np.ndarray, cell: int) -> np.ndarray:
        """Count the labelled pixels under these map cells, and return whose each pixel is."""
        shapes = labels.paint_shapes(cells.in_pixels(cell))
        labelled = shapes >= 0
        self.add(shapes[labelled], mapped.repeat(cell, axis=0).repeat(cell, axis=1)[labelled])
        return shapes

    @property
    def confusion(self) -> np.ndarray:
        """[true class, mapped class], without the unmapped."""
        matrix = np.zeros((self.counts.shape[1] - 1,) * 2, np.int64)
        np.add.at(matrix, self.classes, self.counts[:, :-1])
        return matrix

    @property
    def unmapped(self) -> int:
        return int(self.counts[:, -1].sum())
