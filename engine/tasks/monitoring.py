"""The declarations of the tasks that turn a map into figures and work lists."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ..errors import CallunaError
from . import common
from .declare import Kind, Task, option
from .limits import MAX_FEATURES


def _gpx() -> Path:
    path: Path = option(
        Kind.NEW_FILE,
        "GPX",
        "The points for a GPS. Default: beside the layer.",
        suffix="gpx",
        beside=".gpx",
    )
    return path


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
    unclassified: tuple[str, ...] = common.unclassified()
    unlabelled: tuple[str, ...] = common.unclassified("Unlabelled codes", "a raster reference")


@dataclass
class Sample(Task):
    """Draw random check points from a map, stratified by its classes.

    Visit each point and record the percent cover of each class in its plot, or just the dominant
    class. Assess then gives accuracy and class areas for the whole map, with intervals. To check
    on screen instead, set the position error to 0. On a map of change, compare the two flights,
    and record whether the class is the same or has changed.
    """

    name = "sample"
    title = "Draw check points"
    group = "Report"
    figures = ("points",)

    map: Path = common.class_map()
    plots: int | None = option(
        Kind.INTEGER,
        "Number of plots",
        "How many you can visit. Default: 100, fewer on a small site, or 300 on screen.",
        limits=(2, 100_000),
    )
    precision: float | None = option(
        Kind.NUMBER,
        "Precision",
        "Instead of a number of plots: the wanted half-width of the 95% interval of overall "
        "accuracy, such as 0.05.",
        limits=(0.005, 0.5),
        advanced=True,
    )
    expected_accuracy: float = option(
        Kind.NUMBER,
        "Expected accuracy",
        "Your guess at the map's accuracy. A lower one needs more points for the same precision.",
        0.8,
        limits=(0.5, 0.99),
        advanced=True,
    )
    per_class: int | None = option(
        Kind.INTEGER,
        "Fewest for a class",
        "Even a rare class gets this many points. Default: up to 5, or 50 with a precision.",
        limits=(2, 10_000),
        advanced=True,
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
        "A GeoPackage with a form for the field.",
        required=True,
        suffix="gpkg",
    )
    gpx: Path = _gpx()
    unclassified: tuple[str, ...] = common.unclassified()

    def check(self) -> None:
        if self.plots and self.precision:
            raise CallunaError("One of --plots and --precision decides the other. Give only one.")
        super().check()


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
    unfamiliar: Path | None = common.unfamiliar("to give each unit's unfamiliar share")
    out: Path = option(
        Kind.NEW_VECTOR, "Cover", "The units with their figures.", required=True, suffix="gpkg"
    )
    table: Path = option(
        Kind.NEW_FILE, "Spreadsheet", "Default: beside the layer.", suffix="csv", beside=".csv"
    )
    chart: Path = option(
        Kind.NEW_FILE, "Chart", "Default: beside the layer.", suffix="png", beside=".png"
    )
    unclassified: tuple[str, ...] = common.unclassified()


@dataclass
class Patches(Task):
    """List the patches of chosen classes for a crew, with waypoints, stops and a walking order.

    The likeliest come first, or the largest without a confidence raster. The crew fills in
    'found', and Import labels turns their answers into labels.
    """

    name = "patches"
    title = "Patches as a work list"
    group = "Report"
    figures = ("patches", "stops")

    map: Path = common.class_map()
    classes: tuple[str, ...] = common.classes("Classes", "Those to list.", required=True)
    confidence: Path | None = option(
        Kind.RASTER,
        "Confidence",
        "The raster from Classify, to rank the patches and put each waypoint where it is surest. "
        "Default: found beside the map.",
    )
    unfamiliar: Path | None = common.unfamiliar(
        "to rank patches on unfamiliar ground lower. Default: found beside the map"
    )
    most: int | None = option(
        Kind.INTEGER, "Most patches", "List only the first so many.", limits=(1, MAX_FEATURES)
    )
    min_area: float = option(
        Kind.NUMBER,
        "Smallest area (m²)",
        "Leave out patches under this many square metres.",
        0.0,
        limits=(0, 1e9),
    )
    stop_radius: float = option(
        Kind.NUMBER,
        "Reach of a stop (m)",
        "Waypoints within this distance of a likelier one share its stop.",
        5.0,
        limits=(0, 10_000),
        advanced=True,
    )
    units: Path | None = option(Kind.VECTOR, "Units", "Polygons, to name each patch's unit.")
    name_field: str | None = common.name_field()
    radius: float | None = common.plot_radius(advanced=True)
    out: Path = option(
        Kind.NEW_VECTOR, "Patches", "A polygon for each patch.", required=True, suffix="gpkg"
    )
    gpx: Path = _gpx()
    unclassified: tuple[str, ...] = common.unclassified()
