"""Closed-form projections. With few labels they hold up on new ground better than learnt ones."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor, nn

from .scaling import Standardise

# These were chosen on folds of Vust's training stands.
DISCRIMINANT_STD = 1 / 3  # within a class, so that classes lie about 1 apart
# More principal components than this drown the distance by which unfamiliar ground is found.
DISSIMILARITY_COMPONENTS = 16
PRINCIPAL_STD = 0.05
STD_FLOOR = 0.1  # keeps a nearly constant feature or component from being blown up


def principal_axes(values: np.ndarray) -> np.ndarray:
    """Rows, largest variance first, without those that hold only rounding noise."""
    centred = torch.from_numpy(values - values.mean(axis=0))
    variances, axes = (part.numpy() for part in torch.linalg.eigh((centred.T @ centred).double()))
    return axes.T[::-1][variances[::-1] > 1e-9 * variances[-1]].astype(values.dtype)


def discriminant_axes(values: np.ndarray, classes: np.ndarray, shrinkage: float) -> np.ndarray:
    """Fisher's directions as rows, best first, for standardised values [n, width].

    `shrinkage` is added to the variances within classes. Along each row that variance is 1.
    """
    present, members = np.unique(classes, return_inverse=True)
    means = np.stack([values[members == k].mean(axis=0) for k in range(len(present))])
    residuals = torch.from_numpy(values - means[members])
    within = (residuals.T @ residuals / len(values)).double()
    within += shrinkage * torch.eye(len(within))
    centred = torch.from_numpy(means - means.mean(axis=0)).double()
    solved = torch.linalg.solve(within, centred.T)
    gains, mixes = torch.linalg.eigh(centred @ solved)
    axes = (solved @ mixes / gains.clamp(min=1e-12).sqrt()).T.flip(0)
    return axes[gains.flip(0) > 1e-8 * gains[-1]].numpy()


class Reduction(nn.Module):
    """[n, width, ...] to Fisher's discriminants and then `components` principal components.

    The components are scaled down to `principal_std`, so that training leans on the discriminants.
    """

    axes: Tensor

    def __init__(self, width: int, class_count: int, components: int, principal_std: float) -> None:
        super().__init__()
        self.discriminants, self.principal_std = class_count - 1, principal_std
        self.scale = Standardise(width)
        self.register_buffer("axes", torch.zeros(self.discriminants + components, width))

    @property
    def width(self) -> int:
        return len(self.axes)

    def fit(self, values: np.ndarray, classes: np.ndarray, shrinkage: float) -> None:
        self.scale.fit(values, floor=STD_FLOOR)
        values = self.scale(torch.from_numpy(values).to(self.axes.device)).cpu().numpy()
        fisher = discriminant_axes(values, classes, shrinkage)[: self.discriminants]
        self.axes.zero_()
        self.axes[: len(fisher)] = torch.from_numpy(fisher * DISCRIMINANT_STD)
        if self.width > self.discriminants:
            principal = principal_axes(values)[: self.width - self.discriminants]
            stds = (values @ principal.T).std(axis=0)[:, None]
            principal = principal * self.principal_std / np.maximum(stds, STD_FLOOR)
            self.axes[self.discriminants :][: len(principal)] = torch.from_numpy(principal)

    def centres(self, values: np.ndarray, classes: np.ndarray) -> Tensor:
        """Each class's mean along the discriminants, in standard deviations within a class."""
        means = np.stack([values[classes == k].mean(axis=0) for k in range(self.discriminants + 1)])
        reduced = self(torch.from_numpy(means).to(self.axes))
        return reduced[:, : self.discriminants] / DISCRIMINANT_STD

    def as_layer(self) -> tuple[Tensor, Tensor]:
        """The weight and the bias that do all of it."""
        weight = self.axes * self.scale.gain
        return weight, -weight @ self.scale.mean

    def forward(self, *parts: Tensor) -> Tensor:
        return linear(parts, *self.as_layer())


class Discriminant(nn.Module):
    """Linear discriminant analysis of each cell: [n, width, H, W] to [n, classes, H, W]."""

    weight: Tensor
    bias: Tensor

    def __init__(self, width: int, class_count: int, components: int) -> None:
        super().__init__()
        self.reduce = Reduction(width, class_count, components, PRINCIPAL_STD)
        self.register_buffer("weight", torch.zeros(class_count, width))
        self.register_buffer("bias", torch.zeros(class_count))

    def fit(self, values: np.ndarray, classes: np.ndarray, shrinkage: float) -> None:
        reduce = self.reduce
        reduce.fit(values, classes, shrinkage)
        axes = reduce.axes[: reduce.discriminants] / DISCRIMINANT_STD
        centres = reduce.centres(values, classes)
        self.weight.copy_(centres @ axes * reduce.scale.gain)
        self.bias.copy_(-centres.square().sum(dim=1) / 2 - self.weight @ reduce.scale.mean)

    def forward(self, *parts: Tensor) -> Tensor:
        return linear(parts, self.weight, self.bias)


def linear(parts: Sequence[Tensor], weight: Tensor, bias: Tensor) -> Tensor:
    """A linear map of axis 1 of the joined parts. Joining them would take longer than the rest."""
    weights = weight.split([part.shape[1] for part in parts], dim=1)
    if parts[0].ndim == 4 and parts[0].is_contiguous():  # planes, rather than channels last
        planes = (own @ part.flatten(2) for part, own in zip(parts, weights, strict=True))
        return reduce(Tensor.add_, planes).add_(bias[:, None]).unflatten(2, parts[0].shape[2:])
    products = (part.movedim(1, -1) @ own.T for part, own in zip(parts, weights, strict=True))
    return sum(products, bias).movedim(-1, 1)
