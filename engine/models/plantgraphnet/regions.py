"""The default PlantGraphNet for layers: superpixels carry image features, and pass them on.

Its constants were chosen on the tuning seeds of the densely labelled sites, and on folds of Vust's
training stands. Learnt messages did worse there: labels lie inside stands, and show no boundary.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...geo.patch import Patch
from ...geo.sensor import Sensor
from ..fast import scales
from ..fast.bands import FastPreprocessor
from ..fast.dense import REGRESSION_WEIGHT, DenseNetwork, DensePredictor, FeatureMaps
from ..fast.features import FeatureExtractor, Features
from ..fast.scales import BLOCK
from ..fast.trunk import WIDTHS
from ..layers.discriminant import (
    DISSIMILARITY_COMPONENTS,
    PRINCIPAL_STD,
    Discriminant,
    Reduction,
    linear,
)
from ..layers.pooling import block_mean, cell_weights, resized
from ..network import Batch, Scores
from .superpixels import Superpixels, assign


class Hop(NamedTuple):
    """One round of messages."""

    distance: int  # in superpixels
    tolerance: float  # of a difference in looks. Means grow steadier, so later rounds allow more.
    is_read: bool  # by a classifier


HOPS = (Hop(1, 0.3, is_read=True), Hop(2, 0.5, is_read=False), Hop(4, 1.0, is_read=True))
NODE_STAGES = 2  # of the trunk. The next sees past a superpixel, and blurs small patches.
LOOKS = 16  # principal components of the nodes' features, by which edges are weighted
# Before and after a vote is weighted, so that a distinct cell can outvote its surroundings.
_LEAST_LOG_PROBABILITY, _LEAST_VOTE = -30, -4
# In blocks: from a cell to its node, along the hops, to that node's cells, and what those see.
_REACH = 1 + sum(hop.distance for hop in HOPS) + 1 + 3
_VALUES_IN_TILE = 100_000_000  # sets only speed and memory


@dataclass(frozen=True, kw_only=True)
class Config:
    backbone: str = scales.WEIGHTS
    shrink: int  # image pixels across one pixel of the photo
    cell: int  # photo pixels across a map cell
    stages: int  # of the trunk
    image: bool  # whether it has each branch
    graph: bool

    @property
    def scales(self) -> scales.Config:
        sizes = {"shrink": self.shrink, "cell": self.cell, "stages": self.stages}
        return scales.Config(
            backbone=self.backbone, **sizes, contexts=0, common_contexts=0, passes=0
        )


class Regions(NamedTuple):
    """The features of some windows' cells, and those of the superpixels that they lie in."""

    cells: Features
    nodes: Superpixels
    states: list[Tensor]  # [nodes, width] after each hop that is read

    def at(self, places: Tensor, window: int = 0) -> Features:
        """As `Features.at`, with the nodes' states for contexts."""
        members = self.nodes.members[window, 0]
        columns, rows = ((places + 1) / 2 * places.new_tensor(members.shape[::-1])).long().T
        states = [state[members[rows, columns]].T[None, :, :, None] for state in self.states]
        return self.cells.at(places, window)._replace(contexts=states)


class GraphBranch(nn.Module):
    """A node starts with its cells' means and mean squares, and each hop averages those of like
    neighbours. A linear discriminant reads the means and standard deviations that result."""

    weights: Tensor  # of each classifier's log probabilities

    def __init__(self, cell: int, colours: int, own_width: int, class_count: int) -> None:
        super().__init__()
        self.side, self.colours = BLOCK // cell, colours
        width = own_width + sum(WIDTHS[:NODE_STAGES])
        self.state_width = 2 * width
        self.looks = nn.Linear(width, LOOKS)
        self.classifiers: Any = nn.ModuleList(
            Discriminant(self.state_width, class_count, components=0) for hop in HOPS if hop.is_read
        )
        self.register_buffer("weights", torch.zeros(len(self.classifiers)))

    def nodes_of(
        self, own: Tensor, trunk: Sequence[Tensor], cover: Tensor
    ) -> tuple[Superpixels, Tensor, Tensor]:
        """With their means and mean squares. `own` has each cell's statistics, colours first."""
        cover = block_mean(cover, cover.shape[2] // own.shape[2])
        members = assign(own[:, : self.colours], cover, self.side)
        nodes = Superpixels(members, cell_weights(cover), self.side)
        return nodes, *nodes.moments([own, *trunk[:NODE_STAGES]])

    def forward(
        self, own: Tensor, trunk: Sequence[Tensor], cover: Tensor
    ) -> tuple[Superpixels, list[Tensor]]:
        nodes, means, squares = self.nodes_of(own, trunk, cover)
        looks, states = self.looks(means), []
        for hop in HOPS:
            edges = nodes.edges(looks, hop.distance, hop.tolerance)
            means, squares = edges.pass_messages(means), edges.pass_messages(squares)
            if hop.is_read:
                stds = (squares - means.square()).clamp_(min=0).sqrt_()
                states.append(torch.cat([means, stds], dim=1))
        return nodes, states

    def vote(self, states: Sequence[Tensor]) -> Tensor:
        """States have their width on axis 1, and the votes their classes."""
        votes = [
            weight * classifier(state).log_softmax(dim=1).clamp(min=_LEAST_LOG_PROBABILITY)
            for weight, classifier, state in zip(
                self.weights, self.classifiers, states, strict=True
            )
        ]
        return torch.stack(votes).clamp(min=_LEAST_VOTE).sum(dim=0)


class RegionNetwork(DenseNetwork):
    """score = image branch of the cell + graph branch of its superpixel + log share"""

    def __init__(self, config: Config, extractor: FeatureExtractor, class_count: int) -> None:
        super().__init__(extractor, class_count)
        self.graph, width = None, extractor.local_width
        if config.graph:
            self.graph = GraphBranch(
                config.cell, extractor.channels, extractor.own_width, class_count
            )
            width = self.graph.state_width
        self.reduce = Reduction(width, class_count, DISSIMILARITY_COMPONENTS, PRINCIPAL_STD)
        self.requires_grad_(False)

    def forward(self, batch: Batch) -> Scores:
        # Half precision would lose the variances, which are differences of large sums.
        with torch.autocast(batch["photo"].device.type, enabled=False):
            features = self.extractor(batch, self._read_local)
            logits, kept = features.local
            logits += resized(self.from_trunk(features.trunk), logits)
            logits += self.log_shares[:, None, None]
            if not self.graph:
                return Scores(logits, kept)
            nodes, states = self.graph(kept, features.trunk, batch["cover"])
            logits += nodes.on_cells(self.graph.vote(states))
            return Scores(logits, nodes.on_cells(self.reduce(states[0])))

    def _read_local(self, local: list[Tensor]) -> list[Tensor]:
        """The regression's scores, and what the graph needs or else the embedding."""
        weight = self.regression.weight[:, : self.extractor.local_width]
        logits = REGRESSION_WEIGHT * linear(local, weight, self.regression.bias)
        return [logits, local[0] if self.graph else self.reduce(*local)]

    def classify_places(self, features: Features) -> Tensor:
        logits = self._read_local(features.local)[0] + self.from_trunk(features.trunk)
        if self.graph:
            logits += self.graph.vote(features.contexts)
        return logits[0, :, :, 0].T

    def embedded(self, features: Features) -> list[Tensor]:
        """The layers that `embedding` is made of."""
        return features.contexts[:1] if self.graph else features.local

    def embedding(self, features: Features) -> Tensor:
        return self.reduce(*self.embedded(features))


class RegionPredictor(DensePredictor):
    config_type = Config
    title = "PlantGraphNet"
    config: Config
    network: RegionNetwork

    def __init__(self, config: Config, sensor: Sensor, class_count: int) -> None:
        super().__init__(config, sensor, class_count)
        self.preprocessor = preprocessor = FastPreprocessor(sensor, config.shrink)
        extractor = FeatureExtractor(config.scales, preprocessor.channels, preprocessor.textured)
        self.network = RegionNetwork(config, extractor, class_count)
        halo = _REACH * BLOCK if config.graph else config.scales.halo(contexts=0)
        per_cell = extractor.own_width + self.network.reduce.width
        self.layout = self.full_layout = self.layout_for(
            window=2 * halo, halo=halo, per_cell=per_cell, values=_VALUES_IN_TILE
        )

    def extract(self, reduced: Sequence[Patch]) -> FeatureMaps:
        batch, graph = self.preprocessor.to_batch(reduced), self.network.graph
        cells: Features = self.network.extractor(batch)
        if not graph:
            return cells
        return Regions(cells, *graph(cells.local[0], cells.trunk, batch["cover"]))
