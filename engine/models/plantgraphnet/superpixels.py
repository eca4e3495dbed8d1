"""A graph of superpixels over a whole tile, and the messages that pass along it.

Each superpixel grows from one block of a fixed lattice and stays within the blocks around it. So
the graph is the same in any tile, and all of it is tensors that a GPU can work on.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..layers.pooling import block_mean, masked_mean
from ..layers.smoothing import neighbours

# The cost of lying one block from a seed, in mean squares of the standardised channels.
_COMPACTNESS = 0.12
_LEAST_LOG_WEIGHT = -30  # keeps weights clear of denormal numbers, which are slow
_OWN_WEIGHT = 1e-6  # so that a node without data or neighbours still has a mean


def _with_neighbours(layers: Tensor, distance: int = 1) -> list[Tensor]:
    return [layers, *neighbours(layers, distance)]


def _numbered(count: int, rows: int, columns: int, device: torch.device) -> Tensor:
    return torch.arange(count * rows * columns, device=device).view(count, 1, rows, columns)


def assign(colours: Tensor, cover: Tensor, side: int) -> Tensor:
    """One step of SLIC: each cell [n, 1, rows, columns] joins the likest of nine seeds.

    A seed is a block of `side` cells with their mean colour. Seeds are numbered row by row.
    """
    seeds = masked_mean(colours, cover, lambda layers: block_mean(layers, side))
    has_data = block_mean(cover, side) > 0
    count, _, rows, columns = seeds.shape
    numbers = _numbered(count, rows, columns, seeds.device)
    within_block = (torch.arange(side, device=seeds.device) + 0.5) / side - 0.5

    def in_blocks(layers: Tensor) -> Tensor:
        """[n, width, block row, row, block column, column]"""
        return layers.unflatten(3, (columns, -1)).unflatten(2, (rows, -1))

    cells = in_blocks(colours)
    least = torch.full_like(cells[:, :1], torch.inf)
    chosen = in_blocks(numbers).expand(least.shape)
    steps = [(0, 0), *((y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x)]
    around = map(_with_neighbours, (seeds, has_data, numbers))
    for (down, across), seed, is_present, number in zip(steps, *around, strict=True):
        apart = (within_block - down).square()[:, None, None] + (within_block - across).square()
        cost = (cells - in_blocks(seed)).square_().mean(dim=1, keepdim=True) + _COMPACTNESS * apart
        is_better = (cost < least) & in_blocks(is_present)
        least = torch.where(is_better, cost, least)
        chosen = torch.where(is_better, in_blocks(number), chosen)
    return chosen.reshape(cover.shape)


class Superpixels:
    """The graph's nodes. `members` is each cell's node, as `assign` gives it."""

    def __init__(self, members: Tensor, weights: Tensor, side: int) -> None:
        count, _, rows, columns = members.shape
        self.members, self.lattice = members, (count, rows // side, columns // side)
        nodes, self._order = members.flatten().sort(stable=True)
        self._starts = torch.searchsorted(nodes, _numbered(*self.lattice, nodes.device).flatten())
        self._weights = weights.flatten()[self._order] / side**2
        self.sizes = self._summed(torch.ones_like(weights[:, :, :1, :1]))[0]  # in blocks

    def moments(self, features: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Each node's mean and mean square [nodes, width]. Layers may be on coarser grids."""
        means, squares = zip(*map(self._summed, features), strict=True)
        share = 1 / self.sizes.clamp(min=1e-6)
        return torch.cat(means, dim=1) * share, torch.cat(squares, dim=1) * share

    def _summed(self, layers: Tensor) -> tuple[Tensor, Tensor]:
        """Of the values and of their squares. Cells look them up, so no layer is enlarged."""
        count, _, rows, columns = layers.shape
        lookup = _numbered(count, rows, columns, layers.device)
        for axis in (2, 3):
            lookup = lookup.repeat_interleave(self.members.shape[axis] // layers.shape[axis], axis)
        indexes = lookup.flatten()[self._order]
        table = layers.movedim(1, -1).flatten(0, 2).float().contiguous()
        first, second = (
            functional.embedding_bag(
                indexes, values, self._starts, mode="sum", per_sample_weights=self._weights
            )
            for values in (table, table.square())
        )
        return first, second

    def edges(self, looks: Tensor, distance: int, tolerance: float) -> Edges:
        """To the eight nodes at that distance, by w = size * exp(-|difference|^2 / tolerance).

        `looks` [nodes, width] are what is compared, and the square is the mean over them.
        """
        from_one = _numbered(*self.lattice, looks.device) + 1  # so that 0 stands for no node
        sources = torch.stack(_with_neighbours(from_one, distance), dim=-1).flatten(0, 3) - 1
        exists, sources = sources >= 0, sources.clamp(min=0)
        differences = (looks[sources] - looks[:, None]).square_().mean(dim=2)
        likeness = (-differences / tolerance).clamp_(min=_LEAST_LOG_WEIGHT).exp_()
        weights = likeness * self.sizes[sources, 0] * exists
        weights[:, 0] += _OWN_WEIGHT
        return Edges(sources, weights / weights.sum(dim=1, keepdim=True))

    def on_cells(self, values: Tensor) -> Tensor:
        """[nodes, width] becomes [n, width, rows, columns]."""
        return functional.embedding(self.members[:, 0], values).movedim(-1, 1)


class Edges(NamedTuple):
    sources: Tensor  # [nodes, 9]: each node itself, and then its neighbours
    weights: Tensor  # [nodes, 9], summing to 1

    def pass_messages(self, values: Tensor) -> Tensor:
        """h_i = sum over j of w_ij h_j, for values [nodes, width]."""
        return functional.embedding_bag(
            self.sources, values, mode="sum", per_sample_weights=self.weights
        )
