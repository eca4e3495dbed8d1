"""The steps of the set-up. Each can be cancelled, and a second run picks up what is left."""

from __future__ import annotations

import hashlib
import re
import shutil
import sys
import sysconfig
import tempfile
import zipfile
from collections import deque
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ...engine.errors import CallunaError
from .. import ROOT
from ..inherited import for_engine
from ..installation import LOCK, Installation, lock_digest, qgis_python
from ..process import Child
from .builds import CARDS_QUERY, STANDARD, builds_to_try
from .causes import StepFailed
from .machine import LINUX, Target, find_target

if TYPE_CHECKING:
    from qgis.core import QgsProcessingFeedback

ENGINE_PYTHON = "3.14"  # the newest that every library has wheels for
_UV_PIN = re.compile(r"^(uv==\S+)((?:\s*\\\s*--hash=\S+)+)", re.MULTILINE)
_ROOM_FOR_CPU, _ROOM_FOR_GPU = 2.5e9, 8e9  # in bytes
_LAST_LINES = 12


class Installer:
    """`inherited` are QGIS's variables."""

    def __init__(
        self,
        place: Installation,
        feedback: QgsProcessingFeedback,
        inherited: Mapping[str, str],
        wheels: Path | None = None,
    ) -> None:
        self.place, self.feedback, self.inherited, self.wheels = place, feedback, inherited, wheels

    def install(self, build: str) -> None:
        place, target = self.place, find_target()
        builds = [STANDARD] if self.wheels else self._builds(build, target)
        place.folder.mkdir(parents=True, exist_ok=True)
        self._require_room(builds[0], target)
        self._step(2, "Getting uv, the installer")
        uv = self._get_uv(target)
        self._step(8, "Making the environment")
        python = f"cpython-{self._python_wanted()}-{target.python}"
        place.stamp.unlink(missing_ok=True)
        self._uv(
            uv, "venv", "--no-project", "--clear", "--force", "--python", python, place.environment
        )
        self._step(15, "Installing the libraries")
        self._install_libraries(uv, builds, target)
        self.self_test(place.python)
        place.stamp.write_text(lock_digest())
        shutil.rmtree(place.folder / "cache", ignore_errors=True)

    def self_test(self, python: Path) -> None:
        self._step(85, "Testing the engine")
        command, failure = [python, "-m", "engine.selftest"], f"{python} cannot run the engine"
        for line in self._run(command, for_engine(self.inherited), ROOT, failure):
            if line.startswith("Warning: "):
                self.feedback.pushWarning(line.removeprefix("Warning: "))

    def _builds(self, wanted: str, target: Target) -> list[str]:
        cards = []
        if wanted == "auto" and shutil.which(CARDS_QUERY[0]):
            query = Child(CARDS_QUERY, for_engine(self.inherited), ROOT)
            cards = list(query.lines(self.feedback.isCanceled))
        return builds_to_try(wanted, target, cards, self.feedback.pushWarning)

    def _install_libraries(self, uv: Path, builds: list[str], target: Target) -> None:
        install = ["pip", "install", "--python", self.place.python, "--only-binary", ":all:"]
        install += ["-r", LOCK.name]
        if self.wheels:
            install += ["--no-index", "--find-links", self.wheels.as_uri()]
        for build, fallback in zip(builds, builds[1:]):
            try:
                self._uv(uv, *install, "--torch-backend", build)
                return
            except StepFailed as error:
                # Networks that allow only a package mirror cannot reach PyTorch's own index.
                if not error.cause.is_of_index:
                    raise
                self.feedback.pushWarning(
                    f"The build '{build}' of torch could not be had; trying '{fallback}'."
                )
                self._require_room(fallback, target)
        self._uv(uv, *install)  # the last is always the standard one

    def _require_room(self, build: str, target: Target) -> None:
        is_small = build == "cpu" or (build == STANDARD and target != LINUX)
        needed = _ROOM_FOR_CPU if is_small or self.wheels else _ROOM_FOR_GPU
        # What an earlier set-up left is replaced or used again.
        taken = sum(f.stat().st_size for f in self.place.folder.rglob("*") if f.is_file())
        free = shutil.disk_usage(self.place.folder).free
        if free + taken < needed:
            raise CallunaError(
                f"{self.place.folder} has only {free / 1e9:.1f} GB free, and the build '{build}' "
                f"needs {needed / 1e9:.1f} GB. Make room, and try again."
            )

    def _step(self, percent: int, text: str) -> None:
        self.feedback.setProgress(percent)
        self.feedback.setProgressText(text)

    def _python_wanted(self) -> str:
        """Wheels fit one version of Python."""
        names = [wheel.name for wheel in self.wheels.glob("torch-*.whl")] if self.wheels else []
        found = re.search(r"-cp3(\d+)-", " ".join(names))
        return f"3.{found[1]}" if found else ENGINE_PYTHON

    def _get_uv(self, target: Target) -> Path:
        """Unpack uv from its wheel, once that matches the pinned hash."""
        pin = _UV_PIN.search(LOCK.read_text())
        if pin is None:
            raise CallunaError(f"{LOCK} is damaged. Install the plugin again.")
        with tempfile.TemporaryDirectory(dir=self.place.folder) as download:
            if not self.wheels:
                pip = _pip_command()
                if pip is None:
                    return _uv_on_path()
                command = [*pip, "download", "--no-deps", "--only-binary", ":all:"]
                command += ["--platform", target.wheels, "--dest", download, pin[1]]
                if own_certificates := for_engine(self.inherited).get("SSL_CERT_FILE"):
                    command += ["--cert", own_certificates]  # an old pip ignores the variable
                self._run(command, self.inherited, self.place.folder, "uv could not be downloaded")
            folder, program = self.wheels or Path(download), f"/scripts/{self.place.uv.name}"
            for wheel in folder.glob("uv-*.whl"):
                if hashlib.sha256(wheel.read_bytes()).hexdigest() in pin[2]:
                    with zipfile.ZipFile(wheel) as archive:
                        members = [name for name in archive.namelist() if name.endswith(program)]
                        if members:
                            self.place.uv.write_bytes(archive.read(members[0]))
                            self.place.uv.chmod(0o755)
                            return self.place.uv
        raise CallunaError(
            f"{folder} has no wheel of {pin[1]} for this system with the expected checksum. "
            "Download it again."
        )

    def _uv(self, uv: Path, *arguments: object) -> None:
        environment = {
            "UV_CACHE_DIR": str(self.place.folder / "cache"),  # unless the user has their own
            **for_engine(self.inherited),
            "UV_PYTHON_INSTALL_DIR": str(self.place.folder / "python"),
            "UV_SYSTEM_CERTS": "1",
            "UV_NO_PROGRESS": "1",
            "UV_HTTP_TIMEOUT": "300",
            "NO_COLOR": "1",
        }
        if self.wheels:
            environment["UV_OFFLINE"] = "1"
        # Run beside the lock file, because uv splits a requirements path at its spaces.
        self._run([uv, *arguments], environment, LOCK.parent, "The set-up failed")

    def _run(
        self, command: Sequence[object], environment: Mapping[str, str], folder: Path, failure: str
    ) -> list[str]:
        """Gives its last lines."""
        child = Child(command, environment, folder)
        last: deque[str] = deque(maxlen=_LAST_LINES)
        for line in child.lines(self.feedback.isCanceled):
            last.append(line)
            self.feedback.pushConsoleInfo(line)
            if line.lstrip().startswith("Downloaded"):
                self.feedback.setProgress(min(80, self.feedback.progress() + 2))
        if child.code != 0:
            raise StepFailed(failure, list(last), child.code)
        return list(last)


def _pip_command() -> list[object] | None:
    """QGIS's pip, or else the copy that Python bundles. Either only downloads one file."""
    python = qgis_python(sys.executable, sys.prefix, sysconfig.get_python_version())
    if python is None:
        return None
    if find_spec("pip"):
        return [python, "-m", "pip"]
    bundles = [
        Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled"),
        Path("/usr/share/python-wheels"),
    ]
    wheel = next((wheel for folder in bundles for wheel in folder.glob("pip-*.whl")), None)
    return [python, wheel / "pip"] if wheel else None


def _uv_on_path() -> Path:
    found = shutil.which("uv") or shutil.which("uv", path=Path.home() / ".local" / "bin")
    if found is None:
        raise CallunaError(
            "QGIS's Python has no pip, and uv is not installed. Install either one (on Debian and "
            "Ubuntu: the package python3-pip), or give a folder of wheels."
        )
    return Path(found)
