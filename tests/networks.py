"""Untrained networks with made-up windows. They need no data and no download."""

import copy

import numpy as np
import torch

from engine.geo.patch import Patch
from engine.geo.sensor import Sensor
from engine.models.batching import collate
from engine.models.registry import choose_network, trainer_class
from engine.models.trainer import JobSummary
from engine.training.batches import targets_of

CLASSES = 3
GRADIENT_NETWORKS = ["cemanet", "plantvit", "plantgraphnet"]
DEFAULT_NETWORKS = ["fast", "fast-cube", *GRADIENT_NETWORKS]  # the second is `fast` on a cube
FORMAT_1_NETWORKS = ["fast-texture", "fast-spectral", *GRADIENT_NETWORKS]


def reads_photos(name):
    return name.startswith("plantgraphnet") or name in ("fast", "fast-texture")


def made_up_patch(sensor, side, label, rng):
    blobs = (
        rng.uniform(20, 200, (sensor.channels, side // 4 + 1, side // 4 + 1))
        .repeat(4, 1)
        .repeat(4, 2)
    )
    pixels = blobs[:, :side, :side] + 20 * label * np.cos(np.arange(sensor.channels))[:, None, None]
    return Patch(
        pixels.astype(np.float32),
        np.ones((side, side), bool),
        np.full((side, side), label, np.int16),
        label,
    )


def untrained(name, bands=None, lidar=1, count=12, device="cpu", **choices):
    """A trainer with its scalers fitted, and the examples that they were fitted to.

    `plantgraphnet` is the one that classifies windows, as in the registry.
    """
    if name == "plantgraphnet" and not choices.get("paper"):
        choices.setdefault("window", 40)
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    bands = (3 if reads_photos(name) else 20) if bands is None else bands
    sensor = Sensor(bands, lidar, lidar_relative=(False,) * lidar, lidar_top=(9.0,) * lidar)
    summary = JobSummary(sensor, label_width=40, **choices)
    trainer = trainer_class(choose_network(name.removesuffix("-cube"), summary))(summary, CLASSES)
    predictor = trainer.predictor.to(device).eval()
    windows = [
        made_up_patch(sensor, predictor.layout.sample, at % CLASSES, rng) for at in range(count)
    ]
    pixels = np.concatenate([w.pixels[:, :8, :8].reshape(sensor.channels, -1).T for w in windows])
    predictor.preprocessor.fit(pixels, np.repeat([w.label for w in windows], 64))
    examples = trainer.examples(windows)
    trainer.fit_closed_form(examples)
    trainer.plan_augmentation(examples, epochs=1)
    return trainer, examples


def batch_of(examples):
    """The inputs and targets of one step."""
    return collate([example.inputs for example in examples]), targets_of(examples)


def without_dropout(trainer):
    """A copy whose dropout stays off and whose batch norm stays fixed."""
    trainer = copy.deepcopy(trainer)
    network = trainer.predictor.network
    network.train = lambda mode=True: network
    return trainer
