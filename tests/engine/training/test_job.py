import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio.features
import shapely
import torch
from affine import Affine
from networks import DEFAULT_NETWORKS
from PIL import Image
from support import (
    calluna,
    mapped,
    messages,
    metres,
    read,
    read_features,
    sources,
    write_features,
    write_raster,
)

from engine import api
from engine.errors import CallunaError
from engine.models.card import read_card
from engine.training.loop import TrainingLoop

pytestmark = pytest.mark.slow


def train_cube(cube, folder, **options):
    return api.train(
        **{
            **sources(cube),
            "labels": cube.labels,
            "epochs": 1,
            "out": folder / "m.calluna",
            **options,
        }
    )


@pytest.mark.parametrize("name", DEFAULT_NETWORKS)
def test_each_network_learns_the_synthetic_scene(name, trained, tmp_path):
    scene, result = trained(name)
    mapped(result["model_file"], tmp_path, **sources(scene))
    assert result["model"] == name.removesuffix("-cube")
    assert result["refitted"]
    assert api.assess(map=tmp_path / "mapped.tif", reference=scene.reference)["macro_f1"] > 0.95


def test_the_fast_model_serves_a_10_cm_multispectral_camera_with_a_height_layer(heath, tmp_path):
    """Two classes look alike in the image, so only the height can tell them apart."""
    truth, rng = read(heath.truth)[2::5, 2::5], np.random.default_rng(0)
    looks = rng.uniform(5000, 30_000, (6, 5))[np.where(truth == 5, 3, truth)].transpose(2, 0, 1)
    grid = {"transform": Affine(0.1, 0, 500_000, 0, -0.1, 6_330_000)}
    inputs = {
        "image": write_raster(
            tmp_path / "ms.tif", rng.normal(looks, 900).astype(np.uint16), **grid
        ),
        "lidar": [write_raster(tmp_path / "h.tif", (truth == 5) * np.float32(2), **grid)],
    }
    result = api.train(**inputs, labels=heath.labels, epochs=3, out=tmp_path / "m.calluna")
    mapped(result["model_file"], tmp_path, **inputs)
    assert result["model"] == "fast"
    assert api.assess(map=tmp_path / "mapped.tif", reference=heath.reference)["macro_f1"] > 0.9


def test_the_same_seed_gives_the_same_file(cube, tmp_path):
    files = [
        Path(train_cube(cube, tmp_path, seed=seed)["model_file"]).read_bytes() for seed in (5, 5, 6)
    ]
    assert files[0] == files[1] != files[2]


def test_reported_figures_are_those_of_the_drawn_map(cube, tmp_path):
    result = train_cube(cube, tmp_path, labels=cube.truth, split="random", train_share=0.02)
    mapped(result["model_file"], tmp_path, **sources(cube))
    everywhere = np.array(
        api.assess(map=tmp_path / "mapped.tif", reference=cube.truth)["confusion"]
    )
    training = everywhere - result["validation"]["confusion"] - result["test"]["confusion"]
    assert not result["refitted"]
    assert training.min() >= 0
    assert training.sum(axis=1).tolist() == np.ceil(everywhere.sum(axis=1) * 0.02).tolist()


def test_points_and_a_class_a_thousand_times_rarer_still_teach(tmp_path):
    rng = np.random.default_rng(0)
    values = rng.normal(1000, 20, (20, 80, 80)).astype(np.int16)
    values[:10, :, 40:] += 400
    values[15:, 70:76, 10:16] += 900
    image = write_raster(tmp_path / "image.tif", values)
    shapes = [
        metres(0, 0, 38, 60),
        metres(42, 0, 80, 80),
        metres(12, 72, 13, 73).centroid,
        metres(13, 73, 14, 74).centroid,
    ]
    labels = write_features(tmp_path / "labels.gpkg", shapes, {"class": [2130, 4030, 7, 7]})
    with messages() as heard:
        result = api.train(image=image, labels=labels, epochs=3, out=tmp_path / "m.calluna")
    assert result["not_validated"] == ["7"]
    assert any("Not validated: '7'" in text for text in heard)
    found = mapped(result["model_file"], tmp_path, image=image)
    assert (found[30, 20], found[30, 60], found[72, 12]) == (2130, 4030, 7)


def test_suggested_labels_teach_but_never_validate(cube, tmp_path):
    shapes, fields = read_features(cube.labels)
    origins = np.where(fields["class"] == "grass", "suggested", "drawn").tolist()
    labels = write_features(
        tmp_path / "labels.gpkg", shapes, {"class": fields["class"], "origin": origins}
    )
    result = train_cube(cube, tmp_path, labels=labels)
    assert result["not_validated"] == ["grass"]
    assert "grass" in result["classes"]
    api.chips(image=cube.image, labels=labels, size=12, out=tmp_path / "chips")
    assert (
        "grass"
        in api.train(chips=tmp_path / "chips", epochs=1, out=tmp_path / "c.calluna")[
            "not_validated"
        ]
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "plantvit", "without": ["sfcf"]}, "does not apply to PlantViT"),
        ({"model": "fast", "recipe": "paper"}, "--recipe paper does not apply"),
        ({"model": "plantgraphnet", "backbone": "nonesuch"}, "no pretrained network 'nonesuch'"),
        ({"model": "unet"}, "'unet' is no choice"),
        ({"train_share": 1.5}, "from 0.001 to 0.99"),
    ],
)
def test_bad_options_are_refused(options, cause, cube, tmp_path):
    with pytest.raises(CallunaError, match=cause):
        train_cube(cube, tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_a_label_off_the_data_is_not_counted_on(cube, tmp_path):
    shapes, fields = read_features(cube.labels)
    with rasterio.open(cube.image) as image:
        valid = rasterio.features.geometry_mask(
            shapes[fields["class"] == "grass"][1:], image.shape, image.transform, all_touched=True
        )
    with messages() as heard:
        result = train_cube(
            cube, tmp_path, image=write_raster(tmp_path / "holed.tif", read(cube.image), mask=valid)
        )
    assert any("5 labels lie where the imagery has no data" in text for text in heard)
    assert "grass" in result["classes"]


def test_one_class_is_refused(cube, tmp_path):
    labels = write_features(tmp_path / "one.gpkg", [metres(0, 0, 9, 9)], {"class": ["Klitrose"]})
    with pytest.raises(CallunaError, match="only the class 'Klitrose'"):
        train_cube(cube, tmp_path, labels=labels)


def out_of_memory(*_):
    raise torch.OutOfMemoryError


@pytest.mark.parametrize(
    ("step", "cause"),
    [(lambda *_: torch.tensor(torch.nan), "diverged"), (out_of_memory, "GPU ran out of memory")],
)
def test_a_fault_in_training_keeps_the_earlier_model(step, cause, cube, tmp_path, monkeypatch):
    (tmp_path / "m.calluna").write_bytes(b"earlier")
    monkeypatch.setattr(TrainingLoop, "step", step)
    with pytest.raises(CallunaError, match=cause):
        train_cube(cube, tmp_path, model="cemanet")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        "m.calluna": b"earlier"
    }


def test_without_a_network_the_missing_weights_are_explained(heath, tmp_path):
    offline = {
        **os.environ,
        "HF_HOME": str(tmp_path / "empty"),
        "HF_HUB_CACHE": str(tmp_path / "empty"),
        "HF_HUB_OFFLINE": "1",
    }
    run = calluna(
        "train",
        "--image",
        heath.image,
        "--labels",
        heath.labels,
        "--out",
        tmp_path / "m.calluna",
        env=offline,
    )
    assert run.returncode == 1
    assert "Cannot get the pretrained weights" in run.stderr
    assert "Traceback" not in run.stderr


@pytest.fixture(scope="module")
def chips(heath, tmp_path_factory):
    """Plain PNG files, with a table whose groups are rows of the scene."""
    folder = tmp_path_factory.mktemp("plain") / "chips"
    image, truth, rows = read(heath.image), read(heath.truth), ["Path;Stand;Split"]
    for top, left in np.ndindex(20, 8):
        box = np.s_[top * 60 : top * 60 + 40, left * 150 : left * 150 + 40]
        if len(np.unique(truth[box])) == 1:
            path = folder / f"klasse ø{truth[box][0, 0]}" / f"{top}_{left}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[:, *box].transpose(1, 2, 0)).save(path)
            rows.append(f"{path.parent.name}\\{path.name};{top};{'test' if top % 5 == 2 else ''}")
    (folder.parent / "groups.csv").write_text("\r\n".join(rows), encoding="cp1252")
    return folder


def test_chips_with_groups_and_test_rows(chips, heath, tmp_path):
    groups = chips.parent / "groups.csv"
    options = {"model": "plantgraphnet", "backbone": "resnet18.a1_in1k", "pixel_size": 0.02}
    result = api.train(chips=chips, groups=groups, epochs=8, out=tmp_path / "m.calluna", **options)
    assert np.sum(result["test"]["confusion"]) == groups.read_text("cp1252").count(";test")
    assert result["test"]["overall_accuracy"] > 0.95
    strip = "500000,6329996,500024,6330000"
    found = mapped(result["model_file"], tmp_path, image=heath.image, extent=strip)
    assert (found == read(heath.truth)[4:200:8, 4::8]).mean() > 0.85


def test_chips_that_the_table_misses_are_named(chips, tmp_path):
    (tmp_path / "short.csv").write_text("path,group\nnone.png,1\n")
    with pytest.raises(CallunaError, match="gives no group for"):
        api.train(chips=chips, groups=tmp_path / "short.csv", out=tmp_path / "m.calluna")


def test_the_paper_recipe_learns_with_its_published_settings(chips, tmp_path):
    options = {
        "model": "plantgraphnet",
        "recipe": "paper",
        "backbone": "resnet18.a1_in1k",
        "split": "random",
    }
    result = api.train(chips=chips, epochs=6, out=tmp_path / "m.calluna", **options)
    facts = read_card(tmp_path / "m.calluna").training
    assert [facts["settings"][key] for key in ("batch_size", "learning_rate", "weight_decay")] == [
        32,
        1e-3,
        1e-4,
    ]
    assert facts["curves"][-1]["loss"] < facts["curves"][0]["loss"] / 2
    assert result["test"]["overall_accuracy"] > 0.5


@pytest.mark.parametrize("model", ["cemanet", "plantvit"])
def test_the_spectral_paper_recipes_learn(model, tmp_path):
    """Each pixel costs a whole window, so the labels are one row. At PlantViT's published rate,
    so short a run diverges."""
    rows, columns = np.indices((16, 48))
    classes, rng = (1 + columns // 24).astype(np.uint8), np.random.default_rng(0)
    cube = rng.uniform(0.2, 0.8, (2, 3))[:, classes] + rng.normal(0, 0.01, (2, 16, 48))
    is_labelled = (rows == 8) & (abs(columns - 23.5) > 8)
    inputs = {
        "image": write_raster(tmp_path / "cube.tif", cube.astype(np.float32)),
        "labels": write_raster(tmp_path / "labels.tif", classes * is_labelled, nodata=0),
    }
    out, options = tmp_path / "m.calluna", {"recipe": "paper", "split": "random", "epochs": 10}
    options["batch_size"] = 3  # batch norm needs some 60 steps to forget its starting statistics
    result = api.train(**inputs, model=model, learning_rate=1e-4, out=out, **options)
    facts = read_card(out).training
    assert (facts["recipe"], facts["settings"]["plain_adam"]) == ("paper", True)
    assert facts["curves"][-1]["loss"] < facts["curves"][0]["loss"]
    assert result["test"]["overall_accuracy"] > 0.8


def test_a_saved_job_runs_elsewhere_and_gives_the_same_map(cube, tmp_path):
    laptop, server = tmp_path / "laptop", tmp_path / "server"
    shutil.copytree(cube.image.parent, laptop)
    local = {"image": laptop / cube.image.name, "lidar": [laptop / cube.lidar[0].name]}
    options = {"model": "cemanet", "split": "random", "train_share": 0.1, "seed": 4}
    api.save_job(**local, labels=cube.labels, epochs=9, out=laptop / "job", **options)
    laptop.rename(server)
    run = calluna("train", "--config", server / "job", "--epochs", 1, "--json")
    here = train_cube(cube, tmp_path, **options)
    there = json.loads(run.stdout)
    assert there["model_file"] == str(server / "job" / "model.calluna")
    maps = [mapped(result["model_file"], tmp_path, **sources(cube)) for result in (here, there)]
    assert (maps[0] == maps[1]).mean() > 0.97
    assert shapely.area(read_features(server / "job" / "labels.gpkg")[0]).sum() == pytest.approx(
        shapely.area(read_features(cube.labels)[0]).sum(), rel=1e-3
    )
