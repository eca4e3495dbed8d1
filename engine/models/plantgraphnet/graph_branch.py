"""PlantGraphNet's graph layers."""

import warnings

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..network import Batch

with warnings.catch_warnings(action="ignore"):  # about its own use of TorchScript
    from torch_geometric.nn import LEConv, Linear, global_add_pool

DROPOUT = 0.2  # as published
LINEAR_LAYERS = (nn.Linear, Linear)  # those inside LEConv are not torch's


class GraphBranch(nn.Module):
    """z = W pool(H3) + b, with H(l) = ReLU(dropout(norm(LEConv(H(l - 1))))): equations 3 to 6.

    Nodes [all nodes, features] become [graphs, width]. A graph without nodes gives zeros.
    As published, the norm is over the batch and pooling adds; otherwise the norm is over each
    node's channels and pooling averages, so that neither depends on how many nodes there are.
    """

    def __init__(self, features: int, width: int, *, published: bool) -> None:
        super().__init__()
        self.width, self.published = width, published
        self.layers = nn.ModuleList(LEConv(n, width) for n in (features, width, width))
        norm = nn.BatchNorm1d if published else nn.LayerNorm
        self.norms = nn.ModuleList(norm(width) for _ in self.layers)
        self.dropout = nn.Dropout(DROPOUT if published else 0.0)
        self.out = nn.Linear(width, width)

    def forward(self, batch: Batch) -> Tensor:
        hidden, sizes = batch["nodes"] / 255, batch["sizes"]
        for layer, norm in zip(self.layers, self.norms, strict=True):
            hidden = layer(hidden, batch["edges"].long(), batch["weights"])
            hidden = self.dropout(_normalise(norm, hidden)).relu()
        pooled = global_add_pool(
            hidden, torch.repeat_interleave(sizes, output_size=len(hidden)), len(sizes)
        )
        if not self.published:
            pooled = pooled / sizes.clamp(min=1)[:, None]
        return self.out(pooled) * (sizes > 0)[:, None]


def _normalise(norm: nn.Module, hidden: Tensor) -> Tensor:
    if isinstance(norm, nn.BatchNorm1d) and len(hidden) < 2:  # too few nodes for a variance
        return functional.batch_norm(
            hidden, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=norm.eps
        )
    return norm(hidden)
