"""Values that vary slowly over a site, such as its light or the shift between two flights."""

from dataclasses import dataclass

import numpy as np

from .grid import Box, divide_up


@dataclass(frozen=True)
class Field:
    """Known at the middles of equal parts of `box`, linear between them and constant beyond."""

    values: np.ndarray  # [layers, rows, columns]
    box: Box

    @classmethod
    def of_zeros(cls, layers: int, box: Box, spacing: int, most_nodes: int) -> Field:
        """With nodes about `spacing` pixels apart, or further if there would be too many."""
        spacing = max(spacing, round((np.prod(box.shape, dtype=float) / most_nodes) ** 0.5))
        shape = (divide_up(side, spacing) for side in box.shape)
        return cls(np.zeros((layers, *shape), np.float32), box)

    @property
    def nodes(self) -> np.ndarray:
        """[rows, columns, 2]: the row and column of each, in pixels."""
        shape = self.values.shape[1:]
        fractions = (np.moveaxis(np.indices(shape), 0, -1) + 0.5) / shape
        return np.asarray(fractions * self.box.shape + self.box[:2])

    def over(self, box: Box) -> np.ndarray:
        """[layers, rows, columns]. A pixel's value does not depend on the box."""
        above, below, down = self._between(np.arange(box.top, box.bottom) + 0.5, axis=0)
        before, after, across = self._between(np.arange(box.left, box.right) + 0.5, axis=1)
        used = self.values[:, above[0] : below[-1] + 1]
        rows = used[..., before] + (used[..., after] - used[..., before]) * across
        upper, lower = rows[:, above - above[0]], rows[:, below - above[0]]
        return np.asarray(upper + (lower - upper) * down[:, None])

    def at(self, places: np.ndarray) -> np.ndarray:
        """[layers, ...] at places [..., 2] of row and column."""
        above, below, down = self._between(places[..., 0], axis=0)
        before, after, across = self._between(places[..., 1], axis=1)
        upper, lower = (
            self.values[:, row, before] * (1 - across) + self.values[:, row, after] * across
            for row in (above, below)
        )
        return np.asarray(upper * (1 - down) + lower * down)

    def _between(self, pixels: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nodes on either side, and how far along each pixel lies."""
        count = self.values.shape[1 + axis]
        nodes = ((pixels - self.box[axis]) / self.box.shape[axis] * count - 0.5).clip(0, count - 1)
        first = nodes.astype(int)
        return first, np.minimum(first + 1, count - 1), (nodes - first).astype(np.float32)
