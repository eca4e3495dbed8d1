"""Step through suggested places, one key for each."""

from __future__ import annotations

from collections.abc import Callable

from qgis.core import Qgis, QgsCoordinateReferenceSystem, QgsFeature, QgsVectorLayer
from qgis.gui import QgsMapCanvas, QgsRubberBand
from qgis.PyQt.QtGui import QColor

from .labels import add_label


class Review:
    """It is under way while places are `waiting`."""

    def __init__(self, canvas: QgsMapCanvas, say: Callable[[str], None]) -> None:
        self.canvas, self.say = canvas, say
        self.waiting: list[QgsFeature] = []
        self._total, self._crs = 0, QgsCoordinateReferenceSystem()

    def start(self, path: str) -> None:
        self.end()
        layer = QgsVectorLayer(path, "suggestions")
        self.waiting, self._crs = list(layer.getFeatures()), layer.crs()
        self._total = len(self.waiting)
        self._frame = QgsRubberBand(self.canvas, Qgis.GeometryType.Polygon)
        self._frame.setStrokeColor(QColor("yellow"))
        self._frame.setFillColor(QColor(0, 0, 0, 0))
        self._frame.setWidth(3)
        self.canvas.setFocus()
        self._ask()

    def accept(self, layer: QgsVectorLayer, name: str | None = None) -> None:
        """Label the place with this class, or else with the suggested one."""
        if self.waiting:
            place = self.waiting[0]
            add_label(layer, place.geometry(), self._crs, name or place["class"], "suggested")
            self.skip()

    def skip(self) -> None:
        if len(self.waiting) > 1:
            self.waiting.pop(0)
            self._ask()
        else:
            self.end()

    def end(self) -> None:
        if self.waiting:
            self.waiting = []
            self.canvas.scene().removeItem(self._frame)
            self.say("Train again to see what the new labels change.")

    def _ask(self) -> None:
        place = self.waiting[0]
        self._frame.setToGeometry(place.geometry(), self._crs)
        view = self._frame.asGeometry().boundingBox()
        view.scale(7)
        self.canvas.setExtent(view)
        self.canvas.refresh()
        self.say(
            f"Place {self._total - len(self.waiting) + 1} of {self._total}: {place['class']}? "
            f"{place['notes']}. Enter accepts, a number key picks another class, N skips."
        )
