"""The declaration of Train."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ..errors import CallunaError
from ..limits import MAX_WINDOW
from . import common
from .declare import Kind, Task, option


@dataclass
class Train(Task):
    """Train a model from labels drawn on imagery.

    Part of the labels is held out, well away from the rest, to estimate the accuracy of the map.
    The saved model then learns from all of them. A report is written beside it.
    """

    name = "train"
    title = "Train"
    group = "Train and map"
    work = "training.job:train"
    figures = ("overall_accuracy", "average_accuracy", "kappa", "macro_f1")

    image: Path | None = common.image()
    lidar: tuple[Path, ...] = common.lidar()
    labels: Path | None = common.labels()
    class_field: str | None = common.class_field()
    layer: str | None = common.layer()
    labels_crs: str | None = common.labels_crs()
    model: str = option(
        Kind.CHOICE,
        "Model",
        "The network. 'auto' takes the one that measures best on this kind of input.",
        "auto",
        choices=common.MODELS,
    )
    chips: Path | None = option(
        Kind.FOLDER,
        "Chips",
        "Instead of an image and labels: a folder with a folder of chips for each class.",
        advanced=True,
    )
    groups: Path | None = option(
        Kind.FILE,
        "Groups of chips",
        "A table with each chip's path and its group, such as its stand. No group is split "
        "between training and validation. Chips with 'test' in a column 'split' are only tested.",
        suffix="csv",
        advanced=True,
    )
    pixel_size: float | None = option(
        Kind.NUMBER,
        "Pixel size of chips",
        "In metres, for chips that are not georeferenced.",
        limits=(0.0001, 10_000),
        advanced=True,
    )
    recipe: str = option(
        Kind.CHOICE,
        "Recipe",
        "'default' is tuned for unseen ground and a laptop. 'paper' has the published "
        "architecture and settings, and wants a GPU.",
        "default",
        choices=("default", "paper"),
        advanced=True,
    )
    split: str = option(
        Kind.CHOICE,
        "Split",
        "'spatial' holds out whole polygons. 'random' deals out cells or chips as papers do, "
        "which overstates accuracy.",
        "spatial",
        choices=("spatial", "random"),
        advanced=True,
    )
    train_share: float | None = option(
        Kind.NUMBER,
        "Training share",
        "The share of each class to train on. Default: 0.8 in a spatial split; 0.6 in a random "
        "one, where half of the rest validates and half tests.",
        limits=(0.001, 0.99),
        advanced=True,
    )
    backbone: str | None = option(
        Kind.TEXT,
        "Backbone",
        "PlantGraphNet's image network, by its name in timm. Default: resnet50.a1_in1k.",
        advanced=True,
    )
    graph: str = option(
        Kind.CHOICE,
        "Graph",
        "The kind of graph that PlantGraphNet builds for each window.",
        "keypoints",
        choices=common.GRAPHS,
        advanced=True,
    )
    without: tuple[str, ...] = option(
        Kind.CHOICE,
        "Leave out",
        "A part of the network to leave out: PlantGraphNet's graph or image branch.",
        many=True,
        choices=("graph", "image"),
        advanced=True,
    )
    window: int | None = option(
        Kind.INTEGER,
        "Window",
        "The side in pixels of what PlantGraphNet looks at. Default: from the size of the labels.",
        limits=(32, MAX_WINDOW),
        advanced=True,
    )
    epochs: int | None = option(
        Kind.INTEGER, "Epochs", "Default: from the recipe.", limits=(1, 10_000), advanced=True
    )
    batch_size: int | None = option(
        Kind.INTEGER,
        "Batch size",
        "Windows in a step, over all devices together. Default: from the recipe.",
        limits=(2, 65_536),
        advanced=True,
    )
    learning_rate: float | None = option(
        Kind.NUMBER, "Learning rate", "Default: from the recipe.", limits=(1e-7, 10), advanced=True
    )
    weights: Path | None = common.weights()
    seed: int = common.seed()
    device: str = common.device()
    devices: int = common.devices()
    resume: bool = option(
        Kind.FLAG,
        "Resume",
        "Go on from the checkpoints that a killed run of this job left, if there are any.",
        headless=True,
    )
    out: Path = option(
        Kind.NEW_FILE, "Trained model", "The model file to write.", required=True, suffix="calluna"
    )
    report: Path = option(
        Kind.NEW_FILE,
        "Report",
        "The accuracy report. Default: beside the model.",
        suffix="html",
        beside=".report.html",
    )

    def check(self) -> None:
        if self.chips and (self.image or self.lidar or self.labels):
            raise CallunaError("Give either chips, or imagery with labels, but not both.")
        if not self.chips and not (self.labels and (self.image or self.lidar)):
            raise CallunaError(
                "There is nothing to train on. Give --labels with --image or --lidar, or --chips."
            )
        if not self.chips and (self.groups or self.pixel_size):
            raise CallunaError("--groups and --pixel-size describe chips. Leave them out.")
        super().check()
