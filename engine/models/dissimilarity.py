"""How unlike the training data a cell is: the score that Classify calls unfamiliarity."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

# These two bound the cost for each cell, and are part of the model format.
DIMENSIONS = 96
REFERENCES = 768
_VARIANCE_FLOOR = 1e-3  # of the mean variance, so that a flat direction is not blown up
_RADIUS_WEIGHT = 0.6  # of the log distance from the centre, against direction; set by hand
_WHISKER = 1.5  # Tukey's, in interquartile ranges
_CELLS_AT_ONCE = 1024


class DissimilarityIndex(nn.Module):
    """The distance to the nearest training example, after Meyer and Pebesma (2021).

    It is divided by their threshold, the upper whisker of that distance on validation data, so a
    cell above 1 lies outside the area of applicability. Features are whitened within classes, and
    compared by direction and by the log of their distance from the centre. With plain distances,
    a varied class such as trees would lie as far from itself as an unknown class does.
    """

    threshold: Tensor
    centre: Tensor
    projection: Tensor
    references: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("threshold", torch.ones(()))
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("projection", torch.zeros(width, min(width, DIMENSIONS)))
        self.register_buffer("references", torch.zeros(REFERENCES, min(width, DIMENSIONS) + 1))

    @classmethod
    def of(
        cls, features: Tensor, classes: np.ndarray, rng: np.random.Generator
    ) -> DissimilarityIndex:
        index = cls(features.shape[1])
        index.fit(features, torch.from_numpy(classes).long(), rng)
        return index

    def fit(self, features: Tensor, classes: Tensor, rng: np.random.Generator) -> None:
        """From the features [n, width] of training examples."""
        features = features.double()
        present, members = classes.unique(return_inverse=True)
        means = torch.stack([features[classes == k].mean(0) for k in present])
        centred = features - features.mean(0)
        principal = torch.linalg.eigh(centred.T @ centred)[1][:, -self.projection.shape[1] :]
        within = (features - means[members]) @ principal
        variances, rotation = torch.linalg.eigh(within.T @ within / len(within))
        variances = variances.clamp(min=0) + _VARIANCE_FLOOR * variances.mean() + 1e-12
        self.centre.copy_(means.mean(0))
        self.projection.copy_(principal @ rotation / variances.sqrt())
        order = _classes_in_turn(classes, rng)
        chosen = order[torch.arange(REFERENCES) % len(order)]
        self.references.copy_(self._project(features[chosen].float()))
        others = features[order[REFERENCES:]].float()
        if len(others):  # stands until validation gives a better one
            self.set_threshold(self.distances(others))

    def set_threshold(self, distances: Tensor) -> None:
        low, high = distances.quantile(distances.new_tensor([0.25, 0.75]))
        inliers = distances[distances <= high + _WHISKER * (high - low)]
        self.threshold.copy_(inliers.max().clamp(min=1e-6))

    def forward(self, features: Tensor) -> Tensor:
        """The index [n] of features [n, width]."""
        return self.distances(features) / self.threshold

    def distances(self, features: Tensor) -> Tensor:
        # |x - r|^2 = |r|^2 - 2 x.r + |x|^2, of which only the first two depend on the reference.
        lengths = self.references.square().sum(1)
        nearest = [
            torch.addmm(lengths, part, self.references.T, alpha=-2).amin(1) + part.square().sum(1)
            for part in self._project(features).split(_CELLS_AT_ONCE)
        ]
        return torch.cat(nearest).clamp(min=0).sqrt()

    def _project(self, features: Tensor) -> Tensor:
        """Each row's whitened direction, and the log of its radius."""
        whitened = (features - self.centre) @ self.projection
        # Adding one standard deviation keeps directions steady near the centre.
        radius = (whitened.square().sum(1, keepdim=True) + 1).sqrt()
        return torch.cat([whitened / radius, _RADIUS_WEIGHT * radius.log()], dim=1)


def _classes_in_turn(classes: Tensor, rng: np.random.Generator) -> Tensor:
    """A random order with one of each class, then another, so that no rare one is crowded out."""
    order = torch.from_numpy(rng.permutation(len(classes)))
    seen_so_far = functional.one_hot(classes[order]).cumsum(0)
    rank_in_class = seen_so_far.gather(1, classes[order, None])[:, 0]
    return order[rank_in_class.argsort(stable=True)]
