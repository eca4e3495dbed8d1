"""How a model on the frozen trunk learns: features are computed once, and each fit reads those."""

import operator
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...data.source import MarkedPatch, WindowSpec
from ...geo.patch import Patch, turned, turned_places
from ..layers.weights import pretrained_weights
from ..trainer import Fitting, JobSummary, Recipe, Trainer
from .dense import DensePredictor
from .drift import measure_drift, softened, with_drift
from .features import Features, as_rows
from .scales import WEIGHTS
from .solvers import fit_regression

_FOLDS = 5
# More places gained nothing, and the live map waits for each.
_PLACES, _PLACES_PER_CLASS, _PLACES_PER_PIXEL = (3000, 6000), (100, 600), 2
# A covariance is shrunk by this, divided by the windows that the labels could hold side by side.
_SHRINKAGE, LEAST_SHRINKAGE = 3.0, 0.003
_DRIFT_SQUARES = 96
_BATCHED_PIXELS = 200**2  # sets only the speed


class Samples(NamedTuple):
    """Features at places. They serve every fit."""

    features: Features
    classes: np.ndarray
    labels: np.ndarray  # which label each place lies in
    places: np.ndarray  # [count, 3]: image, row and column

    def select(self, chosen: np.ndarray) -> Samples:
        features = self.features.select(torch.from_numpy(chosen))
        return Samples(features, self.classes[chosen], self.labels[chosen], self.places[chosen])

    def balanced_classes(self) -> tuple[Tensor, Tensor]:
        """Each place's class, and weights that give every class the same part of 1."""
        classes = torch.from_numpy(self.classes).long()
        counts = torch.bincount(classes)
        return classes, 1 / (counts[classes] * len(counts))

    @classmethod
    def join(cls, parts: Sequence[Samples]) -> Samples:
        features, *columns = zip(*parts, strict=True)
        return cls(Features.join(features), *map(np.concatenate, columns))


class _View(NamedTuple):
    patch: Patch
    places: np.ndarray  # as `Features.at` takes them
    marks: np.ndarray  # their positions among all the marks


class CachedTrainer(Trainer):
    predictor: DensePredictor

    def __init__(self, summary: JobSummary, class_count: int) -> None:
        self.class_widths = np.array(summary.class_widths or class_count * [summary.label_width])
        self.drift: Tensor | None = None
        super().__init__(summary, class_count)

    @abstractmethod
    def classifiers(
        self, labelled: Samples, pixels: float, rng: np.random.Generator
    ) -> list[Callable[[], None]]:
        """The fits of its classifiers, which must not depend on each other."""

    def recipe(self, labelled_pixels: float) -> Recipe:
        fewest, enough = (each * self.predictor.class_count for each in _PLACES_PER_CLASS)
        useful = _PLACES[1] if self.predictor.sensor.is_cube else np.clip(enough, *_PLACES)
        places = max(int(min(useful, _PLACES_PER_PIXEL * labelled_pixels)), fewest)
        return Recipe(fitting=Fitting.CACHED, folds=_FOLDS, windows=places)

    def quotas(self, recipe: Recipe) -> np.ndarray:
        """How many places to draw of each class."""
        return np.full(self.predictor.class_count, recipe.windows / self.predictor.class_count)

    def window_spec(self, recipe: Recipe) -> WindowSpec:
        layout = self.predictor.full_layout
        # What lies in the outer half of a halo hardly changes the features at a place.
        margin = max(layout.halo // 2, layout.step)
        # A place among others is read with its whole halo, so the gap must hold two.
        reach = 2 * layout.halo - margin
        return WindowSpec(side=2 * margin, cell=layout.cell, reach=reach, step=layout.step)

    def load_pretrained(self, folder: Path | None) -> None:
        with pretrained_weights(WEIGHTS, folder) as weights:
            self.predictor.network.extractor.trunk.load_pretrained(weights)

    def fit_to_site(self, squares: Sequence[Patch], rng: np.random.Generator) -> None:
        """Once the preprocessor is fitted."""
        if squares and self.predictor.sensor.bands:
            order = rng.permutation(len(squares)).tolist()
            chosen = [squares[index] for index in order[:_DRIFT_SQUARES]]
            self.drift = measure_drift(self.predictor, chosen, rng)

    @torch.no_grad()
    def sample(self, patches: Iterable[MarkedPatch]) -> Samples:
        """In the order of the marks. Patches of one size go through the trunk together."""
        predictor, cell = self.predictor, self.predictor.layout.cell
        by_shape: dict[tuple[int, ...], list[_View]] = defaultdict(list)
        facts, start = [], 0
        for patch, rows, columns, *own_facts, turns in patches:
            patch = predictor.preprocessor.reduce_bands(patch)
            patch = patch.crop(patch.box.snapped(predictor.layout.step))
            centres = (np.stack([columns, rows], axis=1) // cell + 0.5) * cell
            places = 2 * centres / patch.valid.shape[::-1] - 1
            for turn in np.unique(turns).tolist():
                seen = Patch(turned(patch.pixels, turn), turned(patch.valid, turn))
                if turn and not predictor.sensor.is_cube:  # so half of the marks are seen soft
                    seen = softened(seen, predictor.sensor.bands)
                marks = np.flatnonzero(turns == turn)
                view = _View(seen, turned_places(places[marks], turn), start + marks)
                # A large patch gains nothing from company.
                alone = (start, turn) if seen.valid.size > _BATCHED_PIXELS else ()
                by_shape[*seen.valid.shape, *alone].append(view)
            facts.append(own_facts)
            start += len(rows)
        parts = [part for views in by_shape.values() for part in self._features_of(views)]
        marks = np.concatenate([view.marks for views in by_shape.values() for view in views])
        features = Features.join(parts).select(torch.from_numpy(marks.argsort()))
        return Samples(features, *map(np.concatenate, zip(*facts, strict=True)))

    def _features_of(self, views: Sequence[_View]) -> Iterator[Features]:
        predictor = self.predictor
        features = predictor.extract([view.patch for view in views])
        for index, view in enumerate(views):
            places = torch.from_numpy(view.places).to(predictor.device, torch.float32)
            yield features.at(places, index).to("cpu")

    @torch.no_grad()
    def fit(
        self,
        labelled: Samples,
        site: Samples | None,
        pixels: float,
        rng: np.random.Generator,
        run_each: Callable[..., Iterable[None]] = map,
    ) -> None:
        """Replace all that the model knows of the classes. `pixels` is the labelled area.

        The classifiers are independent, so `run_each` may fit them on several threads.
        """
        if self.drift is not None:
            labelled = labelled._replace(features=with_drift(labelled.features, self.drift, rng))
        list(run_each(operator.call, self.classifiers(labelled, pixels, rng)))
        network = self.predictor.network
        network.log_shares.zero_()
        if site is not None:
            # One step of expectation maximisation. More steps wipe out rare classes.
            logits = network.classify_places(site.features.to(self.predictor.device))
            shares = logits.softmax(dim=1).mean(dim=0) + self._share_of_one_stand(site).to(logits)
            network.log_shares.copy_(shares.log())

    @torch.no_grad()
    def mapped_shares(self, site: Samples) -> np.ndarray:
        """Each class's share of the map. None is 0, as each was labelled somewhere."""
        network = self.predictor.network
        logits = network.classify_places(site.features.to(self.predictor.device))
        mapped = (logits + network.log_shares).argmax(dim=1).cpu().numpy()
        counts = 1 + np.bincount(mapped, minlength=self.predictor.class_count)
        return np.asarray(counts / counts.sum())

    def fit_regression(self, labelled: Samples) -> None:
        """The mean of one regression on all stages, and one on the first stage alone.

        Labels lie inside stands, so the former leans on deep stages, which miss small patches.
        """
        features, (classes, weights) = labelled.features, labelled.balanced_classes()
        layer, depths = self.predictor.network.regression, {1, len(features.trunk)}
        layer.weight.zero_()
        layer.bias.zero_()
        for depth in sorted(depths):
            values = as_rows(features.local + features.trunk[:depth])
            weight, bias = fit_regression(values, classes, weights)
            layer.weight[:, : values.shape[1]] += weight.to(layer.weight) / len(depths)
            layer.bias.add_(bias.to(layer.bias) / len(depths))

    def _share_of_one_stand(self, site: Samples) -> Tensor:
        """What one more stand of each class would add to the sample, which may have missed it."""
        images, rows, columns = site.places.T
        counts = []
        for width in self.class_widths.clip(min=1):
            stands = np.array([images, rows // width, columns // width], int)
            counts.append(len(np.unique(np.ravel_multi_index(stands, stands.max(axis=1) + 1))))
        return 1 / torch.tensor(counts)

    @torch.no_grad()
    def embedding(self, samples: Samples) -> Tensor:
        """[count, width] in the space where unfamiliar ground is found."""
        features = samples.features.to(self.predictor.device)
        return as_rows([self.predictor.network.embedding(features)]).cpu()


def shrinkage_for(labelled_pixels: float, window_side: int) -> float:
    windows = labelled_pixels / window_side**2
    return float(np.clip(_SHRINKAGE / windows, LEAST_SHRINKAGE, 1))
