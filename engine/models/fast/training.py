"""How the fast model learns: features are computed once, and each fit reads only those."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from ...data.source import MarkedPatch, WindowSpec
from ...geo.patch import Patch, turned, turned_places
from ..layers.discriminant import Discriminant
from ..layers.weights import pretrained_weights
from ..trainer import Fitting, JobSummary, Recipe, Trainer
from .drift import measure_drift, softened, with_drift
from .features import Features, as_rows
from .model import FastPredictor
from .scales import BLOCK, WEIGHTS, WINDOWS, Config, choose_scales, context_weight, wide_enough
from .solvers import fit_perceptron, fit_regression

_FOLDS = 5
# More places gained nothing, and the live map waits for each.
_PLACES, _PLACES_PER_CLASS, _PLACES_PER_PIXEL = (3000, 6000), (100, 600), 2
# A covariance is shrunk by this, divided by the windows that the labels could hold side by side.
_SHRINKAGE, _SHRINKAGE_LIMITS = 3.0, (0.003, 1.0)
_DRIFT_SQUARES = 96
_BATCHED_PIXELS = 200**2  # sets only the speed
_LOCAL_WINDOW = 7  # cells
# Context judges classes with narrow labels only if it cuts the error on held-out labels to this.
_CLEAR_GAIN = 0.5
_NEGLIGIBLE_ERROR = 0.05
_INNER_FOLDS, _INNER_THINNING = 3, 4  # these bound the cost of that test


class Samples(NamedTuple):
    """Features at places. They serve every fit."""

    features: Features
    classes: np.ndarray
    labels: np.ndarray  # which label each place lies in
    places: np.ndarray  # [count, 3]: image, row and column

    def select(self, chosen: np.ndarray) -> Samples:
        features = self.features.select(torch.from_numpy(chosen))
        return Samples(features, self.classes[chosen], self.labels[chosen], self.places[chosen])

    @classmethod
    def join(cls, parts: Sequence[Samples]) -> Samples:
        features, *columns = zip(*parts, strict=True)
        return cls(Features.join(features), *map(np.concatenate, columns))


class _View(NamedTuple):
    patch: Patch
    places: np.ndarray  # as `Features.at` takes them
    marks: np.ndarray  # their positions among all the marks


class FastTrainer(Trainer):
    predictor_type = FastPredictor
    predictor: FastPredictor

    def __init__(self, summary: JobSummary, class_count: int) -> None:
        self.class_widths = np.array(summary.class_widths or class_count * [summary.label_width])
        self.drift: Tensor | None = None
        super().__init__(summary, class_count)

    def configure(self, summary: JobSummary) -> Config:
        return choose_scales(summary.sensor, self.class_widths.tolist())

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

    def measure_drift(self, squares: Sequence[Patch], rng: np.random.Generator) -> None:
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
        batch = predictor.preprocessor.to_batch([view.patch for view in views])
        features = predictor.network.extractor(batch)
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
        network, features = self.predictor.network, labelled.features
        classes = torch.from_numpy(labelled.classes).long()
        weights = 1 / (torch.bincount(classes)[classes] * self.predictor.class_count)
        local = as_rows(features.local)
        parts = [
            partial(self._fit_contexts, labelled, pixels),
            partial(self._fit_regression, features, classes, weights),
            partial(fit_perceptron, network.hidden, network.output, local, classes, weights, rng),
            partial(self._fit_discriminants, local.numpy(), labelled.classes, pixels),
        ]
        list(run_each(operator.call, parts))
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

    def _fit_discriminants(self, local: np.ndarray, classes: np.ndarray, pixels: float) -> None:
        network = self.predictor.network
        means = local[:, : network.extractor.channels]
        network.spectrum.fit(means, classes, max(1 / pixels, _SHRINKAGE_LIMITS[0]))
        network.discriminant.fit(local, classes, self._shrinkage(0, pixels))

    def _fit_regression(self, features: Features, classes: Tensor, weights: Tensor) -> None:
        """The mean of one regression on all stages, and one on the first stage alone.

        Labels lie inside stands, so the former leans on deep stages, which miss small patches.
        """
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

    def _window_pixels(self, scale: int) -> int:
        """The side in the image of a scale's window. 0 is the local scale; the contexts follow."""
        config = self.predictor.config
        side = WINDOWS[scale - 1].side * BLOCK if scale else _LOCAL_WINDOW * config.cell
        return side * config.shrink

    def _shrinkage(self, scale: int, pixels: float) -> float:
        windows = pixels / self._window_pixels(scale) ** 2
        return float(np.clip(_SHRINKAGE / windows, *_SHRINKAGE_LIMITS))

    def _fit_contexts(self, labelled: Samples, pixels: float) -> None:
        """Each judges the classes with wide labels, or all if validation clearly says so."""
        validated = self._validated_scale(labelled, pixels)
        shrink, narrowest = self.predictor.config.shrink, self.class_widths.min()
        if validated:
            narrowest = max(narrowest, WINDOWS[validated - 1].span * shrink)
        for index, context in enumerate(self.predictor.network.contexts):
            values = _statistics(labelled.features, index + 1).numpy()
            context.fit(values, labelled.classes, self._shrinkage(index + 1, pixels))
            judged = wide_enough(self.class_widths / shrink, WINDOWS[index]) | (index < validated)
            context.judged.copy_(torch.from_numpy(judged))
            context.weight.fill_(context_weight(narrowest))
        self.predictor.trim_halo()

    def _validated_scale(self, labelled: Samples, pixels: float) -> int:
        """One that is wider than the labels suggest, and clearly does better. 0 if none does."""
        config = self.predictor.config
        if config.common_contexts == config.contexts:
            return 0
        some = labelled.select(np.arange(0, len(labelled.classes), _INNER_THINNING))
        scales = range(config.common_contexts, config.contexts + 1)
        errors = {scale: self._held_out_error(some, scale, pixels) for scale in scales}
        best, to_beat = min(errors, key=errors.__getitem__), errors[config.common_contexts]
        return best if to_beat > _NEGLIGIBLE_ERROR and errors[best] < _CLEAR_GAIN * to_beat else 0

    def _held_out_error(self, labelled: Samples, scale: int, pixels: float) -> float:
        """The mean error by class of one scale's discriminant, where no two windows overlap."""
        values = _statistics(labelled.features, scale)
        classes, side = labelled.classes, self._window_pixels(scale)
        places = labelled.places * (2 * side, 1, 1)  # no two images are near each other
        by_class = np.unique(np.stack([classes, labelled.labels]), axis=1, return_inverse=True)[1]
        right = np.zeros(len(classes))
        for fold in range(_INNER_FOLDS):
            held = by_class.ravel() % _INNER_FOLDS == fold
            tree = KDTree(np.unique(places[held], axis=0))
            distances, _ = tree.query(places, p=np.inf, distance_upper_bound=side)
            apart = np.isinf(distances)
            present, members = np.unique(classes[apart], return_inverse=True)
            if held.any() and len(present) > 1:
                discriminant = Discriminant(values.shape[1], len(present), components=0)
                discriminant.fit(values[apart].numpy(), members, self._shrinkage(scale, pixels))
                scores = discriminant(values[torch.from_numpy(held)])
                right[held] = present[scores.argmax(dim=1)] == classes[held]
        return float(1 - np.mean(np.bincount(classes, right) / np.bincount(classes).clip(min=1)))


def _statistics(features: Features, scale: int) -> Tensor:
    return as_rows([features.contexts[scale - 1]] if scale else features.local)
