"""What the networks for hyperspectral and LiDAR rasters share: inputs, output layers and routes."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...geo.patch import Patch
from ...geo.sensor import Sensor
from ...runtime.device import mixed_precision
from ..layers.pooling import box_sum, masked_mean
from ..network import Batch, Network, Scores, device_of
from ..predictor import Layout, Predictor, mosaic, valid_cells
from ..preprocessor import Inputs, Preprocessor, stack_patches
from .spectrum import Spectrum

# Calluna's own settings, chosen on folds of NEON's training plots.
_BLOCK = 4  # the side of what a map takes from each window
_SMOOTHING_SIDES = (3, 7)
_DROPOUT = 0.2
_TILE = 512  # sets only speed and memory


class SpectralPreprocessor(Preprocessor):
    """Its one input has the spectrum's components, the LiDAR bands, and validity, in that order."""

    def __init__(self, spectrum: Spectrum) -> None:
        super().__init__()
        self.spectrum = spectrum

    def fit(self, pixels: np.ndarray, classes: np.ndarray) -> None:
        self.spectrum.fit(pixels, classes)

    @torch.no_grad()
    def to_tensor(self, patches: Sequence[Patch]) -> Tensor:
        pixels, valid = stack_patches(patches, device_of(self))
        return torch.cat([self.spectrum(pixels, valid), valid], dim=1)

    def encode(self, windows: Sequence[Patch]) -> list[Inputs]:
        return [{"inputs": inputs} for inputs in self.to_tensor(windows).cpu().numpy()]


class SpectralNetwork(Network):
    """As published, a window gives the class of its centre pixel.

    By default it gives a class for each of its pixels. That learns from every label in the
    window, and lets a map take the central 4 x 4 pixels from each window instead of one.
    """

    window: int

    def __init__(self, config: Any, sensor: Sensor, components: int, class_count: int) -> None:
        super().__init__()
        self.paper: bool = config.paper
        self.components, self.lidar_bands = components, sensor.lidar_bands
        self.class_count = class_count

    def add_classifier(self, pixel_width: int, window_width: int) -> None:
        """For the widths of the two outputs of `features`."""
        classes = self.class_count
        if self.paper:
            self.classifier: nn.Module = nn.Linear(window_width, classes)
            return
        self.dropout = nn.Dropout2d(_DROPOUT)
        self.classifier = nn.Conv2d(pixel_width, classes, 1)
        self.context = nn.Linear(window_width, classes, bias=False) if window_width else None
        # A linear path from the smoothed inputs, which few labels are enough to train.
        smoothed_width = len(_SMOOTHING_SIDES) * (self.components + self.lidar_bands)
        self.direct = nn.Conv2d(smoothed_width, classes, 1, bias=False)

    @abstractmethod
    def features(self, spectra: Tensor, lidar: Tensor) -> tuple[Tensor, Tensor]:
        """Those of each pixel [n, width, rows, columns], and of the whole window [n, width]."""

    def forward(self, batch: Batch) -> Scores:
        values, valid = batch["inputs"][:, :-1], batch["inputs"][:, -1:]
        values = values.contiguous(memory_format=torch.channels_last)
        spectra, lidar = values[:, : self.components], values[:, self.components :]
        of_pixels, of_window = self.features(spectra, lidar)
        if self.paper:
            return Scores(self.classifier(of_window)[..., None, None], of_window[..., None, None])
        logits = self.classifier(self.dropout(of_pixels))
        # Smoothing a few class scores gives the same as smoothing many components.
        pools = [partial(box_sum, side=side) for side in _SMOOTHING_SIDES]
        for pool, weight in zip(pools, self.direct.weight.chunk(len(pools), 1), strict=True):
            logits = logits + masked_mean(functional.conv2d(values, weight), valid, pool)
        if self.context is not None:
            logits = logits + self.context(of_window)[..., None, None]
        return Scores(logits, masked_mean(values, valid, pools[0]))


class SpectralPredictor(Predictor):
    network_type: ClassVar[type[SpectralNetwork]]
    preprocessor: SpectralPreprocessor
    network: SpectralNetwork

    def __init__(self, config: Any, sensor: Sensor, class_count: int) -> None:
        super().__init__(config, sensor, class_count)
        spectrum = Spectrum(
            sensor, config.components, published=config.paper, clamped=config.clamped
        )
        self.preprocessor = SpectralPreprocessor(spectrum)
        self.network = self.network_type(config, sensor, spectrum.components, class_count)
        window, step = self.network.window, 1 if config.paper else _BLOCK
        self.layout = Layout(
            window=window, cell=1, halo=window // 2, step=step, tile=_TILE, sample=window
        )

    def band_reducer(self) -> Callable[[Patch], Patch]:
        spectrum = copy.deepcopy(self.preprocessor.spectrum).cpu()

        def reduce_bands(patch: Patch) -> Patch:
            pixels, valid = stack_patches([patch], torch.device("cpu"))
            return Patch(spectrum(pixels, valid)[0].numpy(), patch.valid)

        return reduce_bands

    def _tile_inputs(self, reduced: Patch) -> Tensor:
        return torch.cat(stack_patches([reduced], self.device), dim=1)

    def predict_tile(self, patch: Patch) -> Scores:
        """Slide the window a block at a time."""
        layout = self.layout
        side, block = layout.window, layout.step
        inset = side // 2 - block // 2  # where the block starts in its window
        start = layout.halo - inset
        inputs = self._tile_inputs(patch)[0, :, start:, start:]
        # [block rows, block columns, channels, side, side]
        windows = inputs.unfold(1, side, block).unfold(2, side, block).permute(1, 2, 0, 3, 4)
        wanted = valid_cells(patch, layout, block)
        kept = slice(None) if self.network.paper else slice(inset, inset + block)
        parts = []
        for places in self.in_batches(np.argwhere(wanted)):
            rows, columns = torch.as_tensor(places).T
            with mixed_precision(self.device):
                scores = self.network({"inputs": windows[rows, columns]})
            parts.append(Scores(*(part[..., kept, kept].float() for part in scores)))
        return mosaic(parts, wanted)


def convolution(inputs: int, outputs: int, side: int, *, layer_norm: bool = False) -> nn.Module:
    """Convolution, normalisation and ReLU."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, side, padding=side // 2, bias=False),
        nn.GroupNorm(1, outputs) if layer_norm else nn.BatchNorm2d(outputs),
        nn.ReLU(),
    )
