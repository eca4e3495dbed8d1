"""Labels lie inside stands, so what a boundary looks like has to be made up."""

import numpy as np


def with_mixtures(
    pooled: np.ndarray, classes: np.ndarray, count: int, most_of_other: float
) -> tuple[np.ndarray, np.ndarray]:
    """Add windows that are partly another window, as those beside a boundary are.

    Two stands in a window raise its standard deviations, which would otherwise pass for a third
    class. `pooled` has the means, then the standard deviations.
    """
    rng = np.random.default_rng(0)
    own, other = rng.integers(len(pooled), size=(2, count))
    share = rng.uniform(0, most_of_other, (len(own), 1)).astype(pooled.dtype)

    def mixed(moment: np.ndarray) -> np.ndarray:
        return (1 - share) * moment[own] + share * moment[other]

    means, stds = np.hsplit(pooled, 2)
    mean, mean_square = mixed(means), mixed(stds**2 + means**2)
    std = np.sqrt((mean_square - mean**2).clip(min=0))
    return np.vstack([pooled, np.hstack([mean, std])]), np.append(classes, classes[own])
