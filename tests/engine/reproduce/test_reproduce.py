import numpy as np
import pytest
from scipy.io import savemat
from support import DATA, needs_data, read

from engine import api
from engine.commands import reproduce as run
from engine.data.source import SplitPlan
from engine.errors import CallunaError
from engine.reproduce import trials
from engine.reproduce.datasets import find_scene
from engine.reproduce.experiments import PROTOCOLS


@pytest.fixture(scope="module")
def copies(cube, tmp_path_factory):
    """The synthetic scene, under the file and variable names of each set's usual copy."""
    folder = tmp_path_factory.mktemp("sets")
    hsi, lidar, truth = (
        read(cube.image).transpose(1, 2, 0)[:90, :80],
        read(cube.lidar[0])[:180:2, :160:2],
        read(cube.truth)[:90, :80],
    )
    train = np.where(np.random.default_rng(0).random(truth.shape) < 0.03, truth, 0)
    flight = {"x": np.arange(80), "z": np.dstack([lidar, lidar * 9])}
    sets = {
        "Trento": {
            "Italy_hsi": {"data": hsi},
            "Italy_lidar": {"data": flight["z"]},
            "allgrd": {"mask_test": truth},
        },
        "Houston2013": {
            "HSI": {"HSI": hsi},
            "LiDAR": {"LiDAR": lidar},
            "TRLabel": {"TRLabel": train},
            "TSLabel": {"TSLabel": truth - train},
        },
        "HS-SAR-DSM Augsburg": {
            "data_HS_LR": {"a": hsi},
            "data_DSM": {"a": lidar},
            "TrainImage": {"a": train},
            "TestImage": {"a": truth - train},
        },
        "MUUFL": {
            "muufl_gulfport_campus_1_hsi_220_label": {
                "hsi": {
                    "Data": hsi,
                    "Lidar": [flight, flight],
                    "sceneLabels": {"labels": truth.astype(float)},
                }
            }
        },
    }
    for name, files in sets.items():
        (folder / name).mkdir()
        for stem, contents in files.items():
            savemat(folder / name / f"{stem}.mat", contents)
    return folder, hsi, lidar, truth, train


@pytest.mark.parametrize("name", ["trento", "houston", "augsburg", "muufl"])
def test_readers(name, copies):
    folder, hsi, lidar, truth, _ = copies
    scene = find_scene(folder, name)
    assert np.array_equal(scene.cube, hsi)
    assert np.array_equal(np.atleast_3d(scene.lidar)[..., 0], lidar)
    assert np.array_equal(scene.truth, truth)


def training_counts(data, paper, name, work):
    scene = find_scene(data, name)
    files = trials.stage_scene(scene, work)
    job = trials.Train(lidar=[files["lidar"]], labels=files["truth"])
    with trials.open_data(job, PROTOCOLS[paper][name], scene) as source:
        split = source.split(
            SplitPlan(kind="random", train_share=0), None, np.random.default_rng(0)
        )
        return split.training.pixel_counts().tolist(), split.test.pixel_counts().sum()


def test_houston_uses_its_fixed_masks(copies, tmp_path):
    folder, *_, train = copies
    expected = np.bincount(train.ravel())[1:].tolist()
    assert training_counts(folder, "plantvit", "houston", tmp_path) == (
        expected,
        train.size - sum(expected),
    )


@needs_data
def test_trentos_real_files_give_the_papers_training_counts(tmp_path):
    assert training_counts(DATA, "cemanet", "trento", tmp_path) == (
        [41, 30, 5, 92, 106, 32],
        29_908,
    )
    assert training_counts(DATA, "plantvit", "trento", tmp_path) == (
        [129, 125, 105, 154, 184, 122],
        29_395,
    )


@pytest.mark.slow
def test_a_table_stands_beside_the_published_figures_and_resumes(copies, tmp_path, monkeypatch):
    options = {
        "paper": "cemanet",
        "data": copies[0] / "Trento",
        "table": ["baselines"],
        "seeds": 1,
        "epochs": 4,
        "out": tmp_path,
    }
    first = api.reproduce(**options)["rows"]
    repeated = iter([trial for row in first for trial in row["paper"] + row["spatial"]])
    monkeypatch.setattr(run, "run_trial", lambda *_: next(repeated))  # only for the second seed
    options["seeds"] = 2
    result = api.reproduce(**options)
    assert [row["published"] for row in result["rows"]] == [97.64, 97.87, 99.41]
    assert all(
        trial["overall_accuracy"] > 0.5
        for row in result["rows"]
        for trial in row["paper"] + row["spatial"]
    )
    assert "Muufl: its files are not in Trento." in result["not_run"]
    monkeypatch.setattr(run, "run_trial", lambda *_: pytest.fail("a finished run was repeated"))
    assert (
        api.reproduce(**options)["summary"]
        == result["summary"]
        == (tmp_path / "cemanet.md").read_text("utf-8")
    )


def test_a_folder_without_the_data_is_refused(tmp_path):
    with pytest.raises(CallunaError, match="Nothing could be run"):
        api.reproduce(paper="plantvit", data=tmp_path, out=tmp_path / "out")
