"""The vote of a cell's surroundings.

The constants were chosen on the tuning seeds of the densely labelled sites, and on folds of Vust's
training stands.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..layers.discriminant import DISCRIMINANT_STD, PRINCIPAL_STD, Reduction
from ..layers.pooling import resized

# A window's likelihood falls with its distance from a class as Student's t does.
_TAIL_SCALE, _TAIL_POWER = 20, 10
_LEAST_PROBABILITY = 0.002  # so that a distinct small patch can outvote its surroundings


class Context(nn.Module):
    """A linear discriminant of the statistics of one size of window."""

    centres: Tensor  # [classes, discriminants]
    judged: Tensor  # [classes]: those that it tells apart
    weight: Tensor  # of its log probabilities

    def __init__(self, width: int, class_count: int, components: int) -> None:
        super().__init__()
        self.reduce = Reduction(width, class_count, components, PRINCIPAL_STD)
        self.register_buffer("centres", torch.zeros(class_count, class_count - 1))
        self.register_buffer("judged", torch.ones(class_count, dtype=torch.bool))
        self.register_buffer("weight", torch.zeros(()))

    def fit(self, values: np.ndarray, classes: np.ndarray, shrinkage: float) -> None:
        self.reduce.fit(values, classes, shrinkage)
        self.centres.copy_(self.reduce.centres(values, classes))

    def likelihoods(self, reduced: Tensor) -> Tensor:
        """[n, classes, H, W] from what `reduce` gives."""
        position = reduced[:, : self.reduce.discriminants].movedim(1, -1) / DISCRIMINANT_STD
        distances = torch.cdist(position, self.centres).square_().movedim(-1, 1)
        return (1 + distances / _TAIL_SCALE).pow(-_TAIL_POWER) * self.judged[:, None, None]

    def vote(self, logits: Tensor, likelihoods: Tensor) -> Tensor:
        """`logits` with the vote added. They may lie on a finer grid."""
        shares = likelihoods / likelihoods.sum(dim=1, keepdim=True).clamp(min=1e-30)
        votes = resized(self.weight * (shares + _LEAST_PROBABILITY).log().contiguous(), logits)
        if self.judged.all():
            return logits + votes
        # The best judged class keeps its score, so a narrow class is never outvoted.
        before = logits[:, self.judged]
        after = before + votes[:, self.judged]
        logits = logits.clone()
        logits[:, self.judged] = after - after.amax(1, True) + before.amax(1, True)
        return logits


def of_most_typical(layers: Tensor, likelihoods: Tensor, side: int) -> Tensor:
    """For each block, the values of the most typical window in the square of `side` around it.

    The one centred on a boundary is like neither side, though both sides are familiar.
    """
    typical = likelihoods.amax(dim=1, keepdim=True)
    _, best = functional.max_pool2d(typical, side, 1, side // 2, return_indices=True)
    chosen = best.flatten(2).expand(-1, layers.shape[1], -1)
    return layers.flatten(2).gather(2, chosen).reshape(layers.shape)
