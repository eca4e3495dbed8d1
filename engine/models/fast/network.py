"""The fast model's classifiers, and how their scores are joined.

The constants were chosen on seeds 0 to 2 of the densely labelled sites, and on folds of Vust's and
NEON's training labels.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..layers.discriminant import DISSIMILARITY_COMPONENTS, Discriminant
from ..layers.pooling import block_mean, box_mean, resized
from ..layers.smoothing import smooth_along_colour
from ..layers.strips import in_strips
from ..network import Batch, Network, Scores
from .features import FeatureExtractor, Features
from .scales import BLOCK, WINDOWS, Config

HIDDEN_UNITS = 48
# The weight of each classifier's log probabilities.
_TRUNK_WEIGHT, _PERCEPTRON_WEIGHT, _DISCRIMINANT_WEIGHT = 0.3, 0.25, 0.18
# Labels lie inside stands, so what reads a neighbourhood goes astray at the edge of one. Its say is
# bounded, and a cell whose own bands are distinct can outvote it.
_LEAST_LOG_PROBABILITY, _SPECTRUM_WEIGHT = -20, 0.15
_LEAST_CONTEXT_PROBABILITY = 0.002  # so that a distinct small patch can outvote its surroundings
# A window's likelihood falls with its distance from a class as Student's t does.
_TAIL_SCALE, _TAIL_POWER = 20, 10
_VALUES_IN_CACHE = 500_000  # sets only the speed


class FastNetwork(Network):
    """score = smooth(regression + perceptron + discriminant + spectrum) + contexts + log share

    A logistic regression reads the trunk's features. A perceptron and a linear discriminant read
    the local statistics of the bands. Further discriminants read the cell's own spectrum, and each
    window of context.
    """

    judged: Tensor  # [contexts, classes]: which classes each context tells apart
    log_shares: Tensor

    def __init__(self, config: Config, extractor: FeatureExtractor, class_count: int) -> None:
        super().__init__()
        self.config, self.extractor = config, extractor
        self.regression = nn.Linear(extractor.local_width + extractor.trunk_width, class_count)
        self.hidden = nn.Linear(extractor.local_width, HIDDEN_UNITS)
        self.output = nn.Linear(HIDDEN_UNITS, class_count)
        self.spectrum = Discriminant(extractor.channels, class_count, components=0)
        widths = [extractor.local_width] + config.contexts * [extractor.context_width]
        # The widest that suits every class also finds the unfamiliar.
        self.discriminants: Any = nn.ModuleList(
            Discriminant(width, class_count, DISSIMILARITY_COMPONENTS * (index == self.familiar))
            for index, width in enumerate(widths)
        )
        self.register_buffer("judged", torch.zeros(config.contexts, class_count, dtype=torch.bool))
        self.register_buffer("log_shares", torch.zeros(class_count))
        self.requires_grad_(False)

    @property
    def familiar(self) -> int:
        """The index of the discriminant in whose space unfamiliar ground is found."""
        return self.config.common_contexts

    def forward(self, batch: Batch) -> Scores:
        # Half precision would lose the variances, which are differences of large sums.
        with torch.autocast(batch["photo"].device.type, enabled=False):
            features = self.extractor(batch, with_contexts=bool(self._contexts_in_use()))
            return self.classify(features, batch["cover"])

    def classify(self, features: Features, cover: Tensor) -> Scores:
        """`cover` is each photo pixel's share of valid data."""
        cells = block_mean(cover, self.config.cell)
        blocks = block_mean(cells, BLOCK // self.config.cell)
        logits = self._local_logits(features)
        if self.config.passes:
            colours = features.local[0][:, self.extractor.textured]
            logits = smooth_along_colour(logits, colours, cells, self.config.passes)
        embedding = None if self.familiar else self.embedding(features)
        for index in self._contexts_in_use():
            likelihoods, side = self._likelihoods(features, index) * blocks, WINDOWS[index].cover
            # A window across a boundary is unlike every class, so its neighbours outweigh it.
            logits = self._with_context(logits, box_mean(likelihoods, side), index)
            if index + 1 == self.familiar:
                embedding = _of_most_typical(self.embedding(features), likelihoods, side)
        return Scores(logits + self.log_shares[:, None, None], cast(Tensor, embedding))

    def classify_places(self, features: Features) -> Tensor:
        """Logits [count, classes] of separate places, before the classes' shares are added."""
        logits = self._local_logits(features)
        for index in self._contexts_in_use():
            logits = self._with_context(logits, self._likelihoods(features, index), index)
        return logits[0, :, :, 0].T

    def statistics(self, features: Features, index: int) -> list[Tensor]:
        """What discriminant `index` reads."""
        return [features.contexts[index - 1]] if index else features.local

    def embedding(self, features: Features) -> Tensor:
        return self.discriminants[self.familiar].reduce(*self.statistics(features, self.familiar))

    def _contexts_in_use(self) -> list[int]:
        counts = self.judged.sum(dim=1).tolist()
        return [index for index, count in enumerate(counts) if count > 1 or index < self.familiar]

    def _local_logits(self, features: Features) -> Tensor:
        widths = [self.extractor.local_width, *(stage.shape[1] for stage in features.trunk)]
        of_bands, *of_stages = (_TRUNK_WEIGHT * self.regression.weight).split(widths, dim=1)
        discriminant, classes = self.discriminants[0], len(self.log_shares)
        others = self.extractor.local_width - self.extractor.channels  # after the cell's means
        of_bands = of_bands + _SPECTRUM_WEIGHT * functional.pad(self.spectrum.weight, (0, others))
        shift = _TRUNK_WEIGHT * self.regression.bias + _SPECTRUM_WEIGHT * self.spectrum.bias
        weight = torch.cat([of_bands, discriminant.weight, self.hidden.weight])
        bias = [shift, discriminant.bias, self.hidden.bias]

        def from_bands(*local: Tensor) -> Sequence[Tensor]:
            inputs = torch.cat(local, dim=1)
            outputs = (weight @ inputs.flatten(2)).add_(torch.cat(bias)[:, None])
            regressed, scores, hidden = outputs.split([classes, classes, HIDDEN_UNITS], dim=1)
            behind = scores.sub_(scores.amax(dim=1, keepdim=True)).clamp_(
                min=_LEAST_LOG_PROBABILITY
            )
            perceived = (self.output.weight @ hidden.relu_()).add_(self.output.bias[:, None])
            logits = regressed.add(perceived, alpha=_PERCEPTRON_WEIGHT)
            return [logits.add_(behind, alpha=_DISCRIMINANT_WEIGHT).unflatten(2, inputs.shape[2:])]

        rows = max(1, _VALUES_IN_CACHE // (len(weight) * features.local[0].shape[-1]))
        (logits,) = in_strips(from_bands, features.local, rows)
        # Resizing a few class scores gives the same as resizing many features.
        *finer, from_trunk = (
            (stage.movedim(1, -1) @ own.T).movedim(-1, 1)
            for stage, own in zip(features.trunk, of_stages, strict=True)
        )
        for scores in reversed(finer):
            from_trunk = scores + resized(from_trunk, scores)
        return logits + resized(from_trunk, logits)

    def _likelihoods(self, features: Features, index: int) -> Tensor:
        distances = self.discriminants[index + 1].square_distances(features.contexts[index])
        likelihoods = (1 + distances / _TAIL_SCALE).pow(-_TAIL_POWER)
        return likelihoods * self.judged[index, :, None, None]

    def _with_context(self, logits: Tensor, likelihoods: Tensor, index: int) -> Tensor:
        shares = likelihoods / likelihoods.sum(dim=1, keepdim=True).clamp(min=1e-30)
        votes = self.config.context_weight * (shares + _LEAST_CONTEXT_PROBABILITY).log()
        votes = resized(votes, logits)
        judged = self.judged[index]
        if judged.all():
            return logits + votes
        # The judged classes keep their joint probability, so a narrow class is never outvoted.
        before = logits[:, judged]
        after = before + votes[:, judged]
        logits = logits.clone()
        logits[:, judged] = after - after.logsumexp(1, True) + before.logsumexp(1, True)
        return logits


def _of_most_typical(layers: Tensor, likelihoods: Tensor, side: int) -> Tensor:
    """For each block, the values of the most typical window around it.

    The one centred on a boundary is like neither side, though both sides are familiar.
    """
    typical = likelihoods.amax(dim=1, keepdim=True)
    _, best = functional.max_pool2d(typical, side, 1, side // 2, return_indices=True)
    chosen = best.flatten(2).expand(-1, layers.shape[1], -1)
    return layers.flatten(2).gather(2, chosen).reshape(layers.shape)
