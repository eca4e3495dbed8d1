"""Train a network by gradients: encode, fit, validate, and fit again on all the labels."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..data.sampling import class_quotas
from ..data.source import Pixels, Subset
from ..models.trainer import Example, Trainer
from ..runtime import progress
from ..runtime.prefetch import prefetch
from .fitting import Fit
from .learn import SAMPLED_PIXELS, Learner, Outcome, Validation

_MONITORED_WINDOWS = 600  # bounds the cost
# A longer schedule must cut the error to this share. A smaller gain on a few polygons is chance.
_CLEAR_GAIN = 0.85
_NEGLIGIBLE_ERROR = 0.003


class GradientLearner(Learner):
    def learn(self, untrained: Trainer) -> Outcome:
        split, class_count = self.split, len(self.source.legend)
        pixels = self.pixels_of(self.split.training)
        untrained.predictor.preprocessor.fit(*pixels)
        with progress.span(0, 0.25):
            examples = self.encode(untrained, split.training, "Preparing training windows")
        self.require_every_class(np.bincount([e.label for e in examples], minlength=class_count))
        with progress.span(0.25, 0.28):
            monitored = self._encode_monitored(untrained)
        with progress.span(0.28, 0.58):
            first, validation = self._choose_schedule(untrained, examples, monitored)
        with progress.span(0.58, 0.58):
            left_out = {
                name: self._validate_without(untrained, *folds[0], len(first.curves), number)
                for number, (name, folds) in enumerate(split.left_out.items(), 1)
            }
        final = first
        if split.rest and split.rest.pixel_counts().any():
            with progress.span(0.58, 0.65):
                self._add_rest(untrained, examples, pixels, split.rest)
            with progress.span(0.65, 0.95):
                epochs, stage = len(first.curves), "Training on all labels"
                final = self.fitter.fit(
                    untrained, examples, epochs=epochs, name="final", stage=stage
                )
                final = replace(final, curves=first.curves)
        folds = [(split.training, split.validation)]
        return self.conclude(
            final, [validation], folds, refitted=final is not first, left_out=left_out
        )

    def _validate_without(
        self, untrained: Trainer, training: Subset, held_out: Subset, epochs: int, image: int
    ) -> list[Validation]:
        if not held_out.pixel_counts().any():
            return []
        stage = f"Training without image {image}"
        examples = self.encode(untrained, training, stage)
        if len({example.label for example in examples}) < len(self.source.legend):
            return []
        trainer, name = copy.deepcopy(untrained), f"without-{image}"
        fit = self.fitter.fit(trainer, examples, epochs=epochs, name=name, stage=stage)
        return [self.validate(fit, held_out)]

    @cached_property
    def windows_per_pixel(self) -> np.ndarray:
        split = self.split
        amounts = split.training.pixel_counts() + (split.rest.pixel_counts() if split.rest else 0)
        return class_quotas(amounts, self.recipe.windows) / amounts

    def encode(self, trainer: Trainer, subset: Subset, stage: str) -> list[Example]:
        """Read a subset's training windows, and do for each what stays the same in every fit."""
        quotas = self.windows_per_pixel * subset.pixel_counts()
        return self._examples(trainer, subset, quotas, stage, as_mapped=False)

    def _encode_monitored(self, trainer: Trainer) -> list[Example]:
        """A few validation windows, for the learning curves."""
        if not self.split.validation.pixel_counts().any():
            return []
        subset = self.split.validation.thinned(_MONITORED_WINDOWS, self.rng)
        count = min(_MONITORED_WINDOWS, self.recipe.windows // 10 or _MONITORED_WINDOWS)
        quotas = class_quotas(subset.pixel_counts(), count)
        return self._examples(
            trainer, subset, quotas, "Preparing validation windows", as_mapped=True
        )

    def _examples(
        self, trainer: Trainer, subset: Subset, quotas: np.ndarray, stage: str, *, as_mapped: bool
    ) -> list[Example]:
        if not subset.pixel_counts().any():
            return []
        trainer.predictor.eval()
        spec = trainer.window_spec(self.recipe)
        spec = replace(spec, views=False, lattice=0) if as_mapped else spec
        readings = self.context.share(subset.readings(spec, quotas, self.rng))
        windows = progress.track(prefetch(lambda read: read(), readings), stage, len(readings))
        encoded = [trainer.examples(part) if part else [] for part in windows]
        return [example for part in self.context.join(encoded) for example in part]

    def _choose_schedule(
        self, untrained: Trainer, examples: list[Example], monitored: Sequence[Example]
    ) -> tuple[Fit, Validation]:
        """Fit with each of the recipe's schedules until one is not clearly better than the last."""
        schedules = (self.recipe.epochs, *self.recipe.longer)
        if not monitored:  # nothing to choose by
            schedules = (schedules[len(schedules) // 2],)
        tried: list[tuple[Fit, Validation]] = []
        for turn, epochs in enumerate(schedules):
            start, end = (sum(schedules[:n]) / sum(schedules) for n in (turn, turn + 1))
            with progress.span(start, end):
                with progress.span(0, 0.7):
                    fit = self.fitter.fit(
                        copy.deepcopy(untrained),
                        examples,
                        epochs=epochs,
                        name=f"{epochs}-epoch",
                        stage=f"Training for {epochs} epochs",
                        monitored=monitored,
                    )
                with progress.span(0.7, 1):
                    validation = self.validate(fit, self.split.validation)
            if tried and validation.error > _CLEAR_GAIN * tried[-1][1].error:
                break
            tried.append((fit, validation))
            if validation.error < _NEGLIGIBLE_ERROR:
                break
        return tried[-1]

    def _add_rest(
        self, trainer: Trainer, examples: list[Example], pixels: Pixels, rest: Subset
    ) -> None:
        """Extend the examples to all the labels that the final fit learns from."""
        if self.recipe.refit_inputs:
            # The rest is sampled as densely as the training part was.
            share = rest.pixel_counts().sum() / self.split.training.pixel_counts().sum()
            as_dense, at_least = len(pixels[1]) * share, SAMPLED_PIXELS * min(share, 1)
            count = max(as_dense, at_least)
            values, classes = zip(pixels, rest.pixels(round(count), self.rng), strict=True)
            trainer.predictor.preprocessor.fit(np.concatenate(values), np.concatenate(classes))
            examples.clear()
            with progress.span(0, 0.3):
                examples += self.encode(trainer, self.split.training, "Preparing training windows")
        with progress.span(0.3, 1):
            examples += self.encode(trainer, rest, "Preparing the other labels")
