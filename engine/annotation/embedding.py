"""A classifier that fits in a moment: the fast model's features with a linear discriminant."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ..data import sampling
from ..data.layers import LayerSource
from ..geo.labels.shapes import Labels
from ..models.fast.training import FastTrainer
from ..models.layers.discriminant import Discriminant
from ..models.trainer import JobSummary
from ..runtime import progress
from ..runtime.device import find_device
from ..runtime.prefetch import prefetch

WINDOWS_PER_LABEL = (2, 24)  # the fewest and the most

_LEAST_SHRINKAGE, _SHRINKAGE = 0.01, 0.1  # set by hand


class Embedder:
    """Gives features that depend on no label's class, so that they can be used to check labels."""

    def __init__(self, source: LayerSource, weights: Path | None, rng: np.random.Generator) -> None:
        self.source, self.rng = source, rng
        summary = JobSummary(source.sensor, source.label_width, source.class_widths)
        trainer = FastTrainer(summary, len(source.legend))
        trainer.load_pretrained(weights)
        self.predictor = trainer.predictor.to(find_device()).eval()
        windows = trainer.window_spec(trainer.recipe(source.labelled_pixels))
        site = source.subset(source.labels).sample_site(windows, rng)
        self.predictor.preprocessor.fit(site.pixels, site.groups)

    def embed(self, labels: Labels, each: int, stage: str) -> tuple[np.ndarray, np.ndarray]:
        """Features of up to `each` windows in every shape, and the shape that each is from."""
        # With a class for each shape, windows come back labelled with their shape's index.
        shapes = replace(labels, classes=np.arange(len(labels)))
        if each == 1:
            centres = sampling.middles(shapes)
        else:
            centres = sampling.within(shapes, np.repeat(shapes.classes, each), self.rng)
        views = self.rng if each > 1 and self.source.sensor.shows_texture else None
        readings = self.source.subset(shapes).readings_at(
            centres, self.predictor.embedded_side, views
        )
        features, owners = [], []
        for windows in progress.track(
            prefetch(lambda read: read(), readings), stage, len(readings)
        ):
            if windows:
                features.append(self.predictor.embed(windows))
                owners += [window.label for window in windows]
        return np.concatenate(features) if features else np.empty((0, 0)), np.array(owners, int)


def log_odds(
    known: np.ndarray, classes: np.ndarray, asked: np.ndarray, class_count: int
) -> np.ndarray:
    """Class scores [asked, classes]; a class without examples scores minus infinity."""
    present, members = np.unique(classes, return_inverse=True)
    discriminant = Discriminant(known.shape[1], len(present), components=0)
    # The fewer windows there are for each feature, the less their covariance is trusted.
    discriminant.fit(known, members, _LEAST_SHRINKAGE + _SHRINKAGE * known.shape[1] / len(known))
    scores = np.full((len(asked), class_count), -np.inf)
    scores[:, present] = discriminant(torch.from_numpy(asked)[..., None, None]).flatten(1).numpy()
    return scores
