"""The declarations of the tasks that train."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from ..errors import CallunaError, listing
from . import common, reading
from .declare import Kind, Parameter, Task, option
from .limits import MAX_WINDOW
from .saved import read_job


@dataclass
class Train(Task):
    """Train a model from labels drawn on imagery.

    Part of the labels is held out, well away from the rest, to estimate the accuracy of the map.
    The saved model then learns from all of them. A report is written beside it.
    """

    name = "train"
    title = "Train"
    group = "Train and map"
    figures: ClassVar[tuple[str, ...]] = (
        "overall_accuracy",
        "average_accuracy",
        "kappa",
        "macro_f1",
        "accuracy_low",
        "accuracy_high",
    )
    class_lists: ClassVar[tuple[str, ...]] = ("not_validated",)

    image: tuple[Path, ...] = common.images(
        "Files of one band each over the same ground are the bands of one image. Any others are "
        "tiles, flights or sites."
    )
    lidar: tuple[Path, ...] = common.lidar()
    labels: tuple[Path, ...] = common.labels("One for all images, or one for each.", many=True)
    class_field: str | None = common.class_field()
    layer: str | None = common.layer()
    labels_crs: str | None = common.labels_crs()
    model: str = option(
        Kind.CHOICE,
        "Model",
        "The network. 'auto' takes the fast model, which serves any imagery.",
        "auto",
        choices=common.MODELS,
    )
    point_error: float | None = common.point_error()
    bands: str | None = reading.bands()
    nodata: str | None = reading.nodata()
    lidar_kind: str = reading.lidar_kind()
    lidar_unit: str = reading.lidar_unit()
    chips: Path | None = common.chips()
    groups: Path | None = common.groups()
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
        "Have PlantGraphNet classify windows with this image network, by its name in timm. "
        "For chips the default is resnet50.a1_in1k.",
        advanced=True,
    )
    graph: str = option(
        Kind.CHOICE,
        "Graph",
        "PlantGraphNet's graph. 'auto' takes regions across a layer, and keypoints for chips, "
        "cubes and the paper's recipe.",
        "auto",
        choices=(*common.GRAPHS, "auto"),
        advanced=True,
    )
    without: tuple[str, ...] = option(
        Kind.CHOICE,
        "Leave out",
        "A part to leave out: PlantGraphNet's graph or image branch, or a module of CEMA-Net.",
        many=True,
        choices=("graph", "image", "mfr", "sae", "eae", "sfcf"),
        advanced=True,
    )
    window: int | None = option(
        Kind.INTEGER,
        "Window",
        "Have PlantGraphNet classify windows of this side in pixels.",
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
    config: Path | None = option(
        Kind.FOLDER,
        "Saved job",
        "A folder that save-job wrote. Other options override its settings.",
        headless=True,
    )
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

    @classmethod
    def create(cls, **options: Any) -> Task:
        options = {name: value for name, value in options.items() if value is not None}
        config = options.pop("config", None)
        saved = read_job(Path(config), set(options)) if config else {}
        unknown = set(saved) - {parameter.name for parameter in cls.parameters()}
        if unknown:
            raise CallunaError(
                f"{config} has the unknown settings {listing(unknown)}. Upgrade Calluna."
            )
        return super().create(**{**saved, **options})

    def check(self) -> None:
        if self.chips and (self.image or self.lidar or self.labels):
            raise CallunaError("Give either chips, or imagery with labels, but not both.")
        if not self.chips and not (self.labels and (self.image or self.lidar)):
            raise CallunaError(
                "There is nothing to train on. Give --labels with --image or --lidar, or --chips."
            )
        if not self.chips and (self.groups or self.pixel_size):
            raise CallunaError("--groups and --pixel-size describe chips. Leave them out.")
        if self.chips and reading.Overrides.of(self) != reading.Overrides():
            raise CallunaError(
                "--bands, --nodata and the LiDAR options are not for chips. Leave them out."
            )
        super().check()


@dataclass
class SaveJob(Train):
    """Save a training job as a folder that a server can run.

    It holds the settings and the labels, and refers to the imagery. On the server, run
    `python -m engine.train --config FOLDER --devices 4`.
    """

    name = "save-job"
    title = "Save a training job for a server"
    figures = ()
    class_lists = ()

    out: Path = option(Kind.NEW_FOLDER, "Job", "A new or empty folder.", required=True)

    @classmethod
    def parameters(cls) -> list[Parameter]:
        of_a_run = (
            "chips",
            "groups",
            "pixel_size",
            "weights",
            "device",
            "devices",
            "config",
            "resume",
            "report",
        )
        return [parameter for parameter in super().parameters() if parameter.name not in of_a_run]


@dataclass
class Reproduce(Task):
    """Run a paper's experiments, and print our figures beside the published ones.

    DATA holds the chips (PlantGraphNet) or the benchmark sets' MATLAB files. Finished runs are
    kept in the output folder, so the same command goes on where it stopped.
    """

    name = "reproduce"
    title = "Reproduce a paper"
    group = ""  # hours of work for a terminal, not for the Toolbox

    paper: str = option(
        Kind.CHOICE,
        "Paper",
        "Whose experiments to run.",
        choices=("plantgraphnet", "cemanet", "plantvit"),
        required=True,
        positional=True,
    )
    data: Path = option(Kind.FOLDER, "Data", "Your own copy of the paper's data.", required=True)
    table: tuple[str, ...] = option(
        Kind.CHOICE,
        "Tables",
        "Which of the paper's tables to run. Default: all.",
        many=True,
        choices=(
            "baselines",
            "branches",
            "graphs",
            "scaling",
            "modules",
            "modalities",
            "benchmarks",
        ),
    )
    split: tuple[str, ...] = option(
        Kind.CHOICE,
        "Splits",
        "The paper's own protocol, or unseen ground. Default: both.",
        many=True,
        choices=("paper", "spatial"),
    )
    recipe: str = option(
        Kind.CHOICE, "Recipe", "'paper' wants a GPU.", "default", choices=("default", "paper")
    )
    seeds: int = option(
        Kind.INTEGER, "Seeds", "How many runs each figure is the mean of.", 3, limits=(1, 100)
    )
    epochs: int | None = option(
        Kind.INTEGER, "Epochs", "Default: from the recipe.", limits=(1, 10_000)
    )
    most_chips: int | None = option(
        Kind.INTEGER, "Most chips", "Use a random subset of this size.", limits=(20, 10**6)
    )
    weights: Path | None = common.weights()
    device: str = common.device()
    devices: int = option(
        Kind.INTEGER, "Devices", "The most devices to try in the scaling table.", 2, limits=(1, 64)
    )
    out: Path = option(
        Kind.NEW_FOLDER, "Results", "Where runs and tables are kept.", "reproduction"
    )
