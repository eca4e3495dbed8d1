"""Choose the labelled pixels that the fast model learns from.

A label's pixels depend on that label alone, and the other labels only set how many of them are
taken. So an edit leaves most pixels chosen, and the live map can keep their features.
"""

import math
from typing import NamedTuple

import numpy as np
import shapely

from ..geo.grid import Box
from ..geo.labels.shapes import Labels, only_areas
from ..geo.patch import TURNS
from .sampling import pixels_at, shape_weights

# Multiples of these fill a cube evenly: powers of the root of x^4 = x + 1.
_STEPS = 1.2207440846057596 ** -np.arange(1, 4)
# These bound only time.
_PIECE_SIDE, _MOST_PIECES_ACROSS, _MOST_CUT_CORNERS = 256, 16, 5000


class Marks(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    owners: np.ndarray  # the index of the shape that each lies in
    turned: np.ndarray  # whether it is seen turned, as the trunk is not isotropic

    def select(self, chosen: np.ndarray) -> Marks:
        return Marks(*(column[chosen] for column in self))


def choose_marks(labels: Labels, quotas: np.ndarray, rng: np.random.Generator) -> Marks:
    """About `quotas[k]` pixels of class k."""
    weights = shape_weights(labels)
    per_weight = quotas[labels.classes] / np.bincount(labels.classes, weights)[labels.classes]
    return marks_in(labels, weights * per_weight, rng)


def marks_in(labels: Labels, counts: np.ndarray, rng: np.random.Generator) -> Marks:
    """`counts[i]` pixels in shape i, rounded up or down by chance."""
    pieces, of_shape = _pieces(labels.shapes)
    counts = (counts / shapely.area(labels.shapes))[of_shape] * shapely.area(pieces)
    # Chance comes from where a piece lies, so it does not change with the piece's number.
    centroids = shapely.get_coordinates(shapely.centroid(pieces))
    chances = (centroids @ rng.random((2, 5)) + rng.random(5)) % 1
    starts, rounding, first_turned = chances[:, :3], chances[:, 3], chances[:, 4] < 0.5
    counts = np.floor(counts + rounding).astype(int)
    owners = np.repeat(np.arange(len(pieces)), counts)
    numbers = np.arange(len(owners)) - np.repeat(np.cumsum(counts) - counts, counts)
    fractions = (starts[owners] + numbers[:, None] * _STEPS) % 1
    rows, columns, _ = pixels_at(Labels.of(pieces), owners, fractions)
    marks = Marks(rows, columns, of_shape[owners], (numbers + first_turned[owners]) % 2 == 1)
    return marks.select(np.lexsort((marks.turned, columns, rows)))


def _pieces(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Large shapes cut along a grid, so that a stroke on one moves only the marks near it.

    It also gives the index of each piece's shape.
    """
    bounds = shapely.bounds(shapes)
    lengths = (bounds[:, 2:] - bounds[:, :2]).max(axis=1)
    is_cut = (lengths > _PIECE_SIDE) & (shapely.get_num_coordinates(shapes) < _MOST_CUT_CORNERS)
    squares, owners = [], []
    for index in np.flatnonzero(is_cut):
        doublings = math.ceil(math.log2(lengths[index] / _PIECE_SIDE / _MOST_PIECES_ACROSS))
        side = _PIECE_SIDE * 2 ** max(0, doublings)
        own = list(Box.around(shapes[index]).snapped(side).tiles(side))
        squares += own
        owners += [index] * len(own)
    top, left, bottom, right = np.reshape(squares, (-1, 4)).T
    cut = only_areas(shapely.intersection(shapes[owners], shapely.box(left, top, right, bottom)))
    pieces = np.append(shapes[~is_cut], cut)
    of_shape = np.append(np.flatnonzero(~is_cut), owners).astype(int)
    is_filled = shapely.area(pieces) > 0
    return shapely.normalize(pieces[is_filled]), of_shape[is_filled]


def turns_of(marks: Marks, reading_side: int) -> np.ndarray:
    """All turned marks of a tile share a turn, so that the trunk sees the tile only twice."""
    tiles = 3 * (marks.rows // reading_side) + marks.columns // reading_side
    return marks.turned * (1 + tiles % (TURNS - 1))
