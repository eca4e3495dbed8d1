"""Real QGIS, with the built zip in a clean profile. Nothing here is ever skipped."""

import json
import os
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import ROOT

_LISTED = ROOT / ".qgis" / "prefixes"
PREFIXES = [Path(line) for line in _LISTED.read_text().splitlines()] if _LISTED.exists() else [None]
VERSIONS = PREFIXES if os.environ.get("EVERY_QGIS") else PREFIXES[-1:]
INSIDE = Path(__file__).with_name("inside")


@dataclass
class Qgis:
    prefix: Path
    home: Path
    environment: dict

    @property
    def profile(self):
        return self.home / "profiles" / "default"

    def run(self, *command, timeout=600, **variables):
        return subprocess.run(
            list(map(str, command)),
            env=self.environment | variables,
            cwd=self.home,
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    def attempt(self, algorithm, **values):
        pairs = [
            f"{key}={one}"
            for key, value in values.items()
            for one in (value if isinstance(value, list | tuple) else [value])
        ]
        return self.run(
            self.prefix / "bin" / "qgis_process",
            "--json",
            "run",
            f"calluna:{algorithm}",
            "--",
            *pairs,
        )

    def process(self, algorithm, **values):
        run = self.attempt(algorithm, **values)
        assert run.returncode == 0, run.stderr[-3000:]
        return json.loads(run.stdout)["results"]

    def script(self, name, given, **variables):
        """Run a file of inside/ in the QGIS application, and return each check's error."""
        report = self.home / "report.json"
        report.unlink(missing_ok=True)
        command = [
            self.prefix / "bin" / "qgis",
            "--nologo",
            "--noversioncheck",
            "--code",
            INSIDE / "start.py",
        ]
        command = [
            "xvfb-run",
            "--auto-servernum",
            "--server-args=-screen 0 1400x900x24 -dpi 96 -nolisten tcp",
            *command,
        ]
        variables["QT_QPA_PLATFORM"] = "xcb"
        task = {"folder": INSIDE, "module": name, "report": report, **given}
        run = self.run(*command, CALLUNA_TEST=json.dumps(task, default=str), **variables)
        assert report.exists(), run.stderr.rpartition("Current thread")[2][-3000:]
        return json.loads(report.read_text())


@pytest.fixture(scope="session")
def plugin_zip(once):
    once(
        "zip", lambda _: subprocess.run(["make", "zip"], cwd=ROOT, check=True, capture_output=True)
    )
    return ROOT / "dist" / "calluna.zip"


@pytest.fixture(scope="session")
def install(plugin_zip, tmp_path_factory):
    def install(prefix):
        assert prefix, "QGIS was not found: run the tests with `make test`"
        home, python = (
            tmp_path_factory.mktemp("qgis") / "Min profil æøå",
            prefix / "share" / "qgis" / "python",
        )
        environment = {
            **os.environ,
            "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": f"{python}{os.pathsep}{python / 'plugins'}",
            "PROJ_DATA": str(prefix / "share" / "proj"),
            "GDAL_DATA": str(prefix / "share" / "gdal"),
            "QGIS_PREFIX_PATH": str(prefix),
            "QGIS_CUSTOM_CONFIG_PATH": str(home),
            "QT_QPA_PLATFORM": "offscreen",
            "LC_ALL": "C.UTF-8",
            "CALLUNA_PYTHON": sys.executable,
        }
        qgis = Qgis(prefix, home, environment)
        with zipfile.ZipFile(plugin_zip) as archive:
            archive.extractall(qgis.profile / "python" / "plugins")
        settings = qgis.profile / "QGIS" / "QGIS3.ini"
        settings.parent.mkdir()
        # Fonts, the news feed and the plugin repository would make QGIS itself go online.
        settings.write_text(
            "[PythonPlugins]\ncalluna=true\nMetaSearch=false\ndb_manager=false\ngrassprovider=false\n"
            "[fonts]\ndownloadMissingFonts=false\n"
            "[app]\nnews-feed\\items\\httpsfeedqgisorg\\disabled=true\n"
            "plugin-manager\\automatically-check-for-updates=false\n"
            "[core]\nNewsFeed\\httpsfeedqgisorg\\disabled=true\n"
        )
        return qgis

    return install


@pytest.fixture(scope="session", params=VERSIONS, ids=lambda prefix: prefix and prefix.name)
def qgis(request, install):
    """The oldest supported version, or with EVERY_QGIS each in turn."""
    return install(request.param)


@pytest.fixture
def newest_qgis(install):
    return install(PREFIXES[0])
