"""Share class scores between neighbouring cells that look alike."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from .strips import in_strips

# A neighbour's weight is exp(-this x the mean square difference of the standardised channels).
_RESISTANCE = 20.0  # chosen on the densely labelled sites
_STRIP_ROWS = 96  # sets only the speed


def smooth_along_colour(scores: Tensor, colours: Tensor, cover: Tensor, passes: int) -> Tensor:
    """The edge-avoiding à-trous filter (Dammertz et al. 2010) of layers [n, width, rows, columns].

    Each pass averages nine cells, twice as far apart as the last. Cells count by their `cover`.
    """
    layers, reach = [scores, colours, cover], 2**passes - 1
    return in_strips(partial(_smoothed, passes=passes), layers, _STRIP_ROWS, reach)[0]


def _smoothed(scores: Tensor, colours: Tensor, cover: Tensor, passes: int) -> list[Tensor]:
    scores, colours = scores.contiguous(), colours.contiguous()
    for turn in range(passes):
        total, weights = scores * cover, cover.clone()
        around = (neighbours(layers, 2**turn) for layers in (scores, colours, cover))
        for near_scores, near_colours, near_cover in zip(*around, strict=True):
            difference = (near_colours - colours).square_().mean(dim=1, keepdim=True)
            # The bound keeps weights clear of denormal numbers, which are slow.
            weight = torch.exp((-_RESISTANCE * difference).clamp_(min=-30)) * near_cover
            total.addcmul_(weight, near_scores)
            weights += weight
        scores = total / weights.clamp_(min=1e-20)
    return [scores]


def neighbours(layers: Tensor, distance: int) -> list[Tensor]:
    """For each of the eight directions, the cell at that distance. Zeros lie outside."""
    (rows, columns), padded = layers.shape[-2:], functional.pad(layers, (distance,) * 4)
    starts = (0, distance, 2 * distance)
    corners = [(top, left) for top in starts for left in starts if not top == left == distance]
    return [padded[..., top : top + rows, left : left + columns] for top, left in corners]
