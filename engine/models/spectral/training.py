"""How the networks for cubes and LiDAR are sized and trained.

A paper recipe has its paper's settings. The others were chosen on folds of NEON's training plots.
"""

import math
from collections.abc import Sequence

import numpy as np

from ...geo.patch import TURNS, UNKNOWN, Patch, turned
from ..trainer import Example, JobSummary, Recipe, Trainer
from . import cemanet, plantvit
from .base import SpectralPredictor

# Windows visited in each schedule to try. Unseen stands tend to want the short one, and labels
# scattered through the mapped area the long one.
_VISITS = (8000, 24_000, 72_000)
_MOST_WINDOWS = 3000
_SHORTEST_EPOCH = 500  # windows: a smaller set gets no more epochs than one of this size
_DRAWN_PER_WINDOW = 1.2  # the first fit gets only about four fifths of those drawn
_FEWEST_WINDOWS_PER_CLASS = 20
_SPECTRAL_SHIFT = 0.7  # in each component's standard deviations within a class
# Validation picks a longer schedule where unseen stands are like the labelled ones. So the shift
# shrinks with the root of the visits beyond these.
_FULL_SHIFT_VISITS = 12_000
_LIDAR_SHIFT = 0.03  # in each band's standard deviations
_SHARE_WITH_STRIP = 0.5


class SpectralTrainer(Trainer):
    predictor: SpectralPredictor
    shift_stds: np.ndarray  # of each input

    def recipe(self, labelled_pixels: float) -> Recipe:
        windows = int(np.clip(labelled_pixels, 1, _MOST_WINDOWS))
        first, *longer = (math.ceil(visits / max(windows, _SHORTEST_EPOCH)) for visits in _VISITS)
        fewest = _FEWEST_WINDOWS_PER_CLASS * self.predictor.class_count
        return Recipe(
            epochs=first,
            longer=tuple(longer),
            batch_size=64,
            learning_rate=6e-3,
            weight_decay=0.05,
            windows=max(round(_DRAWN_PER_WINDOW * windows), fewest),
            balance=0.4,
            smoothing=0.1,
            refit_inputs=True,
        )

    def target_of(self, window: Patch) -> np.ndarray:
        if self.predictor.config.paper or window.classes is None:
            return super().target_of(window)
        target = np.where(window.valid, window.classes, np.int16(UNKNOWN))
        middle = len(target) // 2
        target[middle, middle] = window.label
        return target

    def plan_augmentation(self, examples: Sequence[Example], epochs: int) -> None:
        """Stands of a class differ about as much as its pixels do, and a shift stands for that."""
        middle = self.predictor.layout.sample // 2
        values = np.stack([example.inputs["inputs"][:-1, middle, middle] for example in examples])
        classes = np.array([example.label for example in examples])
        for k in np.unique(classes):
            values[classes == k] -= values[classes == k].mean(axis=0)
        strength = min(1, math.sqrt(_FULL_SHIFT_VISITS / (epochs * len(examples))))
        self.shift_stds = strength * _SPECTRAL_SHIFT * values.std(axis=0)
        self.shift_stds[self.predictor.network.components :] = _LIDAR_SHIFT

    def augment(
        self, example: Example, pool: Sequence[Example], rng: np.random.Generator
    ) -> Example:
        if self.predictor.config.paper:
            return example
        inputs, target = self._shifted(example, rng)
        # A strip of another window keeps the network from memorising each pixel's neighbours.
        if rng.random() < _SHARE_WITH_STRIP:
            other_inputs, other_target = self._shifted(pool[int(rng.integers(len(pool)))], rng)
            rows = rng.integers(1, len(target) // 2 + 1)
            inputs[:, :rows], target[:rows] = other_inputs[:, -rows:], other_target[-rows:]
        turn = int(rng.integers(TURNS))
        return Example({"inputs": turned(inputs, turn)}, turned(target, turn), example.label)

    def _shifted(self, example: Example, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A turned copy with one shift in all its pixels, as another stand, site or day has."""
        turn = int(rng.integers(TURNS))
        inputs = turned(example.inputs["inputs"], turn).copy()
        values, valid = inputs[:-1], inputs[-1]
        shift = rng.standard_normal(len(values), np.float32) * self.shift_stds
        values += shift[:, None, None] * valid
        return inputs, turned(example.target, turn).copy()


class CemaTrainer(SpectralTrainer):
    predictor_type = cemanet.CemaPredictor
    options = ("paper",)
    parts = ("mfr", "sae", "eae", "sfcf")

    def configure(self, summary: JobSummary) -> cemanet.Config:
        filters, width = (8, 64) if summary.paper else (3, 32)
        return cemanet.Config(
            paper=summary.paper,
            components=30,
            clamped=not summary.paper,
            filters=filters,
            width=width,
            without=summary.without,
        )

    def recipe(self, labelled_pixels: float) -> Recipe:
        if not self.predictor.config.paper:
            return super().recipe(labelled_pixels)
        return Recipe(epochs=100, batch_size=64, learning_rate=1e-3, lattice=1, plain_adam=True)


class PlantViTTrainer(SpectralTrainer):
    predictor_type = plantvit.PlantViTPredictor
    options = ("paper",)

    def configure(self, summary: JobSummary) -> plantvit.Config:
        if summary.paper:
            return plantvit.Config(
                paper=True,
                components=15,
                clamped=False,
                batch_norm=False,
                extracted=64,
                fused=8,
                width=96,
                heads=3,
                depth=2,
            )
        return plantvit.Config(
            paper=False,
            components=30,
            clamped=True,
            batch_norm=True,
            extracted=32,
            fused=32,
            width=24,
            heads=1,
            depth=1,
        )

    def recipe(self, labelled_pixels: float) -> Recipe:
        if not self.predictor.config.paper:
            return super().recipe(labelled_pixels)
        return Recipe(
            epochs=100,
            batch_size=32,
            learning_rate=0.01,
            weight_decay=1e-4,
            lattice=1,
            plain_adam=True,
            smoothing=0.1,
        )
