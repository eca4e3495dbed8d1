"""Join the inputs of several windows into one batch."""

from collections.abc import Sequence

import numpy as np
import torch

from .network import Batch
from .preprocessor import Inputs


def collate(inputs: Sequence[Inputs]) -> Batch:
    """Arrays are stacked under their own names. Graphs are joined as `collate_graphs` does."""
    batch = {}
    for name, first in inputs[0].items():
        column = [entry[name] for entry in inputs]
        if isinstance(first, np.ndarray):
            batch[name] = torch.from_numpy(np.stack(column))
        else:
            from ..graphs.batching import collate_graphs  # torch-geometric is slow to load

            batch |= collate_graphs(column)
    return batch


def to_device(batch: Batch, device: torch.device) -> Batch:
    return {name: tensor.to(device) for name, tensor in batch.items()}
