"""The tensor-only part of a model, which gradients train."""

from abc import ABC, abstractmethod
from itertools import chain
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

Batch = dict[str, Tensor]


class Scores(NamedTuple):
    logits: Tensor  # [n, classes, rows, columns]
    # The space in which unfamiliar ground is found: [n, width, rows, columns], or a coarser grid.
    features: Tensor

    def features_at(self, index: int, rows: np.ndarray, columns: np.ndarray) -> Tensor:
        """[cells, width] for these cells of one window or tile."""
        coarsening = self.logits.shape[-1] // self.features.shape[-1]
        at = torch.from_numpy(rows // coarsening), torch.from_numpy(columns // coarsening)
        return self.features[index].permute(1, 2, 0)[at]


class Network(nn.Module, ABC):
    """Turns a batch into class scores. It knows nothing of rasters, labels or tiles."""

    # A CUDA graph can replay its steps: batches keep their shapes, and no branch reads a value.
    replayable: ClassVar[bool] = True

    @abstractmethod
    def forward(self, batch: Batch) -> Scores: ...


def device_of(module: nn.Module) -> torch.device:
    tensors = chain(module.parameters(), module.buffers())
    return next((tensor.device for tensor in tensors), torch.device("cpu"))
