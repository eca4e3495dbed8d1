"""Whether the engine can run on this machine, and which Python and uv it takes."""

from __future__ import annotations

import os
import platform
from pathlib import Path
from typing import NamedTuple

from ...engine.errors import CallunaError

VISUAL_CPP = (
    "PyTorch needs the current Microsoft Visual C++ Redistributable. Install it from "
    "https://aka.ms/vs/17/release/vc_redist.x64.exe, and run the set-up again."
)
_OLDEST_DARWIN = 23  # macOS 14
_OLDEST_GLIBC = (2, 28)


class Target(NamedTuple):
    python: str  # as uv names a build, less its version
    wheels: str  # as pip names the platform


WINDOWS = Target("windows-x86_64-none", "win_amd64")
MACOS = Target("macos-aarch64-none", "macosx_14_0_arm64")
LINUX = Target("linux-x86_64-gnu", "manylinux2014_x86_64")


def find_target() -> Target:
    """Refuses a machine that the libraries are not built for."""
    if platform.system() == "Windows":
        if not Path(os.environ["SYSTEMROOT"], "System32", "msvcp140.dll").exists():
            raise CallunaError(VISUAL_CPP)
        return WINDOWS  # also on ARM, which has no build of several libraries but emulates this one
    if platform.system() == "Darwin":
        # A QGIS built for Intel sees an Intel processor, but the kernel's name gives the true one.
        if "ARM64" not in platform.version():
            raise _unfit("a Mac with an Intel processor, as PyTorch has no build for it")
        if int(platform.release().split(".")[0]) < _OLDEST_DARWIN:
            raise _unfit("this version of macOS, as PyTorch needs macOS 14 or later")
        return MACOS
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise _unfit(
            f"{platform.system()} on {platform.machine()}, as not all its libraries have a build"
        )
    library, version = platform.libc_ver()
    if library != "glibc" or tuple(map(int, version.split(".")[:2])) < _OLDEST_GLIBC:
        raise _unfit("this Linux, as PyTorch needs glibc 2.28 or later")
    return LINUX


def _unfit(where: str) -> CallunaError:
    return CallunaError(
        f"The engine cannot be installed on {where}. Nothing was downloaded. Calluna runs on "
        "64-bit Windows, on macOS 14 or later with Apple Silicon, and on x86-64 Linux."
    )
