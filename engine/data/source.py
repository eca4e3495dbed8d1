"""What training needs of labelled data, whether it comes as layers or as chips."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import CallunaError, listing
from ..geo.imagery.known_ground import KnownGround
from ..geo.legend import Legend
from ..geo.patch import Patch, reach_of_views
from ..geo.sensor import Sensor

Pixels = tuple[np.ndarray, np.ndarray]  # values [n, bands] and classes [n]
Reading = Callable[[], list[Patch]]  # reads a few windows; ranks share a list of these


class MarkedPatch(NamedTuple):
    """Imagery with some pixels marked in it. It stands for a window around each of those."""

    patch: Patch
    rows: np.ndarray
    columns: np.ndarray
    classes: np.ndarray
    labels: np.ndarray  # which drawn label or chip each pixel lies in
    places: np.ndarray  # [n, 3]: which of the job's images or chips, and the row and column there
    turns: np.ndarray  # the flip or quarter turn that each is to be seen in


MarkedReading = Callable[[], MarkedPatch]


class SiteSample(NamedTuple):
    """An even sample of the imagery, whether it is labelled or not."""

    pixels: np.ndarray  # [n, bands], in runs of adjacent pixels
    groups: np.ndarray  # numbers the runs
    readings: list[MarkedReading]  # none where the sample says nothing of the classes' shares
    squares: list[Patch]  # of one size, each with some data; none of a cube


@dataclass(frozen=True, kw_only=True)
class WindowSpec:
    """The windows that a model learns from, in pixels."""

    side: int
    cell: int  # the side of a map cell
    reach: int  # how far from a pixel the model may look when it maps that pixel
    step: int = 1  # marked patches start and end at multiples of this
    views: bool = False  # rotate, flip and zoom each window as it is drawn
    lattice: int = 0  # take a window at every so many pixels of the labels, instead of a sample

    @property
    def gap(self) -> int:
        """The distance at which a training window and a validation window cannot overlap."""
        drawn = reach_of_views(self.side) if self.views else self.side
        return drawn // 2 + self.reach + 1


class Subset(ABC):
    """One part of a split."""

    @abstractmethod
    def pixel_counts(self) -> np.ndarray:
        """Labelled pixels of each class."""

    @abstractmethod
    def pixels(self, count: int, rng: np.random.Generator) -> Pixels:
        """An even sample of about `count` valid pixels, rare classes included."""

    @abstractmethod
    def readings(
        self, windows: WindowSpec, quotas: np.ndarray, rng: np.random.Generator
    ) -> list[Reading]:
        """Plan the reading of training windows, about `quotas[k]` of class k."""

    @abstractmethod
    def marked_readings(
        self, windows: WindowSpec, quotas: np.ndarray, rng: np.random.Generator
    ) -> list[MarkedReading]:
        """The same for a model that shares work between windows which overlap."""

    @abstractmethod
    def sample_site(self, windows: WindowSpec, rng: np.random.Generator) -> SiteSample:
        """Of the whole image that its labels lie on, or of its own chips."""

    @abstractmethod
    def holds(self, places: np.ndarray) -> np.ndarray:
        """Which of a `MarkedPatch`'s places lie in it, so that its features can serve any fold."""

    @abstractmethod
    def thinned(self, most: int, rng: np.random.Generator) -> Subset:
        """At most this many of its shapes or chips."""


@dataclass(frozen=True, kw_only=True)
class Split:
    training: Subset
    validation: Subset
    test: Subset | None = None
    rest: Subset | None = None  # all but training and test, for the final fit; None for no refit
    whole: Subset | None = None  # training and the rest together
    method: str  # a sentence for the report
    outlines: dict[str, Any]  # for the report's picture: each part's shapes, or its chips by class
    folds: Sequence[tuple[Subset, Subset]] = ()  # further pairs of training and validation
    thin_classes: Sequence[int] = ()  # those whose labels lie in few separate places
    # For each of several images: folds that learn from the others, and are scored on it.
    left_out: Mapping[str, Sequence[tuple[Subset, Subset]]] = field(default_factory=dict)

    @property
    def all_folds(self) -> list[tuple[Subset, Subset]]:
        return [(self.training, self.validation), *self.folds]


@dataclass(frozen=True, kw_only=True)
class SplitPlan:
    kind: str  # "spatial" or "random"
    train_share: float
    folds: int = 1  # only layers that are split spatially get more than one


class Source(ABC):
    """All the labelled data of a job."""

    legend: Legend
    sensor: Sensor
    names: list[str]  # of its files, without their folders
    unit: str  # what the figures count
    label_width: float  # in pixels
    class_widths: tuple[float, ...]  # the same for each class
    label_count: int
    labelled_pixels: float
    chip_size: int | None = None
    files: Sequence[str] = ()  # all that GDAL reads for its rasters, such as the parts of a VRT

    @abstractmethod
    def split(self, plan: SplitPlan, windows: WindowSpec, rng: np.random.Generator) -> Split: ...

    @abstractmethod
    def digest(self) -> str:
        """Changes when the labels do."""

    def known_ground(self) -> list[KnownGround]:
        """How its imagery looks, to match a later flight's light to. Call it before any reading."""
        return []

    def footprint(self, split: Split) -> dict[str, Any] | None:
        """Where the learnt labels lie, so that an assessment can notice them."""
        return None

    def require_two_classes(self, path: Path | str | None) -> None:
        if len(self.legend) < 2:
            raise CallunaError(
                f"{path} has only the class {listing(self.legend.names)}. Unlabelled ground is not "
                "a class: also label what it should be told apart from."
            )
