"""Where things are on each system: QGIS's own Python, and the engine's environment."""

from __future__ import annotations

import hashlib
import sys
from dataclasses import dataclass
from pathlib import Path

from . import ROOT

LOCK = ROOT / "resources" / "engine-lock.txt"


def lock_digest() -> str:
    return hashlib.sha256(LOCK.read_bytes()).hexdigest()


@dataclass(frozen=True)
class Installation:
    folder: Path
    platform: str = sys.platform

    @property
    def environment(self) -> Path:
        return self.folder / "engine"

    @property
    def python(self) -> Path:
        return self.environment / (
            "Scripts/python.exe" if self.platform == "win32" else "bin/python"
        )

    @property
    def uv(self) -> Path:
        return self.folder / ("uv.exe" if self.platform == "win32" else "uv")

    @property
    def stamp(self) -> Path:
        """Written last, with the digest of the versions that were installed."""
        return self.folder / "ready"

    @property
    def is_current(self) -> bool:
        return (
            self.python.is_file()
            and self.stamp.is_file()
            and self.stamp.read_text() == lock_digest()
        )


def qgis_python(executable: str, prefix: str, version: str) -> Path | None:
    """On Windows and macOS `sys.executable` is QGIS itself, which would open a second window."""
    program, home = Path(executable), Path(prefix)
    candidates = [program] if program.name.lower().startswith("python") else []
    if program.parent.name == "MacOS":  # only this wrapper tells the bundle's Python of its home
        candidates.append(program.with_name("python"))
    candidates.append(home / "python.exe")  # OSGeo4W and conda on Windows
    # Linux, Flatpak and conda; then the two layouts of the macOS bundle.
    for folder in (home / "bin", program.parent / "bin", program.parent):
        candidates += [
            folder / name for name in (f"python{version}", "python3", "python3.exe", "python")
        ]
    return next((candidate for candidate in candidates if candidate.is_file()), None)
