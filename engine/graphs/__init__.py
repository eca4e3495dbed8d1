"""The four ways to turn a picture into a graph."""

from collections.abc import Callable

from .graph import Graph, Picture
from .keypoints import keypoint_graph
from .pixels import pixel_graph
from .superpixels import boundary_graph, region_graph

# The number is the most nodes wanted; None builds the graph as the paper does.
Builder = Callable[[Picture, int | None], Graph]

BUILDERS: dict[str, Builder] = {
    "keypoints": keypoint_graph,
    "regions": region_graph,
    "boundaries": boundary_graph,
    "grid": pixel_graph,
}
NODE_FEATURES = {"keypoints": 128, "regions": 6, "boundaries": 6, "grid": 3}
