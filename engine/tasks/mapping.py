"""The declarations of the tasks that make maps."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date
from pathlib import Path

from ..errors import CallunaError
from . import common, reading
from .declare import OUTPUTS, Kind, Task, option
from .replacing import has_ending


@dataclass
class Classify(Task):
    """Map a whole layer with a trained model.

    The image is read in tiles, so its size does not matter. Another pixel size is resampled to
    the model's, and a later flight of the training site is matched to its light. The map opens
    in QGIS with its class names and colours.

    For a job of hours, give the map a name that ends in .vrt. It is then drawn in parts, and
    repeating a stopped job goes on from the finished ones.
    """

    name = "classify"
    title = "Classify"
    group = "Train and map"
    figures = ("unfamiliar_share",)

    model_file: Path = common.model_file(required=True, positional=True)
    image: tuple[Path, ...] = common.images("Several files are its bands or its tiles.")
    lidar: tuple[Path, ...] = common.lidar()
    extent: str | None = option(
        Kind.EXTENT, "Extent", "Map only this part: xmin,ymin,xmax,ymax in the image's CRS."
    )
    mask: Path | None = option(Kind.VECTOR, "Mask", "Map only what lies in these polygons.")
    bands: str | None = reading.bands()
    nodata: str | None = reading.nodata()
    lidar_kind: str = reading.lidar_kind()
    lidar_unit: str = reading.lidar_unit()
    rescale: float | None = reading.rescale()
    keep_light: bool = option(
        Kind.FLAG,
        "Keep the light as it is",
        "Do not match the light to the training flight's where the image shows the same ground.",
        advanced=True,
    )
    flight_date: str | None = option(
        Kind.TEXT,
        "Flight date",
        "The day of the flight, as YYYY-MM-DD, for the map's record. Default: the image's tag.",
        advanced=True,
    )
    tile: int | None = option(
        Kind.INTEGER,
        "Tile size",
        "The side of a tile in pixels. It changes speed and memory, not the map.",
        limits=(16, 8192),
        advanced=True,
    )
    by_window: bool = option(
        Kind.FLAG,
        "Window by window",
        "Score each cell from its own window, sharing no work: the slow reference route.",
        advanced=True,
    )
    device: str = common.device()
    devices: int = common.devices()
    out: Path = option(
        Kind.NEW_RASTER,
        "Map",
        "The GeoTIFF to write. A name that ends in .vrt gives a map in parts, for large areas: a "
        "stopped run then goes on where it was.",
        required=True,
        suffix="tif",
        other_suffix="vrt",
    )
    confidence: Path | None = option(
        Kind.NEW_RASTER,
        "Confidence",
        "Also write the calibrated probability of each cell's class, from 0 to 1.",
        suffix="tif",
        other_suffix="vrt",
    )
    unfamiliar: Path | None = option(
        Kind.NEW_RASTER,
        "Unfamiliar ground",
        "Also write how unlike anything labelled each cell is. Above 1, do not trust its class.",
        suffix="tif",
        other_suffix="vrt",
    )

    @property
    def is_in_parts(self) -> bool:
        return has_ending(self.out, "vrt")

    def check(self) -> None:
        try:
            if self.flight_date:
                self.flight_date = date.fromisoformat(self.flight_date).isoformat()
        except ValueError as error:
            raise CallunaError(
                f"--flight-date is '{self.flight_date}'. Write it year first, as 2026-06-30."
            ) from error
        super().check()
        for _, path in self.paths(OUTPUTS):
            if has_ending(path, "vrt") != self.is_in_parts:
                raise CallunaError(
                    f"{path} and the map {self.out.name} must both be .vrt or both .tif. Name it "
                    f"{path.stem}{self.out.suffix or '.tif'}."
                )


@dataclass
class Info(Task):
    """Describe a trained model: its network, classes, imagery and accuracy."""

    name = "info"
    title = "Describe a model"
    group = "Train and map"

    model_file: Path = common.model_file(required=True, positional=True)


@dataclass
class Share(Task):
    """Copy a model without the outlines of its labels, to give to others.

    Neither the copy nor its maps show where the labels or the site lie. So it cannot match the
    light of a later flight there, and Assess cannot warn when reference data was trained on.
    """

    name = "share"
    title = "Copy a model to share"
    group = "Train and map"

    model_file: Path = common.model_file(required=True, positional=True)
    out: Path = option(
        Kind.NEW_FILE, "Model to share", "The copy to write.", required=True, suffix="calluna"
    )


@dataclass
class Demo(Task):
    """Generate synthetic scenes, train on them, map them, and report on a later flight."""

    name = "demo"
    title = "Demo on synthetic scenes"
    group = "Get started"

    weights: Path | None = common.weights()
    out: Path = option(
        Kind.NEW_FOLDER, "Folder", "Where to write everything.", required=True, positional=True
    )
