"""Choose the smallest build of torch that serves this machine."""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .machine import LINUX, MACOS, Target

STANDARD = "standard"  # the package index's own: for CUDA on Linux, and for the CPU elsewhere
CARDS_QUERY = ("nvidia-smi", "--query-gpu=compute_cap,driver_version", "--format=csv,noheader")


class CudaBuild(NamedTuple):
    name: str
    oldest_driver: int
    oldest_card: float  # by compute capability
    newest_card: float


CUDA_BUILDS = (CudaBuild("cu132", 580, 7.5, 99.0), CudaBuild("cu126", 528, 5.0, 9.0))


def builds_to_try(
    wanted: str, target: Target, cards: Sequence[str], warn: Callable[[str], None]
) -> list[str]:
    """By uv's names, best first. `cards` are the lines that `CARDS_QUERY` printed.

    uv's own choice goes by the driver alone, and takes a large build for Intel's graphics.
    """
    if wanted == STANDARD or target == MACOS:
        return [STANDARD]
    for_cpu = ["cpu", STANDARD] if target == LINUX else [STANDARD]
    if wanted == "cpu":
        return for_cpu
    found = [match for line in cards if (match := re.match(r"(\d+\.\d+), *(\d+)", line))]
    if not found:
        has_amd_gpu = target == LINUX and shutil.which("rocm_agent_enumerator")
        return ["auto", *for_cpu] if has_amd_gpu else for_cpu
    card, driver = max((float(match[1]), int(match[2])) for match in found)
    fitting = [build for build in CUDA_BUILDS if build.oldest_card <= card <= build.newest_card]
    served = [build.name for build in fitting if driver >= build.oldest_driver]
    if not fitting:
        warn("This NVIDIA card is too old for PyTorch, so the engine will use the CPU.")
    elif not served:
        warn(
            f"The NVIDIA driver is version {driver}, and this card needs "
            f"{fitting[-1].oldest_driver} or later. The engine will use the CPU until you update "
            "the driver and run the set-up again."
        )
    if target == LINUX and CUDA_BUILDS[0].name in served:
        return [served[0], STANDARD]  # which is the same build
    return [*served, *for_cpu]
