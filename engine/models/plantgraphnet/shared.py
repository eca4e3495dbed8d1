"""What the two PlantGraphNets that classify windows share: their graphs, and late fusion."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor, nn

from ...geo.grid import round_up
from ...geo.patch import Patch
from ...geo.sensor import Sensor
from ...graphs import BUILDERS
from ..layers.scaling import Camera
from ..network import Network
from ..predictor import Layout
from ..preprocessor import Inputs, Preprocessor
from .graph_branch import DROPOUT, LINEAR_LAYERS

EMBEDDING_WIDTH = 256  # from the authors' code
_TILE = 1024  # sets only speed and memory


def window_layout(*, window: int, cell: int, reach: int, sample: int) -> Layout:
    """For a window around each cell, whose features see `reach` pixels beyond it."""
    halo, tile = round_up((window - cell) // 2 + reach, cell), _TILE // cell * cell
    return Layout(window=window, cell=cell, halo=halo, step=cell, tile=tile, sample=sample)


class GraphPreprocessor(Preprocessor):
    """`graph` is the kind of graph, or None for no graph branch."""

    def __init__(
        self, sensor: Sensor, window: int, graph: str | None, most_nodes: int | None
    ) -> None:
        super().__init__()
        self.camera = Camera(sensor)
        self.window, self.graph, self.most_nodes = window, graph, most_nodes

    def fit(self, pixels: np.ndarray, classes: np.ndarray) -> None:
        self.camera.fit(pixels)

    def graph_inputs(self, windows: Sequence[Patch]) -> list[Inputs]:
        if self.graph is None:
            return [{} for _ in windows]
        build = BUILDERS[self.graph]

        def inputs_of(window: Patch) -> Inputs:
            picture = self.camera.picture(window.centre(self.window))
            return {"graph": build(picture, self.most_nodes)}

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return list(pool.map(inputs_of, windows))


class LateFusion(Network):
    """y = W dropout([z_graph, z_image]) + b for each window. Either branch may be left out."""

    replayable = False  # graphs differ in size

    def add_classifier(self, width: int, class_count: int) -> None:
        """Call this last, as it also initialises the branches' linear layers."""
        self.dropout = nn.Dropout(DROPOUT)
        self.classifier = nn.Linear(width, class_count)
        for name, layer in self.named_modules():
            if isinstance(layer, LINEAR_LAYERS) and not name.startswith("backbone"):
                nn.init.xavier_uniform_(layer.weight)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def classify(self, embedding: Tensor) -> Tensor:
        return self.classifier(self.dropout(embedding))
