"""Training and mapping rates on this machine's devices. It needs no data and no download."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from unittest import mock

import click
import numpy as np
import torch
from torch.nn import functional

from engine.models.batching import to_device
from engine.models.predictor import Predictor
from engine.models.registry import trainer_class
from engine.models.trainer import Example, Trainer
from engine.runtime.distributed import DistributedContext, distributed_context
from engine.training.loop import TrainingLoop
from tests.networks import GRADIENT_NETWORKS, batch_of, made_up_patch, untrained

from .measure import measure

main = click.Group(help=__doc__)


def seconds(work: Callable[[], object], device: torch.device) -> float:
    began = time.perf_counter()
    work()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - began


def rate(work: Callable[[int], object], amount: int, device: torch.device) -> float:
    """Units a second, after a short run that loads libraries and picks kernels."""
    work(2)
    return amount / seconds(partial(work, amount), device)


def single_precision() -> AbstractContextManager[object]:
    """Turns off the autocasting that the networks switch on for themselves."""
    off = partial(torch.autocast.__init__, enabled=False)
    return mock.patch.object(
        torch.autocast, "__init__", lambda self, kind, *_, **__: off(self, kind)
    )


def our_steps(
    trainer: Trainer, examples: list[Example], context: DistributedContext, batch: int, steps: int
) -> None:
    recipe = replace(trainer.recipe(1e4), epochs=1, batch_size=batch)
    repeated = list(islice(cycle(examples), batch * steps))
    TrainingLoop(trainer, recipe, repeated, context, 0).run("", "")


def plain_steps(trainer: Trainer, examples: list[Example], batch: int, steps: int) -> None:
    """Single precision, with each batch made while the device waits."""
    predictor, network = trainer.predictor, trainer.predictor.network.train()
    optimiser = torch.optim.Adam(p for p in network.parameters() if p.requires_grad)
    rng, endless = np.random.default_rng(0), cycle(examples)
    for _ in range(steps):
        augmented = [trainer.augment(example, examples, rng) for example in islice(endless, batch)]
        inputs, targets = batch_of(augmented)
        with single_precision():
            logits = network(predictor.preprocessor(to_device(inputs, predictor.device))).logits
        optimiser.zero_grad()
        functional.cross_entropy(logits, targets.to(logits.device), ignore_index=-1).backward()
        optimiser.step()


@torch.inference_mode()
def mapping_rate(predictor: Predictor, cells: int, *, by_window: bool = False) -> float:
    """Mpx/s on a tile of at most `cells` across, without reading or writing."""
    layout = predictor.eval().layout
    side = min(layout.tile, cells * layout.cell) // layout.step * layout.step
    patch = made_up_patch(predictor.sensor, side + 2 * layout.halo, 0, np.random.default_rng(0))
    patch = patch if by_window else predictor.band_reducer()(patch)
    score = partial(
        predictor.predict_tile_by_window if by_window else predictor.predict_tile, patch
    )
    return side**2 / 1e6 / min(seconds(score, predictor.device) for _ in range(2))


@main.command()
@click.option("--device", default="auto")
@click.option("--steps", default=400, help="Of our loop. The plain one runs a tenth as many.")
@click.option("--model", "names", multiple=True, default=GRADIENT_NETWORKS)
def rates(device: str, steps: int, names: list[str]) -> None:
    """Each network's samples/s and Mpx/s, against plain single-precision loops."""
    with distributed_context(device) as context:
        for name, paper in _cases(names):
            trainer, examples = untrained(name, count=64, device=context.device, paper=paper)
            batch = trainer.recipe(1e4).batch_size
            ours = rate(
                partial(our_steps, trainer, examples, context, batch), steps, context.device
            )
            plain = rate(
                partial(plain_steps, trainer, examples, batch), steps // 10, context.device
            )
            mapping = mapping_rate(trainer.predictor, steps)
            with single_precision():
                same_route = mapping_rate(trainer.predictor, steps)
                windows = mapping_rate(trainer.predictor, 24, by_window=True)
            click.echo(
                f"{name}{', paper' * paper}: {ours * batch:.0f} samples/s, {ours / plain:.1f} x "
                f"plain; {mapping:.3g} Mpx/s, {mapping / same_route:.1f} x single precision, "
                f"{mapping / windows:.1f} x that window by window"
            )


def _cases(names: list[str]) -> list[tuple[str, bool]]:
    published = [name for name in names if "paper" in trainer_class(name).options]
    return [(name, False) for name in names] + [(name, True) for name in published]


@main.command(hidden=True)
@click.argument("name")
@click.argument("paper", type=bool)
@click.argument("batch", type=int)
def rank(name: str, paper: bool, batch: int) -> None:
    if hasattr(os, "sched_setaffinity"):  # or one rank would make its batches on a second core
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[int(os.environ["LOCAL_RANK"])]])
    torch.set_num_threads(1)
    with distributed_context("cpu") as context:
        trainer, examples = untrained(name, count=32, paper=paper)
        work = partial(our_steps, trainer, examples, context, batch)
        steps = context.broadcast(max(3, round(3 * rate(work, 2, context.device))))
        samples = batch * rate(work, steps, context.device)
        if context.is_main:
            click.echo(samples)


@main.command()
@click.option("--model", "names", multiple=True, default=GRADIENT_NETWORKS)
def ranks(names: list[str]) -> None:
    """Samples/s of the training loop on one and on two single-threaded CPU ranks."""

    def samples(count: int, *arguments: object) -> float:
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
        module = [f"--nproc-per-node={count}", "-m", "benchmarks.devices", "rank"]
        return float(measure(*torchrun, *module, *arguments).output)

    for name, paper in _cases(names):
        batch = untrained(name, paper=paper)[0].recipe(1e4).batch_size
        # As in Train: a paper's batch is for each rank, and a default one for all together.
        one, two = samples(1, name, paper, batch), samples(2, name, paper, batch * (1 + paper))
        click.echo(
            f"{name}{', paper' * paper}: {one:.1f} and {two:.1f} samples/s, {two / one:.2f} x"
        )


if __name__ == "__main__":
    main()
