"""Map both flights with one model, and measure how far each cell's scores have moved."""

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
from .verdict import Evidence

# Chosen on the tuning seeds of the later flights, and on the sugar beet and oak pairs.
_LEAST_LOG_PROBABILITY = -8
_SMOOTHING = 4  # a standard deviation, in the pixels that the model reads
_REACH = 3  # standard deviations


class _Mapped(NamedTuple):
    classes: np.ndarray
    log_probabilities: np.ndarray  # [classes, rows, columns], by the cell's own look


def evidence_of(model: Model, flights: Flights) -> Iterator[tuple[Box, Evidence]]:
    """For each tile of map cells that the first flight has."""
    predictor = cast(FastPredictor, model.predictor)
    layout, sigma = predictor.layout, _SMOOTHING / predictor.config.cell
    boxes = list(flights.first.grid.box.tiles(tile_side(predictor)))
    wider = [box.snapped(layout.step).grown(layout.step) for box in boxes]
    places = [(stack, box) for box in wider for stack in (flights.first, flights.later)]
    route, reduce_bands = predictor.predict_tile_to_compare, predictor.band_reducer()
    tiles = score_places(predictor, places, "Mapping both flights", route, reduce_bands)
    for box, outer, pair in zip(boxes, wider, batched(tiles, 2, strict=True), strict=True):
        if pair[0] is not None:
            cells, around = box.in_cells(layout.cell), outer.in_cells(layout.cell)
            before, after = (_laid_on(around, tile, predictor.class_count) for tile in pair)
            inner = cells.within(around).slices
            yield cells, Evidence(*(layer[inner] for layer in _compare(before, after, sigma)))


@torch.inference_mode()
def _laid_on(cells: Box, tile: ScoredTile | None, class_count: int) -> _Mapped:
    classes = np.full(cells.shape, UNKNOWN, np.int16)
    scores = np.zeros((class_count, *cells.shape), np.float32)
    if tile is not None:
        where, own = tile.cells.within(cells).slices, tile.scores.features[0]
        classes[where] = tile.classes
        scores[:, *where] = own.log_softmax(dim=0).clamp(min=_LEAST_LOG_PROBABILITY).cpu().numpy()
    return _Mapped(classes, scores)


def _compare(before: _Mapped, after: _Mapped, sigma: float) -> Evidence:
    side = 2 * int(_REACH * sigma) + 1
    is_shared = (before.classes != UNKNOWN) & (after.classes != UNKNOWN)
    was, became = (
        torch.from_numpy(
            np.stack([cv2.GaussianBlur(one * is_shared, (side, side), sigma) for one in scores])
        )
        for scores in (before.log_probabilities, after.log_probabilities)
    )
    moves = became - was
    return Evidence(
        before=before.classes,
        after=np.where(is_shared, after.classes, UNKNOWN),
        was=was.max(dim=0).indices.short().numpy(),
        became=became.max(dim=0).indices.short().numpy(),
        strength=(moves.amax(dim=0) - moves.amin(dim=0)).numpy(),
    )
