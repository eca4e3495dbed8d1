"""Give each patch under a smallest area to a neighbour, on a map of any size.

The tiles are read twice. In between, only the graph of patches and their borders is held.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from skimage.measure import label

from ..errors import CallunaError
from ..geo.areas import row_areas
from ..geo.grid import Box, Grid
from ..geo.patch import UNKNOWN
from ..monitoring.zones import TILE
from ..runtime import progress
from ..tasks.limits import MAX_SIEVED_PATCHES

# A tile's classes, and which of its cells must keep theirs.
Read = Callable[[Box], tuple[np.ndarray, np.ndarray]]
_ROUNDING = 1e-9  # a patch of exactly the smallest area stays


@dataclass(frozen=True)
class _Graph:
    classes: np.ndarray
    areas: np.ndarray
    is_kept: np.ndarray
    borders: sparse.coo_array  # shared cell sides, once for each pair of patches

    def merged(self, links: np.ndarray, classes: np.ndarray) -> tuple[_Graph, np.ndarray]:
        """Join the patches of each pair in `links`. Also gives what each patch became."""
        joins = sparse.coo_array((np.ones(links.shape[1], bool), tuple(links)), self.borders.shape)
        count, groups = connected_components(joins, directed=False)
        of_groups = np.empty(count, classes.dtype)
        of_groups[groups] = classes
        pairs = np.array([groups[self.borders.row], groups[self.borders.col]])
        graph = _Graph(
            classes=of_groups,
            areas=np.bincount(groups, self.areas),
            is_kept=np.bincount(groups, self.is_kept) > 0,
            borders=_summed(pairs, self.borders.data, count),
        )
        return graph, groups

    def recoloured(self, classes: np.ndarray) -> tuple[_Graph, np.ndarray]:
        """Neighbours that now have one class are one patch."""
        one, other = self.borders.coords
        is_same = classes[one] == classes[other]
        return self.merged(np.array([one[is_same], other[is_same]]), classes)

    def classes_without(self, is_small: np.ndarray) -> np.ndarray:
        """Each small patch follows the larger neighbour with which it shares most border.

        One that is kept comes last, or sparing a class would make it grow.
        """
        rank = np.argsort(np.argsort(self.areas, kind="stable"))
        one, other = self.borders.coords
        is_lesser = rank[one] < rank[other]
        lesser, greater = np.where(is_lesser, one, other), np.where(is_lesser, other, one)
        open_to = np.flatnonzero(is_small[lesser])
        targets = greater[open_to]
        preferences = (rank[targets], self.borders.data[open_to], ~self.is_kept[targets])
        longest_last = open_to[np.lexsort(preferences)]
        leaders = np.arange(len(rank))
        leaders[lesser[longest_last]] = greater[longest_last]
        while (leaders != leaders[leaders]).any():
            leaders = leaders[leaders]
        return np.asarray(self.classes[leaders])


def sieved(read: Read, grid: Grid, min_area: float, path: Path) -> Iterator[tuple[Box, np.ndarray]]:
    """The map's tiles. A small patch stays only if it is kept, or has no larger neighbour."""
    boxes = list(grid.box.tiles(TILE))
    with progress.span(0, 0.5):
        graph, starts = _read_graph(read, grid, boxes, path)
    classes = _sieve(graph, min_area * (1 - _ROUNDING))
    with progress.span(0.5, 1):
        for box, start in progress.track(zip(boxes, starts, strict=True), "Sieving", len(boxes)):
            numbers, count = _numbered(read(box)[0])
            yield box, np.concatenate([[UNKNOWN], classes[start : start + count]])[numbers]


def _sieve(graph: _Graph, min_area: float) -> np.ndarray:
    """The smallest go first, so that specks of one class can join into a patch that stays."""
    graph, became = graph.recoloured(graph.classes)  # joins what the tiles cut
    limit = min(2 * graph.areas.min(), min_area)
    while True:
        classes = graph.classes_without((graph.areas < limit) & ~graph.is_kept)
        if (classes != graph.classes).any():
            graph, groups = graph.recoloured(classes)
            became = groups[became]
        elif limit == min_area:
            return np.asarray(graph.classes[became])
        limit = min(2 * limit, min_area)


def _numbered(classes: np.ndarray) -> tuple[np.ndarray, int]:
    numbers, count = label(classes, background=UNKNOWN, connectivity=1, return_num=True)
    return numbers.astype(np.int32), count


def _summed(pairs: np.ndarray, sides: np.ndarray, count: int) -> sparse.coo_array:
    lower, higher = np.minimum(*pairs), np.maximum(*pairs)
    real = (lower >= 0) & (lower != higher)
    return sparse.csr_array((sides[real], (lower[real], higher[real])), (count, count)).tocoo()


def _read_graph(read: Read, grid: Grid, boxes: list[Box], path: Path) -> tuple[_Graph, list[int]]:
    """Also gives the number of each tile's first patch."""
    patches, pairs, sides, starts, total = [], [], [], [], 0
    row_above, column_before = np.full(grid.width, -1, np.int32), np.full(grid.height, -1, np.int32)
    for box in progress.track(boxes, "Finding the patches", len(boxes)):
        classes, is_kept = read(box)
        numbers, count = _numbered(classes)
        own = np.empty(count + 1, np.int16)
        own[numbers] = classes
        areas = np.bincount(numbers.ravel(), minlength=count + 1) * row_areas(box, grid).mean()
        kept = np.bincount(numbers[is_kept], minlength=count + 1) > 0
        patches.append((own[1:], areas[1:], kept[1:]))
        starts.append(total)
        ids, total = np.where(numbers > 0, numbers + (total - 1), -1), total + count
        if total > MAX_SIEVED_PATCHES:
            raise CallunaError(
                f"{path} has over {MAX_SIEVED_PATCHES:,} patches, too many for a smallest area. "
                "Smooth it with a majority filter first, or tidy it in parts."
            )
        rows, columns = box.slices
        down = np.vstack([row_above[columns], ids])
        across = np.column_stack([column_before[rows], ids]).T
        row_above[columns], column_before[rows] = ids[-1], ids[:, -1]
        for lines in (down, across):
            differs = (lines[:-1] != lines[1:]) & (lines[:-1] >= 0) & (lines[1:] >= 0)
            keys = lines[:-1][differs].astype(np.int64) * total + lines[1:][differs]
            distinct, counts = np.unique(keys, return_counts=True)
            both_patches = np.divmod(distinct, max(total, 1))
            pair = np.array(both_patches, np.int32)
            pairs.append(pair)
            sides.append(counts.astype(np.int32))
    borders = _summed(np.hstack(pairs), np.concatenate(sides), total)
    classes, areas, kept = map(np.concatenate, zip(*patches, strict=True))
    return _Graph(classes, areas, kept, borders), starts
