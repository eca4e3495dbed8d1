"""Run by a bare Windows Python, which stands in QGIS's place: set up the engine, then test it."""

import os
import subprocess
import sys
from pathlib import Path

sys.path[:0] = [str(Path(__file__).parents[1])]
from standalone import Feedback, plugin  # noqa: E402

TESTS = [
    "tests/windows/inside.py",
    "tests/plugin/without_qgis",
    "tests/engine/test_locked_outputs.py",
    "tests/engine/test_outputs.py::test_awkward_relative_paths",
    "tests/engine/test_api.py",
    "tests/engine/test_workbooks.py",
    "tests/engine/geo/test_labels_as_saved.py",
    "tests/engine/geo/test_zips_as_saved.py",
    "tests/engine/geo/test_clouds.py",
    "tests/engine/models/test_file.py::test_models_of_format_1_still_give_their_maps",
]


def main():
    sys.stderr.reconfigure(encoding="utf-8")
    built = Path(sys.executable).parents[1]  # by scripts/wine.sh
    place = plugin("installation").Installation(Path(__file__).parents[4] / "calluna")
    inherited = {
        **{name: value for name, value in os.environ.items() if not name.startswith("UV_")},
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONHOME": "C:\\no\\such\\python",  # as QGIS's own would break the engine's
        "PROJ_DATA": "C:\\no\\such\\proj",
        "HF_HUB_OFFLINE": "1",
    }
    if not place.is_current:
        installer = plugin("setup.installer").Installer
        installer(place, Feedback(), inherited, built / "wheels").install("auto")
    assert place.is_current
    options = ["-q", "--tb=short", "--disable-warnings", "--durations=15"]
    options += ["-o", "faulthandler_timeout=600", "-o", "faulthandler_exit_on_timeout=true"]
    command = [place.python, "-m", "pytest", *options, *(sys.argv[1:] or TESTS)]
    variables = {"PYTHONPATH": str(built / "tools"), "PYTHONIOENCODING": "utf-8"}
    return subprocess.run(command, env=os.environ | variables).returncode


sys.exit(main())
