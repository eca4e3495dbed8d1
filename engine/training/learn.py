"""What every way from a split to a model shares: validation, calibration and the figures."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from ..data.source import Pixels, Source, Split, Subset
from ..errors import CallunaError, listing
from ..evaluation.forest import forest_figures
from ..evaluation.metrics import calibration_error, summarise
from ..evaluation.tally import Tally
from ..models.calibration import TemperatureScaler
from ..models.trainer import Trainer
from ..runtime import progress
from .fitting import Fit, Fitter
from .scoring import Predictions, score

SAMPLED_PIXELS = 20_000  # bounds the cost


class Validation(NamedTuple):
    """How one fit did on its held-out labels."""

    tally: Tally
    predictions: Predictions
    distances: torch.Tensor  # of the predictions' features from that fit's training examples

    @property
    def error(self) -> float:
        confusion = self.tally.confusion
        return float(1 - confusion.trace() / confusion.sum()) if confusion.any() else 0.0


@dataclass(frozen=True)
class Outcome:
    fit: Fit  # with the first fit's learning curves
    calibration: TemperatureScaler
    refitted: bool
    figures: dict[str, Any]


class Learner(ABC):
    """There is a subclass for each kind of `Fitting`."""

    has_yardstick = True  # whether a random forest is scored on the same split

    def __init__(self, source: Source, split: Split, fitter: Fitter) -> None:
        self.source, self.split, self.fitter = source, split, fitter
        self.recipe, self.context = fitter.recipe, fitter.context
        self.rng = np.random.default_rng([fitter.seed, 1])
        self.require_every_class(split.training.pixel_counts())

    @abstractmethod
    def learn(self, untrained: Trainer) -> Outcome:
        """Validate a fit on each fold; then, if the split allows, fit on all labels but test."""

    def pixels_of(self, subset: Subset) -> Pixels:
        values, classes = subset.pixels(SAMPLED_PIXELS, self.rng)
        self.require_every_class(np.bincount(classes, minlength=len(self.source.legend)))
        return values, classes

    def validate(self, fit: Fit, subset: Subset) -> Validation:
        tally, predictions = score(subset, fit.trainer.predictor, self.context, "Validating")
        if not len(predictions.classes):
            return Validation(tally, predictions, torch.empty(0))
        return Validation(tally, predictions, fit.dissimilarity.distances(predictions.features))

    def conclude(
        self,
        final: Fit,
        validations: Sequence[Validation],
        folds: Sequence[tuple[Subset, Subset]],
        *,
        refitted: bool,
        left_out: Mapping[str, Sequence[Validation]],
        shares: np.ndarray | None = None,
    ) -> Outcome:
        """Calibrate the final fit on the held-out labels, and work out its figures.

        With the classes' `shares` of the site, both describe the map rather than the labels.
        """
        tally = Tally.join([one.tally for one in validations]) if validations else None
        if tally and np.count_nonzero(tally.confusion.sum(axis=1)) < 2:
            tally, validations = None, []  # a map of that one class everywhere would score 100%
        held_out = Predictions.join([validation.predictions for validation in validations])
        if shares is not None and len(held_out.classes):
            held_out = held_out.resampled(shares, self.rng)
        calibration = TemperatureScaler()
        figures: dict[str, Any] = {"validation": None, "forest": None}
        if len(held_out.classes):
            calibration.fit(held_out.logits, held_out.classes)
            final.dissimilarity.set_threshold(torch.cat([v.distances for v in validations]))
        if tally:
            figures["validation"] = self._figures(tally, held_out, calibration, shares)
        if tally and self.has_yardstick:
            figures["forest"] = forest_figures(self._forest_folds(folds), self.fitter.seed, shares)
        if left_out:
            figures["left_out"] = [
                {"image": name, "figures": self._pooled(own, shares)}
                for name, own in left_out.items()
            ]
        if self.split.test:
            with progress.span(0.95, 1):
                tested = score(self.split.test, final.trainer.predictor, self.context, "Testing")
            figures["test"] = self._figures(*tested, calibration)
        return Outcome(final, calibration, refitted, figures)

    def _pooled(
        self, validations: Sequence[Validation], shares: np.ndarray | None
    ) -> dict[str, Any] | None:
        tallies = [one.tally for one in validations]
        return summarise(Tally.join(tallies), self.source.legend.names, shares) if tallies else None

    def _forest_folds(self, folds: Sequence[tuple[Subset, Subset]]) -> list[tuple[Pixels, Pixels]]:
        count = SAMPLED_PIXELS // len(folds)
        return [
            (training.pixels(count, self.rng), validation.pixels(count, self.rng))
            for training, validation in folds
            if validation.pixel_counts().any()
        ]

    def _figures(
        self,
        tally: Tally,
        predictions: Predictions,
        calibration: TemperatureScaler,
        shares: np.ndarray | None = None,
    ) -> dict[str, Any] | None:
        figures = summarise(tally, self.source.legend.names, shares)
        if figures and len(predictions.classes):
            confidence, mapped = calibration(predictions.logits).max(dim=1)
            right = (mapped == predictions.classes).numpy()
            figures["calibration_error"] = calibration_error(confidence.numpy(), right)
        return figures

    def require_every_class(self, amounts: np.ndarray) -> None:
        missing = [name for name, n in zip(self.source.legend.names, amounts, strict=True) if not n]
        if missing:
            raise CallunaError(
                f"There is nothing to learn {listing(missing)} from: the training labels lie where "
                "the imagery has no data, or are all set aside for testing. Move or remove them."
            )
