import math
from dataclasses import replace

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from engine.data import sampling
from engine.data.source import SplitPlan, WindowSpec
from engine.data.splits import (
    as_cells,
    first_fold,
    further_folds,
    split_groups,
    split_items,
    split_spatially,
)
from engine.geo.grid import Box
from engine.geo.labels.shapes import Labels, without_conflicts

SITE = Box(0, 0, 300, 300)


def labels_of(shapes, classes, independent=None):
    count = len(shapes)
    flags = np.ones(count, bool) if independent is None else np.array(independent)
    return without_conflicts(Labels(np.array(shapes), np.array(classes), np.arange(count), flags))


def random_labels(rng):
    count = rng.integers(3, 40)
    blobs = shapely.buffer(
        shapely.points(rng.uniform(30, 270, (count, 2))), rng.uniform(2, 25, count), quad_segs=2
    )
    labels = labels_of(blobs, np.arange(count) % 3, rng.random(count) > 0.2)
    return labels if labels.areas(3).all() else random_labels(rng)


@given(st.integers(0, 10**6), st.sampled_from([4, 11, 16]), st.booleans())
def test_no_training_window_touches_a_validation_window(seed, window, views):
    rng = np.random.default_rng(seed)
    labels = random_labels(rng)
    gap = WindowSpec(side=window, cell=1, reach=window // 2 + 1, views=views).gap
    training, validation = split_spatially(labels, 3, 0.2, gap, rng)
    centres = training.paint(SITE) >= 0
    rows, columns, _ = sampling.scatter(training, np.full(3, 200), rng)
    centres[rows, columns] = True
    # A rotated and zoomed window fits in a square this much wider.
    trained_on = ndimage.maximum_filter(centres, math.ceil(window * (1.63 if views else 1)) | 1)
    assert not (trained_on & ndimage.maximum_filter(validation.paint(SITE) >= 0, window | 1)).any()
    assert (training.areas(3) >= 0.39 * labels.areas(3)).all()
    assert validation.independent.all()


def test_separate_polygons_are_held_out_whole():
    shapes = [shapely.box(x, y, x + 10, y + 10) for x in range(0, 250, 50) for y in (0, 100)]
    training, validation = split_spatially(
        labels_of(shapes, [0, 1] * 5), 2, 0.2, 20, np.random.default_rng(0)
    )
    assert validation.areas(2).tolist() == [100, 100]
    assert training.areas(2).tolist() == [400, 400]


def test_a_single_polygon_is_split_into_blocks_or_kept_whole_but_never_dropped():
    labels = labels_of([shapely.box(0, 0, 200, 30), shapely.box(0, 200, 8, 208)], [0, 1])
    training, validation = split_spatially(labels, 2, 0.2, 20, np.random.default_rng(0))
    assert validation.areas(2).tolist() == [40 * 30, 0]
    assert training.areas(2).tolist() == [140 * 30, 64]


@given(st.integers(0, 10**6), st.sampled_from([0.01, 0.1, 0.6]))
def test_a_random_split_gives_each_class_its_share_rounded_up(seed, share):
    rng = np.random.default_rng(seed)
    classes = rng.permutation(np.repeat([0, 1, 2], [479, 1, 1000]))
    parts = split_items(classes, share, rng)
    assert np.array_equal(np.sort(np.concatenate(parts)), np.arange(len(classes)))
    assert np.bincount(classes[parts[0]]).tolist() == [
        math.ceil(479 * share),
        1,
        round(1000 * share),
    ]
    assert abs(len(parts[1]) - len(parts[2])) <= 3


@given(st.integers(0, 10**6))
def test_groups_stay_whole_and_every_class_keeps_some(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(30, size=400)
    classes = np.where(groups == 0, 3, groups % 3)
    held = split_groups(classes, groups, 0.2, rng)
    assert not set(groups[held]) & set(groups[~held])
    assert (set(classes[held]), set(classes[~held])) == ({0, 1, 2}, {0, 1, 2, 3})


@given(st.integers(0, 10**6))
@pytest.mark.slow
def test_cells_are_exactly_the_labelled_pixels(seed):
    labels = random_labels(np.random.default_rng(seed))
    assert (as_cells(labels, 1).paint(SITE) != labels.paint(SITE)).sum() <= len(labels)


def test_windows_are_drawn_evenly_from_inside_a_shape():
    ring = shapely.box(0, 0, 100, 100).difference(shapely.box(20, 20, 80, 80))
    rows, columns, _ = sampling.scatter(
        labels_of([ring], [0]), np.array([4000]), np.random.default_rng(0)
    )
    assert shapely.contains_xy(ring, columns + 0.5, rows + 0.5).all()
    assert (rows < 20).mean() == pytest.approx(2000 / 6400, abs=0.03)


def test_thousands_of_labels_are_held_out_in_blocks_clear_of_training():
    y, x = np.indices((50, 50)).reshape(2, -1) * 20
    labels = Labels(shapely.box(x, y, x + 8, y + 8), np.arange(2500) % 3, np.arange(2500), y >= 0)
    training, validation = split_spatially(labels, 3, 0.2, 30, np.random.default_rng(0))
    assert validation.areas(3) / labels.areas(3) == pytest.approx([0.2] * 3, abs=0.03)
    assert (training.areas(3) / labels.areas(3) > 0.6).all()
    assert not training.tree.query(validation.shapes, "dwithin", 29.9).size


@given(st.integers(0, 10**6), st.sampled_from([5, 40, 400]))
def test_every_class_with_two_separate_labels_is_validated(seed, gap):
    rng = np.random.default_rng(seed)
    corners = rng.permutation(np.argwhere(np.ones((6, 6))))[:9] * 20
    shapes = shapely.box(*corners.T, *(corners + rng.integers(2, 12, corners.shape)).T)
    labels = labels_of(shapes, [0, 0, 0, 0, 1, 1, 2, 2, 3])
    plan = SplitPlan(kind="spatial", train_share=0.8, folds=5)
    first = split_spatially(labels, 4, 0.2, gap, rng)[1]
    folds = further_folds(labels, first, 4, plan, gap, rng)
    held = [first, *(fold.validation for fold in folds)]
    assert {0, 1, 2} <= {k for part in held for k in part.classes}
    origins = np.concatenate([np.unique(part.origins) for part in held])
    assert len(origins) == len(set(origins))
    for training, validation, own_gap in folds:
        assert shapely.distance(training.shapes[:, None], validation.shapes).min() >= own_gap - 1e-6


def test_classes_with_one_label_do_not_narrow_the_gap_of_the_others():
    corners = np.arange(12) * 1000
    classes = np.array([0, 1] * 5 + [2, 3])
    labels = replace(Labels.of(shapely.box(corners, 0, corners + 20, 20)), classes=classes)
    plan = SplitPlan(kind="spatial", train_share=0.8, folds=5)
    fold = first_fold(labels, 4, plan, 256, np.random.default_rng(0))
    assert fold.gap == 256
    assert set(fold.validation.classes) == {0, 1}


@given(st.integers(0, 10_000))
def test_cross_validation_holds_small_labels_out_whole(seed):
    rng = np.random.default_rng(seed)
    left, top = np.array(np.divmod(rng.permutation(18 * 18)[:40], 18)) * 5
    shapes = shapely.box(left, top, left + 4, top + 4)
    labels = replace(Labels.of(shapes), classes=np.arange(40) % 8)
    plan = SplitPlan(kind="spatial", train_share=0.8, folds=5)
    first = first_fold(labels, 8, plan, 33, rng)
    for fold in [first, *further_folds(labels, first.validation, 8, plan, first.gap, rng)]:
        assert fold.gap < 6 or (shapely.area(fold.validation.shapes) == 16).all()


@pytest.mark.parametrize("folds", [1, 5])
def test_crowded_fields_narrow_the_gap_until_most_classes_are_scored(folds):
    left, top = np.array(np.divmod(np.arange(25), 5)) * 22
    classes = np.arange(25) % 6
    classes[[6, 8, 16, 18]] = 6, 7, 8, 9  # one field each, which the full gap would wipe out
    labels = replace(Labels.of(shapely.box(left, top, left + 20, top + 20)), classes=classes)
    plan = SplitPlan(kind="spatial", train_share=0.8, folds=folds)
    training, validation, gap = first_fold(labels, 10, plan, 40, np.random.default_rng(0))
    assert gap < 40
    assert np.sum(validation.areas(10) >= 0.05 * labels.areas(10)) > 3
    assert (training.areas(10) >= 0.39 * labels.areas(10)).all()
