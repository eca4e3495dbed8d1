"""A GPU against the CPU. These need no data, and only MobileNetV3's weights."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from networks import GRADIENT_NETWORKS, batch_of, made_up_patch, untrained, without_dropout
from support import mapped, sources

from engine import api
from engine.runtime.distributed import DistributedContext
from engine.training.loop import TrainingLoop

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
CASES = [(name, False) for name in GRADIENT_NETWORKS] + [
    (name, True) for name in ("plantgraphnet", "cemanet", "plantvit")
]


def likeness(one, other):
    return float(torch.cosine_similarity(one.flatten().cpu(), other.flatten().cpu(), dim=0))


@pytest.mark.parametrize(("name", "paper"), CASES)
def test_a_step_and_a_tile_agree_with_the_cpu(name, paper):
    original, examples = untrained(name, count=48, paper=paper)
    layout = original.predictor.layout
    patch = made_up_patch(
        original.predictor.sensor, 2 * (layout.step + layout.halo), 1, np.random.default_rng(1)
    )
    found = []
    for device in map(torch.device, ("cpu", "cuda")):
        trainer = copy.deepcopy(original)
        predictor = trainer.predictor.to(device)
        with torch.no_grad():
            logits = predictor.predict_tile(predictor.band_reducer()(patch)).logits
        fit = TrainingLoop(trainer, trainer.recipe(1000), examples, DistributedContext(device), 0)
        loss = fit.step(*batch_of(examples), 0.1)
        gradients = torch.cat(
            [p.grad.flatten() for p in predictor.parameters() if p.grad is not None]
        )
        found.append((logits, float(loss), gradients))
    cpu, gpu = found
    assert likeness(cpu[0], gpu[0]) > 0.99
    assert gpu[1] == pytest.approx(cpu[1], rel=0.05, abs=0.01)
    assert likeness(cpu[2], gpu[2]) > 0.95


@pytest.mark.parametrize(("name", "paper"), CASES)
def test_replayed_steps_from_worker_processes_learn_what_plain_ones_do(name, paper, monkeypatch):
    original, examples = untrained(name, count=33, device="cuda", paper=paper)
    recipe = replace(original.recipe(1000), epochs=10, batch_size=8)
    curves = []
    monkeypatch.setattr("engine.training.batches._FORK_SECONDS", 1e-4)
    for plain in (False, True):
        trainer = without_dropout(original)
        fit = TrainingLoop(trainer, recipe, examples, DistributedContext(torch.device("cuda")), 0)
        if plain:
            fit.update = fit._update
            monkeypatch.setattr("engine.training.batches._MOST_WORKERS", 0)
        curves.append([epoch["loss"] for epoch in fit.run("", "")])
    assert curves[0][:3] == pytest.approx(curves[1][:3], rel=0.1, abs=0.05)
    assert min(curves[0][1:]) < curves[0][0]


@pytest.mark.parametrize("model", ["fast", "plantgraphnet", "cemanet", "plantvit"])
def test_a_model_from_all_gpus_maps_the_same_on_a_cpu(model, cube, heath, tmp_path):
    out, scene = tmp_path / "m.calluna", heath if model == "plantgraphnet" else cube
    api.train(
        **sources(scene),
        labels=scene.labels,
        model=model,
        epochs=3,
        devices=torch.cuda.device_count(),
        out=out,
    )
    cpu, gpu = (
        mapped(out, tmp_path, device=device, **sources(scene)) for device in ("cpu", "cuda")
    )
    assert (cpu == gpu).mean() > 0.99
