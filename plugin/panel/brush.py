"""A map tool that paints with a round tip, which the wheel sizes."""

from __future__ import annotations

from qgis.core import Qgis, QgsGeometry, QgsPointXY
from qgis.gui import QgsMapCanvas, QgsMapMouseEvent, QgsMapTool, QgsRubberBand
from qgis.PyQt.QtCore import Qt, pyqtSignal
from qgis.PyQt.QtGui import QColor, QWheelEvent

# In dots of the screen.
_FIRST_RADIUS, _LEAST_RADIUS, _MOST_RADIUS = 16.0, 2.0, 250.0
_GROWTH_PER_NOTCH, _NOTCH = 1.2, 120
_CHORDS_PER_QUARTER = 5
_SIMPLIFIED_SHARE = 0.1  # of the radius: a hand's tremor would give thousands of corners


class EditingTool(QgsMapTool):
    def flags(self) -> QgsMapTool.Flag:
        """Or QGIS would take it up in place of Pan, once the user picks a layer not in edit."""
        return QgsMapTool.Flag.EditTool


def rubber_band(canvas: QgsMapCanvas, stroke: str, width: int) -> QgsRubberBand:
    band = QgsRubberBand(canvas, Qgis.GeometryType.Polygon)
    band.setStrokeColor(QColor(stroke))
    band.setSecondaryStrokeColor(QColor(0, 0, 0, 150))
    band.setFillColor(QColor(0, 0, 0, 0))
    band.setWidth(width)
    return band


class Brush(EditingTool):
    stroked = pyqtSignal(QgsGeometry)  # in the canvas's CRS

    def __init__(self, canvas: QgsMapCanvas) -> None:
        super().__init__(canvas)
        self.radius = _FIRST_RADIUS
        self.band = rubber_band(canvas, "white", 1)
        self._path: list[QgsPointXY] = []
        self.setCursor(Qt.CursorShape.CrossCursor)

    def canvasPressEvent(self, event: QgsMapMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton:
            self._path = [event.mapPoint()]

    def canvasMoveEvent(self, event: QgsMapMouseEvent) -> None:
        if self._path:
            self._path.append(event.mapPoint())
        self._show(event.mapPoint())

    def canvasReleaseEvent(self, event: QgsMapMouseEvent) -> None:
        if self._path and event.button() == Qt.MouseButton.LeftButton:
            path, self._path = [*self._path, event.mapPoint()], []
            self._show(event.mapPoint())
            self.stroked.emit(self._swept(path))

    def wheelEvent(self, event: QWheelEvent) -> None:
        """With Ctrl, it zooms as usual."""
        if event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            event.ignore()
            return
        radius = self.radius * _GROWTH_PER_NOTCH ** (event.angleDelta().y() / _NOTCH)
        self.radius = min(max(radius, _LEAST_RADIUS), _MOST_RADIUS)
        self._show(self.toMapCoordinates(event.position().toPoint()))
        event.accept()

    def deactivate(self) -> None:
        self._path = []
        self.band.reset(Qgis.GeometryType.Polygon)
        super().deactivate()

    def _show(self, point: QgsPointXY) -> None:
        self.band.setFillColor(QColor(255, 255, 255, 70 if self._path else 0))
        self.band.setToGeometry(self._swept(self._path or [point]))

    def _swept(self, path: list[QgsPointXY]) -> QgsGeometry:
        radius = self.radius * self.canvas().mapUnitsPerPixel()
        line = QgsGeometry.fromPolylineXY([*path, path[-1]])
        centre = line if line.length() else QgsGeometry.fromPointXY(path[0])
        return centre.simplify(_SIMPLIFIED_SHARE * radius).buffer(radius, _CHORDS_PER_QUARTER)
