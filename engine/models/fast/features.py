"""What the classifiers read. None of it depends on a label, so it is computed once."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...geo.grid import Box
from ...runtime.device import mixed_precision
from ..layers.moments import Moments
from ..layers.pooling import block_mean, box_sum, cell_weights, halved, tent_mean
from ..layers.strips import in_strips
from ..network import Batch
from .scales import STRIDES, WINDOWS, Config
from .trunk import WIDTHS, Trunk

_TENT_DILATIONS = (1, 2)  # in cells: with the cell itself, windows of 1, 3 and 7
_LEAST_STD = 0.015  # about one grey level of a photo; it keeps the log of a flat area finite
# These set only the speed: rows of the map, and of the first stage.
_STRIP_CELLS, _STRIP_ROWS = 32, 16


class Features(NamedTuple):
    """Layers [n, width, rows, columns] of the same ground, each list on grids of its own."""

    # On the map's cells: the mean of each channel, and the log of some standard deviations.
    # A map keeps only what `FeatureExtractor`'s `from_local` makes of them.
    local: list[Tensor]
    trunk: list[Tensor]  # of each stage, in half precision where the processor has it
    contexts: list[Tensor]  # on blocks: means and standard deviations over each of WINDOWS

    def at(self, places: Tensor, window: int = 0) -> Features:
        """Those of one window at places [count, 2], in the shape [1, width, count, 1].

        A place is x and y, from -1 to 1 between the window's edges.
        """

        def sample(group: list[Tensor], mode: str) -> list[Tensor]:
            own = (layers[window, None].float() for layers in group)
            grid = places[None, :, None]
            return [functional.grid_sample(one, grid, mode, "border", False) for one in own]

        # A place is a cell's centre. Interpolating there would add rounding errors that depend on
        # the window's size, and the perceptron's fit magnifies those.
        local = sample(self.local, "nearest")
        return Features(local, sample(self.trunk, "bilinear"), sample(self.contexts, "bilinear"))

    def select(self, chosen: Tensor) -> Features:
        """Some of the places that `at` gave."""
        return Features(*([layers[:, :, chosen] for layers in group] for group in self))

    def crop(self, box: Box, height: int) -> Features:
        """`box` counts pixels on whole blocks, in a photo of `height` rows."""

        def cut(layers: Tensor) -> Tensor:
            return layers[..., *box.in_cells(height // layers.shape[2]).slices].clone()

        return Features(*([cut(layers) for layers in group] for group in self))

    @property
    def layers(self) -> list[Tensor]:
        return [layers for group in self for layers in group]

    def with_rows(self, rows: Tensor) -> Features:
        """Features of this kind at other places, from the rows that `as_rows` gave for them."""
        widths = [layers.shape[1] for layers in self.layers]
        parts = iter(rows.T[None, :, :, None].split(widths, dim=1))
        return Features(*([next(parts) for _ in group] for group in self))

    def to(self, device: torch.device | str) -> Features:
        return Features(*([layers.to(device) for layers in group] for group in self))

    @classmethod
    def join(cls, parts: Sequence[Features]) -> Features:
        groups = zip(*parts, strict=True)
        return cls(*([torch.cat(same, dim=2) for same in zip(*g, strict=True)] for g in groups))


def as_rows(parts: Sequence[Tensor]) -> Tensor:
    """Features at places, side by side: [count, width]."""
    return torch.cat([part[0, :, :, 0].T for part in parts], dim=1).contiguous()


class FeatureExtractor(nn.Module):
    def __init__(self, config: Config, channels: int, textured: Sequence[int]) -> None:
        super().__init__()
        self.config, self.channels = config, channels
        # A slice spares the copy that a list of indexes makes.
        self.textured = slice(None) if len(textured) == channels else list(textured)
        self.trunk = Trunk(config.stages)
        self.own_width = channels + len(textured)  # of the statistics of a cell alone
        self.local_width = (1 + len(_TENT_DILATIONS)) * self.own_width
        self.trunk_width = sum(WIDTHS[: config.stages])
        self.context_width = 2 * (channels + WIDTHS[0] + WIDTHS[1])

    def forward(
        self,
        batch: Batch,
        from_local: Callable[[list[Tensor]], list[Tensor]] = list,
        *,
        with_contexts: bool = True,
    ) -> Features:
        """`from_local` replaces each strip of local statistics, which are large, with its use."""
        with mixed_precision(batch["photo"].device, on_cpu=True):
            trunk = self.trunk(batch["photo"])

        def of_strip(channels: Tensor, cover: Tensor) -> list[Tensor]:
            sums, *local = self.local(channels, cover)
            return [sums, *from_local(local)]

        layers, cell = [batch["channels"], batch["cover"]], self.config.cell
        sums, *local = in_strips(of_strip, layers, _STRIP_CELLS * cell, sum(_TENT_DILATIONS) * cell)
        return Features(local, trunk, self._contexts(sums, trunk) if with_contexts else [])

    def local(self, channels: Tensor, cover: Tensor) -> list[Tensor]:
        """Each cell's cover and sums of the channels, and then the statistics of each window."""
        weighted = channels * cover
        squares = weighted[:, self.textured] * channels[:, self.textured]
        sums = block_mean(torch.cat([cover, weighted, squares], dim=1), self.config.cell)
        for_contexts = sums[:, : 1 + self.channels] if self.config.contexts else sums[:, :1]
        found = [for_contexts, self._statistics(sums)]
        for dilation in _TENT_DILATIONS:
            sums = tent_mean(sums, dilation)
            found.append(self._statistics(sums))
        return found

    def _statistics(self, sums: Tensor) -> Tensor:
        statistics = sums[:, 1:] / sums[:, :1].clamp(min=1e-6)
        means, squares = statistics.tensor_split([self.channels], dim=1)
        variances = squares.sub_(means[:, self.textured].square()).clamp_(min=0)
        variances.sqrt_().add_(_LEAST_STD).log_()
        return statistics

    def _contexts(self, sums: Tensor, trunk: Sequence[Tensor]) -> list[Tensor]:
        if not self.config.contexts:
            return []
        sums = block_mean(sums, STRIDES[0] // self.config.cell)
        cover = sums[:, :1]
        layers = [cell_weights(cover), sums[:, 1:] / cover.clamp(min=1e-6), *trunk[:2]]
        blocks = Moments(*in_strips(_block_moments, layers, _STRIP_ROWS))
        windows = WINDOWS[: self.config.contexts]
        pooled = (blocks.pooled(partial(box_sum, side=window.side)) for window in windows)
        return [torch.cat(moments.statistics(), dim=1) for moments in pooled]


def _block_moments(weight: Tensor, means: Tensor, shallow: Tensor, middle: Tensor) -> Moments:
    own = torch.cat([shallow.float(), means.contiguous(memory_format=torch.channels_last)], dim=1)
    return Moments.of(own, weight).pooled(halved).beside(middle.float()).pooled(halved)
