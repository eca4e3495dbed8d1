"""The Windows tier: the plugin's installer, and then tests on what it installed, under Wine."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from support import ROOT

_COPIED = ("engine", "plugin", "resources", "tests")


def test_the_windows_tier():
    # Not in pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="calluna-wine-") as folder:
        profile = Path(folder, "Min profil æøå")
        plugin = profile / "plugins" / "calluna"
        for name in _COPIED:
            shutil.copytree(ROOT / name, plugin / name, ignore=shutil.ignore_patterns("*.pyc"))
        for name in ("__init__.py", "pyproject.toml"):
            shutil.copy(ROOT / name, plugin)
        run = subprocess.run(
            ["sh", ROOT / "scripts" / "wine.sh", folder, "tests/windows/tier.py"],
            cwd=plugin,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=1200,
        )
    print(run.stdout)
    assert run.returncode == 0
    assert " passed" in run.stdout.splitlines()[-1]
