"""Options that several tasks share."""

from __future__ import annotations

from typing import Any

from .declare import Kind, option
from .limits import MAX_POINT_ERROR

MODELS = ["auto", "fast", "plantgraphnet", "cemanet", "plantvit"]
GRAPHS = ("keypoints", "regions", "boundaries", "grid")


_IMAGE = "An orthomosaic, or a multispectral or hyperspectral raster, in a format that GDAL reads."


def image(**details: Any) -> Any:
    return option(Kind.RASTER, "Image", _IMAGE, **details)


def images(if_several: str) -> Any:
    return option(Kind.RASTER, "Image", f"{_IMAGE} {if_several}", many=True)


def lidar() -> Any:
    text = "Height or other LiDAR rasters. They are aligned with the image as they are read."
    return option(Kind.RASTER, "LiDAR layers", text, many=True)


def labels(remark: str = "", **details: Any) -> Any:
    text = "Polygons or points with a class each, in any CRS; or a raster of class codes."
    return option(Kind.LABELS, "Labels", f"{text} {remark}".strip(), **details)


def class_field(of: str = "labels") -> Any:
    text = "The field that holds each feature's class, as text or a whole number. Default: class."
    return option(Kind.FIELD, "Class field", text, of=of)


def layer() -> Any:
    return option(
        Kind.TEXT, "Layer", "Which layer or sheet to read from a file with several.", headless=True
    )


def labels_crs() -> Any:
    text = "The CRS of features whose file states none or a wrong one, such as EPSG:25832."
    return option(Kind.TEXT, "CRS of the features", text, headless=True)


def point_error() -> Any:
    text = (
        "How far off, in metres, a labelled point may be. Each point then stands for the ground "
        "around it. Default: from a field such as gps_error, or else 0."
    )
    limits = (0, MAX_POINT_ERROR)
    return option(Kind.NUMBER, "GPS error of points (m)", text, limits=limits, advanced=True)


def name_field() -> Any:
    text = "The field that names each unit. Default: its id."
    return option(Kind.FIELD, "Name field", text, of="units")


def plot_radius(**details: Any) -> Any:
    text = "In metres, for units that are points."
    return option(Kind.NUMBER, "Plot radius", text, limits=(0.001, 10_000), **details)


def chips() -> Any:
    text = (
        "Instead of an image and labels: a folder with a folder of chips for each class, or a "
        "graph set."
    )
    return option(Kind.FOLDER, "Chips", text, advanced=True)


def groups() -> Any:
    text = (
        "A table with each chip's path and its group, such as its stand. No group is split between "
        "training and validation. Chips with 'test' in a column 'split' are only tested. Default: "
        "an index.csv in or beside the chips' folder."
    )
    return option(Kind.FILE, "Groups of chips", text, suffix="csv", advanced=True)


def model_file(**details: Any) -> Any:
    text = "A .calluna file that Train wrote."
    return option(Kind.FILE, "Trained model", text, suffix="calluna", **details)


def class_map() -> Any:
    return option(Kind.RASTER, "Map", "A class map.", required=True, positional=True)


def seed() -> Any:
    text = "The same seed gives the same result on a CPU."
    return option(Kind.INTEGER, "Seed", text, 0, limits=(0, 2**31 - 1), advanced=True)


def weights() -> Any:
    text = "A folder with the backbone's safetensors file, for use without a network."
    return option(Kind.FOLDER, "Pretrained weights", text, advanced=True)


def device() -> Any:
    text = "Where to compute. 'auto' takes CUDA, then Apple's MPS, then the CPU."
    choices = ("auto", "cpu", "cuda", "mps")
    return option(Kind.CHOICE, "Device", text, "auto", choices=choices, advanced=True)


def devices() -> Any:
    text = "How many GPUs, or processes on a CPU, share the work on this machine."
    return option(Kind.INTEGER, "Devices", text, 1, limits=(1, 64), advanced=True)


def unclassified(title: str = "Unclassified codes", of: str = "the map") -> Any:
    return option(
        Kind.TEXT,
        title,
        f"All the codes or names in {of} that are no class, with commas between them, or 'none'. "
        "Default: decided from its legend.",
        many=True,
        advanced=True,
    )


def classes(title: str, text: str, **details: Any) -> Any:
    text += " Give any of their names or their codes, with commas between them."
    return option(Kind.TEXT, title, text, many=True, of="map", **details)


def unfamiliar(purpose: str) -> Any:
    return option(Kind.RASTER, "Unfamiliar ground", f"The raster from Classify, {purpose}.")
