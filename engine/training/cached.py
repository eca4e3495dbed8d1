"""Cross-validate a model whose features are computed once, and fit it to all the labels."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar, cast

import numpy as np

from ..data.source import MarkedReading, Subset
from ..geo.patch import TURNS
from ..models.dissimilarity import DissimilarityIndex
from ..models.fast.training import FastTrainer, Samples
from ..models.trainer import Trainer
from ..runtime import progress
from ..runtime.device import shared_cores
from ..runtime.prefetch import prefetch
from .fitting import DISSIMILARITY_CELLS, Fit
from .learn import Learner, Outcome

A = TypeVar("A")
B = TypeVar("B")

_MOST_WORKERS = 8  # each holds a patch or a fit in memory


class CachedLearner(Learner):
    def learn(self, untrained: Trainer) -> Outcome:
        untrained = cast(FastTrainer, untrained)
        split, windows = self.split, untrained.window_spec(self.recipe)
        learnt = split.whole or split.training
        pixels = self.pixels_of(learnt)
        with progress.span(0, 0.2):
            site = learnt.sample_site(windows, self.rng)
            # The labelled pixels join in, as the sample may have missed a rare class.
            groups = np.append(site.groups, -1 - np.arange(len(pixels[1])))
            untrained.predictor.preprocessor.fit(np.concatenate([site.pixels, pixels[0]]), groups)
            unlabelled = self._samples(untrained, site.readings, "Sampling the site", turned=False)
        quotas = np.full(len(self.source.legend), self.recipe.windows / len(self.source.legend))
        with progress.span(0.2, 0.45):
            readings = learnt.marked_readings(windows, quotas, self.rng)
            found = self._samples(untrained, readings, "Reading the labels", turned=True)
        classes = np.empty(0, int) if found is None else found.classes
        self.require_every_class(np.bincount(classes, minlength=len(quotas)))
        labelled = cast(Samples, found)

        def fit(subset: Subset) -> Fit | None:
            samples = (
                labelled if subset is learnt else labelled.select(subset.holds(labelled.places))
            )
            if len(np.unique(samples.classes)) < len(quotas):
                return None
            trainer, rng = copy.deepcopy(untrained), np.random.default_rng([self.fitter.seed, 2])
            trainer.fit(samples, unlabelled, subset.pixel_counts().sum(), rng)
            return Fit(trainer, _dissimilarity(trainer, samples, rng), len(samples.classes))

        folds = [(split.training, split.validation), *split.folds]
        folds = [fold for fold in folds if fold[1].pixel_counts().any()]
        # Without a refit, the saved model is the one fold's own fit.
        subsets = [learnt, *(training for training, _ in folds)] if split.whole else [learnt]
        with progress.span(0.45, 0.7):
            fits = list(progress.track(self._in_parallel(fit, subsets), "Fitting", len(subsets)))
        final = cast(Fit, fits[0])  # it has every class, as was just required
        of_folds = fits[len(fits) - len(folds) :]
        fitted = [(one, fold) for one, fold in zip(of_folds, folds, strict=True) if one]
        validations = []
        with progress.span(0.7, 0.95):
            for one, (_, held_out) in progress.track(fitted, "Validating", len(fitted)):
                with progress.listening(progress.Listener()):
                    validations.append(self.validate(one, held_out))
        used = [fold for _, fold in fitted]
        refitted, shares = split.whole is not None, None
        if refitted and unlabelled:  # a random split keeps the papers' plain figures
            shares = cast(FastTrainer, final.trainer).mapped_shares(unlabelled)
        return self.conclude(final, validations, used, refitted=refitted, shares=shares)

    def _samples(
        self, trainer: FastTrainer, readings: Sequence[MarkedReading], stage: str, *, turned: bool
    ) -> Samples | None:
        def sample(job: tuple[MarkedReading, int]) -> Samples | None:
            read, turn = job
            marked = read()
            return trainer.sample(marked, turn) if len(marked.rows) else None

        turns = self.rng.integers(1, TURNS, len(readings)) * turned
        jobs = self.context.share(list(zip(readings, turns.tolist(), strict=True)))
        own = list(progress.track(self._in_parallel(sample, jobs), stage, len(jobs)))
        parts = [part for part in self.context.join(own) if part is not None]
        return Samples.join(parts) if parts else None

    def _in_parallel(self, work: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
        # torch's MPS back end is not safe to call from two threads.
        with shared_cores(1 if self.context.device.type == "mps" else _MOST_WORKERS) as workers:
            yield from prefetch(work, items, workers)


def _dissimilarity(
    trainer: FastTrainer, samples: Samples, rng: np.random.Generator
) -> DissimilarityIndex:
    chosen = rng.permutation(len(samples.classes))[:DISSIMILARITY_CELLS]
    return DissimilarityIndex.of(
        trainer.embedding(samples.select(chosen)), samples.classes[chosen], rng
    )
