"""The declarations of the tasks that turn a map into figures and work lists."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from . import common
from .declare import Kind, Task, option


def _gpx() -> Path:
    path: Path = option(
        Kind.NEW_FILE,
        "GPX",
        "The points for a GPS. Default: beside the layer.",
        suffix="gpx",
        beside=".gpx",
    )
    return path


def _unclassified(title: str = "Unclassified codes", of: str = "the map") -> tuple[str, ...]:
    codes: tuple[str, ...] = option(
        Kind.TEXT,
        title,
        f"All the codes or names in {of} that are no class, with commas between them, or 'none'. "
        "Default: decided from its legend.",
        many=True,
        advanced=True,
    )
    return codes


@dataclass
class Assess(Task):
    """Compare a map with reference data that the model has not seen.

    Check points from Sample give area-adjusted accuracy and class areas with 95% intervals.
    Drawn polygons or a raster give plain figures.
    """

    name = "assess"
    title = "Assess"
    group = "Train and map"
    figures = ("overall_accuracy", "average_accuracy", "kappa", "macro_f1")

    map: Path = common.class_map()
    reference: Path = option(
        Kind.LABELS, "Reference", "Polygons, points or a raster with true classes.", required=True
    )
    class_field: str | None = common.class_field("reference")
    layer: str | None = common.layer()
    labels_crs: str | None = common.labels_crs()
    out: Path | None = option(Kind.NEW_FILE, "Report", "The report to write.", suffix="html")
    unclassified: tuple[str, ...] = _unclassified()
    unlabelled: tuple[str, ...] = _unclassified("Unlabelled codes", "a raster reference")


@dataclass
class Sample(Task):
    """Draw random check points from a map, stratified by its classes.

    Visit each point and record the class that dominates its plot. Assess then gives accuracy
    and class areas for the whole map, with intervals. On a map of change, compare the two
    flights on screen instead, and record whether the class is the same or has changed.
    """

    name = "sample"
    title = "Draw check points"
    group = "Report"

    map: Path = common.class_map()
    precision: float = option(
        Kind.NUMBER,
        "Precision",
        "The wanted half-width of the 95% interval of overall accuracy.",
        0.05,
        limits=(0.005, 0.5),
    )
    expected_accuracy: float = option(
        Kind.NUMBER,
        "Expected accuracy",
        "Your guess at the map's accuracy. A lower one gives more points.",
        0.8,
        limits=(0.5, 0.99),
    )
    per_class: int = option(
        Kind.INTEGER,
        "Fewest for a class",
        "Even a rare class gets this many points.",
        50,
        limits=(2, 10_000),
    )
    position_error: float | None = option(
        Kind.NUMBER,
        "Position error",
        "How many metres your GPS may be off. Default: 3, or 0 on a map of change, whose points "
        "are judged on the two images.",
        limits=(0, 1000),
    )
    radius: float | None = option(
        Kind.NUMBER,
        "Plot radius",
        "In metres, and no less than the position error, which is the default.",
        limits=(0, 1000),
    )
    seed: int = common.seed()
    out: Path = option(
        Kind.NEW_VECTOR,
        "Check points",
        "A GeoPackage with a class drop-down.",
        required=True,
        suffix="gpkg",
    )
    gpx: Path = _gpx()
    unclassified: tuple[str, ...] = _unclassified()


@dataclass
class Cover(Task):
    """Give the area and percentage of each class in each plot or management unit.

    This is area by the dominant class seen from above, which is not pin-point cover.
    """

    name = "cover"
    title = "Cover by unit"
    group = "Report"

    map: Path = common.class_map()
    units: Path | None = option(
        Kind.VECTOR, "Units", "Polygons, or the centres of plots. Default: the whole map."
    )
    name_field: str | None = common.name_field()
    layer: str | None = common.layer()
    labels_crs: str | None = common.labels_crs()
    radius: float | None = common.plot_radius()
    unfamiliar: Path | None = option(
        Kind.RASTER,
        "Unfamiliar ground",
        "The raster from Classify, to give each unit's unfamiliar share.",
    )
    out: Path = option(
        Kind.NEW_VECTOR, "Cover", "The units with their figures.", required=True, suffix="gpkg"
    )
    table: Path = option(
        Kind.NEW_FILE, "Spreadsheet", "Default: beside the layer.", suffix="csv", beside=".csv"
    )
    chart: Path = option(
        Kind.NEW_FILE, "Chart", "Default: beside the layer.", suffix="png", beside=".png"
    )
    unclassified: tuple[str, ...] = _unclassified()


@dataclass
class Patches(Task):
    """List the patches of chosen classes, largest first, each with a point to walk to."""

    name = "patches"
    title = "Patches as a work list"
    group = "Report"

    map: Path = common.class_map()
    classes: tuple[str, ...] = option(
        Kind.TEXT,
        "Classes",
        "Class names or codes, with commas between them.",
        many=True,
        required=True,
    )
    confidence: Path | None = option(
        Kind.RASTER, "Confidence", "The raster from Classify, to give each patch's mean confidence."
    )
    min_area: float = option(
        Kind.NUMBER,
        "Smallest area (m²)",
        "Leave out patches under this many square metres.",
        0.0,
        limits=(0, 1e9),
    )
    out: Path = option(
        Kind.NEW_VECTOR, "Patches", "A polygon for each patch.", required=True, suffix="gpkg"
    )
    gpx: Path = _gpx()
    unclassified: tuple[str, ...] = _unclassified()
