"""Draw and collate training batches ahead of the device that learns from them."""

import copy
import sys
import time
from collections.abc import Generator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from ..models.batching import collate
from ..models.network import Batch
from ..models.trainer import Example, Trainer
from ..runtime.prefetch import prefetch

_MOST_WORKERS = 16
_FORK_SECONDS = 0.2  # about what each worker takes to start and stop


class Order(NamedTuple):
    """One rank's part of a step."""

    epoch: int
    indexes: list[int]


class _AugmentedBatches(Dataset):
    def __init__(self, trainer: Trainer, examples: Sequence[Example], seed: int) -> None:
        self.trainer, self.examples, self.seed = trainer, examples, seed

    def __getitem__(self, order: Order) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """As arrays, since tensors travel by shared memory, of which containers have little."""
        augmented = [
            self.trainer.augment(
                self.examples[index],
                self.examples,
                np.random.default_rng([self.seed, order.epoch, index, 1]),
            )
            for index in order.indexes
        ]
        batch = collate([example.inputs for example in augmented])
        arrays = {name: tensor.numpy() for name, tensor in batch.items()}
        return arrays, targets_of(augmented).numpy()


def batches(
    trainer: Trainer, examples: Sequence[Example], orders: Sequence[Order], seed: int
) -> Generator[tuple[Batch, Tensor]]:
    """A thread keeps up with a CPU. A GPU needs processes, which only Linux can fork cheaply."""
    on_cpu = trainer.predictor.device.type == "cpu"
    if not on_cpu:  # a forked worker may not touch the GPU
        trainer = copy.deepcopy(trainer)
        trainer.predictor.cpu()
    dataset = _AugmentedBatches(trainer, examples, seed)
    can_fork = not on_cpu and sys.platform == "linux"
    workers = _workers(dataset, orders) if can_fork and orders else 0
    if workers < 2:
        made = prefetch(dataset.__getitem__, orders)
    else:
        loader = DataLoader(
            dataset,
            batch_size=None,
            sampler=orders,
            num_workers=workers,
            collate_fn=tuple,
            worker_init_fn=lambda _: cv2.setNumThreads(0),
            multiprocessing_context="fork",
            generator=torch.Generator(),  # or it would draw from the one that dropout uses
        )
        made = (pair for pair in loader)
    try:
        for batch, targets in made:
            yield {key: torch.from_numpy(v) for key, v in batch.items()}, torch.from_numpy(targets)
    finally:
        made.close()


def _workers(dataset: _AugmentedBatches, orders: Sequence[Order]) -> int:
    """The number for which starting them and making all the batches takes least time."""
    began = time.perf_counter()
    dataset[orders[0]]
    work = (time.perf_counter() - began) * len(orders)
    return min(int((work / _FORK_SECONDS) ** 0.5), torch.get_num_threads(), _MOST_WORKERS)


def targets_of(examples: Sequence[Example]) -> Tensor:
    return torch.from_numpy(np.stack([example.target for example in examples])).long()
