"""What only a Windows Python can show. `tier.py` runs these."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from standalone import Feedback, packaged, plugin
from support import calluna, read, write_map

from engine import api
from engine.errors import CallunaError


def test_this_is_the_installed_engine_on_windows():
    assert sys.platform == "win32"
    assert "æøå" in sys.executable


def test_brackets_in_a_name_are_no_pattern(stripes, tmp_path):
    shutil.copy(stripes, tmp_path / "map[1].tif")
    write_map(tmp_path / "map1.tif", read(stripes), ["pond", "path", "wood"])
    run = calluna("tidy", tmp_path / "map[1].tif", "--out", tmp_path / "tidied.tif")
    assert run.returncode == 0, run.stderr
    assert "heather" in (tmp_path / "tidied.tif.aux.xml").read_text("utf-8")


def test_several_devices_are_refused_with_the_cause(site, tmp_path):
    with pytest.raises(CallunaError, match="on Windows"):
        api.classify(
            model_file=site["model"], image=site["image"], devices=2, out=tmp_path / "m.tif"
        )


def test_the_demo_as_the_plugin_runs_it(tmp_path):
    task = packaged("engine.tasks.mapping").Demo(out=tmp_path / "Min demo æøå")
    result = plugin("runner").Runner(Feedback(), os.environ, {}).run(Path(sys.executable), task)
    assert min(result["overall_accuracy"], result["hyperspectral"]["overall_accuracy"]) > 0.95
    assert "Willow" in Path(result["site_report"]).read_text("utf-8")
