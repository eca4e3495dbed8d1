"""Find the labels that a model trained without them takes for another class."""

import copy
from collections.abc import Iterator

import numpy as np
import torch

from ..data.layers import LayerSource
from ..data.marks import marks_in
from ..runtime import progress
from ..training.incremental import IncrementalLearner

# These bound the cost.
_FOLDS, _MOST_CHECKED = 6, 3000
_MARKS, _MARKS_PER_LABEL = 4000, (2, 100)
# Set by judgement, so that few right labels are listed.
_MOST_OWN_VOTES, _LEAST_OTHER_VOTES = 0.1, 0.7


def disputed(source: LayerSource, learner: IncrementalLearner) -> Iterator[tuple[int, str]]:
    """Each one's position in the file, and the class that it is taken for."""
    labels, names, rng = source.labels, source.legend.names, learner.steps.marks_rng()
    checked = rng.permutation(len(labels))[:_MOST_CHECKED]
    counts = np.zeros(len(labels))
    counts[checked] = counts[np.unique(labels.classes, return_index=True)[1]] = np.clip(
        _MARKS // len(checked), *_MARKS_PER_LABEL
    )
    with progress.span(0, 0.6):
        untrained = learner.untrained(source)
        samples = learner.samples(untrained, source, marks_in(labels, counts, rng))
    ids, first, members = np.unique(samples.labels, return_index=True, return_inverse=True)
    classes = samples.classes[first]
    # Dealt out class by class, so that each fold leaves examples of every class.
    folds = np.argsort(classes, kind="stable").argsort() % _FOLDS
    folds[np.bincount(classes)[classes] == 1] = -1

    @torch.no_grad()
    def votes_in(fold: int) -> np.ndarray:
        held, votes = folds[members] == fold, np.zeros((len(ids), len(names)))
        if held.any() and len(np.unique(samples.classes[~held])) == len(names):
            trainer = copy.deepcopy(untrained)
            fit = learner.steps.fit(trainer, samples.select(~held), None, source.labelled_pixels)
            features = samples.select(held).features.to(fit.trainer.predictor.device)
            mapped = trainer.predictor.network.classify_places(features).argmax(dim=1)
            np.add.at(votes, (members[held], mapped.cpu().numpy()), 1)
        return votes

    with progress.span(0.6, 1):
        of_folds = learner.steps.in_parallel(votes_in, range(_FOLDS))
        votes = np.sum(list(progress.track(of_folds, "Checking the labels", _FOLDS)), axis=0)
    shares = votes / votes.sum(axis=1, keepdims=True).clip(min=1)
    own = shares[np.arange(len(ids)), classes]
    is_disputed = (own <= _MOST_OWN_VOTES) & (shares.max(axis=1) >= _LEAST_OTHER_VOTES)
    # A suggested label is there because the model had it wrong, or nearly.
    is_disputed &= np.isin(ids, labels.origins[labels.independent])
    for label in np.flatnonzero(is_disputed):
        yield int(ids[label]), names[shares[label].argmax()]
