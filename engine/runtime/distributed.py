"""The processes that share a job: one, or the ranks that torchrun started."""

import gc
import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from itertools import repeat, takewhile
from typing import Any

import torch
from torch import distributed

from . import progress
from .device import explained_memory_errors, find_device

# Ranks wait this long for one that is slow. A dead one closes its sockets and is noticed at once.
_PATIENCE = timedelta(minutes=30)


@dataclass(frozen=True)
class DistributedContext:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this process is the one that writes."""
        return self.rank == 0

    def share[T](self, items: Sequence[T]) -> Sequence[T]:
        """This rank's part of work that every rank lists in the same order."""
        return items[self.rank :: self.size]

    def gather[T](self, item: T) -> list[T]:
        """Every rank's item, on every rank."""
        if self.size == 1:
            return [item]
        items: list[Any] = [None] * self.size
        distributed.all_gather_object(items, item)
        return items

    def broadcast[T](self, item: T) -> T:
        """The main rank's item, on every rank."""
        items = [item]
        if self.size > 1:
            distributed.broadcast_object_list(items, src=0, device=torch.device("cpu"))
        return items[0]

    def collect[T](self, item: T) -> list[T]:
        """Every rank's item on the main rank, and nothing on the others."""
        if self.size == 1:
            return [item]
        items: list[Any] = [None] * self.size
        distributed.gather_object(item, items if self.is_main else None, dst=0)
        return items if self.is_main else []

    def claim(self, count: int) -> Iterator[int]:
        """The numbers of jobs, each given to whichever rank asks next. All ranks call this."""
        if self.size == 1:
            return iter(range(count))
        counter = self.broadcast(secrets.token_hex())  # a restarted job has the same store
        store, _, _ = next(distributed.rendezvous("env://", timeout=_PATIENCE))
        numbers = (store.add(counter, 1) - 1 for _ in repeat(None))
        return takewhile(lambda number: number < count, numbers)

    def join[T](self, results: Sequence[T]) -> list[T]:
        """Undo `share`: every rank's results, in the order of the whole list."""
        shares = self.gather(results)
        return [shares[at % self.size][at // self.size] for at in range(sum(map(len, shares)))]


@contextmanager
def distributed_context(wanted_device: str) -> Iterator[DistributedContext]:
    device = find_device(wanted_device)
    with ExitStack() as stack:
        stack.enter_context(explained_memory_errors())
        if not distributed.is_available() or not distributed.is_torchelastic_launched():
            yield DistributedContext(device)
            return
        if device.type == "cuda":
            torch.cuda.set_device(device)
        # Plain objects go by gloo even beside GPUs, which spares GPU memory.
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, timeout=_PATIENCE)
        context = DistributedContext(device, distributed.get_rank(), distributed.get_world_size())
        if not context.is_main:
            stack.enter_context(progress.listening(progress.Listener()))
        yield context
        distributed.barrier()
        gc.collect()  # a replica that outlived its group would abort the process as it exits
        distributed.destroy_process_group()
