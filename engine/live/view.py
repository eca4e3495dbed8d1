"""Draw the part of the map that the user looks at, tile by tile from the middle outwards."""

import base64
import math
import zlib
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from ..geo.grid import Box
from ..mapping.kept import KeptTile
from ..mapping.loop import ScoredTile
from ..models.calibration import TemperatureScaler
from ..runtime import progress
from ..training.incremental import Learnt
from ..training.tiles import Tiles

UNSURE_BELOW = 0.7
_UNSURE, _UNFAMILIAR = 1, 2


class View(NamedTuple):
    box: Box  # in the image's pixels
    pixels_per_dot: float  # of the image, across one dot of the screen
    shows_doubt: bool


@dataclass(frozen=True)
class Calibration:
    """From the last validation. It hardly changes from one label to the next."""

    scaler: TemperatureScaler
    threshold: float  # of the dissimilarity index


class Painter:
    """Remembers what the panel holds, so that a pan costs only its new tiles."""

    def __init__(self, tiles: Tiles, send: Callable[..., None]) -> None:
        self.tiles, self.send = tiles, send
        self._sent: dict[Box, tuple[int, bool]] = {}

    def start_over(self) -> None:
        self._sent = {}

    def paint(self, learnt: Learnt, view: View, calibration: Calibration | None) -> Generator[None]:
        """Yields after each tile, so that a new request need not wait for the rest."""
        cell = learnt.predictor.layout.cell
        every = 2 ** max(0, math.floor(math.log2(view.pixels_per_dot / cell)))
        boxes, look = self.tiles.boxes(learnt, view.box), (every, view.shows_doubt)
        self._sent = {box: look for box in boxes if self._sent.get(box) == look}
        self.send("tiles", keys=[_key(box) for box in boxes])
        wanted = [box for box in boxes if box not in self._sent]

        @torch.inference_mode()
        def picture(kept: KeptTile) -> dict[str, Any]:
            tile = kept.score(learnt.predictor)
            if view.shows_doubt:
                return _picture(learnt, tile, _doubts(learnt, tile, calibration), every)
            names = learnt.source.legend.names
            return {**_picture(learnt, tile, tile.classes + 1, every), "classes": names}

        pictures = self.tiles.each(learnt, wanted, picture)
        try:
            for box, found in progress.track(pictures, "Mapping the view", len(wanted)):
                self._sent[box] = look
                self.send("tile", key=_key(box), picture=found)
                yield
        finally:
            pictures.close()


def _key(box: Box) -> str:
    return ",".join(map(str, box))


def _doubts(learnt: Learnt, tile: ScoredTile, calibration: Calibration | None) -> np.ndarray:
    """Without a validation there is no telling what is unfamiliar."""
    scaler = calibration.scaler if calibration else TemperatureScaler()
    confidence = scaler(tile.logits.cpu()).amax(dim=-1).numpy()
    doubts = np.where(confidence < UNSURE_BELOW, _UNSURE, 0)
    if calibration:
        index = learnt.dissimilarity
        distances = tile.unfamiliarity(index) * float(index.threshold)
        doubts[distances > calibration.threshold] = _UNFAMILIAR
    return doubts * tile.valid


def _picture(learnt: Learnt, tile: ScoredTile, values: np.ndarray, every: int) -> dict[str, Any]:
    """A byte for every so many cells, and three corners in the image's CRS."""
    values = values[::every, ::every].astype(np.uint8)
    cell, (rows, columns) = learnt.predictor.layout.cell, values.shape
    top, left = tile.cells.top * cell, tile.cells.left * cell
    bottom, right = top + rows * every * cell, left + columns * every * cell
    transform = learnt.source.stack.grid.transform
    return {
        "corners": [transform @ corner for corner in ((left, top), (right, top), (left, bottom))],
        "rows": rows,
        "columns": columns,
        "values": base64.b64encode(zlib.compress(values.tobytes(), 1)).decode(),
    }
