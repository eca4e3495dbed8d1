"""From any sensor's bands to a photo for the trunk, and standardised channels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from ...geo.imagery.bands import visible_bands
from ...geo.patch import Patch
from ...geo.sensor import Sensor
from ..layers.pooling import downsample
from ..layers.scaling import Camera, mean_and_gain
from ..layers.strips import in_strips
from ..network import Batch, device_of
from ..preprocessor import Inputs, Preprocessor, stack_patches, unstack
from .imputation import BandImputer

_COMPONENTS = 44  # chosen on folds of NEON's training plots
_COLOURS = 3
_DARKEST = 0.02  # of the median brightness: dividing by less would blow up noise
_NOISE_FLOOR = 1e-4  # of the mean noise variance, so that a noiseless band is not blown up
_MOST_STDS = 16  # a glint or a bird must not swamp the window that it falls in
_STRIP_ROWS = 128  # sets only the speed


class CubeReduction(nn.Module):
    """Hundreds of bands become red, green, blue, log brightness and a few components.

    The components are the minimum noise fraction (Green et al. 1988) of the spectra divided by
    their brightness, which takes out sun and shade.
    """

    weights: Tensor
    darkest: Tensor

    def __init__(self, sensor: Sensor) -> None:
        super().__init__()
        self.sensor = sensor
        self.width = _COLOURS + 1 + min(_COMPONENTS, sensor.bands)
        self.register_buffer("weights", torch.zeros(self.width, sensor.bands))
        self.register_buffer("darkest", torch.zeros(()))  # 0 where spectra are not normalised

    def fit(self, spectra: np.ndarray, groups: np.ndarray) -> None:
        """What differs between the spectra of one group is taken for noise."""
        good = mean_and_gain(spectra)[1] > 0
        good[list(self.sensor.bad_bands)] = False
        weights = np.zeros(self.weights.shape)
        weights[range(_COLOURS), visible_bands(len(good), self.sensor.wavelengths)] = 1
        darkest = 0.0
        if good.any():
            spectra = spectra[:, good]
            weights[_COLOURS, good] = 1 / good.sum()
            brightness = spectra.mean(axis=1, keepdims=True)
            if np.percentile(brightness, 1) > 0:  # not so for scores that centre on zero
                darkest = _DARKEST * float(np.median(brightness))
                spectra = spectra / np.maximum(brightness, darkest)
            axes = _least_noisy_axes(spectra, groups)[: self.width - _COLOURS - 1]
            weights[_COLOURS + 1 :][: len(axes), good] = axes
        self.weights.copy_(torch.from_numpy(weights))
        self.darkest.fill_(darkest)

    def forward(self, pixels: Tensor) -> Tensor:
        """Complete pixels [bands + LiDAR, ...] to [width + LiDAR, ...]"""
        spectra, lidar = pixels.float().flatten(1).tensor_split([self.sensor.bands])
        values = self.weights @ spectra
        if self.darkest > 0:
            brightness = values[_COLOURS].clamp(min=self.darkest)
            values[_COLOURS + 1 :] /= brightness
            values[_COLOURS] = brightness.log()
        return torch.cat([values, lidar]).unflatten(1, pixels.shape[1:])


def _least_noisy_axes(spectra: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Rows, by falling ratio of variance to noise."""
    mean, gain = mean_and_gain(spectra)
    values = (spectra - mean) * gain
    differences = np.diff(values, axis=0)[np.diff(groups) == 0]
    variances, axes = np.linalg.eigh(differences.T @ differences)
    floor = _NOISE_FLOOR * variances.mean() or 1.0
    whitening = axes / np.sqrt(variances.clip(min=0) + floor)
    signals, rotation = np.linalg.eigh(whitening.T @ (values.T @ values) @ whitening)
    above_rounding = signals > 1e-9 * signals[-1]
    return (whitening @ rotation[:, above_rounding]).T[::-1] * gain


class FastPreprocessor(Preprocessor):
    """Gives the `photo`, the `channels` and the `cover`: each pixel's share of valid data."""

    def __init__(self, sensor: Sensor, shrink: int) -> None:
        super().__init__()
        self.shrink = shrink
        self.cube = CubeReduction(sensor) if sensor.is_cube else None
        bands = self.cube.width if self.cube else sensor.bands
        self.channels = bands + sensor.lidar_bands
        # Those whose texture counts. A cube's later components are mostly noise.
        textured_bands = _COLOURS + 1 if self.cube else bands
        self.textured = [*range(textured_bands), *range(bands, self.channels)]
        self.camera = Camera(Sensor(bands, sensor.lidar_bands) if self.cube else sensor)
        self.imputer = BandImputer(sensor.channels)

    def fit(self, pixels: np.ndarray, classes: np.ndarray) -> None:
        """It learns no class: `classes` only number runs of pixels that should be alike."""
        self.imputer.fit(pixels)
        if self.cube:
            column = torch.from_numpy(pixels.T[None, :, :, None]).to(device_of(self), torch.float32)
            complete = self.imputer(column)[0, :, :, 0]
            spectra = complete[: self.cube.sensor.bands].T.cpu().double().numpy()
            self.cube.fit(spectra, groups=classes)
            pixels = self.cube(complete).T.cpu().numpy()
        self.camera.fit(pixels)
        # A band that is constant in the sample may still vary at a rare class.
        scale = self.camera.bands
        scale.gain.copy_(torch.where(scale.gain > 0, scale.gain, 1 / scale.mean.abs().clamp(min=1)))

    def reduce_bands(self, patch: Patch) -> Patch:
        if not self.cube:
            return patch
        pixels = torch.from_numpy(np.ascontiguousarray(patch.pixels)).to(device_of(self))
        return replace(patch, pixels=self.cube(self.imputer(pixels[None])[0]).cpu().numpy())

    def to_batch(self, reduced: Sequence[Patch]) -> Batch:
        layers = stack_patches(reduced, device_of(self))
        photo, channels, cover = in_strips(self._prepared, layers, _STRIP_ROWS)
        return {"photo": photo, "channels": channels, "cover": cover}

    def _prepared(self, pixels: Tensor, valid: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        pixels, cover = downsample(pixels, valid, self.shrink)
        if not self.cube:  # a cube was completed before it was reduced
            pixels = self.imputer(pixels)
        channels = self.camera.bands(pixels).clamp_(-_MOST_STDS, _MOST_STDS)
        return self.camera.photo(pixels, cover > 0), channels, cover

    def encode(self, windows: Sequence[Patch]) -> list[Inputs]:
        return unstack(self.to_batch([self.reduce_bands(window) for window in windows]))
