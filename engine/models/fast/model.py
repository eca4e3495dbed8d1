"""The fast model as mapping uses it."""

import torch

from ...geo.patch import Patch
from ...geo.sensor import Sensor
from ..layers.discriminant import DISSIMILARITY_COMPONENTS
from ..network import Scores
from ..predictor import Layout
from .bands import FastPreprocessor
from .dense import DensePredictor
from .features import FeatureExtractor
from .network import FastNetwork
from .scales import WINDOWS, Config

_VALUES_IN_TILE = 50_000_000  # sets only speed and memory


class FastPredictor(DensePredictor):
    config_type = Config
    title = "Fast"
    config: Config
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
        config, per_cell = self.config, len(self.preprocessor.textured)
        if not config.common_contexts:  # the embedding is then on the map's cells
            per_cell += DISSIMILARITY_COMPONENTS + self.class_count
        halo = config.halo(contexts)
        window = WINDOWS[contexts - 1].span if contexts else 2 * halo
        return self.layout_for(window=window, halo=halo, per_cell=per_cell, values=_VALUES_IN_TILE)

    def predict_tile_to_compare(self, patch: Patch) -> Scores:
        """With second logits [1] that lack the contexts, which would hide a small new patch."""
        scores, own = self.network.with_and_without_contexts(self.preprocessor.to_batch([patch]))
        both = torch.cat([scores.logits, own + self.network.log_shares[:, None, None]])
        return self.inside_halo(scores._replace(logits=both), patch)
