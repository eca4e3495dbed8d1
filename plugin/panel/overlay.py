"""The live map on the canvas. It is no layer, so it never enters a project or a list of layers."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterable
from typing import Any

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsCsException,
    QgsPointXY,
    QgsProject,
)
from qgis.gui import QgsMapCanvas, QgsMapCanvasItem
from qgis.PyQt.QtCore import QPointF, QRectF, Qt
from qgis.PyQt.QtGui import QColor, QImage, QPainter, QTransform

from ...engine.tasks.names import class_key

UNSURE, UNFAMILIAR = "#ffd400", "#e6007e"
_ABOVE_LAYERS = -5  # and under every rubber band


class Picture:
    """One tile, as the engine sent it. Each value is a position in `classes`, from 1."""

    def __init__(self, sent: dict[str, Any]) -> None:
        self.corners = [QgsPointXY(*corner) for corner in sent["corners"]]
        self.classes: list[str] | None = sent.get("classes")
        values, columns = zlib.decompress(base64.b64decode(sent["values"])), sent["columns"]
        indexed = QImage.Format.Format_Indexed8
        self.image = QImage(values, columns, sent["rows"], columns, indexed).copy()
        self.to_map: QTransform | None = None

    def colour(self, colours: dict[str, str]) -> None:
        names = self.classes
        own = [UNSURE, UNFAMILIAR] if names is None else [colours.get(class_key(n)) for n in names]
        self.image.setColorTable([0, *(QColor(one).rgba() if one else 0 for one in own)])

    def place(self, transform: QgsCoordinateTransform) -> None:
        try:
            origin, right, down = map(transform.transform, self.corners)
        except QgsCsException:
            self.to_map = None
            return
        across, along = (right - origin) / self.image.width(), (down - origin) / self.image.height()
        self.to_map = QTransform(
            across.x(), across.y(), along.x(), along.y(), origin.x(), origin.y()
        )


class Overlay(QgsMapCanvasItem):
    def __init__(self, canvas: QgsMapCanvas) -> None:
        super().__init__(canvas)
        self.canvas = canvas
        self.pictures: dict[str, Picture] = {}
        self._colours: dict[str, str] = {}
        self._crs = QgsCoordinateReferenceSystem()
        # All tiles as they lie on the screen, so that a moving brush repaints just one image.
        self.screen = QImage()
        self._to_map = QgsCoordinateTransform()
        self.setZValue(_ABOVE_LAYERS)

    def clear(self, crs: QgsCoordinateReferenceSystem | None = None) -> None:
        """`crs` is that of the pictures to come."""
        self.pictures, self._crs = {}, self._crs if crs is None else crs
        self.reproject()

    def reproject(self) -> None:
        shown_in = self.canvas.mapSettings().destinationCrs()
        self._to_map = QgsCoordinateTransform(self._crs, shown_in, QgsProject.instance())
        for picture in self.pictures.values():
            picture.place(self._to_map)
        self.updatePosition()

    def set_colours(self, colours: dict[str, str]) -> None:
        """By `class_key`."""
        if colours != self._colours:
            self._colours = colours
            for picture in self.pictures.values():
                picture.colour(colours)
            self.updatePosition()

    def keep_only(self, keys: Iterable[str]) -> None:
        held = len(self.pictures)
        self.pictures = {key: self.pictures[key] for key in keys if key in self.pictures}
        if len(self.pictures) < held:
            self.updatePosition()

    def put(self, key: str, sent: dict[str, Any] | None) -> None:
        if sent is not None:
            picture = self.pictures[key] = Picture(sent)
            picture.colour(self._colours)
            picture.place(self._to_map)
            self._draw([picture])
        elif self.pictures.pop(key, None):
            self.updatePosition()

    def updatePosition(self) -> None:
        """QGIS calls this whenever the view changes."""
        self.prepareGeometryChange()
        self.screen = QImage()
        self._draw(self.pictures.values())
        self.update()

    def _draw(self, pictures: Iterable[Picture]) -> None:
        if self.pictures:
            settings = self.canvas.mapSettings()
            if self.screen.isNull():
                premultiplied = QImage.Format.Format_ARGB32_Premultiplied
                self.screen = QImage(settings.deviceOutputSize(), premultiplied)
                self.screen.setDevicePixelRatio(settings.devicePixelRatio())
                self.screen.fill(Qt.GlobalColor.transparent)
            painter, to_screen = QPainter(self.screen), _to_screen(settings)
            bounds = self.boundingRect()
            painter.setCompositionMode(QPainter.CompositionMode.CompositionMode_Source)
            for picture in pictures:
                if picture.to_map is not None:
                    painter.setWorldTransform(picture.to_map * to_screen)
                    painter.drawImage(QPointF(), picture.image)
                    covered = painter.worldTransform().mapRect(QRectF(picture.image.rect()))
                    self.update(covered.intersected(bounds))
            painter.end()

    def boundingRect(self) -> QRectF:
        size = self.canvas.mapSettings().outputSize()
        return QRectF(0, 0, size.width(), size.height())

    def paint(self, painter: QPainter, *_: object) -> None:
        painter.drawImage(QPointF(), self.screen)


def _to_screen(settings: Any) -> QTransform:
    """From the map's coordinates. The canvas may be rotated."""
    centre, unit = settings.visibleExtent().center(), settings.mapUnitsPerPixel() or 1
    size = settings.outputSize()
    turned = QTransform.fromTranslate(size.width() / 2, size.height() / 2)
    turned.rotate(settings.rotation()).scale(1 / unit, -1 / unit)
    return turned.translate(-centre.x(), -centre.y())
