"""The declaration of the task that compares two surveys."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ..errors import CallunaError
from . import common, reading
from .declare import Kind, Task, option

WHOLE_SITE = "Whole site"  # in the place of a unit's name
# In the output folder, by their keys in the result.
FILES = {
    "map": "change.tif",
    "before": "before.tif",
    "after": "after.tif",
    "from_to_table": "from_to.csv",
    "gain_loss_table": "gain_loss.csv",
    "patches_layer": "patches.gpkg",
    "labels_layer": "later_labels.gpkg",
    "review_layer": "review.gpkg",
    "model_file": "model.calluna",
    "report": "report.html",
}


@dataclass
class Change(Task):
    """Find what has changed between two flights of one site.

    The flights are aligned, the labels are carried over, and one model maps both. Each cell is
    then the same, changed, or one where it cannot tell. The folder gets the maps, tables of gain
    and loss, the changed patches and a report.

    Without labels, it compares two finished class maps, which rules out less.
    """

    name = "change"
    title = "Change between flights"
    group = "Report"
    figures = ("changed_m2", "changed_share", "cannot_tell_share")

    before: tuple[Path, ...] = option(
        Kind.RASTER,
        "First flight",
        "Its image, or the files of its bands or tiles. Or else its finished class map.",
        many=True,
        required=True,
    )
    after: tuple[Path, ...] = option(
        Kind.RASTER,
        "Later flight",
        "The same of the later flight. Its pixel size, extent and CRS may differ.",
        many=True,
        required=True,
    )
    labels: Path | None = common.labels("They were drawn on the first flight.")
    class_field: str | None = common.class_field()
    later_labels: Path | None = option(
        Kind.LABELS,
        "Later labels",
        "Any that were drawn on the later flight, with the same class field. A class that is new "
        "to the site needs some.",
    )
    layer: str | None = common.layer()
    labels_crs: str | None = common.labels_crs()
    lidar: tuple[Path, ...] = common.lidar()
    later_lidar: tuple[Path, ...] = option(
        Kind.RASTER,
        "Later LiDAR layers",
        "The same kinds of layers as for the first flight, in the same order.",
        many=True,
    )
    units: Path | None = option(
        Kind.VECTOR, "Units", "Polygons, or the centres of plots, to give gain and loss for."
    )
    name_field: str | None = common.name_field()
    radius: float | None = common.plot_radius(advanced=True)
    point_error: float | None = common.point_error()
    bands: str | None = reading.bands()
    nodata: str | None = reading.nodata()
    lidar_kind: str = reading.lidar_kind()
    lidar_unit: str = reading.lidar_unit()
    weights: Path | None = common.weights()
    seed: int = common.seed()
    device: str = common.device()
    out: Path = option(Kind.NEW_FOLDER, "Folder", "A new or empty folder.", required=True)

    def check(self) -> None:
        super().check()
        if bool(self.lidar) != bool(self.later_lidar):
            raise CallunaError(
                "Only one flight has LiDAR layers, and one model must read both. Give --lidar and "
                "--later-lidar, or neither."
            )
        needs_flights = self.later_labels or self.lidar or len(self.before + self.after) > 2
        if needs_flights and not self.labels:
            raise CallunaError(
                "Labels are missing. Give those of the first flight as --labels, or give just two "
                "finished class maps."
            )
