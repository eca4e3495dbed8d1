"""Means over neighbourhoods, with and without cells that lack data."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

Pool = Callable[[Tensor], Tensor]

_EDGE_WEIGHT = 0.05  # of a cell beside a gap, against 1 for any other; set by hand


def masked_mean(values: Tensor, weights: Tensor, pool: Pool) -> Tensor:
    """The weighted mean over each of `pool`'s neighbourhoods, and 0 where all weights are."""
    return pool(values * weights) / pool(weights).clamp(min=1e-6)


def box_sum(layers: Tensor, side: int, factor: float = 1) -> Tensor:
    """`factor` times the sum over a square of odd `side` around each cell, with zeros outside."""
    if side == factor == 1:
        return layers
    kernel = layers.new_full((layers.shape[1], 1, side, side), factor)
    return functional.conv2d(layers, kernel, padding=side // 2, groups=layers.shape[1])


def box_mean(layers: Tensor, side: int) -> Tensor:
    return box_sum(layers, side, 1 / side**2)


def tent_mean(layers: Tensor, dilation: int) -> Tensor:
    """The mean of 3 x 3 cells that lie `dilation` apart, weighted 1, 2, 1 along each axis."""
    padded = functional.pad(layers, (dilation,) * 4)
    for axis in (2, 3):
        before, own, after = (
            padded.narrow(axis, n * dilation, layers.shape[axis]) for n in range(3)
        )
        padded = torch.add(before, own, alpha=2).add_(after)
    return padded.div_(16)


def resized(layers: Tensor, like: Tensor) -> Tensor:
    """On the finer grid of `like`."""
    if layers.shape[2:] == like.shape[2:]:
        return layers
    return functional.interpolate(layers, like.shape[2:], mode="bilinear")


def halved(layers: Tensor) -> Tensor:
    return functional.avg_pool2d(layers, 2)


def block_mean(layers: Tensor, side: int) -> Tensor:
    """The mean of each block of `side`. For a few large layers, this beats torch's pooling."""
    if side == 1:
        return layers.float()
    first, *others = layers.unflatten(2, (-1, side)).unbind(3)
    rows = sum(others, first.to(torch.float32 if layers.is_floating_point() else torch.int16))
    first, *others = rows.unflatten(3, (-1, side)).unbind(4)
    return sum(others, first) / side**2


def downsample(pixels: Tensor, valid: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """The mean of the valid pixels in each block of `side`, and their share of it."""
    if valid.all():
        means = block_mean(pixels, side)
        return means, torch.ones_like(means[:, :1])
    means = masked_mean(pixels, valid, lambda layers: block_mean(layers, side))
    return means, block_mean(valid, side)


def cell_weights(cover: Tensor) -> Tensor:
    """How much each cell's features count. Beside a gap they show its edge more than the plants."""
    least_cover_around = -functional.max_pool2d(-cover, 3, stride=1, padding=1)
    return cover * (_EDGE_WEIGHT + least_cover_around) / (1 + _EDGE_WEIGHT)
