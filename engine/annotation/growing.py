"""Find a stand without a model, by growing a region of like colour and roughness."""

import math

import cv2
import numpy as np
import shapely
from scipy import ndimage

from ..geo.imagery.stack import Stack
from ..geo.patch import Patch, window_at
from .surroundings import Surroundings

# These bound the cost.
_MOST_CELLS = 96  # from the point to the edge, in the reduced picture that the stand is grown in
_SAMPLED_PIXELS = 5000  # for the principal components

# The rest are set by judgement.
_COMPONENTS = 5  # principal components of the bands
_ROUGHNESS_SIGMAS = (1, 2.5)  # in pixels: fine and coarse texture
_BLURS_PER_REACH = 20  # a blur is the radius of the smallest detail that an outline follows
_SIGMA_BLURS, _SEED_BLURS, _LAG_BLURS = 0.7, 2, 3  # lengths, in blurs
_EDGE_PERCENTILE = 80  # greater differences between nearby places are taken for edges of stands
_TOLERANCE = 2.5  # the mean squared difference from the stand, in units of its own variation
_GROWING_ROUNDS = 2


class Colours(Surroundings):
    def __init__(self, stack: Stack, point: shapely.Point, reach: int) -> None:
        step = math.ceil(reach / _MOST_CELLS)
        cells = reach // step
        box = window_at(int(point.y), int(point.x), (2 * cells + 1) * step)
        self.blur = cells / _BLURS_PER_REACH
        features, valid = _describe(stack.read(box), step, self.blur)
        super().__init__(point, reach, box, valid)
        self.features = _whitened(features, valid, self.blur)

    def stand(self, tolerance: float, free: np.ndarray) -> np.ndarray:
        """The connected ground that differs from the point no more than a stand does in itself."""
        features, blur = self.features, self.blur
        inside = seed = self.disc(_SEED_BLURS / _BLURS_PER_REACH)
        kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(blur) + 1,) * 2)
        for _ in range(_GROWING_ROUNDS):
            centre = (features[inside].mean(axis=0) + features[seed].mean(axis=0)) / 2
            alike = free & (self.unlikeness(centre) < _TOLERANCE * tolerance)
            # Opening cuts the necks through which a region would leak into its neighbour.
            inside = self.connected(cv2.morphologyEx(alike.view(np.uint8), cv2.MORPH_OPEN, kernel))
        return ndimage.binary_fill_holes(inside)


def _describe(patch: Patch, step: int, blur: float) -> tuple[np.ndarray, np.ndarray]:
    """Smoothed colour and roughness [rows, columns, n] on a grid `step` times coarser."""
    size = (len(patch.valid) // step,) * 2
    pixels = np.nan_to_num(patch.pixels.astype(np.float32))
    sample = pixels[:, patch.valid][:, :: max(1, patch.valid.sum() // _SAMPLED_PIXELS)]
    mean, std = sample.mean(axis=1, keepdims=True), sample.std(axis=1, keepdims=True) + 1e-6
    scaled = (sample - mean) / std
    _, eigenvectors = np.linalg.eigh(scaled @ scaled.T)  # the weakest first
    axes = eigenvectors[:, ::-1][:, :_COMPONENTS] / std
    components = np.tensordot(axes.T, pixels, 1) - (axes.T @ mean)[..., None]
    layers = list(components * patch.valid)
    if step > 1:
        # Roughness is the detail that each further blur takes from the first component.
        sharp = layers[0]
        fine, coarse = (cv2.GaussianBlur(sharp, (0, 0), sigma) for sigma in _ROUGHNESS_SIGMAS)
        details = (sharp - fine, fine - coarse)
        layers += [np.sqrt(np.abs(detail)) * patch.valid for detail in details]

    def smoothed(layer: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(
            cv2.resize(layer, size, interpolation=cv2.INTER_AREA), (0, 0), blur * _SIGMA_BLURS
        )

    cover = smoothed(patch.valid.astype(np.float32))
    valid = cv2.resize(patch.valid.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0.5
    features = np.dstack([smoothed(layer) for layer in layers])
    return features / np.maximum(cover, 1e-6)[..., None], valid


def _whitened(features: np.ndarray, valid: np.ndarray, blur: float) -> np.ndarray:
    """In units of how much they vary in a stand: between places a few blurs apart, edges aside."""
    lag = max(2, round(_LAG_BLURS * blur))
    down = (features[lag:] - features[:-lag])[valid[lag:] & valid[:-lag]]
    across = (features[:, lag:] - features[:, :-lag])[valid[:, lag:] & valid[:, :-lag]]
    steps = np.concatenate([down, across, np.zeros((1, features.shape[-1]))])
    whiten = _whitener(steps)
    lengths = np.square(steps @ whiten).sum(axis=1)
    return features @ _whitener(steps[lengths <= np.percentile(lengths, _EDGE_PERCENTILE)])


def _whitener(steps: np.ndarray) -> np.ndarray:
    """The matrix that gives these differences a mean square of 1 in every direction."""
    variances, axes = np.linalg.eigh(steps.T @ steps / len(steps))
    return axes / np.sqrt(np.maximum(variances, 1e-6 * variances.max()) + 1e-12)
