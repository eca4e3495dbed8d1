"""Map both flights with one model, and measure how far each class's score has moved."""

from collections.abc import Iterator
from itertools import batched
from typing import NamedTuple, cast

import cv2
import numpy as np
import torch

from ..geo.grid import Box
from ..geo.patch import UNKNOWN
from ..mapping.loop import ScoredTile, score_places, tile_side
from ..models.fast.model import FastPredictor
from ..models.file import Model
from .flights import Flights

# Chosen on the tuning seeds of the later flights, and on the sugar beet and oak pairs. Lengths are
# in the pixels that the model reads.
_LEAST_LOG_PROBABILITY = -8
_SMOOTHING = 3  # a standard deviation
_MARGIN = 32  # what the smoothing and the verdict reach together
_STRANGER = 1.5  # by judgement: so many times as unfamiliar as it was, and as the limit of trust
MOVE_UNIT = -_LEAST_LOG_PROBABILITY / np.iinfo(np.int8).max


class PairScores(NamedTuple):
    """Of a tile with its margin. Classes are indexes, UNKNOWN where a flight has no data."""

    before: np.ndarray
    after: np.ndarray
    is_strange: np.ndarray  # it has become unlike any class
    # The rest go by each cell's own look, without the vote of its surroundings.
    was: np.ndarray
    became: np.ndarray
    moves: np.ndarray  # [classes, rows, columns] of the log probabilities, in MOVE_UNITs


class _Mapped(NamedTuple):
    classes: np.ndarray
    log_probabilities: np.ndarray  # [classes, rows, columns]
    unfamiliarity: np.ndarray


def has_become_strange(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """From the unfamiliarity of the same ground on both flights."""
    return np.asarray(after > _STRANGER * np.maximum(before, 1))


def score_pairs(model: Model, flights: Flights) -> Iterator[tuple[Box, Box, PairScores]]:
    """For each tile that the first flight has: its map cells, and those with their margin."""
    predictor = cast(FastPredictor, model.predictor)
    layout, config = predictor.layout, predictor.config
    boxes = list(flights.first.grid.box.tiles(tile_side(predictor)))
    wider = [box.grown(_MARGIN * config.shrink).snapped(layout.step) for box in boxes]
    stacks = flights.to_compare
    places = [(stack, box) for box in wider for stack in stacks]
    route, reduce_bands = predictor.predict_tile_to_compare, predictor.band_reducer()
    tiles = score_places(predictor, places, "Mapping both flights", route, reduce_bands)
    for box, outer, pair in zip(boxes, wider, batched(tiles, 2, strict=True), strict=True):
        if pair[0] is not None:
            around = outer.in_cells(layout.cell)
            before, after = (_laid_on(around, tile, model) for tile in pair)
            yield box.in_cells(layout.cell), around, _compare(before, after, config.cell)


@torch.inference_mode()
def _laid_on(cells: Box, tile: ScoredTile | None, model: Model) -> _Mapped:
    layout, class_count = model.predictor.layout, model.predictor.class_count
    unfamiliarity = np.zeros(cells.shape, np.float32)
    classes = np.full(cells.shape, UNKNOWN, np.int16)
    scores = np.zeros((class_count, *cells.shape), np.float32)
    if tile is not None:
        where, own = tile.cells.within(cells).slices, tile.scores.logits[1]
        classes[where] = tile.classes
        scores[:, *where] = own.log_softmax(dim=0).clamp(min=_LEAST_LOG_PROBABILITY).cpu().numpy()
        unfamiliarity[where] = tile.unfamiliarity(model.dissimilarity, layout.step // layout.cell)
    return _Mapped(classes, scores, unfamiliarity)


def _compare(before: _Mapped, after: _Mapped, cell: int) -> PairScores:
    is_shared = (before.classes != UNKNOWN) & (after.classes != UNKNOWN)

    def smoothed(scores: np.ndarray) -> torch.Tensor:
        layers = [cv2.GaussianBlur(own * is_shared, (0, 0), _SMOOTHING / cell) for own in scores]
        return torch.from_numpy(np.stack(layers))

    was, became = smoothed(before.log_probabilities), smoothed(after.log_probabilities)
    return PairScores(
        before=before.classes,
        after=np.where(is_shared, after.classes, UNKNOWN),
        is_strange=has_become_strange(before.unfamiliarity, after.unfamiliarity),
        was=was.max(dim=0).indices.short().numpy(),
        became=became.max(dim=0).indices.short().numpy(),
        moves=((became - was) / MOVE_UNIT).round_().to(torch.int8).numpy(),
    )
