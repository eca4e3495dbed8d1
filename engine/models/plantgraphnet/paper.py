"""PlantGraphNet as published: every layer learns, and a map is drawn window by window."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import nn

from ...geo.patch import Patch
from ...geo.sensor import Sensor
from ...graphs import NODE_FEATURES
from ..layers.backbone import Backbone
from ..network import Batch, Scores
from ..predictor import Predictor
from ..preprocessor import Inputs
from .graph_branch import GraphBranch
from .shared import EMBEDDING_WIDTH, GraphPreprocessor, LateFusion, window_layout

_CELLS_ACROSS = 3  # a window. The paper has no mapping step, and each cell costs a whole window.


@dataclass(frozen=True, kw_only=True)
class Config:
    window: int
    backbone: str | None  # None leaves out the image branch
    stages: Sequence[int]
    graph: str | None  # None leaves out the graph branch


class PaperPreprocessor(GraphPreprocessor):
    def encode(self, windows: Sequence[Patch]) -> list[Inputs]:
        return [
            {"pixels": window.pixels, "valid": window.valid, **graph}
            for window, graph in zip(windows, self.graph_inputs(windows), strict=True)
        ]

    def forward(self, batch: Batch) -> Batch:
        return batch | {"photo": self.camera.photo(batch["pixels"], batch["valid"][:, None])}


class PaperNetwork(LateFusion):
    """z_image projects the mean of the backbone's last stage."""

    def __init__(self, config: Config, class_count: int) -> None:
        super().__init__()
        self.graph_branch = self.backbone = None
        if config.graph:
            nodes = NODE_FEATURES[config.graph]
            self.graph_branch = GraphBranch(nodes, EMBEDDING_WIDTH, published=True)
        if config.backbone:
            self.backbone = Backbone(config.backbone, config.stages)
            self.project = nn.Linear(sum(self.backbone.widths), EMBEDDING_WIDTH)
        branches = bool(config.graph) + bool(config.backbone)
        self.add_classifier(branches * EMBEDDING_WIDTH, class_count)

    def forward(self, batch: Batch) -> Scores:
        embeddings = [self.graph_branch(batch)] if self.graph_branch else []
        if self.backbone:
            embeddings.append(self.project(self.backbone(batch["photo"])[-1].mean(dim=(2, 3))))
        fused = torch.cat(embeddings, dim=1)
        return Scores(self.classify(fused)[..., None, None], fused[..., None, None])


class PaperPredictor(Predictor):
    config_type = Config
    title = "PlantGraphNet"
    config: Config
    network: PaperNetwork

    def __init__(self, config: Config, sensor: Sensor, class_count: int) -> None:
        super().__init__(config, sensor, class_count)
        window, cell = config.window, config.window // _CELLS_ACROSS
        self.layout = window_layout(window=window, cell=cell, reach=1, sample=window)
        self.preprocessor = PaperPreprocessor(sensor, window, config.graph, most_nodes=None)
        self.network = PaperNetwork(config, class_count)
