"""The fast model's features of one tile, kept so that each new fit can score them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..geo.grid import Box
from ..geo.imagery.stack import Stack
from ..models.fast.features import Features
from ..models.fast.model import FastPredictor
from ..models.fast.scales import CLASSIFIER_REACH
from ..models.layers.pooling import block_mean
from ..models.network import Scores
from ..models.predictor import valid_cells
from .loop import ScoredTile, read_with_halo


@dataclass(frozen=True)
class KeptTile:
    cells: Box  # where it lies on the grid of map cells
    valid: np.ndarray  # [rows, columns]
    features: Features  # with a margin
    cover: Tensor  # the share of valid data in each cell, with the same margin

    @classmethod
    @torch.inference_mode()
    def read(cls, predictor: FastPredictor, stack: Stack, box: Box) -> KeptTile | None:
        """Of the part of `box` that has data, if any has."""
        layout, config = predictor.full_layout, predictor.config
        found = read_with_halo(stack, box.snapped(layout.step), layout, predictor.band_reducer())
        if found is None:
            return None
        box, patch = found
        batch = predictor.preprocessor.to_batch([patch])
        photo = Box(0, 0, *batch["photo"].shape[2:])
        needed = photo.grown(min(0, CLASSIFIER_REACH - layout.halo // config.shrink))
        features = predictor.network.extractor(batch).crop(needed, photo.bottom)
        cover = block_mean(batch["cover"][..., *needed.slices], config.cell).clone()
        return cls(box.in_cells(layout.cell), valid_cells(patch, layout), features, cover)

    @property
    def bytes(self) -> int:
        return sum(layers.nbytes for layers in [*self.features.layers, self.cover])

    def core(self, layers: Tensor) -> Tensor:
        """Layers on any of the features' grids, less the margin."""
        rows, columns = self.cover.shape[2:]
        inside = Box(0, 0, rows, columns).grown((len(self.valid) - rows) // 2)
        return layers[..., *inside.in_cells(rows // layers.shape[2]).slices]

    @torch.inference_mode()
    def score(self, predictor: FastPredictor) -> ScoredTile:
        """As the mapping loop would, for any predictor that computes these features."""
        scores = predictor.network.classify(self.features, self.cover)
        return ScoredTile(self.cells, self.valid, Scores(*map(self.core, scores)))
