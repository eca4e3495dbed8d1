"""Choose the places where a new label would teach the most.

Among squares inside stands, it picks one by one the square that best stands for the doubtful ones
that no earlier pick resembles. The constants were chosen on seeds 0 to 2 and 6 of
`benchmarks.suggest`.
"""

from typing import NamedTuple

import numpy as np
import shapely
from scipy.spatial.distance import cdist

from ..errors import CallunaError
from ..geo.labels.shapes import Labels
from ..models.layers.discriminant import principal_axes
from ..models.layers.scaling import mean_and_gain
from ..training.incremental import Learnt
from ..training.tiles import Tiles
from .candidates import Candidates, find_candidates

_PUREST_SHARE = 0.5  # of the candidates of each class
_LEAST_CHOICE = 3  # candidates for each place, where there are so many
_SPREAD_DOUBT = 0.05  # keeps the spread of a sure square finite
_LEAST_DOUBT = 0.003
_BAND_WEIGHT = 4  # or the trunk's many features would drown the few bands
_COMPONENTS = 24


class Place(NamedTuple):
    square: shapely.Polygon  # in pixels
    likely: str
    second: str


def suggest(
    learnt: Learnt, tiles: Tiles, count: int, mask: Labels | None, rng: np.random.Generator
) -> list[Place]:
    """The most useful first. `mask` is in pixels."""
    found = find_candidates(learnt, tiles, mask, rng)
    if found is None:
        remedy = "" if mask is None else " Widen the mask."
        raise CallunaError(
            f"No unlabelled ground was found on {learnt.source.stack.main.path}.{remedy}"
        )
    least = _LEAST_CHOICE * count
    inner = np.argsort(found.is_at_edge, kind="stable")[: max(least, np.sum(~found.is_at_edge))]
    found = found.select(inner)
    purest = np.argsort(_mixedness(found))[: max(least, round(_PUREST_SHARE * len(inner)))]
    found = found.select(purest)
    names = learnt.source.legend.names
    return [
        Place(found.squares[index], names[found.likely[index]], names[found.second[index]])
        for index in _typical(found, count, learnt)
    ]


def _mixedness(found: Candidates) -> np.ndarray:
    """From 0 to 1 among those of each class.

    A model is least sure on boundaries, but a square there has no one class to give.
    """

    def ranks_in_class(values: np.ndarray) -> np.ndarray:
        ranks = np.zeros(len(values))
        for k in np.unique(found.likely):
            own = found.likely == k
            ranks[own] = _ranks(values[own])
        return ranks

    # Probabilities that are near a tie vary the most, even inside a stand.
    of_scores = _ranks(found.score_spread / np.sqrt(found.doubt + _SPREAD_DOUBT))
    return ranks_in_class(of_scores + ranks_in_class(found.colour_spread))


def _ranks(values: np.ndarray) -> np.ndarray:
    return (values.argsort().argsort() + 0.5) / len(values)


def _typical(found: Candidates, count: int, learnt: Learnt) -> list[int]:
    """A greedy, weighted choice of medoids. No two are near each other."""
    mean, gain = mean_and_gain(found.features)
    gain[: learnt.samples.features.local[-1].shape[1]] *= _BAND_WEIGHT
    points = (found.features - mean) * gain
    points = points @ principal_axes(points)[:_COMPONENTS].T if gain.any() else points[:, :1]
    weights = np.sqrt(found.doubt + _LEAST_DOUBT)  # a model can be sure and wrong
    distances = cdist(points, points).astype(np.float32)
    # Starting from a bound, the first pick is the heart of one group and not the middle of all.
    to_nearest_pick = np.full(len(points), np.median(distances), np.float32)
    chosen: list[int] = []
    is_free = np.ones(len(points), bool)
    for _ in range(count):
        if is_free.any():
            gains = np.maximum(to_nearest_pick - distances, 0) @ weights.astype(np.float32)
            chosen.append(int(np.where(is_free, gains, -1).argmax()))
            to_nearest_pick = np.minimum(to_nearest_pick, distances[chosen[-1]])
            square = found.squares[chosen[-1]]
            is_free &= ~shapely.dwithin(found.squares, square, np.sqrt(square.area) / 2)
    return chosen
