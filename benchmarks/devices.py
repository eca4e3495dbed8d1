"""Training and mapping rates on this machine's devices. It needs no data and no download."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from unittest import mock

import click
import numpy as np
import torch
from torch.nn import functional

from engine.models.base import Example, Network
from engine.models.registry import NETWORKS
from engine.team import Team, join_team
from engine.training.loop import Fit, targets_of
from tests.networks import made_up_patch, untrained

from .measure import measure

main = click.Group(help=__doc__)


def seconds(work: Callable[[], object], device: torch.device) -> float:
    """Of a second run, as the first also picks kernels."""
    for _ in range(2):
        began = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize()
    return time.perf_counter() - began


def single_precision() -> AbstractContextManager[object]:
    """Turns off the autocasting that the networks switch on for themselves."""
    off = partial(torch.autocast.__init__, enabled=False)
    return mock.patch.object(
        torch.autocast, "__init__", lambda self, kind, *_, **__: off(self, kind)
    )


def our_epoch(network: Network, examples: list[Example], team: Team, batch: int) -> None:
    recipe = replace(network.recipe(1e4), epochs=1, epoch_size=0, batch_size=batch)
    Fit(network, recipe, examples, team, 0).run("", "")


def plain_epoch(network: Network, examples: list[Example], batch: int) -> None:
    """Single precision, with each batch made while the device waits."""
    optimiser, rng = (
        torch.optim.Adam(p for p in network.train().parameters() if p.requires_grad),
        np.random.default_rng(0),
    )
    for start in range(0, len(examples), batch):
        drawn = [
            network.draw(example, examples, rng) for example in examples[start : start + batch]
        ]
        logits = network(network.to_device(network.collate(drawn))).logits
        optimiser.zero_grad()
        functional.cross_entropy(
            logits, targets_of(drawn).to(logits.device), ignore_index=-1
        ).backward()
        optimiser.step()


@main.command()
@click.option("--device", default="auto")
@click.option("--samples", default=512)
def rates(device: str, samples: int) -> None:
    """Each network's samples/s and Mpx/s, against a plain single-precision loop."""
    cases = [(name, False) for name in NETWORKS] + [
        (name, True) for name in ("plantgraphnet", "cemanet", "plantvit")
    ]
    with join_team(device) as team:
        for name, paper in cases:
            network, examples = untrained(name, count=samples, device=team.device, paper=paper)
            batch, layout = network.recipe(1e4).batch_size, network.layout
            ours = samples / seconds(
                partial(our_epoch, network, examples, team, batch), team.device
            )
            with single_precision():
                plain = samples / seconds(
                    partial(plain_epoch, network, examples, batch), team.device
                )
            side = layout.step * min(layout.tile // layout.step, samples // 16)
            patch = made_up_patch(
                network.eval().sensor, side + 2 * layout.halo, 0, np.random.default_rng(0)
            )
            with torch.inference_mode():
                mapping = side**2 / 1e6 / seconds(partial(network.score_tile, patch), team.device)
            with torch.inference_mode(), single_precision():
                plainly = side**2 / 1e6 / seconds(partial(network.score_tile, patch), team.device)
            click.echo(
                f"{name}{', paper' * paper}: {ours:.0f} samples/s ({ours / plain:.2f} x), "
                f"{mapping:.3g} Mpx/s ({mapping / plainly:.2f} x)"
            )


@main.command(hidden=True)
@click.argument("name")
@click.argument("batch", type=int)
def rank(name: str, batch: int) -> None:
    torch.set_num_threads(1)
    with join_team("cpu") as team:
        network, examples = untrained(name, count=64)
        taken = seconds(
            partial(our_epoch, network, examples * (batch // 2), team, batch), team.device
        )
        if team.leads:
            click.echo(32 * batch / taken)


@main.command()
@click.option("--model", "names", multiple=True, default=list(NETWORKS))
@click.option(
    "--batch", type=int, help="Windows in a step, over both ranks. Default: the recipe's."
)
def ranks(names: list[str], batch: int | None) -> None:
    """Samples/s of the training loop on one and on two single-threaded CPU ranks."""
    for name in names:
        size = batch or untrained(name)[0].recipe(1e4).batch_size
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
        one, two = (
            float(
                measure(
                    *torchrun,
                    f"--nproc-per-node={n}",
                    "-m",
                    "benchmarks.devices",
                    "rank",
                    name,
                    size,
                ).output
            )
            for n in (1, 2)
        )
        click.echo(f"{name}, batch {size}: {one:.0f} and {two:.0f} samples/s, {two / one:.2f} x")


if __name__ == "__main__":
    main()
