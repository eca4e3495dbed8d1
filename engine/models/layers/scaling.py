"""Scalers that are learnt from training data and saved with the weights."""

import warnings

import numpy as np
import torch
from torch import Tensor, nn

from ...geo.imagery.bands import visible_bands
from ...geo.patch import Patch
from ...geo.sensor import WHITE_PERCENTILE, Sensor
from ...graphs.graph import Picture, to_picture
from .pooling import downsample


def mean_and_gain(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and 1 / deviation of each column: 0 for both if it is constant or missing."""
    if np.isnan(values).any():
        with warnings.catch_warnings(action="ignore"):  # about columns that are all NaN
            mean = np.nan_to_num(np.nanmean(values, axis=0, dtype=np.float64))
            std = np.nan_to_num(np.nanstd(values, axis=0, dtype=np.float64))
    else:  # several times faster, which the live map needs
        mean = values.mean(axis=0, dtype=np.float64)
        residuals = values - mean
        std = np.sqrt(np.einsum("nc,nc->c", residuals, residuals) / len(values))
    varies = std > 1e-6 * np.abs(mean)
    return mean, np.divide(1, std, out=np.zeros_like(std), where=varies)


class Standardise(nn.Module):
    """Gives each channel (axis 1) zero mean and unit variance. A missing value becomes the mean."""

    mean: Tensor
    gain: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("gain", torch.ones(channels))

    def fit(self, values: np.ndarray, floor: float = 0.0) -> None:
        """`floor` keeps near-constant channels small: a share of the median standard deviation."""
        mean, gain = mean_and_gain(values)
        if floor and gain.any():
            gain = np.minimum(gain, np.median(gain[gain > 0]) / floor)
        self.mean.copy_(torch.from_numpy(mean))
        self.gain.copy_(torch.from_numpy(gain))

    def forward(self, values: Tensor) -> Tensor:
        shape = (-1,) + (1,) * (values.ndim - 2)
        return ((values - self.mean.view(shape)) * self.gain.view(shape)).nan_to_num(0.0)


class Camera(nn.Module):
    """Scales any camera's bands to the RGB photo that a pretrained backbone expects."""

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
        white = float(np.percentile(colours, WHITE_PERCENTILE)) or 1.0
        self.white.fill_(white)
        self.typical.copy_(torch.from_numpy(np.median(colours, axis=0) / white))

    def photo(self, pixels: Tensor, valid: Tensor) -> Tensor:
        """RGB with white at 1, and the site's typical colour where there is no data."""
        colours = (
            pixels if self.visible == list(range(pixels.shape[1])) else pixels[:, self.visible]
        )
        if pixels.is_floating_point() and not colours.sum().isfinite():
            valid = valid & colours.isfinite()
        colours = colours / self.white
        return colours if valid.all() else torch.where(valid, colours, self.typical[:, None, None])

    def in_cells(self, pixels: Tensor, valid: Tensor, cell: int) -> tuple[Tensor, Tensor]:
        """Each cell's standardised mean of every band, and the share of it that has data."""
        bands, cover = downsample(pixels, valid, cell)
        return self.bands(bands) * (cover > 0), cover

    def picture(self, patch: Patch) -> Picture:
        """The photo as bytes, for graph builders."""
        return to_picture(patch, self.visible, float(self.white), self.typical.cpu().numpy())
