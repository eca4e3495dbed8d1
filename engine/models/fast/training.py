"""How the fast model's classifiers learn."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from ..layers.discriminant import Discriminant
from ..trainer import JobSummary
from .cached import LEAST_SHRINKAGE, CachedTrainer, Samples, shrinkage_for
from .features import Features, as_rows
from .model import FastPredictor
from .scales import BLOCK, WINDOWS, Config, choose_scales, context_weight, wide_enough
from .solvers import fit_perceptron

_LOCAL_WINDOW = 7  # cells
# Context judges classes with narrow labels only if it cuts the error on held-out labels to this.
_CLEAR_GAIN = 0.5
_NEGLIGIBLE_ERROR = 0.05
_INNER_FOLDS, _INNER_THINNING = 3, 4  # these bound the cost of that test


class FastTrainer(CachedTrainer):
    predictor_type = FastPredictor
    predictor: FastPredictor

    def configure(self, summary: JobSummary) -> Config:
        return choose_scales(summary.sensor, self.class_widths.tolist())

    def classifiers(
        self, labelled: Samples, pixels: float, rng: np.random.Generator
    ) -> list[Callable[[], None]]:
        network, local = self.predictor.network, as_rows(labelled.features.local)
        classes, weights = labelled.balanced_classes()
        return [
            partial(self._fit_contexts, labelled, pixels),
            partial(self.fit_regression, labelled),
            partial(fit_perceptron, network.hidden, network.output, local, classes, weights, rng),
            partial(self._fit_discriminants, local.numpy(), labelled.classes, pixels),
        ]

    def _fit_discriminants(self, local: np.ndarray, classes: np.ndarray, pixels: float) -> None:
        network = self.predictor.network
        means = local[:, : network.extractor.channels]
        network.spectrum.fit(means, classes, max(1 / pixels, LEAST_SHRINKAGE))
        network.discriminant.fit(local, classes, self._shrinkage(0, pixels))

    def _window_pixels(self, scale: int) -> int:
        """The side in the image of a scale's window. 0 is the local scale; the contexts follow."""
        config = self.predictor.config
        side = WINDOWS[scale - 1].side * BLOCK if scale else _LOCAL_WINDOW * config.cell
        return side * config.shrink

    def _shrinkage(self, scale: int, pixels: float) -> float:
        return shrinkage_for(pixels, self._window_pixels(scale))

    def _fit_contexts(self, labelled: Samples, pixels: float) -> None:
        """Each judges the classes with wide labels, or all if validation clearly says so."""
        validated = self._validated_scale(labelled, pixels)
        shrink, narrowest = self.predictor.config.shrink, self.class_widths.min()
        if validated:
            narrowest = max(narrowest, WINDOWS[validated - 1].span * shrink)
        for index, context in enumerate(self.predictor.network.contexts):
            values = _statistics(labelled.features, index + 1).numpy()
            context.fit(values, labelled.classes, self._shrinkage(index + 1, pixels))
            judged = wide_enough(self.class_widths / shrink, WINDOWS[index]) | (index < validated)
            context.judged.copy_(torch.from_numpy(judged))
            context.weight.fill_(context_weight(narrowest))
        self.predictor.trim_halo()

    def _validated_scale(self, labelled: Samples, pixels: float) -> int:
        """One that is wider than the labels suggest, and clearly does better. 0 if none does."""
        config = self.predictor.config
        if config.common_contexts == config.contexts:
            return 0
        some = labelled.select(np.arange(0, len(labelled.classes), _INNER_THINNING))
        scales = range(config.common_contexts, config.contexts + 1)
        errors = {scale: self._held_out_error(some, scale, pixels) for scale in scales}
        best, to_beat = min(errors, key=errors.__getitem__), errors[config.common_contexts]
        return best if to_beat > _NEGLIGIBLE_ERROR and errors[best] < _CLEAR_GAIN * to_beat else 0

    def _held_out_error(self, labelled: Samples, scale: int, pixels: float) -> float:
        """The mean error by class of one scale's discriminant, where no two windows overlap."""
        values = _statistics(labelled.features, scale)
        classes, side = labelled.classes, self._window_pixels(scale)
        places = labelled.places * (2 * side, 1, 1)  # no two images are near each other
        by_class = np.unique(np.stack([classes, labelled.labels]), axis=1, return_inverse=True)[1]
        right = np.zeros(len(classes))
        for fold in range(_INNER_FOLDS):
            held = by_class.ravel() % _INNER_FOLDS == fold
            tree = KDTree(np.unique(places[held], axis=0))
            distances, _ = tree.query(places, p=np.inf, distance_upper_bound=side)
            apart = np.isinf(distances)
            present, members = np.unique(classes[apart], return_inverse=True)
            if held.any() and len(present) > 1:
                discriminant = Discriminant(values.shape[1], len(present), components=0)
                discriminant.fit(values[apart].numpy(), members, self._shrinkage(scale, pixels))
                scores = discriminant(values[torch.from_numpy(held)])
                right[held] = present[scores.argmax(dim=1)] == classes[held]
        return float(1 - np.mean(np.bincount(classes, right) / np.bincount(classes).clip(min=1)))


def _statistics(features: Features, scale: int) -> Tensor:
    return as_rows([features.contexts[scale - 1]] if scale else features.local)
