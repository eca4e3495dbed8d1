"""Step through check points on the image, with all that could tell the map's class hidden."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from qgis.core import (
    Qgis,
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsEllipse,
    QgsFeature,
    QgsGeometry,
    QgsPoint,
    QgsPointXY,
    QgsProcessingException,
    QgsProject,
    QgsRectangle,
    QgsVectorLayer,
)
from qgis.gui import QgsMapCanvas

from ...engine.geo.heath import Entry
from ...engine.tasks.names import CLASS_FIELD, COVER_PREFIX
from ..choices import is_of_change
from ..styles import legend_of
from . import editing
from .brush import rubber_band
from .form import Form

_METRES_PER_DEGREE = 111_320
_PLAIN_COLOUR = "#888888"
_VIEW_PER_PLOT = 3
_VIEW_PIXELS, _RING_PIXELS = 240, 4  # of the image, around a point that has no plot


class Checking:
    """Each answer is saved at once, so that a check can be stopped and taken up at any time."""

    def __init__(self, canvas: QgsMapCanvas, form: Form, say: Callable[[str], None]) -> None:
        self.canvas, self.form, self.say = canvas, form, say
        self.ring = rubber_band(canvas, "yellow", 2)
        self.choices: list[Entry] = []
        self._ids: list[int] = []  # of the points that had no answer at the start
        self._at, self._layer_id, self._image_id = 0, "", ""
        self.hidden: list[str] = []
        self._view = QgsRectangle()

    @property
    def is_on(self) -> bool:
        return bool(self._ids)

    def start(self, points: Any, image: Any) -> None:
        if points.isModified():
            raise QgsProcessingException(f"Save the edits of '{points.name()}' first.")
        self.choices = _answers_to(points)
        if not self.choices:
            raise QgsProcessingException(
                f"The layer '{points.name()}' has lost its list of classes. Open the GeoPackage "
                "that Draw points wrote, and not an export of it."
            )
        self._ids = sorted(one.id() for one in points.getFeatures() if not _is_answered(one))
        if not self._ids:
            raise QgsProcessingException("Every point has an answer already. Press Assess.")
        self._at, self._layer_id, self._image_id = 0, points.id(), image.id()
        self._view = self.canvas.extent()
        self.form.flip.setChecked(image is self.form.later.currentLayer())
        self.form.hide_map.setChecked(True)
        root = QgsProject.instance().layerTreeRoot()
        # First, as ticking the image's group may show a map too.
        root.findLayer(image.id()).setItemVisibilityCheckedParentRecursive(True)
        self.hidden = [layer.id() for layer in root.checkedLayers() if layer is not image]
        for node in map(root.findLayer, self.hidden):
            node.setItemVisibilityChecked(False)
        self.canvas.setFocus()
        self._ask()

    def answer(self, name: str) -> None:
        layer = QgsProject.instance().mapLayer(self._layer_id)
        was_editing = layer.isEditable()
        editing.start_editing(layer)
        layer.changeAttributeValue(
            self._ids[self._at], layer.fields().lookupField(CLASS_FIELD), name
        )
        if not layer.commitChanges(not was_editing):
            raise QgsProcessingException(" ".join(layer.commitErrors()))
        self.step(1)

    def step(self, by: int) -> None:
        self._at = max(self._at + by, 0)
        if self._at < len(self._ids):
            self._ask()
        else:
            self.end()

    def end(self) -> None:
        if not self.is_on:
            return
        self._ids, project = [], QgsProject.instance()
        self.ring.reset(Qgis.GeometryType.Polygon)
        show_layers(self.hidden)
        self.hidden = []
        self.form.hide_map.setChecked(False)
        self.canvas.setExtent(self._view)
        self.canvas.refresh()
        self.say("The check has stopped, as its points were removed.")
        if (layer := project.mapLayer(self._layer_id)) is not None:
            answered = count_answered(layer)
            self.say(
                f"{answered:,} of {layer.featureCount():,} points have an answer, and are saved. "
                "Assess gives the accuracy and the areas."
            )

    def close(self) -> None:
        self.end()
        self.canvas.scene().removeItem(self.ring)

    def _ask(self) -> None:
        layer, image = map(QgsProject.instance().mapLayer, (self._layer_id, self._image_id))
        point = layer.getFeature(self._ids[self._at])
        radius = float(point["radius_m"] or 0)
        centre = _moved(point.geometry().centroid(), layer.crs(), image.crs()).asPoint()
        pixel = image.rasterUnitsPerPixelX()
        ring = QgsGeometry.fromPointXY(centre).buffer(_RING_PIXELS * pixel, 8)
        if radius:
            ring = _circle(centre, radius, image.crs())
        self.ring.setToGeometry(ring, image.crs())
        side = max(_VIEW_PER_PLOT * ring.boundingBox().width(), _VIEW_PIXELS * pixel)
        view = QgsRectangle.fromCenterAndSize(centre, side, side)
        self.canvas.setExtent(self.canvas.mapSettings().layerExtentToOutputExtent(image, view))
        self.canvas.refresh()
        question = "which class covers most of" if radius else "which class is in the middle of"
        if is_of_change(layer):
            question = "F flips between the flights. Has the class changed in the middle of"
        given = editing.text_of(point[CLASS_FIELD])
        earlier = next((f" You said {one.title}." for one in self.choices if one.name == given), "")
        self.say(
            f"Point {self._at + 1} of {len(self._ids)}, on {image.name()}: {question} the ring?"
            f"{earlier} Press its number or click it in the list. N skips, Backspace goes back, "
            "and Esc stops."
        )


def show_layers(ids: list[str]) -> None:
    for node in filter(None, map(QgsProject.instance().layerTreeRoot().findLayer, ids)):
        node.setItemVisibilityChecked(True)


def count_answered(points: Any) -> int:
    return sum(map(_is_answered, points.getFeatures()))


def _answers_to(points: Any) -> list[Entry]:
    """The form's drop-down list, which stays when the layer is drawn in another way."""
    saved = QgsVectorLayer(points.source())
    colours = {entry.name: entry.colour for entry in legend_of(saved)}
    for layer in (saved, points):
        field = layer.fields().lookupField(CLASS_FIELD)
        if listed := layer.editorWidgetSetup(field).config().get("map"):
            return [
                Entry(name, common=title, colour=colours.get(name, _PLAIN_COLOUR))
                for choice in listed
                for title, name in choice.items()
            ]
    return []


def _is_answered(point: QgsFeature) -> bool:
    covers = (point[name] for name in point.fields().names() if name.startswith(COVER_PREFIX))
    return bool(editing.text_of(point[CLASS_FIELD])) or any(covers)


def _moved(
    shape: QgsGeometry, source: QgsCoordinateReferenceSystem, target: QgsCoordinateReferenceSystem
) -> QgsGeometry:
    shape.transform(QgsCoordinateTransform(source, target, QgsProject.instance()))
    return shape


def _circle(centre: QgsPointXY, metres: float, crs: QgsCoordinateReferenceSystem) -> QgsGeometry:
    degrees = QgsCoordinateReferenceSystem("EPSG:4326")
    middle = _moved(QgsGeometry.fromPointXY(centre), crs, degrees).asPoint()
    north = metres / _METRES_PER_DEGREE
    east = north / math.cos(math.radians(middle.y()))
    return _moved(QgsGeometry(QgsEllipse(QgsPoint(middle), east, north).toPolygon()), degrees, crs)
