"""The fast model for fine imagery: texture statistics at four scales, and a learnt referee."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..device import mixed_precision
from ..geo.grid import Box
from ..geo.patch import UNKNOWN, Patch
from ..sensor import Sensor
from . import collage
from .base import Batch, Example, Layout, Network, Recipe, Scores, Survey, stack_patches
from .discriminant import JUDGED_COMPONENTS, Discriminant
from .referee import Referee, box
from .scaling import Camera, trust
from .texture_trunk import STRIDE, WEIGHTS, WIDTH, TextureTrunk

SAMPLE = 192
CANVAS = 48  # cells
COARSE = 4  # cells in a coarse cell
# Each scale's step in cells, and its side in steps: windows of 24, 48, 96 and 160 pixels.
SCALES = ((1, 3), (2, 3), (COARSE, 3), (COARSE, 5))
PHOTO_WHITE = 200  # of a stored swatch, which leaves room for highlights


@dataclass(frozen=True)
class Config:
    backbone: str
    stand: int  # the width in cells of a typical labelled stand


class FastTexture(Network):
    """A frozen trunk describes each cell of 8 x 8 pixels once. At each scale, the mean and spread
    of those features go to a linear discriminant, fitted in closed form. Only the referee is
    trained by gradients, on collages. Every pooling has a fixed reach, so tiles leave no seams."""

    config_type = Config
    title = "Fast (texture)"
    config: Config

    def __init__(self, config: Config, sensor: Sensor, class_count: int) -> None:
        super().__init__(config, sensor, class_count)
        self.layout = Layout(160, STRIDE, 192, COARSE * STRIDE, 1536, SAMPLE)
        self.camera = Camera(sensor)
        self.trunk = TextureTrunk()
        width = WIDTH + sensor.channels
        # The narrowest window has too few cells for a spread. The widest also finds the unfamiliar.
        self.scales: Any = nn.ModuleList(
            Discriminant(
                width * (1 if step == 1 else 2), class_count, JUDGED_COMPONENTS if side == 5 else 0
            )
            for step, side in SCALES
        )
        self.referee = Referee()

    @classmethod
    def configure(cls, survey: Survey) -> Config:
        return Config(WEIGHTS, int(np.clip(survey.label_width / STRIDE, 4, 20)))

    def recipe(self, labelled_pixels: float) -> Recipe:
        stands = labelled_pixels / (self.config.stand * STRIDE) ** 2
        windows = int(np.clip(24 * stands, max(1500, 100 * self.class_count), 8000))
        return Recipe(
            10,
            8,
            0.02,
            windows=windows,
            views=True,
            folds=5,
            epoch_size=int(np.clip(windows / 25, 100, 320)),
        )

    def load_pretrained(self, folder: Path | None) -> None:
        self.trunk.load_pretrained(folder)

    def fit_inputs(self, pixels: np.ndarray, classes: np.ndarray) -> None:
        self.camera.fit(pixels)

    def _inputs(self, patches: Sequence[Patch]) -> Batch:
        pixels, valid = stack_patches(patches, self.device)
        bands, cover = self.camera.in_cells(pixels, valid, STRIDE)
        return {"photo": self.camera.photo(pixels, valid), "bands": bands, "cover": cover}

    @torch.no_grad()
    def _cells(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The features of each cell, and how much each counts."""
        photo = batch["photo"]
        photo = photo if photo.is_floating_point() else photo / PHOTO_WHITE
        with mixed_precision(self.device, on_cpu=True):
            texture = self.trunk(photo)
        bands = batch["bands"].contiguous(memory_format=torch.channels_last)
        return torch.cat([texture.float(), bands], dim=1), trust(batch["cover"])

    @torch.no_grad()
    def encode(self, windows: Sequence[Patch]) -> list[Example]:
        return [example for part in self.in_batches(windows) for example in self._encode(part)]

    def _encode(self, windows: Sequence[Patch]) -> list[Example]:
        batch = self._inputs(windows)
        features, weight = self._cells(batch)
        statistics = []
        for step, side in SCALES:
            first = (SAMPLE // STRIDE - step * side + 1) // 2
            inner = (..., *Box(first, first, first + step * side, first + step * side).slices)
            share = weight[inner] / weight[inner].sum(dim=(2, 3), keepdim=True).clamp(min=1e-9)
            mean, square = ((features[inner] ** power * share).sum(dim=(2, 3)) for power in (1, 2))
            statistics.append((mean if step == 1 else _with_spread(mean, square)).cpu().numpy())
        photos = (
            (batch["photo"] * PHOTO_WHITE)
            .round()
            .clamp(0, 255)
            .byte()
            .permute(0, 2, 3, 1)
            .cpu()
            .numpy()
        )
        bands = batch["bands"].permute(0, 2, 3, 1).cpu().numpy()
        examples = []
        for index, (window, cover) in enumerate(
            zip(windows, batch["cover"][:, 0].cpu().numpy(), strict=True)
        ):
            classes = _cell_classes(window, cover)
            pure = collage.pure_box((classes == window.label) & (cover == 1))
            swatch = collage.Swatch(photos[index], bands[index], cover, classes, pure)
            inputs = {"swatch": swatch, "statistics": [scale[index] for scale in statistics]}
            examples.append(Example(inputs, classes, window.label))
        return examples

    def glance(self, windows: Sequence[Patch]) -> np.ndarray:
        scale = -1 if self.config.stand >= 12 else -2 if self.config.stand >= 6 else 1
        return np.stack([example.inputs["statistics"][scale] for example in self.encode(windows)])

    def fit_features(self, examples: Sequence[Example]) -> None:
        classes = np.array([example.label for example in examples])
        for index, scale in enumerate(self.scales):
            scale.fit(np.stack([e.inputs["statistics"][index] for e in examples]), classes, 0.01)

    def draw(self, example: Example, pool: Sequence[Example], rng: np.random.Generator) -> Example:
        kind, stand = rng.random(), self.config.stand
        if kind < 0.15:
            fill = (self.camera.typical * PHOTO_WHITE).cpu().numpy()
            swatch = collage.padded(example.inputs["swatch"], CANVAS, fill)
        else:
            picks = rng.integers(len(pool), size=rng.integers(1, 4))
            parts = [example, *([example] if kind < 0.35 else (pool[index] for index in picks))]
            swatch = collage.collage(
                [e.inputs["swatch"] for e in parts], CANVAS, stand * rng.uniform(0.8, 3), rng
            )
        target = swatch.classes
        if kind >= 0.35:
            # Boundaries are far commoner in a collage than among wide stands. Scoring only some
            # of its cells keeps the referee from seeing one in every patch of shadow.
            every = max(1, round(stand / 3.6))
            target = np.full_like(target, UNKNOWN)
            target[::every, ::every] = swatch.classes[::every, ::every]
        return Example({"swatch": swatch}, target, example.label)

    def collate(self, examples: Sequence[Example]) -> Batch:
        photos, bands, covers, _, _ = zip(
            *(example.inputs["swatch"] for example in examples), strict=True
        )
        return {
            "photo": torch.from_numpy(np.stack(photos)).permute(0, 3, 1, 2),
            "bands": torch.from_numpy(np.stack(bands)).permute(0, 3, 1, 2),
            "cover": torch.from_numpy(np.stack(covers))[:, None],
        }

    def forward(self, batch: Batch) -> Scores:
        # Half precision would lose the spreads, which are differences of large sums.
        with torch.autocast(self.device.type, enabled=False):
            evidence, covers, features = self._evidence(*self._cells(batch))
            return Scores(self.referee(evidence, covers), features)

    @torch.no_grad()
    def _evidence(
        self, features: Tensor, weight: Tensor
    ) -> tuple[list[Tensor], list[Tensor], Tensor]:
        """Each scale's class scores and cover, and the widest one's features."""
        covers = [box(weight, SCALES[0][1])]
        evidence = [
            box(self.scales[0](features) * weight, SCALES[0][1]) / covers[0].clamp(min=1e-9)
        ]
        weighted = features * weight
        sums, reached = [weight, weighted, weighted * features], 1
        for scale, (step, side) in zip(self.scales[1:], SCALES[1:], strict=True):
            sums, reached = [functional.avg_pool2d(part, step // reached) for part in sums], step
            cover, total, squares = (box(part, side) for part in sums)
            statistics = _with_spread(
                total / cover.clamp(min=1e-9), squares / cover.clamp(min=1e-9)
            )
            evidence.append(scale(statistics))
            covers.append(cover)
        return evidence, covers, self.scales[-1].reduce(statistics.movedim(1, -1)).movedim(-1, 1)

    def score_tile(self, patch: Patch) -> Scores:
        logits, features = self(self._inputs([patch]))
        core = patch.box.grown(-self.layout.halo)
        return Scores(
            logits[(..., *core.in_cells(STRIDE).slices)],
            features[(..., *core.in_cells(COARSE * STRIDE).slices)],
        )


def _with_spread(mean: Tensor, square: Tensor) -> Tensor:
    return torch.cat([mean, (square - mean * mean).clamp_(min=0).sqrt_()], dim=1)


def _cell_classes(window: Patch, cover: np.ndarray) -> np.ndarray:
    """The class at each cell's centre. The window's own label may be a single point."""
    classes = np.full(cover.shape, UNKNOWN, np.int16)
    if window.classes is not None:
        np.copyto(
            classes, window.classes[STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE], where=cover > 0
        )
    classes[len(cover) // 2, len(cover) // 2] = window.label
    return classes
