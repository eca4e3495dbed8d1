"""Load a set that the Graphs task wrote, for use with torch-geometric."""

import json
from collections.abc import Iterator
from pathlib import Path

from safetensors.torch import load_file
from torch_geometric.data import Data


def load_graphs(folder: Path | str) -> Iterator[Data]:
    """The graphs in the order of the chips in graphs.json, with features from 0 to 1."""
    for name in json.loads(Path(folder, "graphs.json").read_text("utf-8"))["files"]:
        stored = load_file(Path(folder, name))
        nodes, edges = stored["node_counts"].tolist(), stored["edge_counts"].tolist()
        for x, pos, edge_index, edge_weight, y in zip(
            stored["x"].split(nodes),
            stored["pos"].split(nodes),
            stored["edge_index"].split(edges, dim=1),
            stored["edge_weight"].split(edges),
            stored["y"],
            strict=True,
        ):
            yield Data(x / 255, edge_index.long(), edge_weight=edge_weight, pos=pos, y=y[None])
