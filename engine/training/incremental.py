"""Give the model that Train would, again and again as the labels change, without validation.

Features depend on no label, so only those of new marks are computed.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import shapely
import torch

from ..data.layers import LayerSource, LayerSubset, layer_source
from ..data.marking import neighbourhoods, reading_side
from ..data.marks import Marks, choose_marks
from ..data.source import WindowSpec
from ..errors import CallunaError, listing
from ..geo.imagery.stack import Stack
from ..geo.labels.files import Drawn
from ..models.dissimilarity import DissimilarityIndex
from ..models.fast.cached import Samples
from ..models.fast.features import as_rows
from ..models.fast.model import FastPredictor
from ..models.fast.training import FastTrainer
from ..models.trainer import JobSummary
from ..runtime.cache import Cache
from ..runtime.device import find_device
from ..runtime.distributed import DistributedContext
from .steps import Steps

_MARK_BYTES = 120_000_000  # the marks of three fits or more
_KEPT_SCALES = 2  # the first labels often tip the choice back and forth
_SHAPE_BYTES = 30_000_000


class Learnt(NamedTuple):
    source: LayerSource
    trainer: FastTrainer
    dissimilarity: DissimilarityIndex
    samples: Samples

    @property
    def predictor(self) -> FastPredictor:
        return self.trainer.predictor


@dataclass(frozen=True)
class _Scale:
    """What is kept for as long as the labels call for the same features."""

    trainer: FastTrainer  # only its drift, its preprocessor and its extractor count
    site: Samples
    marks: Cache[tuple[int, int, bool], np.ndarray | None]  # None where there is no data


class IncrementalLearner:
    def __init__(self, stack: Stack, weights: Path | None = None, seed: int = 0) -> None:
        self.stack, self.weights = stack, weights
        self.steps = Steps(DistributedContext(find_device()), seed)
        self._on_data: Cache[bytes, bool] = Cache(_SHAPE_BYTES)
        self._scales: dict[object, _Scale] = {}  # the one in use is last

    def source_of(self, drawn: Drawn) -> LayerSource:
        source = layer_source(self.stack, drawn, probe=self.on_data)
        source.require_two_classes(drawn.path)
        return source

    def on_data(self, subset: LayerSubset) -> np.ndarray:
        keys = shapely.to_wkb(subset.labels.shapes)
        is_new = np.array([key not in self._on_data for key in keys], bool)
        seen = np.zeros(len(keys), bool)
        seen[~is_new] = [self._on_data[key] for key in keys[~is_new]]
        if is_new.any():
            seen[is_new] = replace(subset, labels=subset.labels[is_new]).on_data()
        for key, found in zip(keys[is_new], seen[is_new].tolist(), strict=True):
            self._on_data.put(key, found, len(key))
        return seen

    def learn(self, source: LayerSource) -> Learnt:
        trainer = self.untrained(source)
        quotas = trainer.quotas(trainer.recipe(source.labelled_pixels))
        marks = choose_marks(source.labels, quotas, self.steps.marks_rng())
        samples = self.samples(trainer, source, marks)
        missing = np.setdiff1d(np.arange(len(source.legend)), samples.classes)
        if len(missing):
            raise CallunaError(
                f"There is nothing to learn {listing([source.legend.names[k] for k in missing])} "
                "from: its labels lie where the imagery has no data. Move or remove them."
            )
        fit = self.steps.fit(trainer, samples, self.site, source.labelled_pixels)
        return Learnt(source, trainer, fit.dissimilarity, samples)

    @property
    def _scale(self) -> _Scale:
        return next(reversed(self._scales.values()))

    @property
    def site(self) -> Samples:
        """Features at an even sample of the site, of the kind that `untrained` last gave."""
        return self._scale.site

    def untrained(self, source: LayerSource) -> FastTrainer:
        """Trainers that compute the same features share one preprocessor and one extractor."""
        trainer = new_trainer(source)
        predictor, windows = trainer.predictor, windows_of(trainer)
        key = replace(predictor.config, common_contexts=0, passes=0), windows
        if key in self._scales:
            self._scales[key] = self._scales.pop(key)
        else:
            trainer.load_pretrained(self.weights)
            predictor.to(self.steps.context.device)
            site = self.steps.sample_site(trainer, source.subset(source.labels), windows)
            self._scales[key] = _Scale(trainer, cast(Samples, site), Cache(_MARK_BYTES))
            self._scales = dict(list(self._scales.items())[-_KEPT_SCALES:])
        first = self._scale.trainer
        trainer.drift, predictor.preprocessor = first.drift, first.predictor.preprocessor
        predictor.network.extractor = first.predictor.network.extractor
        predictor.to(self.steps.context.device)
        return trainer

    def samples(self, trainer: FastTrainer, source: LayerSource, marks: Marks) -> Samples:
        """At the marks that have data, in Train's order. `untrained` last gave the trainer."""
        labels, windows, kept = source.labels, windows_of(trainer), self._scale.marks
        tiles = neighbourhoods(marks, reading_side(self.stack.channels, windows.side))
        marks = marks.select(np.concatenate([np.empty(0, int), *tiles]))
        columns = (marks.rows, marks.columns, marks.turned)
        keys = list(zip(*(column.tolist() for column in columns), strict=True))
        rows = {key: kept[key] for key in keys if key in kept}
        new = marks.select(np.array([key not in rows for key in keys], bool))
        # With a label for each mark, the samples say which marks had data.
        numbered = np.arange(len(new.rows))
        readings = source.subset(labels).readings_of(new, windows, numbered)
        found = self.steps.read(trainer, readings, "Reading the labels")
        values: list[np.ndarray | None] = [None] * len(numbered)
        if found is not None:
            for number, row in zip(found.labels, as_rows(found.features.layers), strict=True):
                values[number] = row.numpy().copy()
        for key, value in zip([key for key in keys if key not in rows], values, strict=True):
            rows[key] = value
            kept.put(key, value, 0 if value is None else value.nbytes)
        marks = marks.select(np.array([rows[key] is not None for key in keys], bool))
        width = sum(layers.shape[1] for layers in self.site.features.layers)
        table = np.array([row for key in keys if (row := rows[key]) is not None], np.float32)
        return Samples(
            features=self.site.features.with_rows(torch.from_numpy(table.reshape(-1, width))),
            classes=labels.classes[marks.owners],
            labels=labels.origins[marks.owners],
            places=np.column_stack([np.zeros_like(marks.rows), marks.rows, marks.columns]),
        )


def new_trainer(source: LayerSource) -> FastTrainer:
    summary = JobSummary(source.sensor, source.label_width, source.class_widths)
    return FastTrainer(summary, len(source.legend))


def windows_of(trainer: FastTrainer) -> WindowSpec:
    return trainer.window_spec(trainer.recipe(0))
