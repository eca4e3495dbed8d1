"""The panel's two buttons: train and map the view, and map the site."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsMapLayer,
    QgsProcessingUtils,
    QgsProject,
    QgsRasterLayer,
    QgsReferencedRectangle,
    QgsVectorLayer,
)

from ..handover import file_of
from ..open_outputs import layers_showing
from .labels import class_field
from .work import Jobs


class Mapper:
    def __init__(self, jobs: Jobs, say: Callable[[str], None]) -> None:
        self.jobs, self.say = jobs, say
        self._edits = 0
        self.report: Path | None = None
        self._trained_on: object = None
        self._accuracy = ""
        self._view_id = ""

    def note_edit(self) -> None:
        self._edits += 1

    def map(
        self, sources: dict[str, Any], labels: QgsVectorLayer, extent: QgsReferencedRectangle | None
    ) -> None:
        """Train first, unless the model has already learnt from these very labels."""
        folder = _results_folder(labels)
        model = folder / "model.calluna"
        state = (sources, labels.id(), self._edits)

        def classify() -> None:
            # A new name for each view, as Windows cannot replace a file that is on screen.
            out = (
                Path(QgsProcessingUtils.generateTempFilename("view.tif"))
                if extent
                else folder / "map.tif"
            )
            _remove([layer.id() for layer in layers_showing(QgsProject.instance(), [out])])
            values = {**sources, "MODEL_FILE": str(model), "EXTENT": extent, "OUTPUT": str(out)}
            self.jobs.run(
                "classify",
                values,
                lambda results: self._show(out, sources, results, is_view=bool(extent)),
            )

        def trained(results: dict[str, Any]) -> None:
            self._trained_on, self.report = state, Path(results["REPORT"])
            share = results["OVERALL_ACCURACY"]
            self._accuracy = f"{share:.0%} right on held-out labels. " if share else ""
            self._accuracy += _line_with("Not validated:", results)
            classify()

        if state == self._trained_on and model.exists():
            classify()
        else:
            values = {
                **sources,
                "LABELS": labels.id(),
                "CLASS_FIELD": class_field(labels),
                "OUTPUT": str(model),
            }
            self.jobs.run("train", values, trained)

    def _show(
        self, path: Path, sources: dict[str, Any], results: dict[str, Any], *, is_view: bool
    ) -> None:
        _remove([self._view_id])
        layer = QgsRasterLayer(str(path), "Calluna: this view" if is_view else "Calluna: the site")
        layer.setOpacity(0.6)
        _add_above(layer, sources["IMAGE"])
        self._view_id = layer.id() if is_view else ""
        unfamiliar = _line_with("unlike anything labelled", results)
        self.say(f"{self._accuracy} {unfamiliar}" + ("" if is_view else f" Saved as {path}"))


def _add_above(layer: QgsMapLayer, below_id: str) -> None:
    """So that a map covers the image, but not the labels."""
    project = QgsProject.instance()
    node = project.layerTreeRoot().findLayer(below_id)
    project.addMapLayer(layer, node is None)
    if node is not None:
        node.parent().insertLayer(node.parent().children().index(node), layer)


def _line_with(words: str, results: dict[str, Any]) -> str:
    return next((line for line in results["SUMMARY"].splitlines() if words in line), "")


def _remove(ids: list[str]) -> None:
    QgsProject.instance().removeMapLayers(ids)


def _results_folder(labels: QgsVectorLayer) -> Path:
    """The panel's own, so that it replaces nothing that the user made."""
    file = file_of(labels)
    return (
        file.with_name(f"{file.stem}_calluna")
        if file
        else Path(QgsProcessingUtils.tempFolder(), "calluna")
    )
