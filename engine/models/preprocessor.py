"""The part of a model that turns pixels into a network's inputs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..geo.patch import Patch
from .network import Batch

Inputs = dict[str, Any]  # those of one window: arrays, and perhaps a graph


class Preprocessor(nn.Module, ABC):
    """Scalers, projections and frozen backbones. Gradients never change it.

    Its buffers are saved in the model file.
    """

    @abstractmethod
    def fit(self, pixels: np.ndarray, classes: np.ndarray) -> None:
        """Learn from a sample of the training pixels [n, bands]."""

    @abstractmethod
    def encode(self, windows: Sequence[Patch]) -> list[Inputs]:
        """Do the work that stays the same from epoch to epoch. Training caches the result."""

    def forward(self, batch: Batch) -> Batch:
        """Finish a batch on the device, for inputs that are cached in a compact form."""
        return batch


def stack_patches(patches: Sequence[Patch], device: torch.device) -> tuple[Tensor, Tensor]:
    """Pixels [n, bands, rows, columns] in their own type, and validity [n, 1, rows, columns]."""
    pixels = np.stack([p.pixels for p in patches]) if len(patches) > 1 else patches[0].pixels[None]
    valid = np.stack([p.valid for p in patches])[:, None]
    return (
        torch.from_numpy(np.ascontiguousarray(pixels)).to(device),
        torch.from_numpy(np.ascontiguousarray(valid)).to(device),
    )


def unstack(batch: Batch) -> list[Inputs]:
    """Each window's part of a batch, as arrays."""
    columns = (layers.cpu().numpy() for layers in batch.values())
    return [dict(zip(batch, window, strict=True)) for window in zip(*columns, strict=True)]
