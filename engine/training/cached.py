"""Cross-validate a model whose features are computed once, and fit it to all the labels."""

import copy
from collections.abc import Sequence
from typing import cast

import numpy as np

from ..data.source import Subset
from ..models.fast.cached import CachedTrainer, Samples
from ..models.trainer import Trainer
from ..runtime import progress
from .fitting import Fit
from .learn import Learner, Outcome, Validation
from .steps import Steps


class CachedLearner(Learner):
    def learn(self, untrained: Trainer) -> Outcome:
        untrained = cast(CachedTrainer, untrained)
        split, windows = self.split, untrained.window_spec(self.recipe)
        learnt = split.whole or split.training
        steps = Steps(self.context, self.fitter.seed)
        with progress.span(0, 0.2):
            unlabelled = steps.sample_site(untrained, learnt, windows)
        quotas = untrained.quotas(self.recipe)
        with progress.span(0.2, 0.45):
            readings = learnt.marked_readings(windows, quotas, steps.marks_rng())
            found = steps.read(untrained, readings, "Reading the labels")
        classes = np.empty(0, int) if found is None else found.classes
        self.require_every_class(np.bincount(classes, minlength=len(quotas)))
        labelled = cast(Samples, found)

        def fit(subset: Subset) -> Fit | None:
            samples = (
                labelled if subset is learnt else labelled.select(subset.holds(labelled.places))
            )
            if len(np.unique(samples.classes)) < len(quotas):
                return None
            pixels = subset.pixel_counts().sum()
            return steps.fit(copy.deepcopy(untrained), samples, unlabelled, pixels)

        def without(folds: Sequence[tuple[Subset, Subset]]) -> list[Validation]:
            folds = _with_validation(folds)
            fits = list(steps.in_parallel(fit, [training for training, _ in folds]))
            with progress.listening(progress.Listener()):
                pairs = zip(fits, folds, strict=True)
                return [self.validate(one, held_out) for one, (_, held_out) in pairs if one]

        folds = _with_validation(split.all_folds)
        # Without a refit, the saved model is the one fold's own fit.
        subsets = [learnt, *(training for training, _ in folds)] if split.whole else [learnt]
        with progress.span(0.45, 0.7):
            fits = list(progress.track(steps.in_parallel(fit, subsets), "Fitting", len(subsets)))
        final = cast(Fit, fits[0])  # it has every class, as was just required
        of_folds = fits[len(fits) - len(folds) :]
        fitted = [(one, fold) for one, fold in zip(of_folds, folds, strict=True) if one]
        validations = []
        with progress.span(0.7, 0.8 if split.left_out else 0.95):
            for one, (_, held_out) in progress.track(fitted, "Validating", len(fitted)):
                with progress.listening(progress.Listener()):
                    validations.append(self.validate(one, held_out))
        with progress.span(0.8, 0.95):
            images = progress.track(split.left_out, "Leaving each image out", len(split.left_out))
            left_out = {name: without(split.left_out[name]) for name in images}
        used = [fold for _, fold in fitted]
        refitted, shares = split.whole is not None, None
        if refitted and unlabelled:  # a random split keeps the papers' plain figures
            shares = cast(CachedTrainer, final.trainer).mapped_shares(unlabelled)
        return self.conclude(
            final, validations, used, refitted=refitted, left_out=left_out, shares=shares
        )


def _with_validation(folds: Sequence[tuple[Subset, Subset]]) -> list[tuple[Subset, Subset]]:
    return [fold for fold in folds if fold[1].pixel_counts().any()]
