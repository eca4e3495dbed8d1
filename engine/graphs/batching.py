"""Join graphs into a batch for torch-geometric's layers."""

import warnings
from collections.abc import Sequence

import torch

from .graph import Graph

with warnings.catch_warnings(action="ignore"):  # about its own use of TorchScript
    from torch_geometric.data import Batch, Data


def collate_graphs(graphs: Sequence[Graph]) -> dict[str, torch.Tensor]:
    """One graph with a component for each, as plain tensors that can go to any process."""
    joined = Batch.from_data_list(
        [
            Data(
                x=torch.from_numpy(graph.nodes),
                edge_index=torch.from_numpy(graph.edges),
                edge_weight=torch.from_numpy(graph.weights),
            )
            for graph in graphs
        ]
    )
    return {
        "nodes": joined.x,
        "edges": joined.edge_index,
        "weights": joined.edge_weight,
        "sizes": joined.ptr.diff(),
    }
