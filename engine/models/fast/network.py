"""The fast model's classifiers, and how their scores are joined.

The constants were chosen on seeds 0 to 2 of the densely labelled sites, and on folds of Vust's and
NEON's training labels.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..layers.discriminant import DISSIMILARITY_COMPONENTS, Discriminant
from ..layers.pooling import block_mean, box_mean, resized
from ..layers.smoothing import smooth_along_colour
from ..layers.strips import in_strips
from ..network import Batch, Network, Scores
from .context import Context, of_most_typical
from .features import FeatureExtractor, Features
from .scales import BLOCK, WINDOWS, Config

HIDDEN_UNITS = 48
# The weight of each classifier's log probabilities.
_REGRESSION_WEIGHT, _PERCEPTRON_WEIGHT = 0.6, 0.35
_DISCRIMINANT_WEIGHT, _SPECTRUM_WEIGHT = 0.18, 0.25
# Labels lie inside stands, so the discriminant of a neighbourhood goes astray at the edge of one.
# Its say is bounded, and a cell whose own bands are distinct can outvote it.
_LEAST_LOG_PROBABILITY = -20
_VALUES_IN_CACHE = 500_000  # sets only the speed


class FastNetwork(Network):
    """score = smooth(regression + perceptron + discriminant + spectrum) + contexts + log share

    A logistic regression reads the trunk's features. A perceptron and a linear discriminant read
    the local statistics of the bands. Further discriminants read the cell's own spectrum, and each
    window of context.
    """

    log_shares: Tensor

    def __init__(self, config: Config, extractor: FeatureExtractor, class_count: int) -> None:
        super().__init__()
        self.config, self.extractor = config, extractor
        self.regression = nn.Linear(extractor.local_width + extractor.trunk_width, class_count)
        self.hidden = nn.Linear(extractor.local_width, HIDDEN_UNITS)
        self.output = nn.Linear(HIDDEN_UNITS, class_count)
        self.spectrum = Discriminant(extractor.channels, class_count, components=0)
        # Unfamiliar ground is found at the widest scale that suits every class.
        local_components, *context_components = (
            DISSIMILARITY_COMPONENTS if scale == config.common_contexts else 0
            for scale in range(1 + config.contexts)
        )
        self.discriminant = Discriminant(extractor.local_width, class_count, local_components)
        self.contexts: Any = nn.ModuleList(
            Context(extractor.context_width, class_count, count) for count in context_components
        )
        self.register_buffer("log_shares", torch.zeros(class_count))
        self.requires_grad_(False)

    def forward(self, batch: Batch) -> Scores:
        # Half precision would lose the variances, which are differences of large sums.
        with torch.autocast(batch["photo"].device.type, enabled=False):
            features = self.extractor(batch, with_contexts=bool(self._contexts_in_use()))
            return self.classify(features, batch["cover"])

    def classify(self, features: Features, cover: Tensor) -> Scores:
        """`cover` is each photo pixel's share of valid data."""
        config = self.config
        cells = block_mean(cover, config.cell)
        blocks = block_mean(cells, BLOCK // config.cell)
        logits = self._local_logits(features)
        if config.passes:
            colours = features.local[0][:, self.extractor.textured]
            logits = smooth_along_colour(logits, colours, cells, config.passes)
        embedding = None if config.common_contexts else self.embedding(features)
        for index, context in self._contexts_in_use():
            reduced = context.reduce(features.contexts[index])
            likelihoods, side = context.likelihoods(reduced) * blocks, WINDOWS[index].cover
            # A window across a boundary is unlike every class, so its neighbours outweigh it.
            logits = context.vote(logits, box_mean(likelihoods, side))
            if index == config.common_contexts - 1:
                embedding = of_most_typical(reduced, likelihoods, side)
        return Scores(logits + self.log_shares[:, None, None], cast(Tensor, embedding))

    def classify_places(self, features: Features) -> Tensor:
        """Logits [count, classes] of separate places, before the classes' shares are added."""
        logits = self._local_logits(features)
        for index, context in self._contexts_in_use():
            reduced = context.reduce(features.contexts[index])
            logits = context.vote(logits, context.likelihoods(reduced))
        return logits[0, :, :, 0].T

    def embedding(self, features: Features) -> Tensor:
        """In the space where unfamiliar ground is found."""
        if common := self.config.common_contexts:
            return self.contexts[common - 1].reduce(features.contexts[common - 1])
        return self.discriminant.reduce(*features.local)

    def _contexts_in_use(self) -> list[tuple[int, Context]]:
        return [
            (index, context)
            for index, context in enumerate(self.contexts)
            if context.judged.sum() > 1 or index < self.config.common_contexts
        ]

    def _local_logits(self, features: Features) -> Tensor:
        widths = [self.extractor.local_width, *(stage.shape[1] for stage in features.trunk)]
        of_bands, *of_stages = (_REGRESSION_WEIGHT * self.regression.weight).split(widths, dim=1)
        logits = self._from_bands(features.local, of_bands)
        # Resizing a few class scores gives the same as resizing many features.
        *finer, from_trunk = (
            in_strips(partial(_projected, own), [stage], _rows_in_cache(stage, stage.shape[1]))[0]
            for stage, own in zip(features.trunk, of_stages, strict=True)
        )
        for scores in reversed(finer):
            from_trunk = scores + resized(from_trunk, scores)
        return logits.add_(resized(from_trunk, logits))

    def _from_bands(self, local: Sequence[Tensor], regression_weight: Tensor) -> Tensor:
        """All that reads the local statistics, with its first layers as one matrix product."""
        classes = len(self.log_shares)
        others = self.extractor.local_width - self.extractor.channels  # after the cell's means
        spectrum_weight = _SPECTRUM_WEIGHT * functional.pad(self.spectrum.weight, (0, others))
        shift = _REGRESSION_WEIGHT * self.regression.bias + _SPECTRUM_WEIGHT * self.spectrum.bias
        weight = torch.cat(
            [regression_weight + spectrum_weight, self.discriminant.weight, self.hidden.weight]
        )
        bias = torch.cat([shift, self.discriminant.bias, self.hidden.bias])

        def of_strip(*parts: Tensor) -> list[Tensor]:
            inputs = torch.cat(parts, dim=1)
            outputs = (weight @ inputs.flatten(2)).add_(bias[:, None])
            regressed, scores, hidden = outputs.split([classes, classes, HIDDEN_UNITS], dim=1)
            behind_best = scores.sub_(scores.amax(dim=1, keepdim=True))
            perceived = (self.output.weight @ hidden.relu_()).add_(self.output.bias[:, None])
            logits = regressed.add(perceived, alpha=_PERCEPTRON_WEIGHT)
            logits.add_(behind_best.clamp_(min=_LEAST_LOG_PROBABILITY), alpha=_DISCRIMINANT_WEIGHT)
            return [logits.unflatten(2, inputs.shape[2:])]

        return in_strips(of_strip, local, _rows_in_cache(local[0], len(weight)))[0]


def _rows_in_cache(layers: Tensor, width: int) -> int:
    return max(1, _VALUES_IN_CACHE // (width * layers.shape[-1]))


def _projected(weight: Tensor, stage: Tensor) -> list[Tensor]:
    return [(weight @ stage.float().flatten(2)).unflatten(2, stage.shape[2:])]
