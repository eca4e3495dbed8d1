"""Training data from a raster stack and labels drawn on it."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import shapely

from ..errors import CallunaError, listing
from ..geo.imagery.known_ground import KnownGround
from ..geo.imagery.stack import Stack
from ..geo.labels.files import Drawn, place
from ..geo.labels.footprint import footprint
from ..geo.labels.points import with_gps_error
from ..geo.labels.shapes import Labels, subtract
from ..geo.legend import Legend
from ..geo.patch import Patch, random_view, reach_of_views, window_at
from ..runtime import progress
from . import sampling, splits
from .marking import around, neighbourhoods, reading_side, readings_of, sample_site
from .marks import Marks, choose_marks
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

FEWEST_PLACES = 3  # for a figure of a class that says much
_POINT_METRES = 1.8  # the stand that a labelled point is taken to speak for: a Vust chip
_POINT_PIXELS = 80  # the same where the pixel size is unknown
_POINT_CLASS_WIDTH = 8  # pixels
_FEWEST_PIXELS_PER_CLASS = 20
_WIDTH_PER_THICKNESS = 3  # a square has 2, so the rule spares a compact shape with a ragged edge
# These bound only time and memory.
_PROBES, _PROBES_PER_LABEL = 20_000, (2, 40)
_MOST_CLUSTERED = 1000
_WINDOWS_PER_READING = 256
_WINDOW_VALUES_PER_READING = 48_000_000


@dataclass(frozen=True)
class LayerSubset(Subset):
    stack: Stack
    labels: Labels
    class_count: int
    image: int = 0  # which of the job's images the stack is

    def pixel_counts(self) -> np.ndarray:
        return self.labels.areas(self.class_count)

    def pixels(self, count: int, rng: np.random.Generator) -> Pixels:
        areas = self.pixel_counts()
        if areas.sum() <= count:
            centres = sampling.lattice(self.labels, 1)
        else:
            by_area = count * areas / areas.sum()
            fewest = np.minimum(areas, _FEWEST_PIXELS_PER_CLASS)
            quotas = np.maximum(by_area, fewest)
            centres = sampling.scatter(self.labels, quotas, rng)
        values, classes = [np.empty((0, self.stack.channels), np.float32)], [np.empty(0, int)]
        for near in self._neighbourhoods(centres, count):
            box = around(near, 1)
            patch = self.stack.read(box)
            rows, columns = near.rows - box.top, near.columns - box.left
            valid = patch.valid[rows, columns]
            values.append(patch.pixels[:, rows[valid], columns[valid]].T)
            classes.append(self.labels.classes[near.owners[valid]])
        return np.concatenate(values), np.concatenate(classes)

    def readings(
        self, windows: WindowSpec, quotas: np.ndarray, rng: np.random.Generator
    ) -> list[Reading]:
        if windows.lattice:
            centres = sampling.lattice(self.labels, windows.lattice)
        elif not windows.views and self.pixel_counts().sum() <= quotas.sum():
            centres = sampling.lattice(self.labels, 1)
        else:
            centres = sampling.scatter(self.labels, quotas, rng)
            centres = centres if windows.views else sampling.distinct(centres)
        return self.readings_at(centres, windows.side, rng if windows.views else None)

    def marked_readings(
        self, windows: WindowSpec, quotas: np.ndarray, rng: np.random.Generator
    ) -> list[MarkedReading]:
        marks = choose_marks(self.labels, quotas, rng)
        return self.readings_of(marks, windows, self.labels.origins[marks.owners])

    def readings_of(
        self, marks: Marks, windows: WindowSpec, labels: np.ndarray
    ) -> list[MarkedReading]:
        classes = self.labels.classes[marks.owners]
        return readings_of(self.stack, self.image, marks, windows, classes, labels)

    def sample_site(self, windows: WindowSpec, rng: np.random.Generator) -> SiteSample:
        return sample_site(self.stack, self.image, windows, rng)

    def holds(self, places: np.ndarray) -> np.ndarray:
        images, rows, columns = places.T
        inside = self.labels.tree.query(shapely.points(columns + 0.5, rows + 0.5), "intersects")[0]
        return np.isin(np.arange(len(places)), inside) & (images == self.image)

    def on_data(self) -> np.ndarray:
        """For each shape, whether a few probes find any data under it."""
        labels = self.labels
        each = int(np.clip(_PROBES // len(labels), *_PROBES_PER_LABEL))
        owners = np.repeat(np.arange(len(labels)), each)
        probes = sampling.within(labels, owners, np.random.default_rng(0))
        seen = np.zeros(len(labels), bool)
        for near in self._neighbourhoods(probes, len(owners)):
            if not seen[near.owners].all():
                box = around(near, 1)
                valid = self.stack.read(box).valid[near.rows - box.top, near.columns - box.left]
                seen[near.owners[valid]] = True
        return seen

    def thinned(self, most: int, rng: np.random.Generator) -> LayerSubset:
        return replace(self, labels=self.labels[np.sort(rng.permutation(len(self.labels))[:most])])

    def readings_at(
        self, centres: sampling.Centres, size: int, rng: np.random.Generator | None
    ) -> list[Reading]:
        """With `rng`, each window is a random view."""
        fitting = _WINDOW_VALUES_PER_READING // (self.stack.channels * size**2)
        return [
            partial(self._read, near, size, None if rng is None else rng.spawn(1)[0])
            for near in self._neighbourhoods(centres, min(_WINDOWS_PER_READING, fitting + 1))
        ]

    def _neighbourhoods(self, centres: sampling.Centres, most: int) -> list[sampling.Centres]:
        groups = neighbourhoods(centres, reading_side(self.stack.channels))
        batches = [near[at : at + most] for near in groups for at in range(0, len(near), most)]
        return [sampling.Centres(*(column[batch] for column in centres)) for batch in batches]

    def _read(
        self, centres: sampling.Centres, size: int, rng: np.random.Generator | None
    ) -> list[Patch]:
        side = size if rng is None else reach_of_views(size)
        box = around(centres, side)
        patch = replace(self.stack.read(box), classes=self.labels.paint(box))
        windows = []
        for row, column, owner in zip(*(part.tolist() for part in centres), strict=True):
            if patch.valid[row - box.top, column - box.left]:
                window = patch.crop(window_at(row, column, side).within(box))
                window = replace(window, label=int(self.labels.classes[owner]))
                window = window if rng is None else random_view(window, size, rng)
                windows.append(window)
        return windows


class LayerSource(Source):
    unit = "pixels"

    def __init__(self, stack: Stack, labels: Labels, legend: Legend, gps_remark: str = "") -> None:
        self.gps_remark = gps_remark
        self.stack, self.labels, self.legend = stack, labels, legend
        self.sensor = stack.sensor
        self.names, self.files = stack.names, stack.files
        self.label_count = len(np.unique(labels.origins))
        self.labelled_pixels = float(shapely.area(labels.shapes).sum())
        widths = _widths(labels.shapes)
        size = self.sensor.pixel_size
        point_width = _POINT_METRES / max(size) if size else _POINT_PIXELS
        self.label_width = float(np.median(np.where(widths <= 1, point_width, widths)))
        # A point says nothing of its stand's size, so it gets fine cells, and validation decides.
        widths = np.where(widths <= 1, min(point_width, _POINT_CLASS_WIDTH), widths)
        # Nor does a suggested square, unless its class has no other label.
        has_drawn = np.bincount(labels.classes, labels.independent, len(legend)) > 0
        telling = labels.independent | ~has_drawn[labels.classes]
        of_classes = (widths[telling & (labels.classes == k)] for k in range(len(legend)))
        self.class_widths = tuple(float(np.median(own)) if len(own) else 0.0 for own in of_classes)

    def subset(self, labels: Labels) -> LayerSubset:
        return LayerSubset(self.stack, labels, len(self.legend))

    def known_ground(self) -> list[KnownGround]:
        return list(filter(None, [KnownGround.of(self.stack)]))

    def split(self, plan: SplitPlan, windows: WindowSpec, rng: np.random.Generator) -> Split:
        if plan.kind == "random":
            return self._split_randomly(windows.cell, plan.train_share, rng)
        labels = self.labels
        first = splits.first_fold(labels, len(self.legend), plan, windows.gap, rng)
        training, validation, gap = first
        pairs = training.tree.query(labels.shapes, "intersects")
        rest = labels.reshaped(subtract(labels.shapes, training.shapes, pairs))
        further = splits.further_folds(labels, validation, len(self.legend), plan, gap, rng)
        folds = [(self.subset(fold.training), self.subset(fold.validation)) for fold in further]
        outlines = {
            "Left out as a gap": rest.shapes,
            "Training": training.shapes,
            "Validation": validation.shapes,
        }
        return Split(
            training=self.subset(training),
            validation=self.subset(validation),
            rest=self.subset(rest),
            whole=self.subset(labels),
            method=self._spatial_method([first, *further], windows.gap),
            outlines=outlines,
            folds=folds,
            thin_classes=list(self.thin_classes(windows.gap)),
        )

    def thin_classes(self, gap: int) -> dict[int, int]:
        """Those with labels that may validate in too few separate places, and in how many."""
        places = {}
        for k in range(len(self.legend)):
            own = self.labels[(self.labels.classes == k) & self.labels.independent]
            # An even choice of many labels lies in as many places.
            own = own[np.arange(0, len(own), 1 + len(own) // _MOST_CLUSTERED)]
            places[k] = len(np.unique(splits.clusters(own, gap))) if len(own) else 0
        return {k: count for k, count in places.items() if count < FEWEST_PLACES}

    def _spatial_method(self, folds: list[splits.Fold], full_gap: int) -> str:
        folds = [fold for fold in folds if len(fold.validation)]
        if not folds:
            return "No label could be held out far enough from the others."
        gap = folds[0].gap
        method = (
            f"Whole polygons, or blocks of them, were held out at least {self.distance(gap)} from "
            "any training label"
        )
        if gap == full_gap:
            method += ", so that no training window touches a validation window."
        else:
            caveat = (
                "The labels leave no room for a gap that keeps all windows apart, so the "
                "validation figures may be optimistic."
            )
            progress.warn(f"{caveat} Spread the labels over the site if you can.")
            method += f". {caveat}"
        if len(folds) > 1:
            method += (
                f" This was done {len(folds)} times with different polygons, refitting the "
                "classifier each time, and the results were pooled."
            )
        if crowded := [fold for fold in folds if fold.gap < gap]:
            classes = np.unique(np.concatenate([fold.validation.classes for fold in crowded]))
            method += (
                f" The labels of {listing([self.legend.names[k] for k in classes])} lie close "
                f"together, so their gap was as little as {self.distance(crowded[-1].gap)}, and "
                "their figures may be optimistic."
            )
        if self.gps_remark:
            method += (
                f" {self.gps_remark} A disc may cover other classes, so the figures tend to "
                "understate the map's accuracy."
            )
        return method

    def distance(self, pixels: int) -> str:
        size = self.sensor.pixel_size
        return f"{pixels * min(size):.3g} m" if size else f"{pixels} pixels"

    def _split_randomly(self, cell: int, train_share: float, rng: np.random.Generator) -> Split:
        cells = splits.as_cells(self.labels, cell)
        training, validation, test = splits.split_items(cells.classes, train_share, rng)
        validation, test = (held[cells.independent[held]] for held in (validation, test))
        parts = {"Training": cells[training], "Validation": cells[validation], "Test": cells[test]}
        return Split(
            training=self.subset(parts["Training"]),
            validation=self.subset(parts["Validation"]),
            test=self.subset(parts["Test"]),
            method="Labelled cells were split at random, as papers do. Held-out cells lie beside "
            "training cells, so these figures overstate the accuracy on unseen ground.",
            outlines={name: part.shapes for name, part in parts.items()},
        )

    def digest(self) -> str:
        shapes = b"".join(shapely.to_wkb(self.labels.shapes))
        columns = np.stack([self.labels.classes, self.labels.origins, self.labels.independent])
        return hashlib.sha256(shapes + columns.tobytes()).hexdigest()

    def footprint(self, split: Split) -> dict[str, Any] | None:
        learnt = self.labels.shapes if split.rest else split.outlines["Training"]
        return footprint(learnt, self.stack.grid)


def source_of_present_classes(stack: Stack, labels: Labels, legend: Legend) -> LayerSource:
    """For advice on labels, which a class that has none left should not prevent."""
    present, classes = np.unique(labels.classes, return_inverse=True)
    legend = Legend.of([legend.entries[k] for k in present])
    return LayerSource(stack, replace(labels, classes=classes), legend)


def _widths(shapes: np.ndarray) -> np.ndarray:
    """The side of a square of the same area, but less for a long stroke of the brush."""
    areas = shapely.area(shapes)
    thickness = 2 * areas / shapely.length(shapes)  # exact for a long strip
    return np.minimum(np.sqrt(areas), _WIDTH_PER_THICKNESS * thickness)


def layer_source(
    stack: Stack,
    drawn: Drawn,
    point_error: float | None = None,
    probe: Callable[[LayerSubset], np.ndarray] = LayerSubset.on_data,
) -> LayerSource:
    """Place the labels on the imagery, and leave out those that lie where it has no data."""
    labels, legend = place(drawn, stack.grid, stack.main.path)
    labels, remark = with_gps_error(labels, drawn, stack.grid, point_error)
    on_data = labels[probe(LayerSubset(stack, labels, len(legend)))]
    lost = list(compress(legend.names, on_data.areas(len(legend)) == 0))
    if lost:
        raise CallunaError(
            f"In {drawn.path}, all labels of {listing(lost)} lie where the imagery has no data. "
            "Move or remove them."
        )
    if len(on_data) < len(labels):
        progress.warn(
            f"{len(labels) - len(on_data)} labels lie where the imagery has no data, and are left "
            "out."
        )
    return LayerSource(stack, on_data, legend, gps_remark=remark)
