"""Labelled windows from several images, as one source."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from .layers import LayerSource
from .source import (
    MarkedReading,
    Pixels,
    Reading,
    SiteSample,
    Source,
    Split,
    SplitPlan,
    Subset,
    WindowSpec,
)


@dataclass(frozen=True)
class JoinedSubset(Subset):
    parts: Sequence[Subset]  # one for each image

    def pixel_counts(self) -> np.ndarray:
        return np.sum([part.pixel_counts() for part in self.parts], axis=0)

    def _filled(self) -> list[Subset]:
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
        return SiteSample(pixels, np.arange(len(pixels)) // 2, readings)

    def holds(self, places: np.ndarray) -> np.ndarray:
        return np.any([part.holds(places) for part in self.parts], axis=0)

    def thinned(self, most: int, rng: np.random.Generator) -> Subset:
        return JoinedSubset([part.thinned(most // len(self.parts), rng) for part in self.parts])


class JoinedSource(Source):
    """The images share a sensor and a legend, and each has its own `image` number.

    Each is split by itself, so no two may overlap or cut through one stand. No task builds
    this yet: it records no footprint, and the report shows the first image's split.
    """

    unit = "pixels"

    def __init__(self, sources: Sequence[LayerSource]) -> None:
        self.sources = sources
        self.names = [name for source in sources for name in source.names]
        self.legend, self.sensor = sources[0].legend, sources[0].sensor
        self.label_count = sum(source.label_count for source in sources)
        self.labelled_pixels = sum(source.labelled_pixels for source in sources)
        self.label_width = float(np.median([source.label_width for source in sources]))
        self.class_widths = tuple(np.max([s.class_widths for s in sources], axis=0).tolist())

    def split(self, plan: SplitPlan, windows: WindowSpec, rng: np.random.Generator) -> Split:
        splits = [source.split(plan, windows, rng) for source in self.sources]
        joined = partial(_joined, splits)
        # An image that runs out of labels to hold out ends the folds for all.
        folds = zip(*(split.folds for split in splits), strict=False)
        return Split(
            training=JoinedSubset([split.training for split in splits]),
            validation=JoinedSubset([split.validation for split in splits]),
            test=joined("test"),
            rest=joined("rest"),
            whole=joined("whole"),
            method=splits[0].method,
            outlines=splits[0].outlines,
            folds=[
                (JoinedSubset([pair[0] for pair in pairs]), JoinedSubset([p[1] for p in pairs]))
                for pairs in folds
            ],
        )

    def digest(self) -> str:
        digests = "".join(source.digest() for source in self.sources)
        return hashlib.sha256(digests.encode()).hexdigest()


def _joined(splits: Sequence[Split], part: str) -> Subset | None:
    parts = [getattr(split, part) for split in splits]
    return JoinedSubset(parts) if all(parts) else None
