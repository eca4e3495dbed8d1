"""How far to trust a network's answer: calibrated confidence, and distance from the known."""

from __future__ import annotations

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor, nn
from torch.nn import functional

DIMENSIONS = 96
REFERENCES = 768


class Judge(nn.Module):
    """Confidence is softmax(logits / temperature).

    Unfamiliarity follows Meyer and Pebesma (2021): the distance to the nearest training example
    in a scaled feature space. It is divided by their threshold, the upper whisker of that distance
    on validation ground, so above 1 lies outside the area of applicability. Features are scaled
    by their spread within classes, and compared by direction and by the log of their distance
    from the centre: otherwise a varied class such as trees lies as far from itself as an unknown
    one does.
    """

    temperature: Tensor
    threshold: Tensor
    centre: Tensor
    projection: Tensor
    references: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("temperature", torch.ones(()))
        self.register_buffer("threshold", torch.ones(()))
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("projection", torch.zeros(width, min(width, DIMENSIONS)))
        self.register_buffer("references", torch.zeros(REFERENCES, min(width, DIMENSIONS) + 1))

    def remember(self, features: Tensor, classes: Tensor, rng: np.random.Generator) -> None:
        """Learn what labelled ground looks like from features [n, width]."""
        features = features.double()
        means = torch.stack([features[classes == k].mean(0) for k in classes.unique()])
        centred = features - features.mean(0)
        axes = torch.linalg.eigh(centred.T @ centred)[1][:, -self.projection.shape[1] :]
        within = (features - means[classes.unique(return_inverse=True)[1]]) @ axes
        variances, turn = torch.linalg.eigh(within.T @ within / len(within))
        projection = axes @ turn / (variances.clamp(min=0) + 1e-3 * variances.mean() + 1e-12).sqrt()
        # Every class gets its turn, so a rare one is not crowded out of the references.
        order = torch.from_numpy(rng.permutation(len(features)))
        turns = functional.one_hot(classes[order]).cumsum(0).gather(1, classes[order, None])[:, 0]
        order = order[turns.argsort(stable=True)]
        self.centre.copy_(means.mean(0))
        self.projection.copy_(projection)
        self.references.copy_(
            self._place(features[order[torch.arange(REFERENCES) % len(order)]].float())
        )
        others = features[order[REFERENCES:]].float()
        if len(others):  # stands until validation gives a better one
            self.set_threshold(self.distances(others))

    def set_threshold(self, distances: Tensor) -> None:
        low, high = distances.quantile(distances.new_tensor([0.25, 0.75]))
        self.threshold.copy_(
            distances[distances <= high + 1.5 * (high - low)].max().clamp(min=1e-6)
        )

    def calibrate(self, logits: Tensor, classes: Tensor) -> None:
        """Choose the temperature at which held-out logits [n, classes] are most likely."""
        # With no error among the held-out labels the best temperature would be 0. As in Platt
        # scaling, the targets allow for the errors that so few labels could have missed.
        doubt = 1 / (min(len(classes), 500) + 2)

        def loss(log_temperature: float) -> float:
            scaled = logits.double() / np.exp(log_temperature)
            return float(functional.cross_entropy(scaled, classes, label_smoothing=doubt))

        self.temperature.fill_(np.exp(minimize_scalar(loss, bounds=(-2.0, 3.0)).x))

    def probabilities(self, logits: Tensor) -> Tensor:
        """For logits [..., classes]."""
        return (logits / self.temperature).softmax(dim=-1)

    def _place(self, features: Tensor) -> Tensor:
        """Features [n, width] in the space where distance means unlikeness."""
        scaled = (features - self.centre) @ self.projection
        # The floor of one spread keeps directions steady near the centre.
        radius = (scaled.square().sum(1, keepdim=True) + 1).sqrt()
        return torch.cat([scaled / radius, 0.6 * radius.log()], dim=1)

    def unfamiliarity(self, features: Tensor) -> Tensor:
        return self.distances(features) / self.threshold

    def distances(self, features: Tensor) -> Tensor:
        lengths = self.references.square().sum(1)
        nearest = [
            torch.addmm(lengths, part, self.references.T, alpha=-2).amin(1) + part.square().sum(1)
            for part in self._place(features).split(1024)
        ]
        return torch.cat(nearest).clamp(min=0).sqrt()
