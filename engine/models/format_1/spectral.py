"""The fast model for hyperspectral, LiDAR and coarse rasters: a small, dense network."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor, nn

from ...geo.patch import Patch
from ...geo.sensor import FEW_BANDS, Sensor
from ...runtime.device import mixed_precision
from ..layers.strips import in_strips
from ..network import Scores
from ..predictor import core_of
from ..spectral.base import SpectralNetwork, SpectralPredictor, convolution

_BLOCKS, _KERNEL = 2, 5
# These set only the speed on a CPU.
_STRIP_PIXELS, _FEWEST_STRIP_ROWS = 32_000, 32


@dataclass(frozen=True, kw_only=True)
class Config:
    paper: ClassVar[bool] = False
    clamped: ClassVar[bool] = True
    components: int
    width: int


class FastNetwork(SpectralNetwork):
    """A stem and two residual depthwise blocks. No layer pools over the whole window."""

    window = 12  # holds all that the centre pixel sees

    def __init__(self, config: Config, sensor: Sensor, components: int, class_count: int) -> None:
        super().__init__(config, sensor, components, class_count)
        width = config.width
        # One pixel of a cube tells its class. A few bands or heights need their texture too.
        stem_kernel = 1 if sensor.bands > FEW_BANDS else 3
        self.stem = convolution(components + sensor.lidar_bands, width, stem_kernel)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, width, _KERNEL, padding=_KERNEL // 2, groups=width, bias=False),
                convolution(width, width, 1),
            )
            for _ in range(_BLOCKS)
        )
        self.add_classifier(pixel_width=width, window_width=0)

    def features(self, spectra: Tensor, lidar: Tensor) -> tuple[Tensor, Tensor]:
        features = self.stem(torch.cat([spectra, lidar], dim=1))
        for block in self.blocks:
            features = features + block(features)
        return features, features.new_empty(len(features), 0)


class FastPredictor(SpectralPredictor):
    config_type = Config
    network_type = FastNetwork
    title = "Fast (spectral)"

    def __init__(self, config: Config, sensor: Sensor, class_count: int) -> None:
        super().__init__(config, sensor, class_count)
        self.layout = replace(self.layout, step=1)

    def predict_tile(self, patch: Patch) -> Scores:
        """Run the network once over the whole tile."""
        core = core_of(patch, self.layout)
        rows = max(_FEWEST_STRIP_ROWS, _STRIP_PIXELS // core.shape[1])
        with mixed_precision(self.device):
            scores = in_strips(
                lambda inputs: self.network({"inputs": inputs}),
                [self._tile_inputs(patch)],
                rows,
                overlap=self.layout.halo,
            )
        return Scores(*(part[..., *core.slices].float() for part in scores))
