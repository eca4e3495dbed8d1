"""Make the default model steady when the same ground is flown in other light, or less sharply.

The classifiers learn from features to which the moves that other light causes are added, and so
lean on what stays put. The moves are measured on unlabelled ground, once, and are added in both
directions. So they cost a refit nothing, and never pull one class towards another.

Blur takes more from a rough class than from a smooth one, so the labels themselves are softened.
"""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch
from torch import Tensor

from ...geo.patch import Patch
from .dense import DensePredictor
from .features import Features, as_rows

# Standard deviations: of natural logs, and in pixels. Chosen on later flights of the densely
# labelled sites. With more exposure, a class that differs only in brightness is lost.
_EXPOSURE, _WHITE_BALANCE, _BLUR = 0.03, 0.02, 0.8
_PLACES_PER_SQUARE = 12


@torch.no_grad()
def measure_drift(
    predictor: DensePredictor, squares: Sequence[Patch], rng: np.random.Generator
) -> Tensor:
    """Differences [count, width] at places in squares of one size, each under its own light."""
    differences = []
    for some in predictor.batches_of(squares):
        views = [_relit(square, predictor.sensor.bands, rng) for square in some]
        as_it_is, relit = predictor.extract(some), predictor.extract(views)
        for index, square in enumerate(some):
            pixels = rng.choice(np.argwhere(square.valid), _PLACES_PER_SQUARE)
            places = 2 * (pixels + 0.5) / square.valid.shape - 1
            at = torch.from_numpy(places[:, ::-1].copy()).to(predictor.device, torch.float32)
            before, after = (as_rows(one.at(at, index).layers) for one in (as_it_is, relit))
            differences.append((after - before).cpu())
    return torch.cat(differences)


def with_drift(features: Features, drift: Tensor, rng: np.random.Generator) -> Features:
    """Features at places, each moved by one of the differences or by its opposite."""
    rows = as_rows(features.layers)
    chosen = torch.from_numpy(rng.integers(len(drift), size=len(rows)))
    signs = torch.from_numpy(rng.choice(np.float32([-1, 1]), (len(rows), 1)))
    return features.with_rows(rows.addcmul_(drift[chosen], signs))


def softened(patch: Patch, bands: int) -> Patch:
    """Its image, as a less sharp flight would show it. LiDAR layers stay as they are."""
    pixels = patch.pixels.astype(np.float32)
    cover = cv2.GaussianBlur(patch.valid.astype(np.float32), (0, 0), _BLUR).clip(min=1e-6)
    for band in pixels[:bands]:
        band[:] = cv2.GaussianBlur(band, (0, 0), _BLUR) / cover * patch.valid
    return replace(patch, pixels=pixels)


def _relit(square: Patch, bands: int, rng: np.random.Generator) -> Patch:
    gains = np.exp(rng.normal(0, _EXPOSURE) + rng.normal(0, _WHITE_BALANCE, bands))
    pixels = square.pixels.astype(np.float32)
    pixels[:bands] *= gains[:, None, None]
    return replace(square, pixels=pixels)
