"""Graphs whose nodes are SLIC superpixels, each with the mean and deviation of its colour."""

import cv2
import numpy as np
from skimage.segmentation import slic

from .graph import Graph, Picture, both_ways, touching

PAPER_SEGMENTS = 100
# SLIC's settings, by judgement.
_COMPACTNESS = 20  # the weight of nearness against likeness of colour
_SMOOTHING_SIGMA = 0.5  # in pixels
# A few segments need little detail, so a picture of this side or more is shrunk to save time.
_SHRUNK_FROM_SIDE, _SHRUNK_SCALE = 64, 0.25


def region_graph(picture: Picture, most: int | None) -> Graph:
    return join_regions(picture.rgb, segment(picture, most))


def boundary_graph(picture: Picture, most: int | None) -> Graph:
    return join_boundaries(picture.rgb, segment(picture, most))


def segment(picture: Picture, most: int | None) -> np.ndarray:
    """Number the superpixels from 0, with -1 where there is no data."""
    rgb = picture.rgb
    if most is not None and min(rgb.shape[:2]) >= _SHRUNK_FROM_SIDE:
        rgb = cv2.resize(
            rgb, None, fx=_SHRUNK_SCALE, fy=_SHRUNK_SCALE, interpolation=cv2.INTER_AREA
        )
    ids = slic(
        rgb,
        n_segments=most or PAPER_SEGMENTS,
        compactness=_COMPACTNESS,
        sigma=_SMOOTHING_SIGMA,
        start_label=0,
    )
    ids = cv2.resize(
        ids.astype(np.int32), picture.valid.shape[::-1], interpolation=cv2.INTER_NEAREST
    )
    present = np.bincount(ids[picture.valid], minlength=ids.max() + 1) > 0
    renumbered = np.cumsum(present) - 1
    return np.where(picture.valid, renumbered[ids], -1)


def join_regions(rgb: np.ndarray, ids: np.ndarray) -> Graph:
    """Regions that touch, even at a corner, are joined by the distance of their mean colours."""
    nodes, positions = _describe(rgb, ids)
    pairs = np.unique(touching(ids, diagonals=True), axis=1)
    one, other = nodes[pairs, :3]
    distances = np.linalg.norm(one - other, axis=1)
    return both_ways(nodes, positions, pairs, distances / 255)


def join_boundaries(rgb: np.ndarray, ids: np.ndarray) -> Graph:
    """Regions that share a boundary are joined by its length, as a share of the longest."""
    pairs, lengths = np.unique(touching(ids, diagonals=False), axis=1, return_counts=True)
    return both_ways(*_describe(rgb, ids), pairs, lengths / lengths.max(initial=1))


def _describe(rgb: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = np.nonzero(ids >= 0)
    owners, colours = ids[rows, columns], rgb[rows, columns].T.astype(float)
    sizes = np.bincount(owners)

    def means(values: np.ndarray) -> np.ndarray:
        return np.column_stack([np.bincount(owners, value) / sizes for value in values])

    mean = means(colours)
    std = np.sqrt(np.maximum(means(colours**2) - mean**2, 0))
    return np.hstack([mean, std]), means(np.stack([columns, rows]) + 0.5)
