"""The panel's two buttons: train and map the view, and map the site."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from qgis.core import (
    QgsMapLayer,
    QgsProcessingUtils,
    QgsProject,
    QgsRasterLayer,
    QgsReferencedRectangle,
    QgsVectorLayer,
)

from ..handover import file_of, gdal_name
from ..loading import MADE_BY
from .labels import class_field
from .saved_maps import flight_name, results_home, save_in_new_folder
from .warning_bar import WarningBar
from .work import Jobs

_PREFIX = "Calluna: "
_OPACITY = 0.6
Values = dict[str, Any]


class Training(NamedTuple):
    """Its files are temporary, until a map of the site saves a copy of them."""

    inputs: object
    model: Path
    report: Path
    accuracy: str


class Mapper:
    def __init__(self, jobs: Jobs, say: Callable[[str], None], warnings: WarningBar) -> None:
        self.jobs, self.say, self.warnings = jobs, say, warnings
        self.report: Path | None = None
        self._edits = 0
        self._training: Training | None = None
        self._view_id = ""

    def note_edit(self) -> None:
        self._edits += 1

    def map_view(
        self, sources: Values, labels: QgsVectorLayer, extent: QgsReferencedRectangle
    ) -> None:
        name = f"{_PREFIX}{flight_name(_layer(sources['IMAGE']))} (this view)"

        def show(results: Values, training: Training) -> None:
            self._view_id = self._show(results["OUTPUT"], name, sources).id()
            self.say(_verdict(training, results))

        def classify(training: Training) -> None:
            values = {
                **sources,
                "MODEL_FILE": str(training.model),
                "EXTENT": extent,
                "OUTPUT": QgsProcessingUtils.generateTempFilename("view.tif"),
            }
            self.jobs.run("classify", values, lambda results: show(results, training))

        self._train(sources, labels, classify)

    def map_site(self, sources: Values, labels: QgsVectorLayer) -> None:
        image, time = _layer(sources["IMAGE"]), datetime.now()
        flight, home = flight_name(image), results_home(labels, image)
        name = f"{_PREFIX}{flight} (mapped {time:%Y-%m-%d %H:%M:%S})"

        def show(results: Values, training: Training) -> None:
            # The next map may be of a new flight in ways that no file's date shows, as in a VRT.
            self._training = None
            self._show(results["OUTPUT"], name, sources)
            self.say(f"{_verdict(training, results)} Saved as {results['OUTPUT']}")

        def classify(training: Training) -> None:
            try:
                folder = save_in_new_folder([training.model, training.report], home, flight, time)
            except OSError as error:
                self.jobs.failed.emit(
                    f"Cannot write in {home} ({error.strerror}). Check that the disk has room and "
                    "that you may write there."
                )
                return
            self.report = folder / training.report.name
            values = {
                **sources,
                "MODEL_FILE": str(folder / training.model.name),
                "OUTPUT": str(folder / "map.tif"),
            }
            self.jobs.run("classify", values, lambda results: show(results, training))

        self._train(sources, labels, classify)

    def _train(
        self, sources: Values, labels: QgsVectorLayer, then: Callable[[Training], None]
    ) -> None:
        """Unless the last model has learnt from these very labels and pixels."""
        rasters = [_version(_layer(id)) for id in (sources["IMAGE"], *sources["LIDAR"])]
        inputs = (rasters, labels.id(), self._edits)

        def trained(results: Values) -> None:
            share, low, high = (
                results[key] for key in ("OVERALL_ACCURACY", "ACCURACY_LOW", "ACCURACY_HIGH")
            )
            interval = (
                f"95% interval {low:.0%} to {high:.0%}" if high else "too few for an interval"
            )
            accuracy = f"{share:.0%} right on held-out labels ({interval}). " if share else ""
            if results["NOT_VALIDATED"]:
                accuracy += f"Not validated: {results['NOT_VALIDATED']}. "
            self.report = Path(results["REPORT"])
            self._training = Training(inputs, Path(results["OUTPUT"]), self.report, accuracy)
            then(self._training)

        if self._training and self._training.inputs == inputs and self._training.model.exists():
            then(self._training)
        else:
            self.warnings.clear()  # those that still hold will come again
            values = {
                **sources,
                "LABELS": labels.id(),
                "CLASS_FIELD": class_field(labels),
                "OUTPUT": QgsProcessingUtils.generateTempFilename("model.calluna"),
            }
            self.jobs.run("train", values, trained)

    def _show(self, path: str, name: str, sources: Values) -> QgsRasterLayer:
        QgsProject.instance().removeMapLayers([self._view_id])
        layer = QgsRasterLayer(path, name)
        layer.setOpacity(_OPACITY)
        layer.setCustomProperty(MADE_BY, "classify")
        _add_above(layer, [sources["IMAGE"], *sources["LIDAR"]])
        return layer


def _layer(id: str) -> QgsMapLayer:
    return QgsProject.instance().mapLayer(id)


def _version(raster: QgsRasterLayer) -> object:
    """It changes when another flight is saved over the file."""
    file = file_of(raster)
    status = file.stat() if file and file.exists() else None
    return gdal_name(raster), status and (status.st_mtime_ns, status.st_size)


def _add_above(layer: QgsMapLayer, source_ids: list[str]) -> None:
    """So that a map covers its sources but not the labels. Maps over it are unticked."""
    project = QgsProject.instance()
    from_top = project.layerTreeRoot().findLayers()
    node = next((node for node in from_top if node.layerId() in source_ids), None)
    project.addMapLayer(layer, node is None)
    if node is None:
        return
    for above in takewhile(lambda other: other is not node, from_top):
        is_map = above.layer() and above.layer().customProperty(MADE_BY) == "classify"
        if is_map or above.name().startswith(_PREFIX):
            above.setItemVisibilityChecked(False)
    node.parent().insertLayer(node.parent().children().index(node), layer)


def _verdict(training: Training, results: Values) -> str:
    unfamiliar = results["UNFAMILIAR_SHARE"]
    return f"{training.accuracy}{unfamiliar:.1%} of the mapped area is unlike anything labelled."
