"""A random forest on single pixels: the usual tool, as a yardstick on the same split."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from .metrics import from_labels

Pixels = tuple[np.ndarray, np.ndarray]  # values [n, bands] and classes [n]
_TREES = 100


def forest_figures(folds: Iterable[tuple[Pixels, Pixels]], seed: int) -> dict[str, float] | None:
    """Pooled over pairs of training and held-out pixels."""
    answers = []
    for training, (values, truth) in folds:
        if len(truth):
            # Each tree's draw is capped, so that the yardstick costs seconds even on a cube.
            drawn = min(len(training[1]), 4000)
            forest = RandomForestClassifier(_TREES, max_samples=drawn, n_jobs=-1, random_state=seed)
            answers.append(np.stack([truth, forest.fit(*training).predict(values)]))
    return from_labels(*np.hstack(answers)) if answers else None
