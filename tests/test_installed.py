"""The engine as a package, away from the checkout."""

import os
import shutil
import subprocess
import sys

import pytest
from support import ROOT


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A copy, so that what is not yet committed is tested too."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(
        ROOT / "engine", folder / "engine", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE", "__init__.py"):
        shutil.copy(ROOT / name, folder)
    for step in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "Copy"],
    ):
        run("git", *step, cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_from(source, repository, tmp_path):
    wanted, site = f"git+{repository.as_uri()}", tmp_path / "site"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, repository)
        wanted = next(tmp_path.glob("calluna-*.whl"))
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, wanted)
    away = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    assert run(sys.executable, "-c", "import engine; print(engine.__file__)", **away).startswith(
        str(site)
    )
    assert "--class-field" in run(sys.executable, "-m", "engine.train", "--help", **away)
    assert (site / "engine" / "reports" / "templates" / "training.html").is_file()
    drawn = ROOT / "tests" / "released" / "format-1" / "map.tif"
    run(site / "bin" / "calluna", "report", drawn, "--out", "report.html", **away)
    assert "Class areas" in (tmp_path / "report.html").read_text("utf-8")
