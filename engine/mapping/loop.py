"""The one loop that turns imagery into class scores, a tile at a time."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..geo.grid import Box
from ..geo.imagery.stack import VALUES_AT_ONCE, Stack
from ..geo.labels.shapes import Labels
from ..geo.patch import UNKNOWN, Patch
from ..models.dissimilarity import DissimilarityIndex
from ..models.network import Scores
from ..models.predictor import Layout, Predictor, core_of, valid_cells
from ..runtime import progress
from ..runtime.device import shared_cores
from ..runtime.prefetch import prefetch

_MOST_WORKERS = 4  # each holds a tile in memory


@dataclass(frozen=True)
class ScoredTile:
    cells: Box  # where it lies on the grid of map cells
    valid: np.ndarray  # [rows, columns]
    scores: Scores

    @property
    def logits(self) -> Tensor:
        """[rows, columns, classes]"""
        return self.scores.logits[0].permute(1, 2, 0)

    @property
    def classes(self) -> np.ndarray:
        """Class indexes, UNKNOWN where there is no data."""
        return np.where(self.valid, self.logits.max(dim=-1).indices.cpu().numpy(), UNKNOWN)

    def unfamiliarity(self, index: DissimilarityIndex, every: int = 1) -> np.ndarray:
        """[rows, columns]. It is quicker if measured at only every so many cells."""
        features = self.scores.features[0]
        stride = max(1, every * features.shape[1] // len(self.valid))
        features = features[:, stride // 2 :: stride, stride // 2 :: stride]
        scores = index(features.flatten(1).T).reshape(features.shape[1:])
        factor = len(self.valid) // len(scores)
        return scores.cpu().numpy().repeat(factor, axis=0).repeat(factor, axis=1)


def tile_side(predictor: Predictor, wanted: int | None = None, *, by_window: bool = False) -> int:
    """Window by window, a tile holds all bands, so it is smaller where there are many."""
    layout = predictor.layout
    fitting = math.isqrt(VALUES_AT_ONCE // predictor.sensor.channels) if by_window else layout.tile
    return max(1, (wanted or min(layout.tile, fitting)) // layout.step) * layout.step


def score_tiles(
    predictor: Predictor,
    stack: Stack,
    boxes: Sequence[Box],
    stage: str,
    *,
    by_window: bool = False,
    under: Labels | None = None,
) -> Iterator[ScoredTile | None]:
    """Score boxes of pixels in order, giving None for one without data.

    A cell's scores do not depend on the box that it falls in. With `under`, only the cells that
    those labels touch are valid.
    """
    places = [(stack, box) for box in boxes]
    route = route_of(predictor, by_window=by_window)
    return score_places(predictor, places, stage, *route, under=under)


def route_of(
    predictor: Predictor, *, by_window: bool
) -> tuple[Callable[[Patch], Scores], Callable[[Patch], Patch]]:
    """What scores a tile, and what reduces its bands first."""
    if by_window:
        return predictor.predict_tile_by_window, _all_bands
    return predictor.predict_tile, predictor.band_reducer()


def _all_bands(patch: Patch) -> Patch:
    return patch


def score_places(
    predictor: Predictor,
    places: Sequence[tuple[Stack, Box]],
    stage: str,
    route: Callable[[Patch], Scores],
    reduce_bands: Callable[[Patch], Patch],
    under: Labels | None = None,
) -> Iterator[ScoredTile | None]:
    """The same for boxes of any stacks, by one of the predictor's routes."""
    with closing(score_stream(predictor, places, route, reduce_bands, len(places), under)) as tiles:
        yield from progress.track(tiles, stage, len(places))


def score_stream(
    predictor: Predictor,
    places: Iterable[tuple[Stack, Box]],
    route: Callable[[Patch], Scores],
    reduce_bands: Callable[[Patch], Patch],
    most_workers: int = _MOST_WORKERS,
    under: Labels | None = None,
) -> Generator[ScoredTile | None]:
    """The same for places that are asked for only a few ahead."""
    layout = predictor.eval().layout

    def read(place: tuple[Stack, Box]) -> tuple[Box, Patch] | None:
        stack, box = place
        return read_with_halo(stack, box.snapped(layout.step), layout, reduce_bands)

    @torch.inference_mode()
    def score(tile: tuple[Box, Patch] | None) -> ScoredTile | None:
        if tile is None:
            return None
        box, patch = tile
        if under is not None:
            patch = replace(patch, classes=under.paint(box.grown(layout.halo)))
        valid = valid_cells(patch, layout)
        return ScoredTile(box.in_cells(layout.cell), valid, route(patch)) if valid.any() else None

    with shared_cores(min(most_workers, _MOST_WORKERS)) as workers:
        if predictor.device.type == "cpu":
            tiles = prefetch(lambda place: score(read(place)), places, workers)
        else:
            tiles = (score(tile) for tile in prefetch(read, places, workers))
        with closing(tiles):
            yield from tiles


def read_with_halo(
    stack: Stack, box: Box, layout: Layout, reduce_bands: Callable[[Patch], Patch]
) -> tuple[Box, Patch] | None:
    """Read a box with its halo, less any empty margin."""
    patch = _read_reduced(stack, box.grown(layout.halo), reduce_bands)
    valid = patch.valid[core_of(patch, layout).slices]
    if not valid.any():
        return None
    used = Box.of_mask(valid).snapped(layout.step)
    with_halo = used.moved(layout.halo, layout.halo).grown(layout.halo)
    return used.moved(box.top, box.left), patch.crop(with_halo)


def _read_reduced(stack: Stack, box: Box, reduce_bands: Callable[[Patch], Patch]) -> Patch:
    """A cube is read in pieces, so that it is never in memory whole."""
    pieces = stack.pieces(box)
    parts = [reduce_bands(stack.read(piece)) for piece in pieces]
    if len(parts) == 1:
        return parts[0]
    pixels = np.empty((len(parts[0].pixels), *box.shape), parts[0].pixels.dtype)
    valid = np.empty(box.shape, bool)
    for piece, part in zip(pieces, parts, strict=True):
        where = piece.within(box).slices
        pixels[:, *where], valid[where] = part.pixels, part.valid
    return Patch(pixels, valid)
