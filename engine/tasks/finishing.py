"""The declarations of the tasks that finish a map and hand it in."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import common
from .declare import Kind, Task, option


def _legend() -> Any:
    text = (
        "To give the classes common and Latin names, or other colours: a label layer's file, or a "
        "table with the column 'class' and any of 'common', 'latin' and 'colour'."
    )
    return option(Kind.FILE, "Names and colours", text, advanced=True)


@dataclass
class Tidy(Task):
    """Finish a map: rename or merge classes, repaint polygons, and remove small patches.

    The steps are taken in that order. The new map keeps the names and colours, and records what
    was done to it. The map that you give is not changed.
    """

    name = "tidy"
    title = "Tidy a map"
    group = "Report"
    figures = ("repainted_m2", "sieved_m2")

    map: Path = common.class_map()
    rename: tuple[str, ...] = option(
        Kind.TEXT,
        "Rename or merge",
        "As old=new, with commas between the changes. Classes that get one name are merged.",
        many=True,
    )
    repaint: Path | None = option(
        Kind.VECTOR, "Repaint", "Polygons with the class that the map should have under them."
    )
    class_field: str | None = common.class_field("repaint")
    layer: str | None = common.layer()
    labels_crs: str | None = common.labels_crs()
    min_area: float = option(
        Kind.NUMBER,
        "Smallest patch (m²)",
        "The minimum mapping unit. A smaller patch takes the class of a neighbour.",
        0.0,
        limits=(0, 1e9),
    )
    keep: tuple[str, ...] = common.classes(
        "Keep small patches of", "Classes whose patches stay at any size, such as an invasive."
    )
    legend: Path | None = _legend()
    out: Path = option(
        Kind.NEW_RASTER, "Tidied map", "The GeoTIFF to write.", required=True, suffix="tif"
    )
    polygons: Path | None = option(
        Kind.NEW_VECTOR, "Polygons", "Also write each patch as a polygon.", suffix="gpkg"
    )
    unclassified: tuple[str, ...] = common.unclassified()


@dataclass
class Report(Task):
    """Write one page to hand in, which prints on A4.

    It has the map, the classes' areas, the limits and the methods. Units add their cover, check
    points add accuracy and intervals, and a folder from Change or a work list adds those.
    """

    name = "report"
    title = "Site report"
    group = "Report"

    map: Path = common.class_map()
    image: tuple[Path, ...] = common.images("It is shown under the map.")
    heading: str | None = option(Kind.TEXT, "Title", "Such as the site's name and the year.")
    author: str | None = option(Kind.TEXT, "Author", "Who hands it in.")
    units: Path | None = option(
        Kind.VECTOR, "Units", "Polygons, or the centres of plots, to give the cover of."
    )
    name_field: str | None = common.name_field()
    radius: float | None = common.plot_radius(advanced=True)
    reference: Path | None = option(
        Kind.LABELS, "Check points", "Those that were visited, or any reference that Assess takes."
    )
    class_field: str | None = common.class_field("reference")
    patches: Path | None = option(Kind.VECTOR, "Work list", "The layer that Patches wrote.")
    change: Path | None = option(Kind.FOLDER, "Change", "The folder that Change wrote.")
    change_points: Path | None = option(
        Kind.VECTOR, "Check points of the change", "Answered points on its map.", advanced=True
    )
    unfamiliar: Path | None = common.unfamiliar(
        "to say how much of the map is a guess. Default: found beside the map"
    )
    model_file: Path | None = option(
        Kind.FILE,
        "Trained model",
        "The one that drew the map, for the methods. Default: found beside the map.",
        suffix="calluna",
    )
    legend: Path | None = _legend()
    out: Path = option(Kind.NEW_FILE, "Report", "The page to write.", required=True, suffix="html")
    unclassified: tuple[str, ...] = common.unclassified()
