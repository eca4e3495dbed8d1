"""Confidence that means what it says."""

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor, nn
from torch.nn import functional

_LOG_TEMPERATURE_BOUNDS = (-2.0, 3.0)  # wide guards, not tuned
# Pixels of one polygon are not independent, so no sample counts as more labels than this.
_MOST_INDEPENDENT_LABELS = 500


class TemperatureScaler(nn.Module):
    """Probabilities are softmax(logits / temperature)."""

    temperature: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("temperature", torch.ones(()))

    def fit(self, logits: Tensor, classes: Tensor) -> None:
        """Choose the temperature at which held-out logits [n, classes] are most likely."""
        # With no error among the held-out labels the best temperature would be 0. As in Platt
        # scaling, the targets allow for the errors that so few labels could have missed.
        smoothing = 1 / (min(len(classes), _MOST_INDEPENDENT_LABELS) + 2)

        def loss(log_temperature: float) -> float:
            scaled = logits.double() / np.exp(log_temperature)
            return float(functional.cross_entropy(scaled, classes, label_smoothing=smoothing))

        self.temperature.fill_(np.exp(minimize_scalar(loss, bounds=_LOG_TEMPERATURE_BOUNDS).x))

    def forward(self, logits: Tensor) -> Tensor:
        """For logits [..., classes]."""
        return (logits / self.temperature).softmax(dim=-1)
