"""How the two PlantGraphNets that classify windows are sized and trained.

The paper's has its paper's settings. The other's were chosen on folds of Vust's training stands.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from ...geo.grid import round_up
from ...geo.patch import Patch, random_view
from ..layers.backbone import Backbone
from ..trainer import Example, JobSummary, Recipe, Trainer
from . import frozen, paper
from .mixtures import with_mixtures
from .region_training import require_a_branch

BACKBONE = "resnet50.a1_in1k"
_PAPER_WINDOW = 150
_WINDOW_STEP = frozen.CELLS_ACROSS * frozen.STRIDE  # so that a cell is whole features
_WIDEST_WINDOW = 4 * _WINDOW_STEP  # about the paper's
_VIEWS_PER_WINDOW, _FEWEST_WINDOWS_PER_CLASS, _MOST_WINDOWS = 12, 150, 6000
_SHRINKAGE = 0.05
_WINDOWS_PER_MIXTURE, _MOST_OF_OTHER = 10, 0.35
# A feature's bounds lie this far from its mean, or at these percentiles if those are further out.
_BOUND_STDS, _BOUND_PERCENTILES = 3, (2, 98)


class _PlantGraphNetTrainer(Trainer):
    options = ("paper", "window", "backbone", "graph")
    parts = ("graph", "image")

    def _branches(self, summary: JobSummary) -> tuple[str | None, str | None]:
        """The backbone and the kind of graph, each None if it is left out."""
        require_a_branch(summary)
        backbone = None if "image" in summary.without else summary.backbone or BACKBONE
        graph = summary.graph or "keypoints"
        return backbone, None if "graph" in summary.without else graph


class PaperTrainer(_PlantGraphNetTrainer):
    predictor_type = paper.PaperPredictor
    predictor: paper.PaperPredictor

    def configure(self, summary: JobSummary) -> paper.Config:
        backbone, graph = self._branches(summary)
        return paper.Config(
            window=summary.window or _PAPER_WINDOW,
            backbone=backbone,
            stages=Backbone(backbone).stages[-1:] if backbone else [],
            graph=graph,
        )

    def recipe(self, labelled_pixels: float) -> Recipe:
        return Recipe(
            epochs=100,
            batch_size=32,
            learning_rate=1e-3,
            weight_decay=1e-4,
            lattice=self.predictor.config.window,
            plain_adam=True,
            keep_lowest_loss=True,
        )

    def load_pretrained(self, folder: Path | None) -> None:
        if backbone := self.predictor.network.backbone:
            backbone.load_pretrained(folder)

    def augment(
        self, example: Example, pool: Sequence[Example], rng: np.random.Generator
    ) -> Example:
        """A chip and its graph get the same view, so the graph is built anew."""
        window = Patch(example.inputs["pixels"], example.inputs["valid"])
        view = random_view(window, self.predictor.config.window, rng)
        return example._replace(inputs=self.predictor.preprocessor.encode([view])[0])


class FrozenTrainer(_PlantGraphNetTrainer):
    predictor_type = frozen.FrozenPredictor
    predictor: frozen.FrozenPredictor

    def configure(self, summary: JobSummary) -> frozen.Config:
        backbone, graph = self._branches(summary)
        stages, reach = _early_stages(backbone) if backbone else ([], 0)
        suited = int(np.clip(math.ceil(summary.label_width), 1, _WIDEST_WINDOW))
        return frozen.Config(
            window=round_up(summary.window or suited, _WINDOW_STEP),
            backbone=backbone,
            stages=stages,
            reach=reach,
            graph=graph,
            most_nodes=36,
            graph_width=48,
            neighbours=True,
        )

    def recipe(self, labelled_pixels: float) -> Recipe:
        views = _VIEWS_PER_WINDOW * labelled_pixels / self.predictor.config.window**2
        fewest = _FEWEST_WINDOWS_PER_CLASS * self.predictor.class_count
        return Recipe(
            epochs=8,
            longer=() if self.predictor.config.backbone else (36,),
            batch_size=128,
            learning_rate=5e-3,
            weight_decay=0.05,
            windows=int(np.clip(views, fewest, _MOST_WINDOWS)),
            views=True,
            balance=0.5,
            smoothing=0.05,
        )

    def load_pretrained(self, folder: Path | None) -> None:
        if backbone := self.predictor.preprocessor.backbone:
            backbone.load_pretrained(folder)

    def fit_closed_form(self, examples: Sequence[Example]) -> None:
        network = self.predictor.network
        if not (reduce := network.reduce):
            return
        pooled = np.stack([example.inputs["pooled"] for example in examples])
        classes = np.array([example.label for example in examples])
        mixtures = len(pooled) // _WINDOWS_PER_MIXTURE
        reduce.fit(*with_mixtures(pooled, classes, mixtures, _MOST_OF_OTHER), _SHRINKAGE)
        if network.vote:
            reduced = reduce(torch.from_numpy(pooled).to(self.predictor.device))
            network.vote.fit(network.for_vote(reduced), torch.from_numpy(classes))
        mean, reach = pooled.mean(axis=0), _BOUND_STDS * pooled.std(axis=0)
        low, high = np.percentile(pooled, _BOUND_PERCENTILES, axis=0)
        bounds = np.stack([np.minimum(mean - reach, low), np.maximum(mean + reach, high)])
        self.predictor.preprocessor.bounds.copy_(torch.from_numpy(bounds))


def _early_stages(name: str) -> tuple[list[int], int | None]:
    """They describe texture, which carries over to unseen stands better than objects do.

    The second value is how far they see, or None if that has no bound.
    """
    whole = Backbone(name)
    strides = dict(zip(whole.stages, whole.strides, strict=True))
    early = [stage for stage, stride in strides.items() if stride <= frozen.STRIDE]
    return (early, Backbone(name, early).measure_reach()) if early else (whole.stages, None)
