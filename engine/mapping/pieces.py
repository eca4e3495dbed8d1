"""Turn scored tiles into the finished parts of a map and its companion rasters."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from ..geo.grid import Box
from ..geo.imagery.stack import Stack
from ..geo.maps.files import Band
from ..geo.patch import UNKNOWN
from ..models.file import Model
from ..runtime.distributed import DistributedContext
from ..tasks.mapping import Classify
from .loop import ScoredTile, score_tiles, tile_side
from .region import Region

# Without an unfamiliarity raster, its share is estimated from about this many cells of a tile.
_CELLS_FOR_SHARE = 400


@dataclass(frozen=True)
class Piece:
    """A finished part of the outputs."""

    cells: Box
    layers: dict[str, np.ndarray]  # by the option that names the output
    counts: np.ndarray  # mapped cells of each class
    unfamiliar: float  # how many of them lie outside the area of applicability


def map_pieces(
    job: Classify, model: Model, stack: Stack, region: Region, context: DistributedContext
) -> Iterator[Piece]:
    """Each rank scores its share of the tiles. The main rank gets the pieces after each round."""
    boxes = region.boxes(tile_side(model.predictor, job.tile, by_window=job.by_window))
    mine = context.share(boxes)
    tiles = score_tiles(model.predictor, stack, mine, "Mapping", by_window=job.by_window)
    for tile in tiles:
        yield from filter(None, context.collect(tile and finish(job, model, tile, region)))
    if len(mine) < math.ceil(len(boxes) / context.size):
        yield from filter(None, context.collect(None))


@torch.inference_mode()
def finish(job: Classify, model: Model, tile: ScoredTile, region: Region) -> Piece | None:
    cells = tile.cells.clipped(region.cells)
    if cells.empty:
        return None
    inside = cells.within(tile.cells).slices
    classes = np.where(region.covers(cells), tile.classes[inside], UNKNOWN)
    valid = classes != UNKNOWN
    if not valid.any():
        return None
    legend = model.card.legend
    layers = {"out": legend.stored(classes)}
    if job.confidence:
        confidence = model.calibration(tile.logits[inside]).amax(dim=-1)
        layers["confidence"] = _compressible(confidence.cpu().numpy(), valid)
    rows, columns = np.nonzero(valid)
    if job.unfamiliar:
        scores = tile.unfamiliarity(model.dissimilarity)[inside]
        layers["unfamiliar"], scores = _compressible(scores, valid), scores[valid]
    else:
        some = np.random.default_rng(cells).integers(len(rows), size=_CELLS_FOR_SHARE)
        features = tile.scores.features_at(
            0, rows[some] + inside[0].start, columns[some] + inside[1].start
        )
        scores = model.dissimilarity(features).cpu().numpy()
    counts = np.bincount(classes[valid], minlength=len(legend))
    return Piece(cells, layers, counts, float((scores > 1).mean() * counts.sum()))


def _compressible(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Steps of 1/1024 leave the low bits zero, which halves the file."""
    return np.where(valid, np.round(values * 1024) / 1024, Band.nodata).astype(np.float32)
