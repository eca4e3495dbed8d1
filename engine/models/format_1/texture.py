"""The fast model for fine imagery: texture statistics at five scales, and a learnt refiner."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ...geo.patch import Patch
from ...geo.sensor import Sensor
from ..layers.pooling import cell_weights, downsample
from ..layers.scaling import Camera
from ..network import Batch, Network, Scores, device_of
from ..predictor import Layout, Predictor, core_of
from ..preprocessor import Inputs, Preprocessor, stack_patches, unstack
from .evidence import Features, TextureEvidence
from .refiner import Refiner
from .trunk import STRIDE

# In cells: the widest window, a training window, a tile's margin, and the coarsest grid.
WINDOW, SAMPLE, HALO, COARSE = 20, 28, 32, 4


@dataclass(frozen=True, kw_only=True)
class Config:
    backbone: str
    shrink: int  # image pixels across one pixel of the trunk's photo
    stand: int  # the width in cells of a typical labelled stand


class TexturePreprocessor(Preprocessor):
    """Gives a photo for the trunk, and each cell's band means and share of valid pixels."""

    def __init__(self, sensor: Sensor, shrink: int) -> None:
        super().__init__()
        self.camera, self.shrink = Camera(sensor), shrink

    def fit(self, pixels: np.ndarray, classes: np.ndarray) -> None:
        self.camera.fit(pixels)

    def to_batch(self, patches: Sequence[Patch]) -> Batch:
        pixels, share = downsample(*stack_patches(patches, device_of(self)), self.shrink)
        valid = share > 0
        bands, cover = self.camera.in_cells(pixels, valid, STRIDE)
        return {"photo": self.camera.photo(pixels, valid), "bands": bands, "cover": cover}

    def encode(self, windows: Sequence[Patch]) -> list[Inputs]:
        return unstack(self.to_batch(windows))


class TextureNetwork(Network):
    """A frozen trunk describes each cell once. At each scale, the mean and standard deviation of
    its features go to a linear discriminant. A small network weighs the scales."""

    def __init__(self, channels: int, class_count: int) -> None:
        super().__init__()
        self.evidence = TextureEvidence(channels, class_count)
        self.refiner = Refiner()

    def features(self, batch: Batch) -> Features:
        return self.evidence.features(batch["photo"], batch["bands"], cell_weights(batch["cover"]))

    def forward(self, batch: Batch) -> Scores:
        # Half precision would lose the variances, which are differences of large sums.
        with torch.autocast(batch["photo"].device.type, enabled=False):
            features = self.features(batch)
            evidence, widest = self.evidence(features)
            return Scores(self.refiner(evidence, features.bands, features.weight), widest)


class TexturePredictor(Predictor):
    config_type = Config
    title = "Fast (texture)"
    config: Config
    preprocessor: TexturePreprocessor
    network: TextureNetwork

    def __init__(self, config: Config, sensor: Sensor, class_count: int) -> None:
        super().__init__(config, sensor, class_count)
        if config.shrink not in (1, 2):
            raise ValueError("it declares a size out of range")
        cell = STRIDE * config.shrink
        # A tile's memory grows with the classes and the bands.
        depth = max(class_count, 6 * sensor.channels)
        tile_cells = 64 * int(np.clip(20 / depth**0.5, 1, 4))
        self.layout = Layout(
            window=WINDOW * cell,
            cell=cell,
            halo=HALO * cell,
            step=COARSE * cell,
            tile=tile_cells * cell,
            sample=SAMPLE * cell,
        )
        self.preprocessor = TexturePreprocessor(sensor, config.shrink)
        self.network = TextureNetwork(sensor.channels, class_count)

    def predict_tile(self, patch: Patch) -> Scores:
        logits, features = self.network(self.preprocessor.to_batch([patch]))
        core = core_of(patch, self.layout)
        return Scores(
            logits[..., *core.in_cells(self.layout.cell).slices],
            features[..., *core.in_cells(self.layout.step).slices],
        )
