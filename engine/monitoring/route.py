"""Group waypoints into stops, and put the stops in an order to walk. All places are in metres."""

import math

import numpy as np
from scipy.spatial import KDTree

_MOST_IMPROVED = 2000  # more stops are walked in strips: nobody visits them in one go
_LEAST_GAIN = 1e-6


def group(places: np.ndarray, reach: float) -> np.ndarray:
    """For each place, the index of its stop's leader: the first place that is within reach."""
    leaders, tree = np.full(len(places), -1), KDTree(places)
    for index in range(len(places)):
        if leaders[index] < 0:
            near = np.array(tree.query_ball_point(places[index], reach))
            leaders[near[leaders[near] < 0]] = index
    return leaders


def walking_order(places: np.ndarray) -> np.ndarray:
    """A short path through all, in straight lines, from the end that is nearer the first place."""
    if len(places) < 2:
        return np.arange(len(places))
    order = _in_strips(places)
    while len(order) <= _MOST_IMPROVED and _untangle(order, places):
        pass
    first, last = (math.dist(places[0], places[end]) for end in (int(order[0]), int(order[-1])))
    return order if first <= last else order[::-1]


def length_of(places: np.ndarray) -> float:
    return float(np.linalg.norm(np.diff(places, axis=0), axis=1).sum())


def _in_strips(places: np.ndarray) -> np.ndarray:
    """To and fro, in strips of the width that is best for evenly spread places."""
    width = np.sqrt(3 * np.ptp(places, axis=0).prod() / len(places)) or np.inf
    strips = (places[:, 1] - places[:, 1].min()) // width
    return np.lexsort((places[:, 1], np.where(strips % 2, -1, 1) * places[:, 0], strips))


def _untangle(order: np.ndarray, places: np.ndarray) -> bool:
    """One sweep of 2-opt: turn stretches round, in place, where that shortens the path."""
    path, has_gained = places[order] @ (1, 1j), False
    for start in range(len(order) - 1):
        ends, following = path[start:], path[start + 1 :]
        # Beyond either end of the path there is no leg.
        gains = np.append(abs(ends[:-1] - following) - abs(path[start] - following), 0)
        if start:
            gains += abs(path[start - 1] - path[start]) - abs(path[start - 1] - ends)
        if gains.max() > _LEAST_GAIN:
            stretch = slice(start, start + int(gains.argmax()) + 1)
            order[stretch], path[stretch] = order[stretch][::-1], path[stretch][::-1]
            has_gained = True
    return has_gained
