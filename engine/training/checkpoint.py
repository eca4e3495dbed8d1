"""The state of a fit after an epoch, kept so that a killed run can go on."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from ..errors import CallunaError
from ..io import locked
from ..runtime import progress
from ..runtime.distributed import DistributedContext


@dataclass(frozen=True)
class Checkpoints:
    """One safetensors file for each fit."""

    folder: Path
    job: str  # a digest of the settings and data, so that another job's state is not taken up

    def save(self, fit: str, tensors: dict[str, torch.Tensor], facts: dict[str, Any]) -> None:
        self.folder.mkdir(exist_ok=True)
        draft = self.folder / f"{fit}.partial"
        tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        draft.write_bytes(save(tensors, {"job": self.job, "facts": json.dumps(facts)}))
        locked.replace(draft, self.folder / f"{fit}.safetensors")

    def load(self, fit: str) -> tuple[dict[str, torch.Tensor], dict[str, Any]] | None:
        path = self.folder / f"{fit}.safetensors"
        if not path.exists():
            return None
        try:
            with safe_open(path, framework="pt") as file:
                metadata = file.metadata() or {}
        except SafetensorError as error:
            raise CallunaError(f"{path} is damaged ({error}). Delete it to start again.") from error
        if metadata.get("job") != self.job:
            raise CallunaError(
                f"{path} is from a run with other settings, data or another number of devices. "
                "Resume with the same ones, or train without --resume."
            )
        return load_file(path), json.loads(metadata["facts"])


@contextmanager
def checkpoints_for(
    out: Path, job: str, context: DistributedContext, *, resume: bool
) -> Iterator[Checkpoints]:
    """Keep checkpoints beside the model until it is written.

    A plain run that is cancelled or refused leaves none. A resumable or distributed one does,
    because schedulers and torchrun end a job with the same signal as a cancel.
    """
    folder = out.with_name(f"{out.name}.checkpoints")

    def clear() -> None:
        if context.is_main:
            shutil.rmtree(folder, ignore_errors=True)

    progress.listener().scratch(folder)
    if not resume:
        clear()
    try:
        yield Checkpoints(folder, job)
    except BaseException:
        if not resume and context.size == 1:
            clear()
        raise
    clear()
