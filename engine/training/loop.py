"""The one training loop, for every network and recipe, on one process or many."""

import math
from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from ..errors import CallunaError
from ..geo.grid import divide_up
from ..geo.patch import UNKNOWN
from ..models.batching import to_device
from ..models.network import Batch, Network, device_of
from ..models.trainer import Example, Recipe, Trainer
from ..runtime import progress
from ..runtime.device import mixed_precision
from ..runtime.distributed import DistributedContext
from .batches import Order, batches, targets_of
from .checkpoint import Checkpoints
from .replay import Replay

Curves = list[dict[str, float | None]]
_CURVE_POINTS = 25  # epochs at which the learning curves are validated
# Customary values, not tuned here.
_WARM_UP_SHARE, _WARM_UP_START = 0.08, 0.02  # of the steps, and of the learning rate
_LARGEST_GRADIENT_NORM = 5.0
_LARGEST_CLASS_WEIGHT = 20


class TrainingLoop:
    """Every rank holds all examples and walks the same batches, taking its slice of each.

    All randomness comes from the seed, the epoch and the example, so the number of ranks does not
    change what is learnt, dropout and batch norm aside, and a resumed run continues exactly.
    """

    def __init__(
        self,
        trainer: Trainer,
        recipe: Recipe,
        examples: Sequence[Example],
        context: DistributedContext,
        seed: int,
    ) -> None:
        self.trainer, self.recipe, self.examples = trainer, recipe, examples
        self.predictor = trainer.predictor
        self.network = network = trainer.predictor.network
        self.context, self.seed = context, seed
        # Equal batches, so that none is too small for batch norm or to share among ranks.
        most_steps = len(examples) // (2 * context.size)
        self.steps = max(1, min(round(len(examples) / recipe.batch_size), most_steps))
        if len(examples) < 2 * context.size:
            raise CallunaError(
                f"{len(examples)} training windows are too few for {context.size} device(s). "
                "Add labels, or use fewer devices."
            )
        weights = _class_weights(examples, self.predictor.class_count, recipe.balance)
        self.weights = weights.to(context.device)
        trainer.plan_augmentation(examples, recipe.epochs)
        self.runner = _replicate(network, context)
        self.optimiser = _optimiser(network, recipe)
        uses_float16 = mixed_precision(context.device).fast_dtype == torch.float16
        self.scaler = torch.amp.GradScaler("cuda", enabled=uses_float16)
        alone_on_gpu = context.device.type == "cuda" and context.size == 1 and not uses_float16
        self.update = Replay(self._update) if alone_on_gpu and network.replayable else self._update
        self.curves: Curves = []
        self.best: dict[str, Tensor] = {}

    def run(
        self,
        name: str,
        stage: str,
        validation: Sequence[Example] = (),
        checkpoints: Checkpoints | None = None,
    ) -> Curves:
        if checkpoints:
            self._resume(name, checkpoints)
        epochs = range(len(self.curves), self.recipe.epochs)
        orders = [order for epoch in epochs for order in self._orders(epoch)]
        with closing(batches(self.trainer, self.examples, orders, self.seed)) as made:
            tracked = progress.track(made, stage, len(orders))
            for epoch in epochs:
                self._epoch(epoch, islice(tracked, self.steps), validation)
                if checkpoints and self.context.is_main:
                    checkpoints.save(name, *self._state())
            next(tracked, None)  # reports the last step as done
        if self.best:
            self.network.load_state_dict(self.best)
        self.network.eval()
        return self.curves

    def _resume(self, name: str, checkpoints: Checkpoints) -> None:
        """Only the main rank can be sure to reach the file."""
        saved = self.context.broadcast(checkpoints.load(name) if self.context.is_main else None)
        if saved:
            self._restore(*saved)
            progress.say(f"Resuming the {name} fit after epoch {len(self.curves)}.")

    def _orders(self, epoch: int) -> list[Order]:
        visited = np.random.default_rng([self.seed, epoch]).permutation(len(self.examples))
        parts = np.array_split(visited, self.steps)
        return [Order(epoch, list(self.context.share(part.tolist()))) for part in parts]

    def _epoch(
        self, epoch: int, made: Iterable[tuple[Batch, Tensor]], validation: Sequence[Example]
    ) -> None:
        seeds = np.random.default_rng([self.seed, epoch, self.context.rank])
        torch.manual_seed(int(seeds.integers(2**62)))
        self.runner.train()
        total = torch.zeros((), device=self.context.device)
        for step, (batch, targets) in enumerate(made, epoch * self.steps):
            total += self.step(batch, targets, step / (self.recipe.epochs * self.steps))
        loss = sum(self.context.gather(float(total))) / self.steps
        if not math.isfinite(loss):
            raise CallunaError(
                f"Training diverged in epoch {epoch + 1}: the loss is no longer a number. Lower "
                "the learning rate, and check the imagery for extreme values."
            )
        if self.context.size > 1:  # ranks on a CPU each keep their own batch-norm statistics
            for buffer in self.network.buffers():
                torch.distributed.broadcast(buffer, 0)
        lowest_so_far = min((point["loss"] or 0 for point in self.curves), default=math.inf)
        if self.recipe.keep_lowest_loss and loss < lowest_so_far:
            self.best = {key: value.clone() for key, value in self.network.state_dict().items()}
        epochs_left = self.recipe.epochs - 1 - epoch
        due = epochs_left % divide_up(self.recipe.epochs, _CURVE_POINTS) == 0
        self.curves.append({"loss": loss, **self._validate(validation if due else ())})

    def step(self, batch: Batch, targets: Tensor, elapsed: float) -> Tensor:
        """Update the weights, `elapsed` of the way through; return this rank's part of the loss."""
        rate = self.recipe.learning_rate * (1 if self.recipe.plain_adam else _cosine(elapsed))
        self.optimiser.param_groups[0]["lr"].fill_(rate)  # in place, where a replay reads it
        return self.update(to_device({**batch, "targets": targets}, self.context.device))

    def _update(self, batch: Batch) -> Tensor:
        targets = batch["targets"]
        weight = (self.weights[targets] * (targets != UNKNOWN)).sum()
        summing = None
        if self.context.size > 1:  # the other ranks' weights arrive during the forward pass
            summing = torch.distributed.all_reduce(weight, async_op=True)
        with mixed_precision(self.context.device):
            logits = self.runner(self.predictor.preprocessor(batch)).logits
        if summing:
            summing.wait()
        loss = self._summed_loss(logits.float(), targets) / weight.clamp(min=1e-9)
        self.optimiser.zero_grad()
        self.scaler.scale(loss * self.context.size).backward()  # DDP averages where we want the sum
        if not self.recipe.plain_adam:
            self.scaler.unscale_(self.optimiser)
            learning = self.optimiser.param_groups[0]["params"]
            nn.utils.clip_grad_norm_(learning, _LARGEST_GRADIENT_NORM)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return loss.detach()

    def _summed_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        losses = functional.cross_entropy(
            logits,
            targets,
            ignore_index=UNKNOWN,
            reduction="none",
            label_smoothing=self.recipe.smoothing,
        )
        return (losses * self.weights[targets]).sum()

    @torch.inference_mode()
    def _validate(self, examples: Sequence[Example]) -> dict[str, float | None]:
        """Only for the learning curves."""
        sums = np.zeros(4)
        self.network.eval()
        for part in self.context.share(self.predictor.in_batches(examples)):
            logits = self.predictor.predict([example.inputs for example in part]).logits
            targets = targets_of(part).to(logits.device)
            known = targets != UNKNOWN
            sums += [
                float(self._summed_loss(logits, targets)),
                float(self.weights[targets[known]].sum()),
                int((logits.argmax(dim=1) == targets).sum()),
                int(known.sum()),
            ]
        loss, weight, right, count = np.sum(self.context.gather(sums), axis=0) if examples else sums
        return {
            "validation_loss": loss / weight if count else None,
            "validation_accuracy": right / count if count else None,
        }

    def _state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors = {f"network/{key}": value for key, value in self.network.state_dict().items()}
        tensors |= {f"best/{key}": value for key, value in self.best.items()}
        for index, moments in self.optimiser.state_dict()["state"].items():
            tensors |= {f"{index}/{key}": value for key, value in moments.items()}
        return tensors, {"curves": self.curves, "scaler": self.scaler.state_dict()}

    def _restore(self, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        for name, tensor in tensors.items():
            part, key = name.split("/", 1)
            parts.setdefault(part, {})[key] = tensor
        self.network.load_state_dict(parts.pop("network"))
        self.best = parts.pop("best", {})
        moments = {int(index): state for index, state in parts.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        self.scaler.load_state_dict(facts["scaler"])
        self.curves = facts["curves"]


def _cosine(elapsed: float) -> float:
    warm_up = min(1, _WARM_UP_START + elapsed / _WARM_UP_SHARE)
    return warm_up * (1 + math.cos(math.pi * elapsed)) / 2


def _class_weights(examples: Sequence[Example], class_count: int, balance: float) -> Tensor:
    counts = np.ones(class_count)
    for example in examples:
        counts += np.bincount(example.target[example.target != UNKNOWN], minlength=class_count)
    weights = (counts.mean() / counts) ** balance
    return torch.from_numpy(np.minimum(weights, _LARGEST_CLASS_WEIGHT)).float()


def _optimiser(network: Network, recipe: Recipe) -> torch.optim.Optimizer:
    kind = torch.optim.Adam if recipe.plain_adam else torch.optim.AdamW
    learning = [parameter for parameter in network.parameters() if parameter.requires_grad]
    on_gpu = device_of(network).type == "cuda"
    rate = torch.tensor(recipe.learning_rate, device="cuda" if on_gpu else "cpu")
    return kind(learning, rate, weight_decay=recipe.weight_decay, fused=True, capturable=on_gpu)


def _replicate(network: Network, context: DistributedContext) -> nn.Module:
    if context.size == 1:
        return network
    if context.device.type == "cuda":
        synchronise_batch_norm(network)
    # Scalers are the same on every rank, and batch-norm statistics are shared after each epoch.
    return DistributedDataParallel(network, broadcast_buffers=False, gradient_as_bucket_view=True)


def synchronise_batch_norm(network: Network) -> None:
    """In place. torch's own converter drops the activations that timm keeps inside its norms."""
    from timm.layers import convert_sync_batchnorm  # timm is slow to load

    convert_sync_batchnorm(network)
