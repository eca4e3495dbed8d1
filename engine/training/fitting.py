"""Fit a model to cached examples. Nothing here reads a raster, so a fit is cheap to repeat."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from ..geo.grid import divide_up
from ..geo.patch import UNKNOWN
from ..models.dissimilarity import DissimilarityIndex
from ..models.trainer import Example, Recipe, Trainer
from ..runtime.distributed import DistributedContext
from .checkpoint import Checkpoints
from .loop import Curves, TrainingLoop

# About twice the index's references. The other half sets its first threshold.
DISSIMILARITY_CELLS = 1500


@dataclass(frozen=True)
class Fit:
    trainer: Trainer
    dissimilarity: DissimilarityIndex
    windows: int
    curves: Curves = field(default_factory=list)


@dataclass(frozen=True)
class Fitter:
    recipe: Recipe
    context: DistributedContext
    seed: int
    checkpoints: Checkpoints | None = None

    def fit(
        self,
        trainer: Trainer,
        examples: Sequence[Example],
        *,
        epochs: int,
        name: str,
        stage: str,
        monitored: Sequence[Example] = (),
    ) -> Fit:
        """Fit an untrained model. `name` is its checkpoint's; `monitored` gives its curves."""
        trainer.fit_closed_form(examples)
        curves: Curves = []
        if any(weight.requires_grad for weight in trainer.predictor.network.parameters()):
            recipe = replace(self.recipe, epochs=epochs)
            loop = TrainingLoop(trainer, recipe, examples, self.context, self.seed)
            curves = loop.run(name, stage, monitored, self.checkpoints)
        return Fit(trainer, self._dissimilarity(trainer, examples), len(examples), curves)

    @torch.no_grad()
    def _dissimilarity(self, trainer: Trainer, examples: Sequence[Example]) -> DissimilarityIndex:
        rng = np.random.default_rng([self.seed, 2])
        chosen = [
            examples[i] for i in rng.permutation(len(examples))[:DISSIMILARITY_CELLS].tolist()
        ]
        cells_each = divide_up(DISSIMILARITY_CELLS, len(chosen))
        found: list[list[tuple[np.ndarray, np.ndarray]]] = []
        for part in self.context.share(trainer.predictor.in_batches(chosen)):
            scores = trainer.predictor.predict([example.inputs for example in part])
            found.append([])
            for index, example in enumerate(part):
                rows, columns = _central_cells(example.target)[:cells_each].T
                features = scores.features_at(index, rows, columns)
                found[-1].append((features.cpu().numpy(), example.target[rows, columns]))
        cells = [item for items in self.context.join(found) for item in items]
        rows, classes = map(np.concatenate, zip(*cells, strict=True))
        return DissimilarityIndex.of(torch.from_numpy(rows), classes, rng)


def _central_cells(target: np.ndarray) -> np.ndarray:
    """The labelled cells from the centre outwards, as a map's cells have a whole window around."""
    cells = np.argwhere(target != UNKNOWN)
    return cells[np.abs(cells - len(target) // 2).sum(axis=1).argsort(kind="stable")]
