"""Training data from chips: small images of one class each."""

import hashlib
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..errors import CallunaError
from ..geo.imagery.raster import Raster
from ..geo.imagery.stack import Stack
from ..geo.legend import make_legend
from ..geo.patch import TURNS, UNKNOWN, Patch, random_view
from ..runtime import progress
from ..tasks.names import SUGGESTED
from . import splits
from .chip_files import ChipList, read_chip
from .marking import adjacent_pairs
from .source import (
    MarkedPatch,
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

# These bound only time and memory.
_CHIPS_PER_READING, _VIEWS_COSTING_A_CHIP = 64, 4
_CHIPS_FOR_PIXELS, _CHIPS_FOR_SIZE = 400, 25
_PAIRS = 200  # of adjacent pixels from a chip
_FEWEST_PLACES = 2  # in a chip that is read
_FEWEST_VIEWS, _MOST_VIEWS = 0.5, 20  # of a chip, on average; set by hand


class ChipSource(Source):
    unit = "chips"

    def __init__(self, chips: ChipList, pixel_size: float | None) -> None:
        self.chips, self.names = chips, [chips.folder.name]
        self.legend = make_legend(chips.names, chips.folder)
        index = {name: self.legend.index_of(name) for name in set(chips.names)}
        self.classes = np.array([index[name] for name in chips.names])
        self.groups = np.arange(len(chips.paths)) if chips.groups is None else chips.groups
        first = Raster(chips.paths[0])
        self.sensor = Stack(first, []).sensor
        first.close()
        if pixel_size:
            self.sensor = replace(self.sensor, pixel_size=(pixel_size, pixel_size))
        some = np.linspace(0, len(chips.paths) - 1, _CHIPS_FOR_SIZE, dtype=int)
        self.chip_size = int(np.median([max(self.read(at).valid.shape) for at in some]))
        self.label_width, self.label_count = self.chip_size, len(chips.paths)
        self.labelled_pixels = self.label_count * self.chip_size**2
        self.class_widths = (self.chip_size,) * len(self.legend)

    def digest(self) -> str:
        chips = self.chips
        names = [path.relative_to(chips.folder).as_posix() for path in chips.paths]
        listed = names, self.classes.tolist(), self.groups.tolist(), chips.splits.tolist()
        return hashlib.sha256(repr(listed).encode()).hexdigest()

    def read(self, index: int) -> Patch:
        patch = read_chip(self.chips.paths[index])
        if len(patch.pixels) != self.sensor.bands:
            raise CallunaError(
                f"{self.chips.paths[index]} has {len(patch.pixels)} bands, but "
                f"{self.chips.paths[0]} has {self.sensor.bands}. Use chips from one sensor."
            )
        label = int(self.classes[index])
        return replace(
            patch, classes=np.where(patch.valid, label, UNKNOWN).astype(np.int16), label=label
        )

    def split(self, plan: SplitPlan, windows: WindowSpec, rng: np.random.Generator) -> Split:
        is_test = np.isin(self.groups, self.groups[self.chips.splits == "test"])
        others = np.flatnonzero(~is_test)
        if plan.kind == "random":
            parts = splits.split_items(self.classes[others], plan.train_share, rng)
            training, validation, test = (others[part] for part in parts)
            if is_test.any():  # the table's own test chips stand, so all held-out ones validate
                validation, test = np.append(validation, test), np.flatnonzero(is_test)
            method = (
                "Chips were split at random, as papers do. Where chips overlap or show the same "
                "stand, these figures overstate the accuracy on unseen ground."
            )
            return self._split(training, validation, test, method, refit=False)
        method = "Whole groups of chips were held out, so no group is on both sides."
        if self.chips.groups is None:
            method = (
                "The chips came without groups, so they were held out one by one. Where chips "
                "overlap or show the same stand, these figures overstate the accuracy on unseen "
                "ground; a table of groups prevents that."
            )
            progress.warn(method)
        held = splits.split_groups(
            self.classes[others], self.groups[others], 1 - plan.train_share, rng
        )
        return self._split(others[~held], others[held], np.flatnonzero(is_test), method, refit=True)

    def _split(
        self,
        training: np.ndarray,
        validation: np.ndarray,
        test: np.ndarray,
        method: str,
        *,
        refit: bool,
    ) -> Split:
        may_validate = self.chips.splits != SUGGESTED
        rest = ChipSubset(self, validation) if refit else None
        whole = ChipSubset(self, np.append(training, validation)) if refit else None
        validation, test = validation[may_validate[validation]], test[may_validate[test]]
        parts = {"Training": training, "Validation": validation, "Test": test}
        classes = len(self.legend)
        return Split(
            training=ChipSubset(self, training),
            validation=ChipSubset(self, validation),
            test=ChipSubset(self, test) if len(test) else None,
            rest=rest,
            whole=whole,
            method=method,
            outlines={
                name: np.bincount(self.classes[chips], minlength=classes)
                for name, chips in parts.items()
                if len(chips)
            },
        )


@dataclass(frozen=True)
class ChipSubset(Subset):
    source: ChipSource
    members: np.ndarray

    def pixel_counts(self) -> np.ndarray:
        counts = np.bincount(self.source.classes[self.members], minlength=len(self.source.legend))
        return counts * self.source.label_width**2

    def pixels(self, count: int, rng: np.random.Generator) -> Pixels:
        classes = self.source.classes
        one_of_each = self.members[np.unique(classes[self.members], return_index=True)[1]]
        chosen = np.union1d(rng.permutation(self.members)[:_CHIPS_FOR_PIXELS], one_of_each)
        values = []
        for index in chosen:
            patch = self.source.read(index)
            valid = patch.pixels[:, patch.valid].T
            values.append(valid[rng.permutation(len(valid))[: count // len(chosen) + 1]])
        return np.concatenate(values), np.repeat(classes[chosen], list(map(len, values)))

    def readings(
        self, windows: WindowSpec, quotas: np.ndarray, rng: np.random.Generator
    ) -> list[Reading]:
        """Each chip is read once as it is, and again as views until its class has its quota."""
        classes = self.source.classes[self.members]
        views = np.zeros(len(classes), int)
        if windows.views:
            windows_each = quotas[classes] / np.bincount(classes)[classes]
            wanted = np.clip(windows_each - 1, _FEWEST_VIEWS, _MOST_VIEWS)
            views = (wanted + rng.random(len(classes))).astype(int)
        cost = 1 + views.max(initial=0) // _VIEWS_COSTING_A_CHIP
        return [
            partial(self._read, self.members[part], views[part], windows.side, rng.spawn(1)[0])
            for part in _slices(len(classes), max(1, _CHIPS_PER_READING // cost))
        ]

    def marked_readings(
        self, windows: WindowSpec, quotas: np.ndarray, rng: np.random.Generator
    ) -> list[MarkedReading]:
        classes = self.source.classes[self.members]
        readings: list[MarkedReading] = []
        for k in np.unique(classes):
            chips = rng.permutation(self.members[classes == k])
            chips = chips[: int(quotas[k] // _FEWEST_PLACES) + 1].tolist()
            each = max(round(quotas[k] / len(chips)), 1)
            readings += [partial(self._read_marked, at, each, rng.spawn(1)[0]) for at in chips]
        return readings

    def _read_marked(self, index: int, count: int, rng: np.random.Generator) -> MarkedPatch:
        chip = self.source.read(index)
        valid = np.argwhere(chip.valid)
        rows, columns = rng.choice(valid, count if len(valid) else 0).reshape(-1, 2).T
        classes, groups, images = (
            np.full(len(rows), fact) for fact in (chip.label, self.source.groups[index], index)
        )
        places = np.column_stack([images, rows, columns])
        turns = np.arange(len(rows)) % 2 * rng.integers(1, TURNS)
        return MarkedPatch(chip, rows, columns, classes, groups, places, turns)

    def sample_site(self, windows: WindowSpec, rng: np.random.Generator) -> SiteSample:
        """How many chips a class has says nothing of its share of the ground."""
        chosen = rng.permutation(self.members)[:_CHIPS_FOR_SIZE].tolist()
        chips = [self.source.read(index) for index in chosen]
        pixels = np.concatenate([adjacent_pairs(c.pixels, c.valid, _PAIRS, rng) for c in chips])
        squares = [chip.centre(windows.side // 2) for chip in chips]
        squares = [one for one in squares if one.valid.any() and not self.source.sensor.is_cube]
        return SiteSample(pixels, np.arange(len(pixels)) // 2, [], squares)

    def holds(self, places: np.ndarray) -> np.ndarray:
        return np.isin(places[:, 0], self.members)

    def thinned(self, most: int, rng: np.random.Generator) -> Subset:
        return replace(self, members=rng.permutation(self.members)[:most])

    def _read(
        self, members: np.ndarray, views: np.ndarray, size: int, rng: np.random.Generator
    ) -> list[Patch]:
        windows = []
        for index, count in zip(members.tolist(), views, strict=True):
            chip = self.source.read(index)
            if chip.valid.any():
                windows.append(chip.centre(size))
                windows += [random_view(chip, size, rng) for _ in range(count)]
        return windows


def _slices(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]
