"""Squares of unlabelled ground all over the site, with what the model makes of each."""

import math
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
import shapely
import torch

from ..geo.grid import Box
from ..geo.labels.shapes import Labels
from ..geo.patch import UNKNOWN, window_at
from ..mapping.kept import KeptTile
from ..models.fast.features import as_rows
from ..runtime import progress
from ..training.incremental import Learnt
from ..training.tiles import Tiles

_CANDIDATES, _MOST_TILES = 3000, 40  # these bound the cost
# A square's side, as a share of the width of its class's labels. Wider ones are more often mixed.
_SIDE_SHARE, _WIDEST_SIDE = 0.4, 80
_JUDGED_SIDES = 1.5  # the ground that must be even, as the square's edge is hard to judge by eye
_EDGE_SIDES = 3  # from the end of the data: a mosaic is blurred there, and a model unsure


class Candidates(NamedTuple):
    squares: np.ndarray  # in pixels
    likely: np.ndarray
    second: np.ndarray
    doubt: np.ndarray  # 1 less the gap between those two classes' probabilities
    score_spread: np.ndarray
    colour_spread: np.ndarray
    is_at_edge: np.ndarray
    features: np.ndarray  # the widest local statistics, and then any of the nearest context

    def select(self, chosen: np.ndarray) -> Candidates:
        return Candidates(*(column[chosen] for column in self))


def find_candidates(
    learnt: Learnt, tiles: Tiles, mask: Labels | None, rng: np.random.Generator
) -> Candidates | None:
    boxes = _some_tiles(learnt, tiles, mask, rng)
    search = partial(
        _in_tile, learnt, mask, _CANDIDATES / max(1, len(boxes)), int(rng.integers(2**31))
    )
    searched = tiles.each(learnt, boxes, search, keep=False)
    parts = [part for _, part in progress.track(searched, "Searching the site", len(boxes)) if part]
    if not parts:
        return None
    found = Candidates(*map(np.concatenate, zip(*parts, strict=True)))
    labelled = learnt.source.labels.tree.query(found.squares, "intersects")[0]
    found = found.select(np.setdiff1d(np.arange(len(found.squares)), labelled))
    return found if len(found.squares) else None


def _some_tiles(
    learnt: Learnt, tiles: Tiles, mask: Labels | None, rng: np.random.Generator
) -> list[Box]:
    """Those that the site's sample found data in go first, as a mosaic may be mostly empty."""
    boxes = tiles.boxes(learnt, learnt.source.stack.grid.box)
    outlines = np.array([box.polygon for box in boxes])
    _, rows, columns = tiles.learner.site.places.T
    sampled = shapely.STRtree(shapely.points(columns + 0.5, rows + 0.5)).query(outlines)[0]
    allowed = np.arange(len(boxes)) if mask is None else mask.tree.query(outlines, "intersects")[0]
    order = rng.permutation(np.unique(allowed))
    order = order[np.argsort(~np.isin(order, sampled), kind="stable")]
    return [boxes[index] for index in order[:_MOST_TILES]]


@torch.inference_mode()
def _in_tile(
    learnt: Learnt, mask: Labels | None, count: float, seed: int, kept: KeptTile
) -> Candidates | None:
    tile, cell = kept.score(learnt.predictor), learnt.predictor.layout.cell
    classes = tile.classes
    if mask is not None:
        outside = mask.paint(tile.cells.in_pixels(cell))[cell // 2 :: cell, cell // 2 :: cell] < 0
        classes[outside] = UNKNOWN
    probabilities = tile.logits.softmax(dim=-1).cpu().numpy()
    bands = kept.core(kept.features.local[1])[0, : learnt.predictor.preprocessor.channels]
    colours = bands.movedim(0, -1).cpu().numpy()
    has_data = (kept.cover[0, 0] == 1).cpu().numpy().view(np.uint8)
    margin = (len(has_data) - len(classes)) // 2
    to_edge = cv2.distanceTransform(has_data, cv2.DIST_C, 3)[margin:, margin:]
    widths, whole = np.array(learnt.source.class_widths), Box(0, 0, *classes.shape)
    cells, facts = [], []
    for row, column in _cells(classes, count, np.random.default_rng([seed, *tile.cells])).tolist():
        contenders = np.argsort(-probabilities[row, column])[:2]
        side = int(np.clip(_SIDE_SHARE * widths[contenders].min(), 1, _WIDEST_SIDE))
        reach = math.ceil(_JUDGED_SIDES * side / cell / 2)
        around = window_at(row, column, 2 * reach + 1)
        if around.clipped(whole) != around or to_edge[row, column] <= reach:
            continue
        own = window_at(row, column, 2 * round(side / cell / 2) + 1)
        means = probabilities[own.slices].mean(axis=(0, 1))
        likely, second = np.argsort(-means)[:2]
        centre = ((np.array([row, column]) + tile.cells[:2]) * cell + cell // 2).tolist()
        cells.append((column, row))
        facts.append(
            (
                window_at(centre[0], centre[1], side).polygon,
                likely,
                second,
                1 - means[likely] + means[second],
                _spread(probabilities[around.slices]),
                _spread(colours[around.slices]),
                to_edge[row, column] < _EDGE_SIDES * side / cell,
            )
        )
    if not cells:
        return None
    places = 2 * (np.array(cells) + margin + 0.5) / has_data.shape[::-1] - 1
    at = kept.features.at(torch.from_numpy(places).to(kept.cover))
    features = as_rows([at.local[-1], *at.contexts[:1]]).cpu().numpy()
    return Candidates._make([*map(np.array, zip(*facts, strict=True)), features])


def _cells(classes: np.ndarray, count: float, rng: np.random.Generator) -> np.ndarray:
    """About so many, shared by the root of each class's area, so that a rare one has its say."""
    areas = np.bincount(classes[classes != UNKNOWN], minlength=1).clip(min=1)
    chances = count / np.sqrt(areas) / np.sqrt(areas).sum()
    return np.argwhere(rng.random(classes.shape) < np.append(chances, 0)[classes])


def _spread(values: np.ndarray) -> float:
    return float(np.sqrt(values.var(axis=(0, 1)).sum()))
