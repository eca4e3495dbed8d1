"""How many check points each mapped class gets, where they lie, and what precision they buy."""

import math

import numpy as np

from ..errors import CallunaError
from ..evaluation.estimators import Z
from ..geo.areas import row_areas
from ..geo.grid import Box
from ..geo.maps.files import ClassMap
from ..runtime import progress

# These are set by judgement. A hundred plots are two or three days in the field.
_USUAL_PLOTS, _USUAL_POINTS_ON_SCREEN, _FEWEST_PLOTS = 100, 300, 30
_MOST_PLOTTED_SHARE = 0.5  # of a site: further plots would mostly overlap
_USUAL_FLOOR, _LEAST_FLOOR = 5, 2  # of a class: one point shows no variation
_WITHIN_CELL = (0.001, 0.999)  # off the cell's edges, so that rounding cannot move a point out


def usual_budget(areas: np.ndarray, radius: float, floor: int | None) -> int:
    budget = _USUAL_POINTS_ON_SCREEN
    if radius:
        fitting = _MOST_PLOTTED_SHARE * areas.sum() / (math.pi * radius**2)
        budget = round(np.clip(fitting, _FEWEST_PLOTS, _USUAL_PLOTS))
    return max(budget, int(np.count_nonzero(areas)) * (floor or _LEAST_FLOOR))


def share_budget(areas: np.ndarray, budget: int, floor: int | None) -> np.ndarray:
    """Exactly `budget` points, by the square root of each class's area.

    That lies between what is best for the whole map and what is best for its rarest class.
    """
    strata = int(np.count_nonzero(areas))
    floor = floor or int(np.clip(budget // (2 * strata), _LEAST_FLOOR, _USUAL_FLOOR))
    if budget < strata * floor:
        raise CallunaError(
            f"{budget:,} plots are too few for {strata} classes of at least {floor} each. Give "
            f"--plots {strata * floor} or more, or merge classes with Tidy."
        )
    counts, claims = np.where(areas > 0, floor, 0), np.sqrt(areas)
    for _ in range(budget - counts.sum()):
        counts[np.argmax(claims / (counts + 0.5))] += 1
    return counts


def for_precision(areas: np.ndarray, precision: float, accuracy: float, floor: int) -> np.ndarray:
    """Points for each stratum: Olofsson's equation 13 shared by area, with a floor for each."""
    total = accuracy * (1 - accuracy) / (precision / Z) ** 2
    shares = np.ceil(math.ceil(total) * areas / areas.sum()).astype(int)
    return np.where(areas > 0, np.maximum(shares, floor), 0)


def expected_margins(
    areas: np.ndarray, counts: np.ndarray, accuracy: float
) -> tuple[float, np.ndarray]:
    """Half the 95% interval of overall accuracy, and of each class's area in square metres.

    It takes each plot to be of one class, and each class's errors to fall on the others by area.
    """
    weights = areas / areas.sum()
    factors = weights**2 / counts.clip(min=1)
    of_others = weights / (1 - weights[:, None]).clip(min=np.finfo(float).eps)
    true_shares = np.where(np.eye(len(areas), dtype=bool), accuracy, (1 - accuracy) * of_others)
    overall = Z * math.sqrt(factors.sum() * accuracy * (1 - accuracy))
    return overall, Z * areas.sum() * np.sqrt(factors @ (true_shares * (1 - true_shares)))


def draw_points(
    mapped: ClassMap,
    boxes: list[Box],
    areas_by_tile: np.ndarray,
    counts: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Places [points, column and row] that are uniform over each class, and their classes."""
    areas = areas_by_tile.sum(axis=0)
    shares = np.divide(areas_by_tile, areas, out=np.zeros_like(areas_by_tile), where=areas > 0)
    quotas = np.column_stack(
        [rng.multinomial(n, share) for n, share in zip(counts, shares.T, strict=True)]
    )
    tiles = progress.track(zip(boxes, quotas, strict=True), "Drawing points", len(boxes))
    drawn = np.concatenate([_draw(mapped, box, quota, rng) for box, quota in tiles if quota.any()])
    # So that neither a point's number nor a part of the list tells its class.
    drawn = rng.permutation(drawn)
    return drawn[:, :2], drawn[:, 2].astype(int)


def _draw(mapped: ClassMap, box: Box, quota: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows of (column, row, class): places that are uniform over each class's ground in a tile."""
    classes, weights, found = mapped.read(box), row_areas(box, mapped.grid), []
    for k in np.flatnonzero(quota):
        rows, columns = np.nonzero(classes == k)
        picks = rng.choice(len(rows), quota[k], p=weights[rows] / weights[rows].sum())
        corners = np.column_stack([columns[picks] + box.left, rows[picks] + box.top])
        places = corners + rng.uniform(*_WITHIN_CELL, (len(picks), 2))
        found.append(np.column_stack([places, np.full(len(picks), k)]))
    return np.concatenate(found)
