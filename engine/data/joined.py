"""Labelled windows from several images, as one source."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import shapely

from ..geo.imagery.known_ground import KnownGround
from ..geo.imagery.stack import Stack
from ..geo.labels.footprint import footprint
from ..geo.labels.shapes import Labels
from ..geo.legend import Legend
from .ground import Ground
from .layers import LayerSource, LayerSubset
from .source import (
    MarkedReading,
    Pixels,
    Reading,
    SiteSample,
    Split,
    SplitPlan,
    Subset,
    WindowSpec,
)


@dataclass(frozen=True)
class JoinedSubset(Subset):
    parts: Sequence[LayerSubset]  # one for each image

    def pixel_counts(self) -> np.ndarray:
        return np.sum([part.pixel_counts() for part in self.parts], axis=0)

    def _filled(self) -> list[LayerSubset]:
        return [part for part in self.parts if part.pixel_counts().any()]

    def pixels(self, count: int, rng: np.random.Generator) -> Pixels:
        each = count / self.pixel_counts().sum()
        samples = (p.pixels(math.ceil(each * p.pixel_counts().sum()), rng) for p in self._filled())
        values, classes = zip(*samples, strict=True)
        return np.concatenate(values), np.concatenate(classes)

    def readings(
        self, windows: WindowSpec, quotas: np.ndarray, rng: np.random.Generator
    ) -> list[Reading]:
        plans = (part.readings(windows, own, rng) for part, own in self._shared(quotas))
        return [reading for plan in plans for reading in plan]

    def marked_readings(
        self, windows: WindowSpec, quotas: np.ndarray, rng: np.random.Generator
    ) -> list[MarkedReading]:
        plans = (part.marked_readings(windows, own, rng) for part, own in self._shared(quotas))
        return [reading for plan in plans for reading in plan]

    def _shared(self, quotas: np.ndarray) -> list[tuple[Subset, np.ndarray]]:
        """Each image gives its share of a class's windows."""
        per_pixel = quotas / self.pixel_counts().clip(min=1e-9)
        return [(part, per_pixel * part.pixel_counts()) for part in self._filled()]

    def sample_site(self, windows: WindowSpec, rng: np.random.Generator) -> SiteSample:
        samples = [part.sample_site(windows, rng) for part in self.parts]
        pixels = np.concatenate([sample.pixels for sample in samples])
        readings = [reading for sample in samples for reading in sample.readings]
        squares = [square for sample in samples for square in sample.squares]
        return SiteSample(pixels, np.arange(len(pixels)) // 2, readings, squares)

    def holds(self, places: np.ndarray) -> np.ndarray:
        return np.any([part.holds(places) for part in self.parts], axis=0)

    def thinned(self, most: int, rng: np.random.Generator) -> Subset:
        return JoinedSubset([part.thinned(most // len(self.parts), rng) for part in self.parts])


class JoinedSource(LayerSource):
    """Flights and sites with one sensor and one legend.

    Its own labels are the stands on the ground, and those are what is split. So ground that is held
    out is held out of every flight.
    """

    def __init__(
        self,
        parts: Sequence[tuple[Stack, Labels]],
        legend: Legend,
        known: Sequence[KnownGround] = (),
        gps_remark: str = "",
        *,
        leaves_each_out: bool = True,
    ) -> None:
        self._known, self._leaves_each_out = known, leaves_each_out and len(parts) > 1
        self.stacks = [stack for stack, _ in parts]
        self.ground = Ground([stack.grid for stack in self.stacks])
        stands, self.of_images = self.ground.stands([labels for _, labels in parts])
        super().__init__(self.stacks[0], stands, legend, gps_remark)
        self.names = list(dict.fromkeys(name for stack in self.stacks for name in stack.names))
        self.files = [file for stack in self.stacks for file in stack.files]

    def known_ground(self) -> list[KnownGround]:
        return list(self._known)

    def subset(self, labels: Labels) -> JoinedSubset:  # type: ignore[override]
        parts = []
        for image, (stack, own) in enumerate(zip(self.stacks, self.of_images, strict=True)):
            part = own if labels is self.labels else self.ground.part_on(image, own, labels)
            parts.append(LayerSubset(stack, part, len(self.legend), image))
        return JoinedSubset(parts)

    def split(self, plan: SplitPlan, windows: WindowSpec, rng: np.random.Generator) -> Split:
        split = super().split(plan, windows, rng)
        if plan.kind == "random":
            return split
        split = replace(
            split, method=f"{split.method} Held-out ground was held out of every image."
        )
        if not self._leaves_each_out:
            return split
        folds = cast(list[tuple[JoinedSubset, JoinedSubset]], split.all_folds)
        names = distinct_names([stack.main.path for stack in self.stacks])
        left_out = {
            name: [_without(image, *fold) for fold in folds] for image, name in enumerate(names)
        }
        return replace(split, left_out=left_out)

    def digest(self) -> str:
        shapes = b"".join(wkb for own in self.of_images for wkb in shapely.to_wkb(own.shapes))
        return super().digest() + hashlib.sha256(shapes).hexdigest()

    def footprint(self, split: Split) -> dict[str, Any] | None:
        grid, learnt = self.stack.grid, cast(JoinedSubset, split.whole or split.training)
        shapes = np.concatenate(
            [
                grid.to_pixels(part.stack.grid.to_world(part.labels.shapes), part.stack.grid.crs)
                for part in learnt.parts
            ]
        )
        return footprint(shapes[np.isfinite(shapely.bounds(shapes)).all(axis=1)], grid)


def _without(
    image: int, training: JoinedSubset, validation: JoinedSubset
) -> tuple[JoinedSubset, JoinedSubset]:
    """A fold that learns from the other images, and is scored on this one.

    A class that only this image has is still learnt from it, and is not scored.
    """
    own, held = training.parts[image], validation.parts[image]
    others = [part for part in training.parts if part is not own]
    is_shared = JoinedSubset(others).pixel_counts() > 0
    own = replace(own, labels=own.labels[~is_shared[own.labels.classes]])
    held = replace(held, labels=held.labels[is_shared[held.labels.classes]])
    return JoinedSubset([*others, own]), JoinedSubset([held])


def distinct_names(paths: Sequence[Path]) -> list[str]:
    """With as few of their folders as tell them apart, as a path can name a person."""
    for depth in range(1, max(len(path.parts) for path in paths)):
        names = ["/".join(path.parts[-depth:]) for path in paths]
        if len(set(names)) == len(names):
            return names
    return [f"{path.name} ({number})" for number, path in enumerate(paths, 1)]
