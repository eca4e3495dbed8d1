"""The fast model as mapping uses it."""

import copy
import math
from collections.abc import Callable

import numpy as np
import torch

from ...geo.grid import Box
from ...geo.patch import Patch
from ...geo.sensor import Sensor
from ..layers.discriminant import DISSIMILARITY_COMPONENTS
from ..network import Scores
from ..predictor import Layout, Predictor, core_of, mosaic, valid_cells
from .bands import FastPreprocessor
from .features import FeatureExtractor
from .network import FastNetwork
from .scales import BLOCK, WINDOWS, Config

# These set only speed and memory, in pixels of the photo.
_VALUES_IN_TILE = 50_000_000
_TRUNK_VALUES_PER_PIXEL = 22
_COPIES_OF_SCORES = 6


class FastPredictor(Predictor):
    config_type = Config
    title = "Fast"
    config: Config
    preprocessor: FastPreprocessor
    network: FastNetwork

    def __init__(self, config: Config, sensor: Sensor, class_count: int) -> None:
        super().__init__(config, sensor, class_count)
        self.preprocessor = FastPreprocessor(sensor, config.shrink)
        channels, textured = self.preprocessor.channels, self.preprocessor.textured
        extractor = FeatureExtractor(config, channels, textured)
        self.network = FastNetwork(config, extractor, class_count)
        self.layout = self.full_layout = self._layout(config.contexts)

    def trim_halo(self) -> None:
        """A context that judges no classes needs no margin."""
        in_use = [index + 1 for index, _ in self.network.contexts_in_use()]
        self.layout = self._layout(max(in_use, default=0))

    def _layout(self, contexts: int) -> Layout:
        config, preprocessor = self.config, self.preprocessor
        per_cell = _COPIES_OF_SCORES * self.class_count + len(preprocessor.textured)
        if not config.common_contexts:  # the embedding is then on the map's cells
            per_cell += DISSIMILARITY_COMPONENTS + self.class_count
        per_pixel = _TRUNK_VALUES_PER_PIXEL + 2 * preprocessor.channels + per_cell / config.cell**2
        halo = config.halo(contexts)
        tile = math.sqrt(_VALUES_IN_TILE / per_pixel) - 2 * halo
        window = WINDOWS[contexts - 1].span if contexts else 2 * halo
        return Layout(
            window=window * config.shrink,
            cell=config.cell * config.shrink,
            halo=halo * config.shrink,
            step=BLOCK * config.shrink,
            tile=max(halo, int(tile) // BLOCK * BLOCK) * config.shrink,
            sample=window * config.shrink,
        )

    def band_reducer(self) -> Callable[[Patch], Patch]:
        return copy.deepcopy(self.preprocessor).cpu().reduce_bands

    def predict_tile(self, patch: Patch) -> Scores:
        return self._core(self.network(self.preprocessor.to_batch([patch])), patch)

    def predict_tile_to_compare(self, patch: Patch) -> Scores:
        """With second logits [1] that lack the contexts, which would hide a small new patch."""
        scores, own = self.network.with_and_without_contexts(self.preprocessor.to_batch([patch]))
        both = torch.cat([scores.logits, own + self.network.log_shares[:, None, None]])
        return self._core(scores._replace(logits=both), patch)

    def _core(self, scores: Scores, patch: Patch) -> Scores:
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
