"""Estimate the bands that a pixel has lost, as a band at its mean makes it like no class."""

import numpy as np
import torch
from torch import Tensor, nn

from ..layers.scaling import Standardise

# These are set by judgement.
_MOST_FACTORS = 24
_NOISE_VARIANCE = 0.01  # of a standardised band; it keeps similar bands from blowing up an estimate
_PIXELS_AT_ONCE = 16_384  # bounds memory


class BandImputer(nn.Module):
    """Probabilistic principal components (Tipping and Bishop 1999) of the standardised bands."""

    loadings: Tensor  # [bands, factors]

    def __init__(self, bands: int) -> None:
        super().__init__()
        self.scale = Standardise(bands)
        self.register_buffer("loadings", torch.zeros(bands, min(bands, _MOST_FACTORS)))

    def fit(self, pixels: np.ndarray) -> None:
        self.scale.fit(pixels)
        standard = self.scale(torch.from_numpy(pixels).to(self.loadings)).cpu().double()
        variances, axes = torch.linalg.eigh(standard.T @ standard / len(standard))
        self.loadings.copy_((axes * variances.clamp(min=0).sqrt())[:, -self.loadings.shape[1] :])

    def forward(self, pixels: Tensor) -> Tensor:
        """[n, bands, rows, columns], with an estimate for each NaN."""
        if not pixels.is_floating_point() or not pixels.sum().isnan():
            return pixels
        pixels = pixels.clone()
        is_flat = self.scale.gain == 0  # a band that never varied in training needs no estimate
        flat, means = pixels[:, is_flat], self.scale.mean[is_flat, None, None]
        pixels[:, is_flat] = torch.where(flat.isnan(), means, flat)
        incomplete, by_pixel = pixels.sum(dim=1).isnan(), pixels.movedim(1, -1)
        if incomplete.any():
            parts = by_pixel[incomplete].split(_PIXELS_AT_ONCE)
            by_pixel[incomplete] = torch.cat([self._completed(part) for part in parts])
        return pixels

    def _completed(self, pixels: Tensor) -> Tensor:
        """[count, bands]. The factors are those that best explain each pixel's other bands."""
        lost, loadings = pixels.isnan(), self.loadings
        patterns, of_pixel = torch.unique_consecutive(lost, return_inverse=True, dim=0)
        products = (loadings[:, :, None] * loadings[:, None]).flatten(1)
        normal = ((~patterns).float() @ products).unflatten(1, (loadings.shape[1], -1))
        normal.diagonal(dim1=1, dim2=2).add_(_NOISE_VARIANCE)
        explained = self.scale(pixels) @ loadings
        factors = (torch.linalg.inv(normal)[of_pixel] * explained[:, None]).sum(dim=2)
        estimates = factors @ loadings.T / self.scale.gain + self.scale.mean
        return torch.where(lost, estimates, pixels)
