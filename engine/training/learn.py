"""From labelled data to a model: split, fit, validate, and fit again on everything."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from .. import progress
from ..background import prefetch
from ..errors import CallunaError, listing
from ..evaluation.forest import forest_figures
from ..evaluation.metrics import calibration_error, summarise
from ..geo.patch import UNKNOWN
from ..models.base import Example, Network, Recipe
from ..models.judge import Judge
from ..team import Team
from .checkpoint import Checkpoints
from .ground import Answers, Ground, Source, Split
from .loop import Curves, Fit
from .sampling import class_quotas

_SCALER_PIXELS = 20_000
_CURVE_WINDOWS = 600
_REMEMBERED = 2500
# A longer schedule must cut the error to this share. A smaller gain on a few polygons is chance.
_CLEAR_GAIN = 0.85


@dataclass
class Outcome:
    network: Network
    judge: Judge
    windows: int
    curves: Curves
    refitted: bool = False
    figures: dict[str, Any] = field(default_factory=dict)


class Learner:
    def __init__(
        self,
        source: Source,
        split: Split,
        recipe: Recipe,
        team: Team,
        seed: int,
        checkpoints: Checkpoints | None = None,
    ) -> None:
        self.source, self.split, self.recipe = source, split, recipe
        self.team, self.seed, self.checkpoints = team, seed, checkpoints
        self.rng = np.random.default_rng([seed, 1])
        amounts = split.training.pixel_counts() + (split.rest.pixel_counts() if split.rest else 0)
        self._require_every_class(split.training.pixel_counts())
        self.windows_per_pixel = class_quotas(amounts, recipe.windows) / amounts

    def learn(self, untrained: Network, *, refit: bool = True) -> Outcome:
        """Validate a first fit; then, if the split allows, fit the same way on all but test."""
        split = self.split
        pixels = self.training_pixels()
        untrained.fit_inputs(*pixels)
        with progress.span(0, 0.4):
            examples = self.encode(untrained, split.training, "Preparing training windows")
            self._require_every_class(
                np.bincount([e.label for e in examples], None, len(self.source.legend))
            )
        with progress.span(0.4, 0.45):
            watched = self.encode(
                untrained, split.validation, "Preparing validation windows", _CURVE_WINDOWS
            )
        with progress.span(0.45, 0.7):
            outcome, validation = self._choose_schedule(untrained, examples, watched)
        figures = {"validation": validation}
        if figures["validation"]:
            held_out = split.validation.pixels(_SCALER_PIXELS, self.rng)
            figures["forest"] = forest_figures(pixels, held_out, self.seed)
        if refit and split.rest and split.rest.pixel_counts().any():
            outcome = self._refit(untrained, examples, pixels, split.rest, outcome)
        if split.test:
            with progress.span(0.95, 1):
                tally, answers = split.test.judge(outcome.network, self.team, "Testing")
            figures["test"] = _with_calibration(
                summarise(tally, self.source.legend.names), outcome.judge, answers
            )
        outcome.figures = figures
        return outcome

    def _choose_schedule(
        self, untrained: Network, examples: list[Example], watched: Sequence[Example]
    ) -> tuple[Outcome, dict[str, Any] | None]:
        """Fit with each of the recipe's schedules until one is not clearly better than the last."""
        schedules = (self.recipe.epochs, *self.recipe.longer)
        if not watched:  # nothing to choose by
            schedules = (schedules[len(schedules) // 2],)
        tried: list[tuple[Outcome, dict[str, Any] | None]] = []
        for turn, epochs in enumerate(schedules):
            start, end = (sum(schedules[:n]) / sum(schedules) for n in (turn, turn + 1))
            with progress.span(start, end):
                with progress.span(0, 0.7):
                    outcome = self.fit(copy.deepcopy(untrained), examples, epochs, watched)
                with progress.span(0.7, 1):
                    figures = self._validate(outcome)
            if tried and _error(figures) > _CLEAR_GAIN * _error(tried[-1][1]):
                break
            tried.append((outcome, figures))
            if _error(figures) < 0.003:
                break
        return tried[-1]

    def training_pixels(self) -> tuple[np.ndarray, np.ndarray]:
        pixels = self.split.training.pixels(_SCALER_PIXELS, self.rng)
        self._require_every_class(np.bincount(pixels[1], None, len(self.source.legend)))
        return pixels

    def _refit(
        self,
        network: Network,
        examples: list[Example],
        pixels: tuple[np.ndarray, np.ndarray],
        rest: Ground,
        first: Outcome,
    ) -> Outcome:
        if self.recipe.refit_inputs:
            share = rest.pixel_counts().sum() / self.split.training.pixel_counts().sum()
            more = rest.pixels(
                round(max(len(pixels[1]) * share, _SCALER_PIXELS * min(share, 1))), self.rng
            )
            network.fit_inputs(*(np.concatenate(pair) for pair in zip(pixels, more, strict=True)))
            examples.clear()
            with progress.span(0.7, 0.72):
                examples += self.encode(network, self.split.training, "Preparing training windows")
        with progress.span(0.72, 0.8):
            examples += self.encode(network, rest, "Preparing the other labels")
        with progress.span(0.8, 0.95):
            final = self.fit(network, examples, len(first.curves), None)
        # The final fit has seen all labels, so only the first could be calibrated.
        final.judge.temperature.copy_(first.judge.temperature)
        final.judge.threshold.copy_(first.judge.threshold)
        return replace(final, curves=first.curves, refitted=True)

    def encode(
        self, network: Network, ground: Ground, stage: str, most: int | None = None
    ) -> list[Example]:
        if not ground.pixel_counts().any():
            return []
        quotas = self.windows_per_pixel * ground.pixel_counts()
        recipe = self.recipe
        if most is not None:
            ground = ground.thinned(most, self.rng)
            quotas = class_quotas(ground.pixel_counts(), min(most, recipe.windows // 10 or most))
            recipe = replace(recipe, views=False, lattice=0)
        readings = self.team.share(ground.readings(network.layout, recipe, quotas, self.rng))
        windows = prefetch(lambda read: read(), readings)
        network.eval()
        encoded = [
            network.encode(part) if part else []
            for part in progress.track(windows, stage, len(readings))
        ]
        return [example for part in self.team.join(encoded) for example in part]

    def fit(
        self,
        network: Network,
        examples: list[Example],
        epochs: int,
        watched: Sequence[Example] | None,
    ) -> Outcome:
        """`watched` gives the learning curves; it is None in the final fit."""
        network.fit_features(examples)
        name = "final" if watched is None else f"{epochs}-epoch"
        stage = "Training on all labels" if watched is None else f"Training for {epochs} epochs"
        fit = Fit(network, replace(self.recipe, epochs=epochs), examples, self.team, self.seed)
        curves = fit.run(name, stage, watched or (), self.checkpoints)
        return Outcome(network, self._remember(network, examples), len(examples), curves)

    @torch.no_grad()
    def _remember(self, network: Network, examples: list[Example]) -> Judge:
        """Make a judge that knows the features of the ground that was learnt."""
        rng = np.random.default_rng([self.seed, 2])
        chosen = [examples[i] for i in rng.permutation(len(examples))[:_REMEMBERED]]
        each = -(-_REMEMBERED // len(chosen))
        found = []
        for part in self.team.share(network.in_batches(chosen)):
            scores = network.score(part)
            for index, example in enumerate(part):
                target = network.plain(example).target
                cells = np.argwhere(target != UNKNOWN)
                # The centre has the whole window around it, as a cell of a map has.
                central = np.abs(cells - len(target) // 2).sum(axis=1).argsort(kind="stable")
                rows, columns = cells[central[:each]].T
                features = scores.features_at(index, rows, columns)
                found.append((features.cpu().numpy(), target[rows, columns]))
        found = [item for items in self.team.gather(found) for item in items]
        features, classes = (torch.from_numpy(np.concatenate(c)) for c in zip(*found, strict=True))
        judge = Judge(features.shape[1])
        judge.remember(features, classes.long(), rng)
        return judge

    def _validate(self, outcome: Outcome) -> dict[str, Any] | None:
        tally, answers = self.split.validation.judge(outcome.network, self.team, "Validating")
        if len(answers.classes):
            outcome.judge.calibrate(answers.logits, answers.classes)
            outcome.judge.set_threshold(answers.features)
        return _with_calibration(summarise(tally, self.source.legend.names), outcome.judge, answers)

    def _require_every_class(self, amounts: np.ndarray) -> None:
        missing = [name for name, n in zip(self.source.legend.names, amounts, strict=True) if not n]
        if missing:
            raise CallunaError(
                f"There is nothing to learn {listing(missing)} from: the training labels lie where "
                "the imagery has no data, or are all set aside for testing. Move or remove them."
            )


def _error(figures: dict[str, Any] | None) -> float:
    return 1 - figures["overall_accuracy"] if figures else 0.0


def _with_calibration(
    figures: dict[str, Any] | None, judge: Judge, answers: Answers
) -> dict[str, Any] | None:
    if figures and len(answers.classes):
        confidence, mapped = judge.probabilities(answers.logits).max(dim=1)
        right = (mapped == answers.classes).numpy()
        figures["calibration_error"] = calibration_error(confidence.numpy(), right)
    return figures
