"""Change the labels. Each change goes through QGIS's edit buffer, as one step to undo."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from qgis.core import (
    NULL,
    Qgis,
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsFeature,
    QgsFeatureRequest,
    QgsField,
    QgsGeometry,
    QgsProcessingException,
    QgsProject,
    QgsVectorLayer,
    QgsVectorLayerUtils,
)
from qgis.PyQt.QtCore import QMetaType

from ...engine.tasks.names import SUGGESTED, class_key
from ..choices import class_field

_SLIVER_SHARE = 1e-3  # of a shape: what a cut leaves of it is dropped if it is smaller


def text_of(value: object) -> str:
    return "" if value in (None, NULL) else str(value)


def class_value(layer: QgsVectorLayer, name: str) -> Any:
    """The name as the class field stores it."""
    field = layer.fields().field(class_field(layer))
    try:
        return field.convertCompatible(name)
    except ValueError as error:
        room = "numbers" if field.isNumeric() else f"{field.length()} letters"
        raise QgsProcessingException(
            f"The field '{field.name()}' takes only {room}, so it cannot hold '{name}'."
        ) from error


def start_editing(layer: QgsVectorLayer) -> None:
    if not layer.isEditable() and not layer.startEditing():
        raise QgsProcessingException(
            f"The layer '{layer.name()}' cannot be edited. Import it into a new label layer."
        )


@contextmanager
def edit_step(layer: QgsVectorLayer, title: str) -> Iterator[None]:
    start_editing(layer)
    layer.beginEditCommand(title)
    try:
        yield
    except BaseException:
        layer.destroyEditCommand()
        raise
    layer.endEditCommand()
    if (node := QgsProject.instance().layerTreeRoot().findLayer(layer.id())) is not None:
        node.setItemVisibilityCheckedParentRecursive(True)  # or the edit would not be seen
    layer.triggerRepaint()


def add_label(
    layer: QgsVectorLayer,
    shape: QgsGeometry,
    crs: QgsCoordinateReferenceSystem,
    name: str,
    origin: str,
) -> None:
    with edit_step(layer, f"Label {name}"):
        _add(layer, _in_layer(layer, shape, crs), name, origin)


def paint(
    layer: QgsVectorLayer,
    shape: QgsGeometry,
    crs: QgsCoordinateReferenceSystem,
    name: str,
    origin: str,
    *,
    covers: bool,
) -> None:
    """Add ground to a class, by extending a label of it where the shape meets one.

    With `covers` the labels of other classes give way, and otherwise the shape does.
    """
    shape = _in_layer(layer, shape, crs)
    least, field = _SLIVER_SHARE * shape.area(), class_field(layer)
    extended = None
    with edit_step(layer, f"Label {name}"):
        for label in _under(layer, shape):
            own = label.geometry().makeValid()
            is_same = class_key(text_of(label[field])) == class_key(name)
            if is_same and extended is None and not _is_suggested(label):
                extended = label
            elif covers and not is_same:
                _cut(layer, label, shape)
            else:
                shape = shape.difference(own)
        parts = _parts(shape, least)
        if parts and extended is not None:
            joined = QgsGeometry.unaryUnion([extended.geometry().makeValid(), *parts])
            _reshape(layer, extended, _parts(joined))
        elif parts:
            _add(layer, QgsGeometry.collectGeometry(parts), name, origin)


def erase(layer: QgsVectorLayer, shape: QgsGeometry, crs: QgsCoordinateReferenceSystem) -> None:
    shape = _in_layer(layer, shape, crs)
    if labels := _under(layer, shape):
        with edit_step(layer, "Erase labels"):
            for label in labels:
                _cut(layer, label, shape)


def apply_fix(layer: QgsVectorLayer, fix: dict[str, Any]) -> None:
    """One that Check proposed. An earlier fix may have removed its label."""
    label = layer.getFeature(fix["feature"])
    if not label.isValid():
        return
    action, shape = fix["action"], label.geometry().makeValid()
    with edit_step(layer, fix["text"]):
        if action == "delete":
            layer.deleteFeature(label.id())
        elif action == "relabel":
            field = layer.fields().lookupField(class_field(layer))
            layer.changeAttributeValue(label.id(), field, class_value(layer, fix["value"]))
        elif action == "repair":
            _reshape(layer, label, _parts(shape))
        elif (other := layer.getFeature(fix["value"])).isValid():
            _cut(layer, label, other.geometry().makeValid())


def _in_layer(
    layer: QgsVectorLayer, shape: QgsGeometry, crs: QgsCoordinateReferenceSystem
) -> QgsGeometry:
    shape = QgsGeometry(shape)
    shape.transform(QgsCoordinateTransform(crs, layer.crs(), QgsProject.instance()))
    return shape


def _is_suggested(label: QgsFeature) -> bool:
    return bool(label.fields().lookupField("origin") >= 0 and label["origin"] == SUGGESTED)


def _under(layer: QgsVectorLayer, shape: QgsGeometry) -> list[QgsFeature]:
    near = layer.getFeatures(QgsFeatureRequest(shape.boundingBox()))
    return [label for label in near if label.geometry().makeValid().intersects(shape)]


def _parts(shape: QgsGeometry, least_area: float = 0) -> list[QgsGeometry]:
    if shape.lastError():  # or a failed cut would pass for one that left nothing
        raise QgsProcessingException(f"A label's shape could not be changed: {shape.lastError()}")
    return [
        part
        for part in shape.asGeometryCollection()
        if part.type() == Qgis.GeometryType.Polygon and part.area() > least_area
    ]


def _cut(layer: QgsVectorLayer, label: QgsFeature, cutter: QgsGeometry) -> None:
    left = []
    for part in _parts(label.geometry().makeValid()):
        left += _parts(part.difference(cutter), _SLIVER_SHARE * min(part.area(), cutter.area()))
    _reshape(layer, label, left)


def _reshape(layer: QgsVectorLayer, label: QgsFeature, parts: list[QgsGeometry]) -> None:
    """Where the layer takes only single polygons, each further part becomes a copy of the label."""
    if not parts:
        layer.deleteFeature(label.id())
        return
    first, *others = QgsGeometry.collectGeometry(parts).coerceToType(layer.wkbType())
    layer.changeGeometry(label.id(), first)
    for part in others:
        _create(layer, part, dict(enumerate(label.attributes())))


def _add(layer: QgsVectorLayer, shape: QgsGeometry, name: str, origin: str) -> None:
    if origin == SUGGESTED and layer.fields().lookupField("origin") < 0:
        # Without this mark the label could come to validate the model that proposed it.
        layer.addAttribute(QgsField("origin", QMetaType.Type.QString, len=16))
    given = {class_field(layer): class_value(layer, name), "origin": origin}
    values = {layer.fields().lookupField(field): value for field, value in given.items()}
    values.pop(-1, None)
    for part in shape.coerceToType(layer.wkbType()):
        _create(layer, part, values)


def _create(layer: QgsVectorLayer, shape: QgsGeometry, values: dict[int, Any]) -> None:
    keys = layer.primaryKeyAttributes()
    values = {field: value for field, value in values.items() if field not in keys}
    context = layer.createExpressionContext()
    layer.addFeature(QgsVectorLayerUtils.createFeature(layer, shape, values, context))
