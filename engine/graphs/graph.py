"""What graph builders take and give."""

from typing import NamedTuple

import numpy as np

from ..geo.patch import Patch


class Picture(NamedTuple):
    rgb: np.ndarray  # [rows, columns, 3] uint8
    valid: np.ndarray  # [rows, columns]


class Graph(NamedTuple):
    nodes: np.ndarray  # [n, features] uint8; networks divide by 255
    positions: np.ndarray  # [n, 2] float32: column and row, from the picture's corner
    edges: np.ndarray  # [2, m] int32: messages go from row 0 to row 1
    weights: np.ndarray  # [m] float32


def both_ways(
    nodes: np.ndarray, positions: np.ndarray, pairs: np.ndarray, weights: np.ndarray
) -> Graph:
    """The undirected graph with one edge each way for each column of `pairs`."""
    return Graph(
        nodes.round().astype(np.uint8),
        positions.astype(np.float32),
        np.concatenate([pairs, pairs[::-1]], axis=1).astype(np.int32),
        np.tile(weights, 2).astype(np.float32),
    )


def touching(ids: np.ndarray, *, diagonals: bool) -> np.ndarray:
    """A column (lower id, higher id) for each two neighbouring pixels with different ids >= 0."""
    sides = [(ids[:, :-1], ids[:, 1:]), (ids[:-1], ids[1:])]
    if diagonals:
        sides += [(ids[:-1, :-1], ids[1:, 1:]), (ids[:-1, 1:], ids[1:, :-1])]
    pairs = []
    for one, other in sides:
        differ = (one != other) & (one >= 0) & (other >= 0)
        pairs.append(np.stack([one[differ], other[differ]]))
    return np.sort(np.concatenate(pairs, axis=1), axis=0)


def to_picture(patch: Patch, visible: list[int], white: float, fill: np.ndarray) -> Picture:
    """`fill` is the colour, with white at 1, that stands where there is no data."""
    colours = patch.pixels[visible] * np.float32(255 / white)
    np.copyto(colours, fill[:, None, None] * 255, where=~patch.valid | np.isnan(colours))
    rgb = colours.clip(0, 255).round().astype(np.uint8).transpose(1, 2, 0)
    return Picture(np.ascontiguousarray(rgb), np.ascontiguousarray(patch.valid))
