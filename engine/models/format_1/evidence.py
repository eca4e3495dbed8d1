"""From a photo to class scores at five scales, by discriminants that are fitted in closed form."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...runtime.device import mixed_precision
from ..layers.discriminant import DISCRIMINANT_STD, DISSIMILARITY_COMPONENTS, Discriminant, linear
from ..layers.moments import Moments
from ..layers.pooling import block_mean, box_mean, halved, masked_mean
from ..layers.strips import in_strips
from .refiner import Evidence
from .trunk import DEEP, SHALLOW, TextureTrunk

_CELLS_IN_CACHE = 12_000


class Features(NamedTuple):
    """Layers [n, width, rows, columns] of the same ground."""

    weight: Tensor  # how much each cell counts
    bands: Tensor
    shallow: Tensor
    deep: Tensor  # on a grid of 2 cells
    broad: Tensor  # the deep features of the photo at half size, on a grid of 4 cells

    def moments(self) -> tuple[Tensor, Moments, Moments]:
        """Each cell's own features, and the moments of all that fit a grid of 2 and of 4 cells."""
        bands = self.bands.contiguous(memory_format=torch.channels_last)
        own = torch.cat([self.shallow.float(), bands], dim=1)
        middle = Moments.of(own, self.weight).pooled(halved).beside(self.deep.float())
        return own, middle, middle.pooled(halved).beside(self.broad.float())


class TextureEvidence(nn.Module):
    def __init__(self, bands: int, class_count: int) -> None:
        super().__init__()
        self.trunk = TextureTrunk()
        own = SHALLOW + bands
        middle, coarse = 2 * (own + DEEP), 2 * (own + 2 * DEEP)
        # In the order of `Evidence`. The widest window also finds the unfamiliar.
        self.scales: Any = nn.ModuleList(
            Discriminant(width, class_count, 0) for width in (own, middle, middle, middle, coarse)
        )
        self.scales.append(Discriminant(coarse, class_count, DISSIMILARITY_COMPONENTS))

    @torch.no_grad()
    def features(self, photo: Tensor, bands: Tensor, weight: Tensor) -> Features:
        with mixed_precision(photo.device, on_cpu=True):
            shallow, deep = self.trunk(photo)
            return Features(weight, bands, shallow, deep, self.trunk(block_mean(photo, 2))[1])

    @torch.no_grad()
    def forward(self, features: Features) -> tuple[Evidence, Tensor]:
        """The class scores of every scale, and the widest one's reduced statistics."""
        count, _, _, columns = features.weight.shape
        rows = max(4, _CELLS_IN_CACHE // (count * columns) // 4 * 4)
        one, two, six, share, weight, *sums = in_strips(self._per_cell, features, rows)
        six = masked_mean(six, weight, partial(box_mean, side=3))
        twelve, twenty = (
            Moments(*sums).pooled(partial(box_mean, side=side)).statistics() for side in (3, 5)
        )
        widest = self.scales[5]
        evidence = Evidence(one, two, six, share, self.scales[4](*twelve), widest(*twenty))
        reduced = widest.reduce(*twenty)
        discriminants = reduced[:, : widest.reduce.discriminants] / DISCRIMINANT_STD
        # Minus half the square of the distance from the nearest class.
        typical = evidence.twenty.amax(dim=1) - discriminants.square().sum(dim=1) / 2
        return evidence, _of_most_typical(reduced, typical)

    def _per_cell(self, *layers: Tensor) -> tuple[Tensor, ...]:
        """All that needs no neighbouring cell."""
        own, middle, coarse = Features(*layers).moments()
        weights, biases = zip(*((s.weight, s.bias) for s in self.scales[1:4]), strict=True)
        scores = linear(middle.statistics(), torch.cat(weights), torch.cat(biases)).chunk(3, dim=1)
        return self.scales[0](own), *scores, middle.weight, *coarse


def _of_most_typical(layers: Tensor, typical: Tensor) -> Tensor:
    """For each place, the values of the most typical of the wide windows that cover it.

    The one centred on a boundary is like neither side, though both sides are familiar.
    """
    _, best = functional.max_pool2d(typical[:, None], 5, 1, 2, return_indices=True)
    chosen = best.flatten(2).expand(-1, layers.shape[1], -1)
    return layers.flatten(2).gather(2, chosen).reshape(layers.shape)
