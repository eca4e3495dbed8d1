"""The fast model's classifiers, and how their scores are joined.

The constants were chosen on the tuning seeds of the densely labelled sites, and on folds of
Vust's and NEON's training labels.
"""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..layers.discriminant import DISSIMILARITY_COMPONENTS, Discriminant, linear
from ..layers.pooling import block_mean, box_mean, resized
from ..layers.smoothing import smooth_along_colour
from ..network import Batch, Scores
from .context import Context, of_most_typical
from .dense import REGRESSION_WEIGHT, DenseNetwork
from .features import FeatureExtractor, Features
from .scales import BLOCK, WINDOWS, Config

HIDDEN_UNITS = 48
# The weight of each further classifier's log probabilities.
_PERCEPTRON_WEIGHT = 0.35
_DISCRIMINANT_WEIGHT, _SPECTRUM_WEIGHT = 0.18, 0.25
# Labels lie inside stands, so the discriminant of a neighbourhood goes astray at the edge of one.
# Its say is bounded, and a cell whose own bands are distinct can outvote it.
_LEAST_LOG_PROBABILITY = -20


class FastNetwork(DenseNetwork):
    """score = smooth(regression + perceptron + discriminant + spectrum) + contexts + log share

    A logistic regression reads the trunk's features. A perceptron and a linear discriminant read
    the local statistics of the bands. Further discriminants read the cell's own spectrum, and each
    window of context.
    """

    def __init__(self, config: Config, extractor: FeatureExtractor, class_count: int) -> None:
        super().__init__(extractor, class_count)
        self.config = config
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
        self.requires_grad_(False)

    def forward(self, batch: Batch) -> Scores:
        return self.with_and_without_contexts(batch)[0]

    def with_and_without_contexts(self, batch: Batch) -> tuple[Scores, Tensor]:
        """The scores, and the logits before the surroundings have voted."""
        # Half precision would lose the variances, which are differences of large sums.
        with torch.autocast(batch["photo"].device.type, enabled=False):
            with_contexts = bool(self.contexts_in_use())
            features = self.extractor(batch, self._local_reader(), with_contexts=with_contexts)
            return self._classify(features, block_mean(batch["cover"], self.config.cell))

    def classify(self, features: Features, cells: Tensor) -> Scores:
        """The same from features that were kept. `cells` is each one's share of valid data."""
        read = features._replace(local=self._local_reader()(features.local))
        return self._classify(read, cells)[0]

    def _classify(self, features: Features, cells: Tensor) -> tuple[Scores, Tensor]:
        """`features.local` is what `_local_reader` gave."""
        config = self.config
        blocks = block_mean(cells, BLOCK // config.cell)
        logits, colours, *local_embedding = features.local
        logits = logits.add_(resized(self.from_trunk(features.trunk), logits))
        if config.passes:
            logits = smooth_along_colour(logits, colours, cells, config.passes)
        own_logits = logits
        embedding = None if config.common_contexts else local_embedding[0]
        for index, context in self.contexts_in_use():
            reduced = context.reduce(features.contexts[index])
            likelihoods, side = context.likelihoods(reduced) * blocks, WINDOWS[index].cover
            # A window across a boundary is unlike every class, so its neighbours outweigh it.
            logits = context.vote(logits, box_mean(likelihoods, side))
            if index == config.common_contexts - 1:
                embedding = of_most_typical(reduced, likelihoods, side)
        return Scores(logits + self.log_shares[:, None, None], cast(Tensor, embedding)), own_logits

    def classify_places(self, features: Features) -> Tensor:
        logits = self._local_reader()(features.local)[0] + self.from_trunk(features.trunk)
        for index, context in self.contexts_in_use():
            reduced = context.reduce(features.contexts[index])
            logits = context.vote(logits, context.likelihoods(reduced))
        return logits[0, :, :, 0].T

    def embedding(self, features: Features) -> Tensor:
        if common := self.config.common_contexts:
            return self.contexts[common - 1].reduce(features.contexts[common - 1])
        return self.discriminant.reduce(*features.local)

    def contexts_in_use(self) -> list[tuple[int, Context]]:
        return [
            (index, context)
            for index, context in enumerate(self.contexts)
            if context.judged.sum() > 1 or index < self.config.common_contexts
        ]

    def _local_reader(self) -> Callable[[list[Tensor]], list[Tensor]]:
        """From local statistics to logits, colours and, unless a context gives it, the embedding.

        The first layers of all that reads the statistics run as one matrix product.
        """
        extractor, spectrum = self.extractor, self.spectrum
        others = extractor.local_width - extractor.channels  # after the cell's means
        linear_weight = REGRESSION_WEIGHT * self.regression.weight[:, : extractor.local_width]
        linear_weight += _SPECTRUM_WEIGHT * functional.pad(spectrum.weight, (0, others))
        linear_bias = REGRESSION_WEIGHT * self.regression.bias + _SPECTRUM_WEIGHT * spectrum.bias
        layers = [
            (linear_weight, linear_bias),
            (self.discriminant.weight, self.discriminant.bias),
            (self.hidden.weight, self.hidden.bias),
        ]
        if not self.config.common_contexts:
            layers.append(self.discriminant.reduce.as_layer())
        weight, bias = (torch.cat(parts) for parts in zip(*layers, strict=True))
        widths = [len(own) for own, _ in layers]

        def read(local: list[Tensor]) -> list[Tensor]:
            outputs = linear([torch.cat(local, dim=1)], weight, bias)
            logits, scores, hidden, *embedding = outputs.split(widths, dim=1)
            behind_best = scores.sub_(scores.amax(dim=1, keepdim=True))
            logits.add_(behind_best.clamp_(min=_LEAST_LOG_PROBABILITY), alpha=_DISCRIMINANT_WEIGHT)
            perceived = linear([hidden.relu_()], self.output.weight, self.output.bias)
            logits.add_(perceived, alpha=_PERCEPTRON_WEIGHT)
            return [logits, local[0][:, extractor.textured], *embedding]

        return read
