"""The default PlantGraphNet for chips: a frozen backbone, whose features windows can share.

Its sizes were chosen on folds of Vust's training stands.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...geo.grid import Box
from ...geo.patch import Patch
from ...geo.sensor import Sensor
from ...graphs import NODE_FEATURES, keypoints
from ...runtime.device import mixed_precision
from ..layers.backbone import Backbone
from ..layers.discriminant import DISSIMILARITY_COMPONENTS, Reduction
from ..layers.moments import Moments
from ..layers.neighbours import NeighbourVote
from ..layers.pooling import cell_weights
from ..network import Batch, Scores, device_of
from ..predictor import Predictor, mosaic, valid_cells
from ..preprocessor import Inputs, stack_patches
from .graph_branch import GraphBranch
from .shared import EMBEDDING_WIDTH, GraphPreprocessor, LateFusion, window_layout

CELLS_ACROSS = 5  # a window
STRIDE = 8  # of the coarsest stage that is read
# A window is read with this margin. Without it the backbone's padding shows in the features, and
# windows cut from a tile's shared features, which have none, map 4 points worse.
_MARGIN = 24
_PRINCIPAL_COMPONENTS, _PRINCIPAL_STD = 128, 0.08
_VOTE_COMPONENTS, _VOTE_GAIN = 64, 2.5  # the neighbours are found by these, scaled up
# These two set only speed and memory.
_BACKBONE_PIXELS, _CELLS_AT_ONCE = 400_000, 512


@dataclass(frozen=True, kw_only=True)
class Config:
    window: int
    backbone: str | None  # None leaves out the image branch
    stages: Sequence[int]
    reach: int | None  # how far the backbone sees, if windows can share its features
    graph: str | None  # None leaves out the graph branch
    most_nodes: int
    graph_width: int
    neighbours: bool  # whether the nearest training windows vote too


class FrozenPreprocessor(GraphPreprocessor):
    """Besides the graph, it gives `pooled`: the means and then the standard deviations of the
    backbone's early stages and of the bands, over the valid part of the window."""

    bounds: Tensor  # [2, width]: the range of `pooled` in training

    def __init__(self, config: Config, sensor: Sensor) -> None:
        super().__init__(sensor, config.window, config.graph, config.most_nodes)
        self.backbone, self.pooled_width = None, 0
        if config.backbone:
            self.backbone = Backbone(config.backbone, config.stages).requires_grad_(False).eval()
            self.pooled_width = 2 * (sum(self.backbone.widths) + sensor.channels)
            self.register_buffer("bounds", torch.zeros(2, self.pooled_width))

    def encode(self, windows: Sequence[Patch]) -> list[Inputs]:
        inputs = self.graph_inputs(windows)
        if self.backbone:
            side = len(windows[0].valid)
            count = max(1, _BACKBONE_PIXELS // side**2 if self.bounds.is_cpu else len(windows))
            parts = (windows[start : start + count] for start in range(0, len(windows), count))
            pooled = torch.cat([self.pool(part, (side - self.window) // 2) for part in parts])
            for entry, row in zip(inputs, pooled.flatten(1).cpu().numpy(), strict=True):
                entry["pooled"] = row
        return inputs

    @torch.no_grad()
    def pool(self, patches: Sequence[Patch], margin: int) -> Tensor:
        """`pooled` for each window inside the margin, a cell apart: [n, width, rows, columns]."""
        device = device_of(self)
        pixels, valid = stack_patches(patches, device)
        with mixed_precision(device, on_cpu=True):
            stages = self.backbone(self.camera.photo(pixels, valid)) if self.backbone else []
        size = [side // STRIDE for side in pixels.shape[-2:]]
        bands, cover = self.camera.in_cells(pixels, valid, STRIDE)
        inner = (..., *Box(0, 0, *size).grown(-margin // STRIDE).slices)
        weight = cell_weights(cover)[inner]
        means, stds = [], []
        for layers in (*(_resized(stage, size) for stage in stages), bands):
            moments = Moments.of(layers[inner].float(), weight).pooled(self._window_means)
            mean, std = moments.statistics()
            means.append(mean)
            stds.append(std)
        return torch.cat([*means, *stds], dim=1)

    def _window_means(self, values: Tensor) -> Tensor:
        cells = functional.avg_pool2d(values, self.window // CELLS_ACROSS // STRIDE)
        return functional.avg_pool2d(cells, CELLS_ACROSS, stride=1)


def _resized(stage: Tensor, size: list[int]) -> Tensor:
    if list(stage.shape[-2:]) == size:
        return stage
    if stage.shape[-1] % size[-1] == 0 and stage.shape[-2] % size[-2] == 0:
        return functional.avg_pool2d(stage, stage.shape[-1] // size[-1])
    return functional.interpolate(stage.float(), size, mode="bilinear")


class FrozenNetwork(LateFusion):
    """z_image projects `pooled`, after a fixed reduction to discriminant and principal axes."""

    def __init__(self, config: Config, pooled_width: int, class_count: int) -> None:
        super().__init__()
        self.graph_branch, self.reduce, self.vote = None, None, None
        width = 0
        if config.graph:
            nodes = NODE_FEATURES[config.graph]
            self.graph_branch = GraphBranch(nodes, config.graph_width, published=False)
            width += config.graph_width
        if pooled_width:
            self.reduce = Reduction(
                pooled_width, class_count, _PRINCIPAL_COMPONENTS, _PRINCIPAL_STD
            )
            self.project = nn.Linear(self.reduce.width, EMBEDDING_WIDTH)
            width += EMBEDDING_WIDTH
            if config.neighbours:
                self.vote = NeighbourVote(self.reduce.discriminants + _VOTE_COMPONENTS, class_count)
        self.add_classifier(width, class_count)

    def for_vote(self, reduced: Tensor) -> Tensor:
        first = self.classifier.out_features - 1  # of the principal components
        principal = reduced[:, first : first + _VOTE_COMPONENTS]
        return torch.cat([reduced[:, :first], _VOTE_GAIN * principal], dim=1)

    def forward(self, batch: Batch) -> Scores:
        embeddings = [self.graph_branch(batch)] if self.graph_branch else []
        votes: Tensor | float = 0
        if self.reduce:
            with torch.autocast(batch["pooled"].device.type, enabled=False):  # sums nearly cancel
                reduced = self.reduce(batch["pooled"])
                if self.vote and not self.training:  # a training window would find itself
                    votes = self.vote(self.for_vote(reduced))
            embeddings.append(self.project(reduced).relu())
            features = reduced[:, : self.reduce.discriminants + DISSIMILARITY_COMPONENTS]
        else:
            features = embeddings[0]
        logits = self.classify(torch.cat(embeddings, dim=1)) + votes
        return Scores(logits[..., None, None], features[..., None, None])


class FrozenPredictor(Predictor):
    config_type = Config
    title = "PlantGraphNet"
    config: Config
    preprocessor: FrozenPreprocessor
    network: FrozenNetwork

    def __init__(self, config: Config, sensor: Sensor, class_count: int) -> None:
        super().__init__(config, sensor, class_count)
        window, cell = config.window, config.window // CELLS_ACROSS
        reach = 1 if config.reach is None else max(config.reach, keypoints.QUICK_REACH)
        sample = window if config.reach is None else window + 2 * _MARGIN
        self.layout = window_layout(window=window, cell=cell, reach=reach, sample=sample)
        self.preprocessor = FrozenPreprocessor(config, sensor)
        self.network = FrozenNetwork(config, self.preprocessor.pooled_width, class_count)

    def adapt_to_map(self, inputs: list[Inputs]) -> list[Inputs]:
        """A sharp edge drives some features far past anything that pure stands show, and a linear
        head would follow them into any class. So they are held to the range seen in training."""
        if not self.config.backbone:
            return inputs
        low, high = self.preprocessor.bounds.cpu().numpy()
        return [entry | {"pooled": entry["pooled"].clip(low, high)} for entry in inputs]

    def predict_tile(self, patch: Patch) -> Scores:
        """Run the backbone and SIFT once for the tile, and only the small head for each cell."""
        if self.config.reach is None:
            return self.predict_tile_by_window(patch)
        layout = self.layout
        valid = valid_cells(patch, layout)
        # The first cell of each cell's window, counted from the patch's corner.
        corners = np.argwhere(valid) + layout.halo // layout.cell - CELLS_ACROSS // 2
        inputs = self._graph_inputs(patch, corners * layout.cell)
        if self.config.backbone:
            pooled = self.preprocessor.pool([patch], margin=0)[0].permute(1, 2, 0).cpu().numpy()
            for entry, (row, column) in zip(inputs, corners, strict=True):
                entry["pooled"] = pooled[row, column]
        inputs = self.adapt_to_map(inputs)
        starts = range(0, len(inputs), _CELLS_AT_ONCE)
        return mosaic([self.predict(inputs[at : at + _CELLS_AT_ONCE]) for at in starts], valid)

    def _graph_inputs(self, patch: Patch, corners: np.ndarray) -> list[Inputs]:
        side = self.config.window
        if self.config.graph == "keypoints":
            found = keypoints.detect(self.preprocessor.camera.picture(patch), quick=True)
            graphs = keypoints.graphs_in_windows(found, corners, side, self.config.most_nodes)
            return [{"graph": graph} for graph in graphs]
        windows = (Box(0, 0, side, side).moved(*corner) for corner in corners.tolist())
        return self.preprocessor.graph_inputs(list(map(patch.crop, windows)))
