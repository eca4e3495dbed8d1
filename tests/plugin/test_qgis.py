import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, mapped, read, sources

from engine import api


def assert_all_passed(outcomes, module):
    source = (Path(__file__).with_name("inside") / f"{module}.py").read_text("utf-8")
    failures = "\n".join(f"--- {name}\n{error}" for name, error in outcomes.items() if error)
    assert not failures, failures
    assert list(outcomes) == re.findall(r"^def (check_\w+)", source, re.MULTILINE)


@pytest.mark.parametrize("name", ["plantgraphnet", "cemanet", "plantvit"])
def test_qgis_process_gives_the_command_lines_map(name, newest_qgis, trained, tmp_path):
    scene, headless = trained(name)
    inputs, model, drawn = (
        {"IMAGE": scene.image, "LIDAR": scene.lidar},
        tmp_path / "m.calluna",
        tmp_path / "map.tif",
    )
    epochs = api.info(model_file=headless["model_file"])["training"]["settings"]["epochs"]
    result = newest_qgis.process(
        "train",
        **inputs,
        LABELS=scene.labels,
        CLASS_FIELD="class",
        MODEL=name,
        EPOCHS=epochs,
        OUTPUT=model,
    )
    assert result["MACRO_F1"] == headless["validation"]["macro_f1"]
    assert Path(result["REPORT"]).is_file()
    newest_qgis.process("classify", **inputs, MODEL_FILE=model, OUTPUT=drawn)
    assert np.array_equal(read(drawn), mapped(headless["model_file"], tmp_path, **sources(scene)))
    assessed = newest_qgis.process(
        "assess", MAP=drawn, REFERENCE=scene.reference, CLASS_FIELD="class"
    )
    assert (
        assessed["OVERALL_ACCURACY"]
        == api.assess(map=drawn, reference=scene.reference)["overall_accuracy"]
    )


def test_qgis_process_fails_with_the_engines_message(qgis, cube, rgb_model, tmp_path):
    run = qgis.attempt(
        "classify", IMAGE=cube.image, MODEL_FILE=rgb_model, OUTPUT=tmp_path / "map.tif"
    )
    assert run.returncode != 0
    assert "The model reads an image with 3 bands" in run.stderr + run.stdout
    assert not list(tmp_path.iterdir())


def test_algorithms(qgis, cube, cube_model, tmp_path):
    mapped(cube_model, tmp_path, **sources(cube))
    given = {
        "work": tmp_path,
        "image": cube.image,
        "lidar": cube.lidar[0],
        "labels": shutil.copy(cube.labels, tmp_path),
        "reference": cube.reference,
        "model": cube_model,
        "map": tmp_path / "mapped.tif",
    }
    assert_all_passed(qgis.script("algorithms", given), "algorithms")


def test_a_day_in_the_real_window(qgis, heath, tmp_path):
    given = {
        "work": tmp_path,
        "image": heath.image,
        "labels": heath.labels,
        "reference": heath.reference,
    }
    given["screenshots"] = os.environ.get("CALLUNA_SCREENSHOTS")
    assert_all_passed(qgis.script("day", given), "day")


def test_first_run(newest_qgis, tmp_path):
    given = {"work": tmp_path, "wheels": ROOT / "build" / "wheels", "python": sys.executable}
    try:
        assert_all_passed(newest_qgis.script("first_run", given, CALLUNA_PYTHON=""), "first_run")
    finally:
        shutil.rmtree(newest_qgis.profile / "calluna", ignore_errors=True)  # several gigabytes
