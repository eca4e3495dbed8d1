"""Find the fastest device, and the precision that suits it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ..errors import CallunaError
from . import progress


def find_device(wanted: str = "auto") -> torch.device:
    """With `auto`, the CPU takes over from a GPU that cannot compute."""
    device = present_device(wanted)
    if device.type == "cuda" and "LOCAL_RANK" in os.environ:
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    if device.type == "cpu" or not (fault := _fault_of(device)):
        return device
    cause = f"This build of torch cannot use the GPU ({fault})."
    # Ranks must agree on their kind of device, so none may fall back by itself.
    if wanted != "auto" or "LOCAL_RANK" in os.environ:
        raise CallunaError(f"{cause} Set the device to 'cpu', or install a build for this GPU.")
    progress.warn(f"{cause} The CPU does the work instead.")
    return torch.device("cpu")


def _fault_of(device: torch.device) -> str:
    """torch calls a card available even if the build has no code for it."""
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        return str(error).strip().partition("\n")[0]
    return ""


def present_device(wanted: str) -> torch.device:
    """It is not tried, so this process takes no memory on it."""
    available = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    name = next(name for name in available if available[name]) if wanted == "auto" else wanted
    if not available[name]:
        raise CallunaError(
            f"This installation of torch finds no {name.upper()} device. Leave the device on "
            "'auto', or install a build of torch for your GPU."
        )
    return torch.device(name)


def mixed_precision(device: torch.device, *, on_cpu: bool = False) -> torch.autocast:
    """Half precision on CUDA. With `on_cpu`, also on processors that have bfloat16 built in."""
    if device.type == "cuda":
        # Without the cache of cast weights, which a recorded step must not rely on.
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.autocast(
            "cuda", torch.bfloat16 if native else torch.float16, cache_enabled=False
        )
    enabled = on_cpu and device.type == "cpu" and cpu_has_bfloat16()
    return torch.autocast("cpu", torch.bfloat16, enabled=enabled)


def cpu_has_bfloat16() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and bool(
        torch.cpu.get_capabilities().get("avx512_bf16")
    )


@contextmanager
def shared_cores(most: int) -> Iterator[int]:
    """Divide torch's threads among up to `most` workers, and give their number.

    Workers on separate tiles never wait for each other, as threads within one operation do.
    """
    threads = torch.get_num_threads()
    workers = max(1, min(most, threads))
    torch.set_num_threads(threads // workers)
    try:
        yield workers
    finally:
        torch.set_num_threads(threads)


@contextmanager
def explained_memory_errors() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise CallunaError(
            "The GPU ran out of memory. Close other programs that use it, lower the batch size "
            "or the tile size, or set the device to 'cpu'."
        ) from error
