"""Record a training step as a CUDA graph, and replay it."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..models.network import Batch

_PLAIN_STEPS = 2  # these pick kernels and make the optimiser's state, which a graph cannot


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Batch
    result: Tensor


class Replay:
    """Our networks are so small that a GPU waits for Python to launch their kernels one by one.

    `step` must do the same on the device whenever its inputs have the same shapes.
    """

    def __init__(self, step: Callable[[Batch], Tensor]) -> None:
        self.step = step
        self.stream = torch.cuda.Stream()
        self.seen: Counter[tuple[torch.Size, ...]] = Counter()
        self.recordings: dict[tuple[torch.Size, ...], _Recording] = {}

    def __call__(self, inputs: Batch) -> Tensor:
        shapes = tuple(value.shape for value in inputs.values())
        self.seen[shapes] += 1
        if self.seen[shapes] <= _PLAIN_STEPS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                result = self.step(inputs)
            torch.cuda.current_stream().wait_stream(self.stream)
            return result
        if shapes not in self.recordings:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self.stream):
                self.recordings[shapes] = _Recording(graph, inputs, self.step(inputs))
        recording = self.recordings[shapes]
        for key, value in inputs.items():
            recording.inputs[key].copy_(value)
        recording.graph.replay()
        return recording.result.clone()
