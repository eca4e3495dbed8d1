"""What the QGIS plugin repository asks of the zip."""

import ast
import configparser
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import ROOT

import engine


@pytest.fixture(scope="module")
def unpacked(plugin_zip, tmp_path_factory):
    folder = tmp_path_factory.mktemp("zip")
    with zipfile.ZipFile(plugin_zip) as archive:
        archive.extractall(folder)
    assert [path.name for path in folder.iterdir()] == ["calluna"]
    return folder / "calluna"


def test_contents(plugin_zip, unpacked):
    files = [path for path in unpacked.rglob("*") if path.is_file()]
    assert plugin_zip.stat().st_size < 25e6
    assert {"__init__.py", "LICENSE", "metadata.txt"} <= {path.name for path in unpacked.iterdir()}
    assert {path.suffix for path in files} <= {"", ".py", ".txt", ".md", ".html", ".svg"}
    assert not [path for path in files if path.name.startswith("test_")]
    metadata = configparser.ConfigParser()
    metadata.read(unpacked / "metadata.txt")
    assert metadata["general"]["version"] == engine.__version__


def test_the_lock_pins_what_the_tests_ran_with(unpacked):
    def pins(path):
        return set(re.findall(r"^([\w.-]+==\S+)", path.read_text(), re.MULTILINE))

    extra = pins(unpacked / "resources" / "engine-lock.txt") ^ pins(ROOT / "requirements.txt")
    assert [pin.split("==")[0] for pin in extra] == ["uv"]


def test_bandit_and_detect_secrets_find_nothing(unpacked):
    bandit = subprocess.run(
        [sys.executable, "-m", "bandit", "-q", "-r", "."],
        cwd=unpacked,
        capture_output=True,
        text=True,
    )
    assert bandit.returncode == 0, bandit.stdout
    scan = subprocess.run(
        [sys.executable, "-m", "detect_secrets", "scan", "--all-files", "--no-verify"],
        cwd=unpacked,
        capture_output=True,
    )
    assert json.loads(scan.stdout)["results"] == {}


def test_what_qgis_imports_is_python_3_9(unpacked):
    shared = [
        unpacked / "engine" / f"{name}.py"
        for name in ("__init__", "errors", "geo/__init__", "geo/heath", "geo/colours", "geo/codes")
    ]
    for path in [*unpacked.glob("plugin/**/*.py"), *unpacked.glob("engine/tasks/*.py"), *shared]:
        tree = ast.parse(path.read_text("utf-8"), feature_version=(3, 9))
        assert not [
            node
            for node in ast.walk(tree)
            if isinstance(node, ast.keyword) and node.arg == "strict"
        ], path


def test_it_is_written_for_qt6(newest_qgis, unpacked):
    script = Path(__file__).with_name("inside") / "qt6.py"
    run = newest_qgis.run(newest_qgis.prefix / "bin" / "python3", script, unpacked / "plugin")
    assert (run.returncode, run.stdout) == (0, ""), run.stderr
    old = unpacked.parent / "old"
    old.mkdir()
    (old / "old.py").write_text(
        "import PyQt5\nQt.AlignLeft\ndialog.exec_()\nQVariant.Int\nQgsWkbTypes.Point\n"
    )
    assert (
        len(
            newest_qgis.run(newest_qgis.prefix / "bin" / "python3", script, old).stdout.splitlines()
        )
        == 5
    )


def test_the_commands_for_users_without_make_are_current(unpacked):
    page = (ROOT / "docs" / "install.md").read_text("utf-8")
    archived = re.search("git archive .* HEAD ([^`]*)", page)[1].split()
    assert {path.name for path in unpacked.iterdir()} - set(archived) == {
        "README.md",
        "CHANGELOG.md",
    }
    assert re.search(r"uv==[\d.]+", page)[0] in (ROOT / "requirements-dev.txt").read_text().split()
