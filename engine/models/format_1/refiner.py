"""Weighs evidence from narrow and wide windows against each other, and finds the boundaries."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..layers.pooling import box_mean, halved, masked_mean

_COARSE_WIDTH, _MIDDLE_WIDTH = 16, 8
_PROPAGATION_STEPS = 2
# These were chosen on folds of Vust's training stands.
_LEAST_LOG_PROBABILITY = -8
_WIDEST_SHARPNESS, _WIDEST_WEIGHT = 0.3, 1.5
_VOTE_SIDE, _VOTE_POWER = 7, 4


class Evidence(NamedTuple):
    """Class scores [n, classes, rows, columns], named for the side of their window in cells."""

    one: Tensor  # on the grid of cells
    two: Tensor  # these three on a grid of 2 cells
    six: Tensor
    share_of_twenty: Tensor  # what two cells add to a wide window's score
    twelve: Tensor  # these two on a grid of 4 cells
    twenty: Tensor


def doubled(layers: Tensor) -> Tensor:
    return functional.interpolate(layers, scale_factor=2, mode="bilinear")


class _ClassMixer(nn.Module):
    """Each class looks at its own neighbourhood, and at the strongest of all the classes."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.around = nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation, groups=width)
        self.own, self.rivals = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.out = nn.Linear(width, width)

    def forward(self, hidden: Tensor, has_data: Tensor) -> Tensor:
        """[n, classes, rows, columns, width] keeps its shape."""
        seen = _as_image(hidden * has_data[..., None])
        seen = self.around(seen).movedim(1, -1).reshape(hidden.shape)
        return hidden + self.out((self.own(seen) + self.rivals(seen.amax(1, keepdim=True))).relu_())


class Refiner(nn.Module):
    """score = propagate(prior + gate * narrow evidence), for each class and cell.

    Wide windows know the class but blur its edge; narrow ones are sharp but noisy. A small
    network turns the wide evidence nearby into a prior, and into a gate that opens where it
    disagrees, as at a boundary. Scores are then shared between neighbouring cells that look alike.
    Every class goes through the same weights, so the refiner cannot memorise any stand.
    """

    def __init__(self) -> None:
        super().__init__()
        self.log_sharpness = nn.Parameter(torch.tensor([-0.6, -0.8, -1.2, -1.5, -1.1, -0.9]))
        self.log_resistance = nn.Parameter(torch.tensor([-4.6, 1.0]))
        self.read_coarse = nn.Linear(11, _COARSE_WIDTH)
        self.coarse = nn.ModuleList(_ClassMixer(_COARSE_WIDTH, dilation) for dilation in (1, 2, 1))
        self.hand_down = nn.Linear(_COARSE_WIDTH, _MIDDLE_WIDTH)
        self.read_middle = nn.Linear(6, _MIDDLE_WIDTH)
        self.middle = _ClassMixer(_MIDDLE_WIDTH, 1)
        self.out = nn.Linear(_MIDDLE_WIDTH, 2)

    def forward(self, evidence: Evidence, bands: Tensor, weight: Tensor) -> Tensor:
        """`weight` says how much each cell counts."""
        sharpness = self.log_sharpness.exp()
        scaled = Evidence(
            *(part * factor for part, factor in zip(evidence, sharpness, strict=True))
        )
        prior, gate = self._prior_and_gate(scaled, halved(weight))
        narrow = scaled.one.log_softmax(dim=1).clamp(min=_LEAST_LOG_PROBABILITY) * _has_data(weight)
        scores = (doubled(prior) + doubled(gate) * narrow).contiguous()
        likeness = self._likeness(evidence.one, bands, weight)
        for _ in range(_PROPAGATION_STEPS):
            first, *others = zip(likeness, _neighbours(scores), strict=True)
            scores = first[0] * first[1]
            for share, neighbour in others:
                scores = scores.addcmul(share, neighbour)
        return scores + _inside_stands(evidence.twenty, weight)

    def _prior_and_gate(self, evidence: Evidence, weight: Tensor) -> tuple[Tensor, Tensor]:
        coarse_weight, has_data = halved(weight), _has_data(weight)
        middle = [*_views(evidence.two), *_views(evidence.six), *_views(evidence.share_of_twenty)]
        coarse = [
            *_views(evidence.twelve),
            *_views(evidence.twenty),
            *(halved(view * has_data) for view in middle[:4]),
            *_views(halved(evidence.share_of_twenty * weight)),
            coarse_weight.expand_as(evidence.twenty),
        ]
        hidden = self.read_coarse(torch.stack(coarse, dim=-1))
        for mixer in self.coarse:
            hidden = mixer(hidden, _has_data(coarse_weight))
        from_above = doubled(_as_image(self.hand_down(hidden))).movedim(1, -1)
        hidden = self.read_middle(torch.stack(middle, dim=-1))
        hidden = self.middle(hidden + from_above.reshape(hidden.shape), has_data)
        prior, gate_logit = self.out(hidden).unbind(dim=-1)
        prior = 3 * prior
        return prior, functional.softplus(
            (gate_logit * prior.softmax(dim=1)).sum(dim=1, keepdim=True)
        )

    def _likeness(self, scores: Tensor, bands: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
        """The share that each of its nine neighbours has in a cell."""
        odds = box_mean(scores - scores.mean(dim=1, keepdim=True), 3)
        unlike = sum(
            resistance * _differences(guide.contiguous())
            for resistance, guide in zip(self.log_resistance.exp(), (odds, bands), strict=True)
        )
        trusted = (torch.cat(_neighbours(weight), dim=1) + 1e-4).log()
        return (trusted - unlike).softmax(dim=1).split(1, dim=1)


def _inside_stands(widest: Tensor, weight: Tensor) -> Tensor:
    """More say for the widest window, where it gives one class all around.

    Unseen stands hold more odd spots than the collages that the refiner learnt from, which are
    made of the very windows that the discriminants were fitted to.
    """
    odds = (_WIDEST_SHARPNESS * widest).log_softmax(dim=1).clamp(min=_LEAST_LOG_PROBABILITY)
    votes = masked_mean(odds.exp(), halved(halved(weight)), partial(box_mean, side=_VOTE_SIDE))
    agreement = votes.amax(dim=1, keepdim=True) ** _VOTE_POWER
    return doubled(doubled(_WIDEST_WEIGHT * odds * agreement))


def _differences(guide: Tensor) -> Tensor:
    """The mean square difference from each neighbour: [n, 9, rows, columns]."""
    return torch.stack([(near - guide).square_().mean(dim=1) for near in _neighbours(guide)], dim=1)


def _neighbours(layers: Tensor) -> list[Tensor]:
    (rows, columns), padded = layers.shape[-2:], functional.pad(layers, (1, 1, 1, 1))
    return [padded[..., y : y + rows, x : x + columns] for y in range(3) for x in range(3)]


def _views(scores: Tensor) -> tuple[Tensor, Tensor]:
    """The probability tells the leaders apart, and the log of its log those far behind."""
    odds = scores.log_softmax(dim=1).contiguous()
    return odds.exp(), 0.5 - (-odds).log1p() / 2


def _as_image(hidden: Tensor) -> Tensor:
    """[n, classes, rows, columns, width] as [n x classes, width, rows, columns]."""
    return hidden.flatten(0, 1).movedim(-1, 1)


def _has_data(weight: Tensor) -> Tensor:
    """A window without data says nothing."""
    return (8 * weight).clamp(max=1)
