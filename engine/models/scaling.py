"""Scalers that are learnt from training data and saved with the weights."""

from __future__ import annotations

import warnings

import numpy as np
import torch
from torch import Tensor, nn

from ..geo.bands import visible_bands
from ..geo.patch import Patch
from ..graphs import Picture
from ..sensor import Sensor


def moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and 1 / spread of each column. A constant or missing column gets 0 for both."""
    with warnings.catch_warnings(action="ignore"):  # about columns that are all NaN
        mean = np.nan_to_num(np.nanmean(values, axis=0, dtype=np.float64))
        spread = np.nan_to_num(np.nanstd(values, axis=0, dtype=np.float64))
    varies = spread > 1e-6 * np.abs(mean)
    return mean, np.divide(1, spread, out=np.zeros_like(spread), where=varies)


class Standardise(nn.Module):
    """Gives each channel (axis 1) zero mean and unit spread. A missing value becomes the mean."""

    mean: Tensor
    gain: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("gain", torch.ones(channels))

    def fit(self, values: np.ndarray, floor: float = 0.0) -> None:
        """`floor` keeps near-constant channels small: it is a share of the median spread."""
        mean, gain = moments(values)
        if floor and gain.any():
            gain = np.minimum(gain, np.median(gain[gain > 0]) / floor)
        self.mean.copy_(torch.from_numpy(mean))
        self.gain.copy_(torch.from_numpy(gain))

    def forward(self, values: Tensor) -> Tensor:
        shape = (-1,) + (1,) * (values.ndim - 2)
        return ((values - self.mean.view(shape)) * self.gain.view(shape)).nan_to_num(0.0)


class Camera(nn.Module):
    """Shows any camera's pixels as the photo that a pretrained trunk expects."""

    white: Tensor
    typical: Tensor

    def __init__(self, sensor: Sensor) -> None:
        super().__init__()
        self.visible = visible_bands(sensor.bands or sensor.channels, sensor.wavelengths)
        self.bands = Standardise(sensor.channels)
        self.register_buffer("white", torch.ones(()))
        self.register_buffer("typical", torch.zeros(3))

    def fit(self, pixels: np.ndarray) -> None:
        self.bands.fit(pixels)
        colours = np.nan_to_num(pixels[:, self.visible].astype(np.float32))
        # From the data, not the data type, so that 8-bit, 16-bit and float files look alike.
        white = float(np.percentile(colours, 99.9)) or 1.0
        self.white.fill_(white)
        self.typical.copy_(torch.from_numpy(np.median(colours, axis=0) / white))

    def photo(self, pixels: Tensor, valid: Tensor) -> Tensor:
        """RGB with white at 1, and the site's typical colour where there is no data."""
        colours = pixels[:, self.visible] / self.white
        if pixels.is_floating_point():
            valid = valid & colours.isfinite()
        return torch.where(valid, colours, self.typical[:, None, None])

    def picture(self, patch: Patch) -> Picture:
        """The same as bytes, for graph builders."""
        return to_picture(patch, self.visible, float(self.white), self.typical.cpu().numpy())


def to_picture(patch: Patch, visible: list[int], white: float, fill: np.ndarray) -> Picture:
    colours = patch.pixels[visible] * np.float32(255 / white)
    np.copyto(colours, fill[:, None, None] * 255, where=~patch.valid | np.isnan(colours))
    rgb = colours.clip(0, 255).round().astype(np.uint8).transpose(1, 2, 0)
    return Picture(np.ascontiguousarray(rgb), np.ascontiguousarray(patch.valid))
