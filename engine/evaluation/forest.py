"""A random forest on single pixels: the usual tool, as a yardstick on the same split."""

from collections.abc import Iterable

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from ..data.source import Pixels
from .metrics import from_labels

_TREES = 100  # the usual default
_MOST_PER_TREE = 4000  # so that the yardstick costs seconds even on a cube


def forest_figures(
    folds: Iterable[tuple[Pixels, Pixels]], seed: int, shares: np.ndarray | None
) -> dict[str, float] | None:
    """Pooled over pairs of training and held-out pixels."""
    predictions = []
    for training, (values, truth) in folds:
        if len(truth):
            drawn = min(len(training[1]), _MOST_PER_TREE)
            forest = RandomForestClassifier(_TREES, max_samples=drawn, n_jobs=-1, random_state=seed)
            predictions.append(np.stack([truth, forest.fit(*training).predict(values)]))
    if not predictions:
        return None
    truth, mapped = np.hstack(predictions)
    return from_labels(truth, mapped, shares)
