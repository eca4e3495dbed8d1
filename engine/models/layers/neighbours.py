"""A vote for the class whose training example is nearest."""

from typing import Any

import torch
from torch import Tensor, nn

from ...geo.grid import divide_up

# These two were chosen on splits of Vust's chips, at random and by training stands.
_SHARPNESS = 20  # a class's chance falls with this power of its distance
_LOWEST_VOTE = -6
_MOST_OF_A_CLASS = 4000  # bounds the file's size and the cost for each cell
_LEAST_DISTANCE = 1e-3  # below it, a distance is rounding noise


class NeighbourVote(nn.Module):
    """Features [n, width] give log probabilities [n, classes].

    A class is a few stands, each with a look of its own. A small perceptron draws one smooth
    boundary around them all, and errs where two classes' stands lie close.
    """

    references: Tensor  # [all, width], one class after another
    counts: Tensor  # of each class

    def __init__(self, width: int, class_count: int) -> None:
        super().__init__()
        self.register_buffer("references", torch.zeros(class_count, width))
        self.register_buffer("counts", torch.ones(class_count, dtype=torch.long))

    def fit(self, features: Tensor, classes: Tensor) -> None:
        """Every class needs an example."""
        of_classes = (features[classes == k] for k in range(len(self.counts)))
        kept = [own[:: divide_up(len(own), _MOST_OF_A_CLASS)] for own in of_classes]
        self.references = torch.cat(kept)
        self.counts.copy_(torch.tensor([len(own) for own in kept]))

    def forward(self, features: Tensor) -> Tensor:
        to_classes = torch.cdist(features, self.references).split(self.counts.tolist(), dim=1)
        nearest = torch.stack([distances.amin(dim=1) for distances in to_classes], dim=1)
        closeness = -_SHARPNESS * nearest.clamp(min=_LEAST_DISTANCE).log()
        return closeness.log_softmax(dim=1).clamp(min=_LOWEST_VOTE)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:
        """Only the saved state knows how many references there are."""
        counts, saved = state[f"{prefix}counts"], len(state[f"{prefix}references"])
        if counts.min() < 1 or counts.sum() != saved:
            raise ValueError("its examples do not match their counts")
        self.references = self.references.new_empty(saved, self.references.shape[1])
        super()._load_from_state_dict(state, prefix, *others)
