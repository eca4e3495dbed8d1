"""A model as mapping uses it: a preprocessor and a network, and the routes over a tile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ..geo.grid import Box
from ..geo.patch import UNKNOWN, Patch, window_at
from ..geo.sensor import Sensor
from ..runtime.device import mixed_precision
from .batching import collate, to_device
from .network import Network, Scores, device_of
from .preprocessor import Inputs, Preprocessor

# Pixels in a batch on a CPU. These set only speed and memory. Small windows come with many bands.
_BATCH_PIXELS, _SMALL_WINDOW_BATCH_PIXELS = 400_000, 30_000
_SMALL_WINDOW = 32
_GPU_BATCH_FACTOR = 16


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What a model reads, in pixels."""

    window: int  # the side of what decides a map cell
    cell: int  # the side of a map cell
    halo: int  # the margin that a tile needs for its edge cells to come out as in any other
    step: int  # tiles start at multiples of this
    tile: int  # the side of a tile that is quick and fits in memory
    sample: int  # the side of a training window


class Predictor(nn.Module):
    """A subclass sets `layout`, `preprocessor` and `network` from its config.

    It keeps no tensors outside those two, which the model file stores.
    They are enough to map, window by window. Overriding `predict_tile` makes it faster.
    """

    config_type: ClassVar[type[Any]]  # a dataclass of JSON values, stored in the model file
    title: ClassVar[str]
    layout: Layout
    preprocessor: Preprocessor
    network: Network

    def __init__(self, config: Any, sensor: Sensor, class_count: int) -> None:
        super().__init__()
        self.config, self.sensor, self.class_count = config, sensor, class_count

    @property
    def device(self) -> torch.device:
        return device_of(self)

    def trim_halo(self) -> None:
        """Once its weights are known, a model may find that it needs a narrower margin."""

    def predict(self, inputs: Sequence[Inputs]) -> Scores:
        batch = to_device(collate(inputs), self.device)
        with mixed_precision(self.device):
            scores = self.network(self.preprocessor(batch))
        return Scores(scores.logits.float(), scores.features.float())

    def predict_windows(self, windows: Sequence[Patch], *, on_map: bool = False) -> Scores:
        """Score the cell at the centre of each window: [n, ..., 1, 1]."""
        inputs = self.preprocessor.encode([window.centre(self.layout.sample) for window in windows])
        scores = self.predict(self.adapt_to_map(inputs) if on_map else inputs)
        return Scores(*(_centre(part) for part in scores))

    def adapt_to_map(self, inputs: list[Inputs]) -> list[Inputs]:
        """Adjust inputs for mapping, where a window may hold several classes."""
        return inputs

    def band_reducer(self) -> Callable[[Patch], Patch]:
        """A function that projects each pixel's bands to a few, as a cube is read on the CPU."""
        return lambda patch: patch

    def predict_tile(self, patch: Patch) -> Scores:
        """Score the cells inside the halo of a reduced patch: [1, ..., rows, columns]."""
        return self.predict_tile_by_window(patch)

    def predict_tile_by_window(self, patch: Patch) -> Scores:
        """The same from all bands, sharing no work between cells: the reference route."""
        layout = self.layout
        valid = valid_cells(patch, layout)
        centres = np.argwhere(valid) * layout.cell + layout.halo + layout.cell // 2
        windows = [window_at(row, column, layout.sample) for row, column in centres.tolist()]
        parts = [
            self.predict_windows([patch.crop(box) for box in boxes], on_map=True)
            for boxes in self.in_batches(windows)
        ]
        return mosaic(parts, valid)

    def in_batches(self, windows: Sequence[Any] | np.ndarray) -> list[Any]:
        """Cut a list with an item for each window into batches that suit the device."""
        side = self.layout.sample
        pixels = _BATCH_PIXELS if side > _SMALL_WINDOW else _SMALL_WINDOW_BATCH_PIXELS
        if self.device.type != "cpu":
            pixels *= _GPU_BATCH_FACTOR
        size = max(1, pixels // side**2)
        return [windows[start : start + size] for start in range(0, len(windows), size)]


def _centre(cells: Tensor) -> Tensor:
    return cells[..., cells.shape[-2] // 2, cells.shape[-1] // 2, None, None]


def core_of(patch: Patch, layout: Layout) -> Box:
    return patch.box.grown(-layout.halo)


def valid_cells(patch: Patch, layout: Layout, side: int | None = None) -> np.ndarray:
    """Which cells (or squares of `side`) inside the halo have any data, and any label if the patch
    has classes. A route need score no others."""
    side, core = side or layout.cell, core_of(patch, layout).slices
    valid = _any_in_squares(patch.valid[core], side)
    if patch.classes is not None:
        valid &= _any_in_squares(patch.classes[core] != UNKNOWN, side)
    return valid


def _any_in_squares(mask: np.ndarray, side: int) -> np.ndarray:
    rows = np.asarray(mask.reshape(-1, side, mask.shape[1]).any(axis=1))
    return np.asarray(rows.reshape(len(rows), -1, side).any(axis=2))


def mosaic(parts: Sequence[Scores], where: np.ndarray) -> Scores:
    """Lay square blocks of scores on the true places of a grid, row by row."""

    def lay(blocks: Tensor) -> Tensor:
        grid = blocks.new_zeros(*where.shape, *blocks.shape[1:])
        grid[torch.from_numpy(where)] = blocks  # [rows, columns, width, block rows, block columns]
        return grid.permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)[None]

    return Scores(*(lay(torch.cat(blocks)) for blocks in zip(*parts, strict=True)))
