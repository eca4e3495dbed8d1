"""The map tools that make and remove labels."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from qgis.core import QgsCoordinateReferenceSystem, QgsFeature, QgsGeometry, QgsProcessingException
from qgis.gui import QgsMapTool, QgsMapToolDigitizeFeature

from . import editing
from .brush import Brush
from .form import Form
from .link import Link
from .outlining import Outlining
from .work import Attempt

_SIZING = "The wheel sets its size, and Ctrl with the wheel zooms."


class LabelTools:
    def __init__(
        self, iface: Any, form: Form, link: Link, attempt: Attempt, say: Callable[[str], None]
    ) -> None:
        self.iface, self.form, self.say = iface, form, say
        canvas = self.canvas = iface.mapCanvas()
        self.drawing = QgsMapToolDigitizeFeature(
            canvas, iface.cadDockWidget(), QgsMapToolDigitizeFeature.CaptureMode.CapturePolygon
        )
        self.brush, self.eraser = Brush(canvas), Brush(canvas)
        self.outlining = Outlining(canvas, form, link, attempt, self._chosen_class)
        self.drawing.digitizingCompleted.connect(lambda drawn: attempt(partial(self._add, drawn)))
        self.brush.stroked.connect(lambda stroke: attempt(partial(self._paint, stroke)))
        self.eraser.stroked.connect(lambda stroke: attempt(partial(self._erase, stroke)))
        self._by_button = {
            form.draw: (self.drawing, "Click the corners of a stand, and right-click to finish."),
            form.brush: (self.brush, f"Drag to paint the chosen class. {_SIZING}"),
            form.eraser: (self.eraser, f"Drag to wipe out labels. {_SIZING}"),
            form.outline: (
                self.outlining,
                "Click inside a stand for a preview. Shift-click adds to it, and Ctrl-click takes "
                "away. Enter, a right-click or the next stand keeps it; Esc drops it.",
            ),
        }
        for button, (tool, hint) in self._by_button.items():
            button.clicked.connect(lambda _, own=(tool, hint): attempt(partial(self._toggle, *own)))

    def show_current(self) -> None:
        for button, (tool, _) in self._by_button.items():
            button.setChecked(self.canvas.mapTool() is tool)

    def put_away(self) -> None:
        self.outlining.keep()
        for tool, _ in self._by_button.values():
            self.canvas.unsetMapTool(tool)

    def close(self) -> None:
        self.outlining.discard()
        self.put_away()
        for tool in (self.brush, self.eraser, self.outlining):
            self.canvas.scene().removeItem(tool.band)

    def _toggle(self, tool: QgsMapTool, hint: str) -> None:
        if self.canvas.mapTool() is tool:
            self.iface.actionPan().trigger()
            return
        editing.start_editing(self.form.layer)
        self.iface.setActiveLayer(self.form.layer)  # so that Ctrl+Z undoes labels
        self.drawing.setLayer(self.form.layer)
        self.canvas.setMapTool(tool)
        self.canvas.setFocus()
        self.say(hint)

    def _chosen_class(self) -> str:
        if self.form.chosen is None:
            raise QgsProcessingException("There is no class to label with. Add one first.")
        return self.form.chosen

    @property
    def _crs(self) -> QgsCoordinateReferenceSystem:
        return self.canvas.mapSettings().destinationCrs()

    def _add(self, drawn: QgsFeature) -> None:
        layer = self.form.layer
        editing.add_label(layer, drawn.geometry(), layer.crs(), self._chosen_class(), "drawn")

    def _paint(self, stroke: QgsGeometry) -> None:
        name = self._chosen_class()
        editing.paint(self.form.layer, stroke, self._crs, name, "painted", covers=True)

    def _erase(self, stroke: QgsGeometry) -> None:
        editing.erase(self.form.layer, stroke, self._crs)
