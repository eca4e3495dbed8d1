import json
import pickle
import socket
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import FORMAT_1_NETWORKS, reads_photos, untrained
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from support import ROOT, mapped, sources

from engine import api
from engine.errors import CallunaError
from engine.geo.legend import Legend
from engine.geo.vectors.features import read_legend
from engine.models.calibration import TemperatureScaler
from engine.models.card import Card
from engine.models.dissimilarity import DissimilarityIndex
from engine.models.fast.scales import WEIGHTS
from engine.models.file import Model, load_model, save_model
from engine.models.layers.weights import REVISIONS, weights_file
from engine.models.registry import NETWORKS

CPU = torch.device("cpu")
RELEASED = Path(__file__).parents[2] / "released"


@settings(max_examples=12)
@given(
    st.sampled_from(list(NETWORKS)),
    st.integers(3, 12),
    st.lists(st.text(min_size=1), min_size=3, max_size=3),
    st.lists(st.integers(0, 65_534), min_size=3, max_size=3, unique=True),
)
def test_round_trip(tmp_path_factory, name, bands, names, codes):
    choices = {"backbone": "resnet18.a1_in1k"} if name.startswith("plantgraphnet") else {}
    trainer, examples = untrained(name, bands, count=6, **choices)
    predictor, inputs = trainer.predictor, [example.inputs for example in examples]
    card = Card(
        name,
        asdict(predictor.config),
        Legend(tuple(names), tuple(codes), ("#102030",) * 3),
        predictor.sensor,
        {},
    )
    path = tmp_path_factory.mktemp("model") / "m.calluna"
    with torch.no_grad():
        before = predictor.predict(inputs)
        dissimilarity = DissimilarityIndex(before.features.shape[1])
        save_model(Model(card, predictor, TemperatureScaler(), dissimilarity), path)
        loaded = load_model(path, CPU)
        assert torch.equal(loaded.predictor.predict(inputs).logits, before.logits)
    assert (loaded.card.legend, loaded.card.sensor) == (card.legend, card.sensor)


def edited(source, path, edit):
    with safe_open(source, "pt") as file:
        stored = json.loads(file.metadata()["calluna"])
    edit(stored)
    save_file(load_file(source), path, {"calluna": json.dumps(stored)})
    return path


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda card: card.update(format_version=99), "Upgrade Calluna"),
        (lambda card: card.update(network="os.system"), "no network 'os.system'"),
        (lambda card: card["config"].update(graph_width=10**9), "size out of range"),
        (lambda card: card["config"].update(window=0), "damaged"),
        (
            lambda card: card["config"].update(backbone="hf-hub:someone/else"),
            "no pretrained network",
        ),
        (lambda card: card["config"].update(backbone="vit_gigantic_patch14_224"), "damaged"),
        (lambda card: card["sensor"].update(bands=10**9), "out of range"),
        (lambda card: card["legend"].update(colours=["red;}"] * 5), "out of range"),
        (lambda card: card.pop("legend"), "damaged"),
    ],
)
def test_a_tampered_file_is_refused_without_touching_the_network(
    edit, cause, trained, tmp_path, monkeypatch
):
    path = edited(RELEASED / "format-1" / "plantgraphnet.calluna", tmp_path / "m.calluna", edit)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it went online"))
    with pytest.raises(CallunaError, match=cause):
        load_model(path, CPU)


@pytest.mark.parametrize("shrink", [0, 640])
def test_a_fast_model_with_an_absurd_cell_is_refused(shrink, rgb_model, tmp_path):
    path = edited(rgb_model, tmp_path / "m", lambda card: card["config"].update(shrink=shrink))
    with pytest.raises(CallunaError, match="size out of range"):
        load_model(path, CPU)


def test_cut_off_and_foreign_files_are_refused_and_never_run(cube_model, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    whole, path = Path(cube_model).read_bytes(), tmp_path / "m.calluna"
    save_file({"weight": torch.zeros(1)}, path)
    for content in (
        path.read_bytes(),
        b"",
        whole[:100],
        whole[:-100],
        pickle.dumps(Trap()),
        b"\xff" * 64,
    ):
        path.write_bytes(content)
        with pytest.raises(CallunaError, match="not a Calluna model"):
            api.info(model_file=path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", FORMAT_1_NETWORKS)
def test_models_of_format_1_still_give_their_maps(name, tmp_path):

    expected = json.loads((RELEASED / "format-1" / "maps.json").read_text())[name]
    scene = "rgb" if reads_photos(name) else "cube"
    inputs = {
        "image": RELEASED / "format-1" / f"{scene}.tif",
        "lidar": [RELEASED / "format-1" / "height.tif"] * (scene == "cube"),
    }
    found = mapped(RELEASED / "format-1" / f"{name}.calluna", tmp_path, **inputs)
    assert (found == np.array([list(map(int, row)) for row in expected])).mean() > 0.97


def test_a_published_plantgraphnet_of_format_1_still_gives_its_map(tmp_path):
    """Written by 0.1.0 with --recipe paper --window 96 --without image, on the synthetic heath."""
    folder = RELEASED / "format-1-paper"
    expected = [list(map(int, row)) for row in json.loads((folder / "map.json").read_text())]
    found = mapped(folder / "plantgraphnet.calluna", tmp_path, image=RELEASED / "format-1/rgb.tif")
    assert len(np.unique(expected)) > 2
    assert (found == expected).mean() > 0.97


def test_info_describes_the_model(trained):
    scene, result = trained("cemanet")
    found = api.info(model_file=result["model_file"])
    assert found["validation"] == result["validation"]
    assert (found["sensor"]["bands"], found["sensor"]["lidar_bands"]) == (
        48,
        len(sources(scene)["lidar"]),
    )
    assert "48-band imagery (420 to 990 nm) and 1 LiDAR layer with 1 m pixels" in found["summary"]


def test_a_label_layer_and_a_map_of_format_1_open_whole():
    labels, drawn = RELEASED / "format-1" / "labels.gpkg", RELEASED / "format-1" / "map.tif"
    assert read_legend(labels)[0] == ("calluna", "Calluna vulgaris", "Heather", "#9b4f96", 1)
    result = api.assess(map=drawn, reference=labels)
    assert (result["overall_accuracy"], result["seen_in_training"]) == pytest.approx(
        (1, 1), abs=0.03
    )


def test_the_default_weights_come_from_their_pinned_commits():
    for name in (WEIGHTS, "resnet50.a1_in1k"):
        file = weights_file(name, f"timm/{name}", None)
        assert file.parent.name == REVISIONS[f"timm/{name}"]
        assert f"`{file.parent.name[:7]}`" in (ROOT / "docs" / "install.md").read_text("utf-8")
