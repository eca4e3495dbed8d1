"""Models that run the frozen trunk once over a tile, and score every cell from its features."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from ...geo.grid import Box
from ...geo.patch import Patch
from ..layers.pooling import resized
from ..layers.strips import in_strips
from ..network import Network, Scores
from ..predictor import Layout, Predictor, core_of, mosaic, valid_cells
from .bands import FastPreprocessor
from .features import FeatureExtractor, Features
from .scales import BLOCK

REGRESSION_WEIGHT = 0.6  # of its log probabilities; chosen on the densely labelled sites
# These set only speed and memory.
_TRUNK_VALUES_PER_PIXEL, _COPIES_OF_SCORES = 22, 6
_STRIP_ROWS, _SQUARES_AT_ONCE = 24, 16


class FeatureMaps(Protocol):
    def at(self, places: Tensor, window: int = 0) -> Features: ...


class DenseNetwork(Network):
    """A logistic regression reads each cell's features. A subclass adds other classifiers."""

    log_shares: Tensor

    def __init__(self, extractor: FeatureExtractor, class_count: int) -> None:
        super().__init__()
        self.extractor = extractor
        self.regression = nn.Linear(extractor.local_width + extractor.trunk_width, class_count)
        self.register_buffer("log_shares", torch.zeros(class_count))

    @abstractmethod
    def classify_places(self, features: Features) -> Tensor:
        """Logits [count, classes] of separate places, before the classes' shares are added."""

    @abstractmethod
    def embedding(self, features: Features) -> Tensor:
        """In the space where unfamiliar ground is found."""

    def from_trunk(self, stages: Sequence[Tensor]) -> Tensor:
        """The regression's scores from the trunk, on the grid of its first stage."""
        weights = REGRESSION_WEIGHT * self.regression.weight[:, self.extractor.local_width :]
        weights = weights.split([stage.shape[1] for stage in stages], dim=1)
        # Resizing a few class scores gives the same as resizing many features.
        *finer, logits = map(_projected, stages, weights, strict=True)
        for scores in reversed(finer):
            logits = scores + resized(logits, scores)
        return logits


def _projected(stage: Tensor, weight: Tensor) -> Tensor:
    """In strips, as the stage is widened to single precision first."""

    def of_strip(strip: Tensor) -> list[Tensor]:
        return [(weight @ strip.float().flatten(2)).unflatten(2, strip.shape[2:])]

    return in_strips(of_strip, [stage], _STRIP_ROWS)[0]


class DensePredictor(Predictor):
    """Its config has `shrink` and `cell`."""

    preprocessor: FastPreprocessor
    network: DenseNetwork
    full_layout: Layout  # before its halo is trimmed

    def layout_for(self, *, window: int, halo: int, per_cell: int, values: int) -> Layout:
        """From pixels of the photo. A tile holds so many `values`, of which it adds `per_cell`."""
        shrink, cell = self.config.shrink, self.config.cell
        per_cell += _COPIES_OF_SCORES * self.class_count
        per_pixel = _TRUNK_VALUES_PER_PIXEL + 2 * self.preprocessor.channels + per_cell / cell**2
        tile = math.sqrt(values / per_pixel) - 2 * halo
        return Layout(
            window=window * shrink,
            cell=cell * shrink,
            halo=halo * shrink,
            step=BLOCK * shrink,
            tile=max(halo, int(tile) // BLOCK * BLOCK) * shrink,
            sample=window * shrink,
        )

    def band_reducer(self) -> Callable[[Patch], Patch]:
        return copy.deepcopy(self.preprocessor).cpu().reduce_bands

    def batches_of(self, squares: Sequence[Patch]) -> Iterator[list[Patch]]:
        """Squares of one size, padded to whole blocks."""
        for some in batched(squares, _SQUARES_AT_ONCE, strict=False):
            yield [square.crop(square.box.snapped(self.layout.step)) for square in some]

    def extract(self, reduced: Sequence[Patch]) -> FeatureMaps:
        """All that the classifiers read, for patches of one size."""
        return self.network.extractor(self.preprocessor.to_batch(reduced))

    def predict_tile(self, patch: Patch) -> Scores:
        return self.inside_halo(self.network(self.preprocessor.to_batch([patch])), patch)

    def inside_halo(self, scores: Scores, patch: Patch) -> Scores:
        core = core_of(patch, self.layout)
        feature_cell = len(patch.valid) // scores.features.shape[2]
        return Scores(
            scores.logits[..., *core.in_cells(self.layout.cell).slices],
            scores.features[..., *core.in_cells(feature_cell).slices],
        )

    def predict_tile_by_window(self, patch: Patch) -> Scores:
        """Cells share their block's pooled features, so a window is a block with its halo."""
        layout = self.layout
        valid = valid_cells(patch, layout, layout.step)
        patch, side = self.preprocessor.reduce_bands(patch), layout.step + 2 * layout.halo
        corners = (np.argwhere(valid) * layout.step).tolist()
        windows = (Box(top, left, top + side, left + side) for top, left in corners)
        return mosaic([self.predict_tile(patch.crop(window)) for window in windows], valid)
