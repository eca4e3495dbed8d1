"""SIFT keypoints, each joined to its nearest neighbours."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import cKDTree

from .graph import Graph, Picture

NEIGHBOURS = 5
# A larger keypoint's descriptor would reach past a tile's margin.
_LARGEST_QUICK_KEYPOINT = 5.0
QUICK_REACH = 64
_DESCRIPTOR_LENGTH = 128  # SIFT's
# The edge of the data is no feature of the ground. This square, set by judgement, erodes it away.
_EDGE_KERNEL = (7, 7)


class Keypoints(NamedTuple):
    """Strongest first."""

    descriptors: np.ndarray
    positions: np.ndarray


def detect(picture: Picture, *, quick: bool) -> Keypoints:
    """Find SIFT keypoints. `quick` halves the picture first, which leaves a quarter of the work."""
    grey = cv2.cvtColor(picture.rgb, cv2.COLOR_RGB2GRAY)
    mask: np.ndarray = picture.valid.astype(np.uint8)
    if not picture.valid.all():
        mask = cv2.erode(mask, np.ones(_EDGE_KERNEL, np.uint8))
    scale = 2 if quick else 1
    if quick:
        grey = cv2.resize(grey, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        mask = cv2.resize(mask, grey.shape[::-1], interpolation=cv2.INTER_NEAREST)
    points, descriptors = cv2.SIFT.create().detectAndCompute(grey, mask)
    if not points:
        return Keypoints(np.empty((0, _DESCRIPTOR_LENGTH), np.uint8), np.empty((0, 2), np.float32))
    facts = np.array([(*p.pt, p.size, p.angle, p.response) for p in points], np.float32)
    positions = facts[:, :2]
    sizes, angles, responses = facts[:, 2:].T
    order = np.lexsort((angles, -responses))
    if quick:
        order = order[sizes[order] <= _LARGEST_QUICK_KEYPOINT]
    return Keypoints(descriptors[order].astype(np.uint8), (positions[order] + 0.5) * scale)


def join_neighbours(keypoints: Keypoints) -> Graph:
    """Each node hears from its k = min(5, n - 1) nearest others, with weight 1."""
    count = len(keypoints.positions)
    k = max(min(NEIGHBOURS, count - 1), 0)
    nearest = np.empty((count, 0), int)
    if k:
        nearest = cKDTree(keypoints.positions).query(keypoints.positions, k + 1)[1]
        # SIFT gives one place several times, so a node need not come first in its own list.
        others_first = np.argsort(nearest == np.arange(count)[:, None], axis=1, kind="stable")
        nearest = np.take_along_axis(nearest, others_first[:, :k], axis=1)
    edges = np.stack([nearest.ravel(), np.repeat(np.arange(count), k)]).astype(np.int32)
    return Graph(*keypoints, edges, np.ones(count * k, np.float32))


def keypoint_graph(picture: Picture, most: int | None) -> Graph:
    found = detect(picture, quick=most is not None)
    return join_neighbours(Keypoints(found.descriptors[:most], found.positions[:most]))


def graphs_in_windows(found: Keypoints, corners: np.ndarray, side: int, most: int) -> list[Graph]:
    """The graph of each window, given as (top, left), from keypoints found once for them all."""
    graphs, row, in_row = [], None, np.empty(0, int)
    for top, left in corners.tolist():
        if top != row:
            y = found.positions[:, 1]
            row, in_row = top, np.flatnonzero((y >= top) & (y < top + side))
        x = found.positions[in_row, 0]
        inside = in_row[(x >= left) & (x < left + side)][:most]
        positions = found.positions[inside] - np.array([left, top], np.float32)
        # Rounding makes ties between neighbours fall the same way in any tile.
        graphs.append(join_neighbours(Keypoints(found.descriptors[inside], positions.round(1))))
    return graphs
