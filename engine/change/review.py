"""Find the labels whose ground looks like another class on the later flight."""

import math
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch

from ..geo.grid import Box
from ..geo.labels.shapes import Labels
from ..geo.patch import UNKNOWN
from ..mapping.loop import score_places, tile_side
from ..models.file import Model
from ..models.predictor import Predictor
from .flights import Flights
from .scores import has_become_strange

# By judgement: the share of a label that must turn into one other class.
_CHANGED_SHARE = 0.3


class Review(NamedTuple):
    became: np.ndarray  # for each label: UNKNOWN if it holds, and its own class if it is like none
    is_unfamiliar: np.ndarray  # on most of what turned


@torch.inference_mode()
def review_labels(model: Model, flights: Flights, labels: Labels) -> Review:
    predictor, cell = model.predictor, model.predictor.layout.cell
    boxes = _cheapest_boxes(labels, predictor)
    stacks = flights.to_compare
    places = [(stack, box) for box in boxes for stack in stacks]
    route, reduce_bands = predictor.predict_tile, predictor.band_reducer()
    tiles = score_places(predictor, places, "Checking the labels", route, reduce_bands)
    turned = np.zeros((len(labels), predictor.class_count))
    pixels, unfamiliar = np.zeros((2, len(labels)))
    for box, (before, after) in zip(boxes, batched(tiles, 2, strict=True), strict=True):
        if before is None or after is None:
            continue
        both = before.cells.clipped(after.cells).in_pixels(cell).clipped(box)
        if both.empty:
            continue
        painted = labels.paint_shapes(both)
        rows, columns = np.nonzero(painted != UNKNOWN)
        which = painted[rows, columns]
        rows, columns = (rows + both.top) // cell, (columns + both.left) // cell
        in_before, in_after = (
            (rows - tile.cells.top, columns - tile.cells.left) for tile in (before, after)
        )
        was, now, own = before.classes[in_before], after.classes[in_after], labels.classes[which]
        known, found = (tile.unfamiliarity(model.dissimilarity) for tile in (before, after))
        is_strange = has_become_strange(known[in_before], found[in_after])
        has_turned = (was == own) & ((now != own) | is_strange) & (now != UNKNOWN)
        np.add.at(turned, (which[has_turned], now[has_turned]), 1)
        pixels += np.bincount(which, now != UNKNOWN, len(labels))
        unfamiliar += np.bincount(which, has_turned & is_strange, len(labels))
    is_changed = turned.max(axis=1) > _CHANGED_SHARE * pixels
    return Review(
        became=np.where(is_changed, turned.argmax(axis=1), UNKNOWN),
        is_unfamiliar=2 * unfamiliar > turned.sum(axis=1),
    )


def _cheapest_boxes(labels: Labels, predictor: Predictor) -> list[Box]:
    """Small boxes skip the ground between the labels, but each has a halo."""

    def pixels_read(boxes: list[Box]) -> int:
        return sum(math.prod(box.grown(predictor.layout.halo).shape) for box in boxes)

    sides = (tile_side(predictor) // parts for parts in (1, 2, 4))
    return min(map(labels.boxes, sides), key=pixels_read)
