"""Step through suggested places, one key for each."""

from __future__ import annotations

from qgis.core import Qgis, QgsFeature, QgsVectorLayer
from qgis.gui import QgsMapCanvas, QgsRubberBand
from qgis.PyQt.QtGui import QColor


class Review:
    def __init__(self, canvas: QgsMapCanvas, path: str) -> None:
        layer = QgsVectorLayer(path, "suggestions")
        self.canvas, self.crs = canvas, layer.crs()
        self.waiting: list[QgsFeature] = list(layer.getFeatures())
        self.total = len(self.waiting)
        self._frame = QgsRubberBand(canvas, Qgis.GeometryType.Polygon)
        self._frame.setStrokeColor(QColor("yellow"))
        self._frame.setFillColor(QColor(0, 0, 0, 0))
        self._frame.setWidth(3)

    def show(self) -> str:
        """Frame the next place, and return the question to ask."""
        place = self.waiting[0]
        self._frame.setToGeometry(place.geometry(), self.crs)
        view = self._frame.asGeometry().boundingBox()
        view.scale(7)
        self.canvas.setExtent(view)
        self.canvas.refresh()
        return (
            f"Place {self.total - len(self.waiting) + 1} of {self.total}: {place['class']}? "
            f"{place['notes']}. Enter accepts, a number key picks another class, N skips."
        )

    def close(self) -> None:
        self.canvas.scene().removeItem(self._frame)
