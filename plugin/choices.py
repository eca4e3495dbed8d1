"""The image, height and labels that the user works with: the panel's, or else a fair guess."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from qgis.core import (
    Qgis,
    QgsApplication,
    QgsCategorizedSymbolRenderer,
    QgsMapLayer,
    QgsPalettedRasterRenderer,
    QgsProcessingParameterDefinition,
    QgsProject,
    QgsRasterLayer,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QThread

from ..engine.tasks.names import CLASS_FIELD
from .loading import MADE_BY
from .styles import classes_of_map, legend_of

SCOPE = "Calluna"  # of the entries in a project's file
_SCORES = ("confidence", "unfamiliarity")  # the bands' descriptions
_LABELLING_TASKS = ("", "annotate", "import-labels", "outline")


class Choices(NamedTuple):
    image: Any = None
    lidar: Any = None
    labels: Any = None

    def store(self) -> None:
        for role, layer in self._asdict().items():
            QgsProject.instance().writeEntry(SCOPE, role, "" if layer is None else layer.id())


def class_field(layer: QgsVectorLayer) -> str | None:
    """The field `class`, or else the one that the layer is coloured by."""
    fields = layer.fields()
    names, renderer = [CLASS_FIELD], layer.renderer()
    if isinstance(renderer, QgsCategorizedSymbolRenderer):
        names.append(renderer.classAttribute())
    return next(
        (fields.at(fields.lookupField(n)).name() for n in names if fields.lookupField(n) >= 0), None
    )


def is_map(layer: QgsMapLayer) -> bool:
    """A raster of classes, or of a map's scores."""
    if not isinstance(layer, QgsRasterLayer) or not layer.isValid():
        return False
    return bool(
        layer.customProperty(MADE_BY) == "classify"
        or isinstance(layer.renderer(), QgsPalettedRasterRenderer)
        or layer.dataProvider().bandDescription(1) in _SCORES
    )


def is_class_map(layer: QgsMapLayer) -> bool:
    return is_map(layer) and isinstance(layer.renderer(), QgsPalettedRasterRenderer)


def is_of_change(layer: QgsMapLayer) -> bool:
    """A map of change, or the check points that were drawn on one."""
    entries = classes_of_map(layer) or legend_of(layer)
    return [entry.title for entry in entries[:2]] == ["same", "changed"]


def is_result(layer: QgsMapLayer) -> bool:
    """Whether its features come from a map, and so must never be taken for labels."""
    return layer.customProperty(MADE_BY, "") in ("patches", "cover", "tidy")


def _is_image(layer: QgsMapLayer) -> bool:
    return (
        isinstance(layer, QgsRasterLayer) and layer.providerType() == "gdal" and not is_map(layer)
    )


def _is_labels(layer: QgsMapLayer) -> bool:
    return (
        isinstance(layer, QgsVectorLayer)
        and layer.isSpatial()
        and class_field(layer) is not None
        and layer.customProperty(MADE_BY, "") in _LABELLING_TASKS
    )


def in_project() -> Choices:
    """Those that it was saved with. Any other is the topmost layer that suits."""
    project = QgsProject.instance()
    image, lidar, labels = (
        project.mapLayer(project.readEntry(SCOPE, role)[0]) for role in Choices._fields
    )
    shown = (node.layer() for node in project.layerTreeRoot().findLayers())
    layers = [
        layer for layer in (*shown, *project.mapLayers().values()) if layer and layer.isValid()
    ]
    if image is None:
        image = min(filter(_is_image, layers), key=lambda one: one.bandCount() == 1, default=None)
    if labels is None:
        labels = min(filter(_is_labels, layers), key=_unlike_labels, default=None)
    return Choices(image, lidar, labels)


def _unlike_labels(layer: QgsVectorLayer) -> tuple[bool, bool]:
    is_polygons = layer.geometryType() == Qgis.GeometryType.Polygon
    return not is_polygons, layer.fields().lookupField(CLASS_FIELD) < 0


def topmost_map() -> Any:
    return next(filter(is_class_map, QgsProject.instance().layerTreeRoot().checkedLayers()), None)


# The panel takes these over while it exists.
current_map: Callable[[], Any] = topmost_map
current: Callable[[], Choices] = in_project


def offer(definitions: dict[str, QgsProcessingParameterDefinition]) -> None:
    """Fill in a task's dialog. A script must still name its layers."""
    application = QgsApplication.instance()
    takes_raster = bool({"IMAGE", "BEFORE", "MAP"} & set(definitions))
    if not takes_raster or QThread.currentThread() != application.thread():
        return
    image, lidar, labels = current()
    values = {"IMAGE": image, "BEFORE": image, "LIDAR": lidar, "MAP": current_map()}
    values = {key: layer and layer.id() for key, layer in values.items()}
    # Import labels and Outline take other features than those being worked on.
    if (
        labels is not None
        and "LABELS" in definitions
        and not {"RENAME", "POINTS"} & set(definitions)
    ):
        values |= {"LABELS": labels.id(), "CLASS_FIELD": class_field(labels)}
    for key, value in values.items():
        if value and key in definitions:
            is_list = definitions[key].type() == "multilayer"
            definitions[key].setGuiDefaultValueOverride([value] if is_list else value)
