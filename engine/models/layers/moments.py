"""The mean and standard deviation of features over windows, leaving out cells without data."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class Moments(NamedTuple):
    """Weighted sums. Unlike a standard deviation, they can be pooled again over a wider window."""

    weight: Tensor  # [n, 1, ...]
    first: Tensor  # [n, width, ...]
    second: Tensor

    @classmethod
    def of(cls, features: Tensor, weight: Tensor) -> Moments:
        weighted = features * weight
        return cls(weight, weighted, weighted * features)

    def pooled(self, pool: Callable[[Tensor], Tensor]) -> Moments:
        return Moments(*map(pool, self))

    def beside(self, features: Tensor) -> Moments:
        """With more features of the same cells."""
        other = Moments.of(features, self.weight)
        first, second = (torch.cat(pair, dim=1) for pair in zip(self[1:], other[1:], strict=True))
        return Moments(self.weight, first, second)

    def statistics(self) -> tuple[Tensor, Tensor]:
        """The means and the standard deviations."""
        share = 1 / self.weight.clamp(min=1e-6)
        mean = self.first * share
        variance = (self.second * share).addcmul_(mean, mean, value=-1)
        return mean, variance.clamp_(min=0).sqrt_()
