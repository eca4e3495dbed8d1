"""Weighs evidence from narrow and wide windows against each other."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

_WIDTH = 16
_NEARBY = 5  # coarse cells


def box(layers: Tensor, side: int) -> Tensor:
    """The mean over a square around each cell, with zeros beyond the edge."""
    return functional.avg_pool2d(layers, side, stride=1, padding=side // 2)


def _enlarged(layers: Tensor, factor: int) -> Tensor:
    return functional.interpolate(layers, scale_factor=factor, mode="bilinear")


class Referee(nn.Module):
    """score = prior + gate * narrow evidence, for each class and cell.

    Wide windows know the class but blur its edge; narrow ones are sharp but noisy. The prior is
    what wide windows nearby vote for. The gate opens where they disagree, as at a boundary. Every
    class goes through the same small network, so it cannot memorise any stand.
    """

    def __init__(self) -> None:
        super().__init__()
        self.log_sharpness = nn.Parameter(torch.tensor([-0.6, -1.2, -1.1, -0.9]))
        self.narrow_weights = nn.Parameter(torch.tensor([0.8, 0.5]))
        self.layers = nn.ModuleList([nn.Linear(7, _WIDTH), nn.Linear(2 * _WIDTH, _WIDTH)])
        self.out = nn.Linear(2 * _WIDTH, 2)
        with torch.no_grad():
            self.out.weight *= 0.1
            self.out.bias.copy_(torch.tensor([0.0, -1.0]))

    def forward(self, evidence: Sequence[Tensor], covers: Sequence[Tensor]) -> Tensor:
        """From logits [n, classes, ...] on grids of 1, 2, 4 and 4 cells, and each one's cover."""
        fine, middle, near, wide = (
            (logits * sharpness).log_softmax(dim=1)
            for logits, sharpness in zip(evidence, self.log_sharpness.exp(), strict=True)
        )
        votes = box(wide.exp() * covers[3], _NEARBY) / box(covers[3], _NEARBY).clamp(min=1e-6)
        prior = (votes + 1e-4).log()
        views = [
            near.exp(),
            wide.exp(),
            votes,
            prior / 5,
            *(1 - (-odds).log1p() / 2 for odds in (near, wide)),
        ]
        hidden = (
            torch.stack([*views, covers[2].expand_as(near)], dim=-1)
            * _has_data(covers[2])[..., None]
        )
        for layer in self.layers:
            hidden = layer(hidden).relu()
            among_rivals = (hidden * votes[..., None]).sum(dim=1, keepdim=True)
            hidden = torch.cat([hidden, among_rivals.expand_as(hidden)], dim=-1)
        correction, doubt = self.out(hidden).unbind(dim=-1)
        gate = functional.softplus(2 * (doubt * votes).sum(dim=1, keepdim=True))
        narrow = self.narrow_weights[0] * box(fine.clamp(min=-8) * _has_data(covers[0]), 3)
        narrow = narrow + self.narrow_weights[1] * _enlarged(
            middle.clamp(min=-8) * _has_data(covers[1]), 2
        )
        return _enlarged(prior + 3 * correction, 4) + _enlarged(gate, 4) * narrow


def _has_data(cover: Tensor) -> Tensor:
    """A window without data says nothing."""
    return (8 * cover).clamp(max=1)
