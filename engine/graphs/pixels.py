"""The grid graph: a node for each pixel, joined to the four beside it."""

import math

import cv2
import numpy as np

from .graph import Graph, Picture, both_ways, touching


def pixel_graph(picture: Picture, most: int | None) -> Graph:
    """With a limit on nodes, each stands for a block of pixels and has their mean colour."""
    rgb, valid = picture
    height, width = valid.shape
    if most is not None and valid.size > most:
        size = (math.isqrt(most),) * 2
        rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
        valid = cv2.resize(valid.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0.5
    rows, columns = np.nonzero(valid)
    ids = np.full(valid.shape, -1)
    ids[valid] = np.arange(len(rows))
    pairs = touching(ids, diagonals=False)
    positions = (np.column_stack([columns, rows]) + 0.5) * np.divide(
        (width, height), valid.shape[::-1]
    )
    return both_ways(rgb[valid], positions, pairs, np.ones(pairs.shape[1]))
