"""Reduce hundreds of bands to a few components, and scale the LiDAR beside them."""

import numpy as np
import torch
from torch import Tensor, nn

from ...geo.sensor import Sensor
from ..layers.discriminant import discriminant_axes, principal_axes
from ..layers.scaling import Standardise, mean_and_gain

# These were chosen on folds of NEON's training plots.
_FEWEST_BANDS_TO_NORMALISE = 8
_DARKEST = 0.02  # of the median brightness: dividing by less would blow up noise
_LEAST_SHRINKAGE, _SHRINKAGE = 1e-4, 0.01
_MOST_STDS = 8  # a glint or a bird must not swamp the window that it falls in


class Spectrum(nn.Module):
    """Pixels [n, bands + LiDAR, ...] become [n, components + LiDAR, ...], zero where not valid.

    As published, the components are whitened principal ones. Otherwise each spectrum is first
    divided by its brightness, which takes out sun and shade; the components are then the
    directions that separate the classes best, followed by the principal ones and the brightness.
    """

    weights: Tensor
    typical: Tensor
    darkest: Tensor

    def __init__(self, sensor: Sensor, components: int, *, published: bool, clamped: bool) -> None:
        super().__init__()
        self.sensor, self.published, self.clamped = sensor, published, clamped
        self.components = min(components, sensor.bands + (not published and sensor.bands > 0))
        self.register_buffer("weights", torch.zeros(self.components, sensor.bands))
        self.register_buffer("typical", torch.zeros(sensor.bands))
        self.register_buffer("darkest", torch.zeros(()))  # 0 where spectra are not normalised
        self.scale = Standardise(self.width)

    @property
    def width(self) -> int:
        return self.components + self.sensor.lidar_bands

    def fit(self, pixels: np.ndarray, classes: np.ndarray) -> None:
        if self.components:
            self._fit_components(pixels[:, : self.sensor.bands].astype(np.float64), classes)
        values = torch.from_numpy(pixels.T[None]).float().to(self.weights.device)
        self.scale.fit(self._project(values)[0].T.cpu().numpy())

    def _fit_components(self, spectra: np.ndarray, classes: np.ndarray) -> None:
        self.darkest.zero_()  # an earlier fit may have set it
        typical, gain = mean_and_gain(spectra)
        good = gain > 0
        good[list(self.sensor.bad_bands)] = False
        if not good.any():
            return
        spectra = np.where(np.isnan(spectra), typical, spectra)[:, good]
        weights = np.zeros((self.components, len(good)))
        brightness = spectra.mean(axis=1, keepdims=True)
        if self.published:
            axes = principal_axes(spectra)[: self.components]
        else:
            weights[-1, good] = 1 / good.sum()
            if good.sum() >= _FEWEST_BANDS_TO_NORMALISE and np.percentile(brightness, 1) > 0:
                self.darkest.fill_(_DARKEST * float(np.median(brightness)))
                spectra = spectra / np.maximum(brightness, float(self.darkest))
            std = np.maximum(spectra.std(axis=0), 1e-12)
            # The fewer pixels there are for each band, the less their covariance is trusted.
            shrinkage = _LEAST_SHRINKAGE + _SHRINKAGE * (good.sum() / len(spectra)) ** 2
            fisher = discriminant_axes(spectra / std, classes, shrinkage) / std
            fisher = fisher[: self.components // 2]
            axes = np.vstack([fisher, principal_axes(spectra)])[: self.components - 1]
        weights[: len(axes), good] = axes
        self.weights.copy_(torch.from_numpy(weights))
        self.typical.copy_(torch.from_numpy(typical))

    def _project(self, pixels: Tensor) -> Tensor:
        """[n, bands + LiDAR, pixels] to [n, components + LiDAR, pixels], not yet scaled."""
        spectra, lidar = pixels[:, : self.sensor.bands], pixels[:, self.sensor.bands :]
        values = self.weights @ spectra
        if values.isnan().any():
            values = self.weights @ torch.where(spectra.isnan(), self.typical[:, None], spectra)
        if self.darkest > 0:
            brightness = values[:, -1:].clamp(min=self.darkest)
            values = torch.cat([values[:, :-1] / brightness, brightness.log()], dim=1)
        return torch.cat([values, lidar], dim=1)

    def forward(self, pixels: Tensor, valid: Tensor) -> Tensor:
        values = self.scale(self._project(pixels.float().flatten(2)))
        if self.clamped:
            values = values.clamp(-_MOST_STDS, _MOST_STDS)
        return values.unflatten(2, pixels.shape[2:]) * valid
