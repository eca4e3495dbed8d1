"""How a model is trained: its size, recipe, targets and augmentation. Mapping needs none of it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..data.source import WindowSpec
from ..geo.patch import Patch
from ..geo.sensor import Sensor
from .predictor import Predictor
from .preprocessor import Inputs


@dataclass(frozen=True)
class JobSummary:
    """What is known of the data, and what the user chose, when a model is configured."""

    sensor: Sensor
    label_width: float  # a typical label's width in pixels
    class_widths: tuple[float, ...] = ()  # the same for each class
    labelled_pixels: float = 0
    paper: bool = False
    window: int | None = None
    backbone: str | None = None
    graph: str | None = None
    without: tuple[str, ...] = ()


class Fitting(StrEnum):
    """Where a model's knowledge of the classes comes from, and so what each fold must repeat."""

    # From any of its parts. Each fold is trained from the start.
    GRADIENTS = "gradients"
    # From small classifiers on frozen features. The features are computed once, without the
    # classes, and each fold fits the classifiers anew.
    CACHED = "cached"


@dataclass(frozen=True, kw_only=True)
class Recipe:
    fitting: Fitting = Fitting.GRADIENTS
    folds: int = 1  # of the spatial validation
    epochs: int = 0
    batch_size: int = 0
    learning_rate: float = 0.0
    weight_decay: float = 0.0
    longer: tuple[int, ...] = ()  # more epochs to try in turn, while validation gains from them
    windows: int = 0  # how many to draw from the labels, unless `lattice` is set
    lattice: int = 0  # take a window at every so many pixels of the labels instead
    views: bool = False  # rotate, flip and zoom each window as it is drawn
    plain_adam: bool = False  # a constant rate and coupled decay, instead of AdamW on a cosine
    balance: float = 0.0  # 1 gives each class the same weight in the loss, 0 each label
    smoothing: float = 0.0  # of the targets
    keep_lowest_loss: bool = False  # keep the epoch with the lowest training loss, not the last
    refit_inputs: bool = False  # the final fit refits the preprocessor and encodes all again

    def __post_init__(self) -> None:
        if not (self.windows or self.lattice):
            raise ValueError("A recipe needs `windows` or `lattice`, or it draws no windows.")


class Example(NamedTuple):
    """A labelled window, encoded once and cached."""

    inputs: Inputs
    target: np.ndarray  # [rows, columns] of class indexes or UNKNOWN; 1 x 1 for a whole window
    label: int  # the class that it was drawn for


class Trainer(ABC):
    """Holds a predictor while it learns."""

    predictor_type: ClassVar[type[Predictor]]
    options: ClassVar[tuple[str, ...]] = ()  # which of the summary's choices it honours
    parts: ClassVar[tuple[str, ...]] = ()  # what `--without` may name
    predictor: Predictor

    def __init__(self, summary: JobSummary, class_count: int) -> None:
        self.predictor = self.predictor_type(self.configure(summary), summary.sensor, class_count)

    @abstractmethod
    def configure(self, summary: JobSummary) -> Any:
        """The predictor's config for this job."""

    @abstractmethod
    def recipe(self, labelled_pixels: float) -> Recipe: ...

    def window_spec(self, recipe: Recipe) -> WindowSpec:
        layout = self.predictor.layout
        return WindowSpec(
            side=layout.sample,
            cell=layout.cell,
            reach=layout.halo + layout.step,
            views=recipe.views,
            lattice=recipe.lattice,
        )

    def load_pretrained(self, folder: Path | None) -> None:  # noqa: B027
        """Fetch whatever weights training starts from."""

    def examples(self, windows: Sequence[Patch]) -> list[Example]:
        encoded = self.predictor.preprocessor.encode(windows)
        return [
            Example(inputs, self.target_of(window), window.label)
            for inputs, window in zip(encoded, windows, strict=True)
        ]

    def target_of(self, window: Patch) -> np.ndarray:
        return np.full((1, 1), window.label, np.int16)

    def fit_closed_form(self, examples: Sequence[Example]) -> None:  # noqa: B027
        """Fit what needs no gradients, such as a discriminant, replacing any earlier fit."""

    def plan_augmentation(self, examples: Sequence[Example], epochs: int) -> None:  # noqa: B027
        """Called before each fit by gradients."""

    def augment(
        self, example: Example, pool: Sequence[Example], rng: np.random.Generator
    ) -> Example:
        """A new form of `example` for one step. It may borrow from others in `pool`."""
        return example
