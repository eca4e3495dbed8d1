"""The fast model as mapping uses it."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from ...geo.patch import Patch
from ...geo.sensor import Sensor
from ..network import Scores
from ..predictor import Layout, Predictor, core_of
from .bands import FastPreprocessor
from .features import FeatureExtractor
from .network import FastNetwork
from .scales import BLOCK, WINDOWS, Config

# These set only speed and memory, in pixels of the photo.
_VALUES_IN_TILE = 54_000_000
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
        per_cell = extractor.local_width + _COPIES_OF_SCORES * class_count
        per_pixel = _TRUNK_VALUES_PER_PIXEL + 2 * channels + per_cell / config.cell**2
        tile = math.sqrt(_VALUES_IN_TILE / per_pixel) - 2 * config.halo
        window = WINDOWS[config.contexts - 1].span if config.contexts else 2 * config.halo
        self.layout = Layout(
            window=window * config.shrink,
            cell=config.cell * config.shrink,
            halo=config.halo * config.shrink,
            step=BLOCK * config.shrink,
            tile=max(config.halo, int(tile) // BLOCK * BLOCK) * config.shrink,
            sample=window * config.shrink,
        )

    def band_reducer(self) -> Callable[[Patch], Patch]:
        return copy.deepcopy(self.preprocessor).cpu().reduce_bands

    def predict_tile(self, patch: Patch) -> Scores:
        logits, features = self.network(self.preprocessor.to_batch([patch]))
        core = core_of(patch, self.layout)
        feature_cell = len(patch.valid) // features.shape[2]
        return Scores(
            logits[..., *core.in_cells(self.layout.cell).slices],
            features[..., *core.in_cells(feature_cell).slices],
        )

    @property
    def embedded_side(self) -> int:
        """Of the windows that `embed` reads."""
        common = self.config.common_contexts
        blocks = WINDOWS[common - 1].side + 2 if common else math.ceil(self.config.cell / 2)
        return blocks * self.layout.step

    @torch.no_grad()
    def embed(self, windows: Sequence[Patch]) -> np.ndarray:
        """Features [n, width] of each window's centre, at the widest scale that suits all labels.

        They need no fitted classifier, as Suggest and Check labels want.
        """
        extractor, common, rows = self.network.extractor, self.config.common_contexts, []
        for part in self.in_batches(windows):
            batch = self.preprocessor.to_batch(list(map(self.preprocessor.reduce_bands, part)))
            if common:
                layers = extractor(batch).contexts[common - 1]
            else:
                layers = torch.cat(extractor.local(batch["channels"], batch["cover"])[1:], dim=1)
            rows.append(layers[:, :, layers.shape[2] // 2, layers.shape[3] // 2].cpu())
        return torch.cat(rows).numpy()
