"""The correction that brings a later flight to the light of an earlier one."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..field import Field
from ..grid import Box

_WHITE = 255  # of a photo, the only kind of image that has a tone curve
# These are set by judgement.
_STEADYING = 0.05**2  # ground whose log levels vary less than this says nothing of the curve
_MOST_GAMMA = 1.4


@dataclass(frozen=True)
class Light:
    """corrected = gain x value, or for a photo gain x white x (value / white) ^ gamma"""

    gains: np.ndarray  # of each band
    gamma: float = 1.0
    shading: Field | None = None  # a further gain, as light changes while a site is flown

    def corrected(self, bands: np.ndarray, box: Box) -> np.ndarray:
        """[bands, rows, columns] in the type that it came in."""
        shading = self.shading.over(box)[0] if self.shading else np.ones(box.shape, np.float32)
        if bands.dtype != np.uint8:
            return np.asarray(self.curves(bands) * shading)
        tables = self.curves(np.tile(np.arange(_WHITE + 1, dtype=np.float32), (len(bands), 1)))
        curved = (cv2.LUT(band, table) for band, table in zip(bands, tables, strict=True))
        return np.stack([cv2.multiply(band, shading, dtype=cv2.CV_8U) for band in curved])

    def curves(self, bands: np.ndarray) -> np.ndarray:
        """Of values [bands, ...], without the shading."""
        if self.gamma != 1:
            bands = _WHITE * (bands.clip(min=0) / _WHITE) ** np.float32(self.gamma)
        return bands * self.gains.astype(np.float32).reshape(-1, *[1] * (bands.ndim - 1))

    @classmethod
    def between(cls, found: np.ndarray, wanted: np.ndarray, *, is_photo: bool) -> Light:
        """Fitted to positive levels [places, bands, quantiles] of the same ground."""
        found, wanted = np.log(found / _WHITE), np.log(wanted / _WHITE)
        gamma = 1.0
        if is_photo:
            # The ratio of the spreads. Regression would flatten it where the flights are offset.
            spreads = [levels.var(axis=(0, 2)).mean() + _STEADYING for levels in (wanted, found)]
            gamma = float(np.clip(np.sqrt(spreads[0] / spreads[1]), 1 / _MOST_GAMMA, _MOST_GAMMA))
        return cls(np.exp(np.median((wanted - gamma * found).mean(axis=2), axis=0)), gamma)
