"""Divide labels between training and validation."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ..geo.labels.shapes import Labels, only_areas
from .sampling import lattice
from .source import SplitPlan

# These bound time and memory.
_MOST_CELLS = 200_000
_MANY_LABELS = 2000
_SHAPES_PER_QUERY = 2000
# These are set by judgement.
_LACKING_SHARE = 0.25  # of its validation share; a class with less held out is still short
_LEAST_KEPT_SHARE = 0.5  # of its training share, which every class must keep
_BLOCKS_ACROSS = 8  # the site's longer side
# A buffer must hold the corners of a square, at the root of 2. Its arcs are drawn as 4 chords to a
# quarter circle, which cut up to 2% off the radius, so it needs at least 1.442.
_CHORDS_PER_QUARTER = 4
_CORNER_REACH = 1.46


class _Quota:
    """Decides whether holding out some more ground brings each class nearer its share."""

    def __init__(self, class_count: int, share: float) -> None:
        self.share = share
        self.held = np.zeros(class_count)
        self.kept = np.ones(class_count)

    @property
    def lacking(self) -> np.ndarray:
        return self.held < self.share * _LACKING_SHARE

    def wants(self, more: np.ndarray, *, desperate: bool) -> bool:
        if desperate:
            return bool(more[self.held == 0].any())
        before, after = self.held - self.share, self.held + more - self.share
        return bool(after @ after < before @ before)

    def take(self, more: np.ndarray, lost: np.ndarray) -> bool:
        """Hold it out unless a class would be left with too little to learn from."""
        least_kept = (1 - self.share) * _LEAST_KEPT_SHARE
        if (self.kept - lost < least_kept - 1e-9).any():
            return False
        self.held, self.kept = self.held + more, self.kept - lost
        return True

    def offers(self, shares: np.ndarray, rng: np.random.Generator) -> Iterator[int]:
        """Yield the indexes of candidates [n, classes] that are worth holding out.

        First come those that bring the classes nearer their share, in random order. Then come
        those with a class of which nothing is held out yet, the smallest first.
        """
        for index in rng.permutation(len(shares)):
            if self.wants(shares[index], desperate=False):
                yield int(index)
        for index in np.argsort(shares.max(axis=1, initial=0), kind="stable"):
            if self.wants(shares[index], desperate=True):
                yield int(index)


def split_groups(
    classes: np.ndarray, groups: np.ndarray, share: float, rng: np.random.Generator
) -> np.ndarray:
    """Choose whole groups that hold about `share` of each class; return which items are in them."""
    _, groups = np.unique(groups, return_inverse=True)
    shares = sparse.coo_array((1 / np.bincount(classes)[classes], (groups, classes))).toarray()
    quota = _Quota(shares.shape[1], share)
    held: set[int] = set()
    for group in quota.offers(shares, rng):
        if group not in held and quota.take(shares[group], shares[group]):
            held.add(group)
    return np.isin(groups, list(held))


def split_items(
    classes: np.ndarray, train_share: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give training its share of each class, rounded up, and halve the rest: validation, test."""
    parts: list[list[np.ndarray]] = []
    for k in np.unique(classes):
        members = rng.permutation(np.flatnonzero(classes == k))
        first = math.ceil(round(len(members) * train_share, 6))
        parts.append(np.split(members, [first, first + (len(members) - first) // 2]))
    training, validation, test = (
        np.sort(np.concatenate(part)) for part in zip(*parts, strict=True)
    )
    return training, validation, test


def as_cells(labels: Labels, cell: int) -> Labels:
    """Cut labels into the squares that a random split deals out."""
    least_side = math.sqrt(shapely.area(labels.shapes).sum() / _MOST_CELLS)
    side = cell * math.ceil(least_side / cell)
    rows, columns, owners = lattice(labels, side)
    top, left = rows // side * side, columns // side * side
    squares = shapely.box(left, top, left + side, top + side)
    cells = labels[owners]
    return cells.reshaped(squares if side == 1 else shapely.intersection(squares, cells.shapes))


def split_spatially(
    labels: Labels,
    class_count: int,
    share: float,
    gap: int,
    rng: np.random.Generator,
    *,
    cut_small: bool = True,
) -> tuple[Labels, Labels]:
    """Hold out about `share` of each class, and keep training ground `gap` pixels from it.

    Whole clusters of polygons go first. A class that they leave short gives up ever tighter
    clusters, then single polygons, and at last the end of a polygon. Thousands of labels go by
    blocks of the site first, as one by one they would take minutes and leave little but gap.
    Without `cut_small`, a polygon that is narrower than the gap is held out whole or not at all.
    """
    holdout = _Holdout(labels, class_count, share, gap)
    if len(labels) > _MANY_LABELS:
        holdout.offer(_blocks(labels, gap), labels.shapes, rng)
    for link in (gap, gap / 2, 1):
        if holdout.quota.lacking.any():
            holdout.offer(clusters(labels, link), labels.shapes, rng)
    singles = np.arange(len(labels))
    holdout.offer(singles, labels.shapes, rng)
    for far_end in rng.permutation([False, True]).tolist():
        if holdout.quota.lacking.any():
            ends = _ends(labels.shapes, share, far_end=far_end)
            if not cut_small:
                ends[2 * shapely.minimum_bounding_radius(labels.shapes) < gap] = shapely.Polygon()
            holdout.offer(singles, ends, rng)
    return labels.reshaped(holdout.training), labels.reshaped(holdout.validation)


class Fold(NamedTuple):
    training: Labels
    validation: Labels
    gap: int


def first_fold(
    labels: Labels, class_count: int, plan: SplitPlan, gap: int, rng: np.random.Generator
) -> Fold:
    """The gap is halved until most classes with two labels have a fair part held out."""
    possible = np.unique(labels.classes[labels.independent & _has_two(labels, class_count)])
    share = 1 - plan.train_share
    fair = _LACKING_SHARE * share * labels[labels.independent].areas(class_count)
    while True:
        # A narrower gap says more than a few pixels off the end of a small label.
        training, held = split_spatially(
            labels, class_count, share, gap, rng, cut_small=plan.folds == 1
        )
        validated = (held.areas(class_count) >= fair)[possible].sum()
        if gap <= 1 or not len(possible) or 2 * validated > len(possible):
            return Fold(training, held, gap)
        gap //= 2


def _has_two(labels: Labels, class_count: int) -> np.ndarray:
    """For each shape, whether its class was drawn more than once."""
    of_origins = labels.classes[np.unique(labels.origins, return_index=True)[1]]
    return np.bincount(of_origins, minlength=class_count)[labels.classes] > 1


def further_folds(
    labels: Labels,
    first: Labels,
    class_count: int,
    plan: SplitPlan,
    gap: int,
    rng: np.random.Generator,
) -> list[Fold]:
    """The folds after the one that held out `first`, each with labels that none held out before.

    A class with two labels that is still not validated gets one more fold, with the widest gap
    that its labels allow.
    """
    folds: list[Fold] = []
    validated = np.isin(labels.origins, first.origins)

    def hold_out(candidates: np.ndarray, gap: int) -> None:
        fresh = replace(labels, independent=labels.independent & candidates)
        training, held = split_spatially(
            fresh, class_count, 1 - plan.train_share, gap, rng, cut_small=False
        )
        if len(held):
            folds.append(Fold(training, held, gap))
            validated[np.isin(labels.origins, held.origins)] = True

    for _ in range(plan.folds - 1):
        hold_out(~validated, gap)
    has_two = _has_two(labels, class_count)
    while plan.folds > 1 and gap > 1:
        lacking = has_two & ~np.isin(labels.classes, labels.classes[validated])
        if not lacking.any():
            break
        gap //= 2
        hold_out(lacking, gap)
    return folds


class _Holdout:
    def __init__(self, labels: Labels, class_count: int, share: float, gap: int) -> None:
        self.labels, self.gap = labels, gap
        self.quota = _Quota(class_count, share)
        self.totals = labels.areas(class_count).clip(min=1e-9)  # an image may lack a class
        self.training = labels.shapes.copy()
        self.validation = np.full(len(labels), shapely.Polygon())
        self.free = labels.independent.copy()

    def offer(self, groups: np.ndarray, pieces: np.ndarray, rng: np.random.Generator) -> None:
        """Consider each group of pieces that has some of a class that is still short."""
        classes = self.labels.classes
        useful = np.isin(groups, groups[self.free & self.quota.lacking[classes]]) & self.free
        indexes = np.flatnonzero(useful)
        if not len(indexes):
            return
        _, group_of = np.unique(groups[indexes], return_inverse=True)
        amounts = shapely.area(pieces[indexes]) / self.totals[classes[indexes]]
        shape = (group_of.max() + 1, len(self.totals))
        shares = sparse.coo_array((amounts, (group_of, classes[indexes])), shape).toarray()
        by_group = indexes[np.argsort(group_of, kind="stable")]
        members = np.split(by_group, np.cumsum(np.bincount(group_of))[:-1])
        for group in self.quota.offers(shares, rng):
            if self.free[members[group]].all():
                self._hold(members[group], pieces[members[group]], shares[group])

    def _hold(self, members: np.ndarray, pieces: np.ndarray, more: np.ndarray) -> None:
        if (more > self.quota.kept).any():
            return
        zones = _within_reach(pieces, self.gap)
        near = np.unique(self.labels.tree.query(zones)[1])
        left = only_areas(shapely.difference(self.training[near], shapely.union_all(zones)))
        lost = shapely.area(self.training[near]) - shapely.area(left)
        lost = np.bincount(self.labels.classes[near], lost, len(self.totals)) / self.totals
        if self.quota.take(more, lost):
            self.training[near], self.validation[members], self.free[members] = left, pieces, False


def _within_reach(shapes: np.ndarray, gap: int) -> np.ndarray:
    """Windows are square, so this covers all that is within `gap` along both axes."""
    boxes = shapely.box(*(shapely.bounds(shapes) + np.array([-gap, -gap, gap, gap])).T)
    buffers = shapely.buffer(shapes, gap * _CORNER_REACH, quad_segs=_CHORDS_PER_QUARTER)
    return shapely.intersection(boxes, buffers)


def clusters(labels: Labels, link: float) -> np.ndarray:
    """Number the sets of shapes that are chained together by steps of at most `link`."""
    found = np.arange(len(labels))
    for start in range(0, len(labels), _SHAPES_PER_QUERY):
        some = labels.shapes[start : start + _SHAPES_PER_QUERY]
        near, far = labels.tree.query(some, "dwithin", link)
        joins = (np.ones(len(near), bool), (found[near + start], found[far]))
        graph = sparse.coo_array(joins, (len(labels),) * 2)
        found = connected_components(graph, directed=False)[1][found]
    return found


def _blocks(labels: Labels, gap: int) -> np.ndarray:
    """Number the squares of the site that the shapes start in."""
    corners = shapely.bounds(labels.shapes)[:, :2]
    side = max(2 * gap, np.ptp(corners, axis=0).max() / _BLOCKS_ACROSS)
    return np.unique(corners // side, axis=0, return_inverse=True)[1]


def _ends(shapes: np.ndarray, share: float, *, far_end: bool) -> np.ndarray:
    """A block off one end of each shape's longer side."""
    bounds = shapely.bounds(shapes)
    sizes = bounds[:, 2:] - bounds[:, :2]
    axis, index = sizes.argmax(axis=1), np.arange(len(shapes))
    cut = bounds[index, axis] + sizes[index, axis] * (1 - share if far_end else share)
    bounds[index, axis + (0 if far_end else 2)] = cut.round()
    return only_areas(shapely.intersection(shapes, shapely.box(*bounds.T)))
