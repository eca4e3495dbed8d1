"""The steps of the set-up. Each can be cancelled, and a second run picks up what is left."""

from __future__ import annotations

import hashlib
import os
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

from qgis.core import QgsProcessingException, QgsProcessingFeedback

from .. import ROOT
from ..environment import child_environment, proxy_variables
from ..installation import LOCK, Installation, lock_digest, qgis_python
from ..process import Child

ENGINE_PYTHON = "3.14"  # the newest that every library has wheels for
_UV_PIN = re.compile(r"^(uv==\S+)((?:\s*\\\s*--hash=\S+)+)", re.MULTILINE)


class Installer:
    def __init__(
        self, place: Installation, feedback: QgsProcessingFeedback, wheels: Path | None = None
    ) -> None:
        self.place, self.feedback, self.wheels = place, feedback, wheels

    def install(self, build: str) -> None:
        place = self.place
        place.folder.mkdir(parents=True, exist_ok=True)
        place.stamp.unlink(missing_ok=True)
        self._step(2, "Getting uv, the installer")
        uv = self._get_uv()
        self._step(8, "Making the environment")
        self._uv(
            uv,
            "venv",
            "--no-project",
            "--clear",
            "--force",
            "--python",
            self._python_wanted(),
            place.environment,
        )
        self._step(15, "Installing the libraries")
        install = [
            "pip",
            "install",
            "--python",
            place.python,
            "--compile-bytecode",
            "--only-binary",
            ":all:",
            "-r",
            LOCK.name,
        ]
        if self.wheels:
            self._uv(uv, *install, "--no-index", "--find-links", self.wheels.as_uri())
        elif build == "standard":
            self._uv(uv, *install)
        else:
            try:
                self._uv(uv, *install, "--torch-backend", build)
            except QgsProcessingException:
                if self.feedback.isCanceled():
                    raise
                # Networks that allow only a package mirror cannot reach PyTorch's own index.
                self.feedback.pushWarning(
                    "That build of torch could not be had; taking the standard one."
                )
                self._uv(uv, *install)
        self.self_test(place.python)
        place.stamp.write_text(lock_digest())
        shutil.rmtree(place.folder / "cache", ignore_errors=True)

    def self_test(self, python: Path) -> None:
        self._step(85, "Testing the engine")
        self._run(
            [python, "-m", "engine.selftest"],
            child_environment(),
            ROOT,
            f"{python} cannot run the engine",
        )

    def _step(self, percent: int, text: str) -> None:
        self.feedback.setProgress(percent)
        self.feedback.setProgressText(text)

    def _python_wanted(self) -> str:
        """Wheels fit one version of Python."""
        names = [wheel.name for wheel in self.wheels.glob("torch-*.whl")] if self.wheels else []
        found = re.search(r"-cp3(\d+)-", " ".join(names))
        return f"3.{found[1]}" if found else ENGINE_PYTHON

    def _get_uv(self) -> Path:
        """Unpack uv from its wheel, once that matches the pinned hash."""
        pin = _UV_PIN.search(LOCK.read_text())
        if pin is None:
            raise QgsProcessingException(f"{LOCK} is damaged. Install the plugin again.")
        with tempfile.TemporaryDirectory(dir=self.place.folder) as download:
            if not self.wheels:
                pip = _pip_command()
                if pip is None:
                    return _uv_on_path()
                command = [
                    *pip,
                    "download",
                    "--no-deps",
                    "--only-binary",
                    ":all:",
                    "--dest",
                    download,
                    pin[1],
                ]
                self._run(
                    command,
                    {**os.environ, **proxy_variables()},
                    self.place.folder,
                    "uv could not be downloaded",
                )
            folder = self.wheels or Path(download)
            for wheel in folder.glob("uv-*.whl"):
                if hashlib.sha256(wheel.read_bytes()).hexdigest() in pin[2]:
                    with zipfile.ZipFile(wheel) as archive:
                        member = next(
                            n
                            for n in archive.namelist()
                            if n.endswith(f"/scripts/{self.place.uv.name}")
                        )
                        self.place.uv.write_bytes(archive.read(member))
                    self.place.uv.chmod(0o755)
                    return self.place.uv
        raise QgsProcessingException(
            f"{folder} has no wheel of {pin[1]} with the expected checksum. Download it again."
        )

    def _uv(self, uv: Path, *arguments: object) -> None:
        environment = child_environment() | {
            "UV_CACHE_DIR": str(self.place.folder / "cache"),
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
    ) -> None:
        child = Child(command, environment, folder)
        last: deque[str] = deque(maxlen=12)
        for line in child.lines(self.feedback.isCanceled):
            last.append(line)
            self.feedback.pushConsoleInfo(line)
            if line.lstrip().startswith("Downloaded"):
                self.feedback.setProgress(min(80, self.feedback.progress() + 2))
        if child.code != 0:
            raise QgsProcessingException(
                f"{failure}. Check the network, the proxy and the free disk space, and run the "
                "set-up again. It ended with:\n" + "\n".join(last)
            )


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
        raise QgsProcessingException(
            "QGIS's Python has no pip, and uv is not installed. Install either one (on Debian and "
            "Ubuntu: the package python3-pip), or give a folder of wheels."
        )
    return Path(found)
