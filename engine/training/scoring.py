"""Score held-out labels with the code that draws maps."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import singledispatch
from typing import NamedTuple

import numpy as np
import shapely
import torch
from torch import Tensor

from ..data.chips import ChipSubset
from ..data.joined import JoinedSubset
from ..data.layers import LayerSubset
from ..data.source import Subset
from ..evaluation.metrics import weights_for
from ..evaluation.tally import Tally
from ..geo.grid import Box, divide_up
from ..geo.labels.shapes import Labels
from ..mapping.loop import score_tiles, tile_side
from ..models.predictor import Predictor
from ..runtime import progress
from ..runtime.distributed import DistributedContext
from ..runtime.prefetch import prefetch

_SAMPLED = 8000  # predictions kept for the calibration: enough for its one parameter, and small


class Predictions(NamedTuple):
    """A model's outputs at a sample of labelled pixels."""

    logits: Tensor  # [n, classes]
    features: Tensor  # [n, width]
    classes: Tensor  # [n]: the truth

    @classmethod
    def join(cls, parts: Sequence[Predictions]) -> Predictions:
        parts = [part for part in parts if len(part.classes)]
        if not parts:
            return cls(torch.empty(0), torch.empty(0), torch.empty(0))
        return cls(*(torch.cat(column) for column in zip(*parts, strict=True)))

    def resampled(self, shares: np.ndarray, rng: np.random.Generator) -> Predictions:
        """As many again, drawn so that the classes have these shares."""
        classes = self.classes.numpy()
        chances = weights_for(np.bincount(classes, minlength=len(shares)), shares)[classes]
        drawn = rng.choice(len(classes), len(classes), p=chances / chances.sum())
        return Predictions(*(column[torch.from_numpy(drawn)] for column in self))


@singledispatch
def score(
    subset: Subset, predictor: Predictor, context: DistributedContext, stage: str
) -> tuple[Tally, Predictions]:
    raise TypeError(f"{type(subset).__name__} has no way to be scored")


@score.register(LayerSubset)
def _score_layer(
    subset: LayerSubset, predictor: Predictor, context: DistributedContext, stage: str
) -> tuple[Tally, Predictions]:
    labels, cell = subset.labels, predictor.layout.cell
    tally = Tally.empty(labels.classes, labels.origins, subset.class_count)
    boxes = context.share(_cheapest_boxes(labels, predictor))
    # A polygon's pixels err together, so it is sampled by the root of its area. Otherwise one
    # large, odd stand would set the calibration of the whole map.
    roots = np.sqrt(shapely.area(labels.shapes))
    chances = _SAMPLED / roots.sum() / roots if len(labels) else roots
    sampled = []
    for tile in filter(None, score_tiles(predictor, subset.stack, boxes, stage, under=labels)):
        shapes = tally.add_cells(labels, tile.cells, tile.classes, cell)
        labelled = np.flatnonzero(shapes >= 0)
        rng = np.random.default_rng(tile.cells)
        picks = labelled[rng.random(len(labelled)) < chances[shapes.ravel()[labelled]]]
        rows, columns = np.array(np.unravel_index(picks, shapes.shape)) // cell
        mapped = tile.valid[rows, columns]
        rows, columns = rows[mapped], columns[mapped]
        logits = tile.logits[torch.from_numpy(rows), torch.from_numpy(columns)]
        features = tile.scores.features_at(0, rows, columns)
        truth = torch.from_numpy(labels.classes[shapes.ravel()[picks[mapped]]])
        sampled.append(Predictions(logits.cpu(), features.cpu(), truth))
    tally = replace(tally, counts=np.sum(context.gather(tally.counts), axis=0))
    return tally, Predictions.join([part for parts in context.gather(sampled) for part in parts])


def _cheapest_boxes(labels: Labels, predictor: Predictor) -> list[Box]:
    """Scattered labels are best mapped one by one, and dense ones in tiles that share a halo."""
    whole, halo = tile_side(predictor), predictor.layout.halo
    sides = {tile_side(predictor, min(whole, max(whole // parts, 2 * halo))) for parts in (1, 4)}
    return min(
        (labels.boxes(side) for side in sorted(sides, reverse=True)),
        key=lambda boxes: sum(math.prod(box.grown(halo).shape) for box in boxes),
    )


@score.register(ChipSubset)
def _score_chips(
    subset: ChipSubset, predictor: Predictor, context: DistributedContext, stage: str
) -> tuple[Tally, Predictions]:
    source, members = subset.source, subset.members
    parts = context.share(predictor.eval().in_batches(members.tolist()))
    every = divide_up(len(members), _SAMPLED)
    found = []
    chips = prefetch(lambda part: [source.read(index) for index in part], parts)
    for windows in progress.track(chips, stage, len(parts)):
        with torch.inference_mode():
            logits, features = (out.flatten(1).cpu() for out in predictor.predict_windows(windows))
        truth = torch.tensor([window.label for window in windows])
        sampled = Predictions(*(column[::every].clone() for column in (logits, features, truth)))
        found.append((logits.argmax(dim=1).numpy(), sampled))
    found = context.join(found)
    tally = Tally.empty(source.classes[members], source.groups[members], len(source.legend))
    if found:
        tally.add(np.arange(len(members)), np.concatenate([mapped for mapped, _ in found]))
    return tally, Predictions.join([sampled for _, sampled in found])


@score.register(JoinedSubset)
def _score_images(
    subset: JoinedSubset, predictor: Predictor, context: DistributedContext, stage: str
) -> tuple[Tally, Predictions]:
    scored = [score(part, predictor, context, stage) for part in subset.parts]
    tallies, predictions = zip(*scored, strict=True)
    return Tally.join(tallies), Predictions.join(predictions)
