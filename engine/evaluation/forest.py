"""A random forest on single pixels: the usual tool, as a yardstick on the same split."""

from __future__ import annotations

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from .metrics import from_labels

Pixels = tuple[np.ndarray, np.ndarray]  # values [n, bands] and classes [n]


def forest_figures(training: Pixels, held_out: Pixels, seed: int) -> dict[str, float] | None:
    values, truth = held_out
    if not len(truth):
        return None
    # Each tree's draw is capped, so that the yardstick costs seconds even on a cube.
    forest = RandomForestClassifier(
        100, max_samples=min(len(training[1]), 4000), n_jobs=-1, random_state=seed
    )
    return from_labels(truth, forest.fit(*training).predict(values))
