"""The declarations of the tasks that make and improve labels."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ..errors import CallunaError
from . import common
from .declare import Kind, Task, option

TOLERANCES = (0.25, 4.0)  # of an outline
_ADDED_TO = "A GeoPackage. One that Calluna made before is added to, never replaced."


@dataclass
class Annotate(Task):
    """Create a label layer for an image, or add classes to one.

    The layer has a class drop-down, colours, observer, date and notes. Without classes of your
    own, it starts with the ten of Vust Heath.
    """

    name = "annotate"
    title = "Create a label layer"
    group = "Label"

    image: Path | None = common.image()
    classes: tuple[str, ...] = option(
        Kind.TEXT, "Classes", "Class names, with commas between them.", many=True
    )
    legend: Path | None = option(
        Kind.FILE,
        "Legend",
        "A table with a column 'class', and maybe 'latin', 'common' and 'colour'.",
        suffix="csv",
    )
    empty: bool = option(
        Kind.FLAG, "Start without classes", "Leave out the heath's classes, to add your own later."
    )
    out: Path = option(Kind.NEW_VECTOR, "Labels", _ADDED_TO, required=True, suffix="gpkg")


@dataclass
class ImportLabels(Task):
    """Bring existing polygons or field points into a label layer.

    Points become small discs; Outline turns them into whole stands instead. Of a work list,
    it takes the patches that the crew marked as found or not found.
    """

    name = "import-labels"
    title = "Import labels"
    group = "Label"

    image: Path = common.image(required=True)
    labels: Path = option(
        Kind.VECTOR,
        "Features",
        "Polygons or points; a table needs columns x and y, or longitude and latitude.",
        required=True,
    )
    class_field: str | None = common.class_field()
    layer: str | None = common.layer()
    labels_crs: str | None = common.labels_crs()
    rename: Path | None = option(
        Kind.FILE,
        "Renaming table",
        "Columns 'from' and 'to'. Classes with the same new name merge; an empty one drops the "
        "class.",
        suffix="csv",
    )
    radius: float = option(Kind.NUMBER, "Radius of points", "In metres.", 0.5, limits=(0.001, 1000))
    out: Path = option(Kind.NEW_VECTOR, "Labels", _ADDED_TO, required=True, suffix="gpkg")


@dataclass
class Outline(Task):
    """Turn points into polygons of the stands under them.

    Each polygon is the connected ground that looks like its point. Labels of two classes or more
    train a model that makes the outlines better. No outline covers a label of another class.
    """

    name = "outline"
    title = "Outline stands from points"
    group = "Label"

    image: Path | None = common.image()
    lidar: tuple[Path, ...] = common.lidar()
    points: Path | None = option(Kind.VECTOR, "Points", "A point inside each stand.")
    class_field: str | None = common.class_field("points")
    layer: str | None = common.layer()
    labels_crs: str | None = common.labels_crs()
    at: str | None = option(
        Kind.TEXT,
        "Point",
        "Or one x,y in the image's CRS. Prints its outline by colour, as WKT.",
        headless=True,
    )
    labels: Path | None = option(
        Kind.VECTOR,
        "Labels so far",
        "Polygons that the outlines learn from and keep off. Default: those already in the output.",
    )
    labels_field: str | None = option(
        Kind.FIELD,
        "Class field of the labels",
        "The field that holds each of those labels' class. Default: class.",
        of="labels",
    )
    tolerance: float = option(
        Kind.NUMBER, "Tolerance", "Above 1, outlines spread further.", 1.0, limits=TOLERANCES
    )
    reach: float | None = option(
        Kind.NUMBER,
        "Reach",
        "How many metres an outline may extend from its point. Default: from the pixel size.",
        limits=(0.01, 10_000),
    )
    weights: Path | None = common.weights()
    out: Path | None = option(Kind.NEW_VECTOR, "Labels", _ADDED_TO, suffix="gpkg")

    def check(self) -> None:
        if not (self.points and self.out) and not (self.at and not self.points):
            raise CallunaError("Give --points with --out, or one point as --at.")
        super().check()


@dataclass
class CheckLabels(Task):
    """Find problems in labels before they reach a model.

    It finds overlaps between classes, invalid shapes, labels off the image, near-duplicate
    spellings, classes too thin to validate, and labels that a model trained without them disputes.
    """

    name = "check-labels"
    title = "Check labels"
    group = "Label"

    image: Path | None = common.image()
    lidar: tuple[Path, ...] = common.lidar()
    labels: Path = option(
        Kind.VECTOR, "Labels", "Polygons or points with a class each.", required=True
    )
    class_field: str | None = common.class_field()
    layer: str | None = common.layer()
    labels_crs: str | None = common.labels_crs()
    weights: Path | None = common.weights()
    seed: int = common.seed()
    out: Path = option(
        Kind.NEW_VECTOR, "Problems", "A point for each problem.", required=True, suffix="gpkg"
    )


@dataclass
class Suggest(Task):
    """Propose where to label next.

    The places lie inside stands that the model is unsure of, and are unlike one another. Labels
    that begin as suggestions are learnt from, but never used to validate.
    """

    name = "suggest"
    title = "Suggest where to label"
    group = "Label"

    image: Path | None = common.image()
    lidar: tuple[Path, ...] = common.lidar()
    labels: Path = common.labels(required=True)
    class_field: str | None = common.class_field()
    layer: str | None = common.layer()
    labels_crs: str | None = common.labels_crs()
    count: int = option(
        Kind.INTEGER, "Number of places", "How many to propose.", 20, limits=(1, 500)
    )
    mask: Path | None = option(Kind.VECTOR, "Mask", "Look only inside these polygons.")
    weights: Path | None = common.weights()
    seed: int = common.seed()
    out: Path = option(
        Kind.NEW_VECTOR, "Suggestions", "A square for each place.", required=True, suffix="gpkg"
    )
