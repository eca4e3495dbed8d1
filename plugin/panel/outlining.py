"""The map tool Outline. A click gives a preview, which further clicks and the tolerance change."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from qgis.core import (
    Qgis,
    QgsCoordinateReferenceSystem,
    QgsGeometry,
    QgsPointXY,
    QgsProcessingException,
    QgsProject,
)
from qgis.gui import QgsMapCanvas, QgsMapMouseEvent
from qgis.PyQt.QtCore import Qt, pyqtSignal
from qgis.PyQt.QtGui import QColor

from . import editing
from .brush import EditingTool, rubber_band
from .form import Form
from .link import Link, Message
from .work import Attempt

_DOT_RADIUS = 4  # in dots of the screen


@dataclass
class _Draft:
    name: str
    layer_id: str
    crs: QgsCoordinateReferenceSystem
    clicks: list[list[Any]] = field(default_factory=list)  # x, y, and whether it adds
    shape: QgsGeometry | None = None
    ticket: int | None = None  # while the engine is at work on it
    is_outdated: bool = False  # it has changed since the engine was asked
    is_kept: bool = False


class Outlining(EditingTool):
    previewing = pyqtSignal()  # `draft` has come or gone

    def __init__(
        self,
        canvas: QgsMapCanvas,
        form: Form,
        link: Link,
        attempt: Attempt,
        chosen_class: Callable[[], str],
    ) -> None:
        super().__init__(canvas)
        self.form, self.link, self.attempt, self.chosen_class = form, link, attempt, chosen_class
        self.draft: _Draft | None = None
        self._awaited = 0  # kept drafts that the engine is still at work on
        self._afterwards: list[Callable[[], object]] = []
        self.band = rubber_band(canvas, "yellow", 2)
        self.band.setFillColor(QColor(255, 255, 0, 40))
        self.setCursor(Qt.CursorShape.CrossCursor)
        form.tolerance.valueChanged.connect(lambda: attempt(lambda: self._ask(self.draft)))

    def canvasReleaseEvent(self, event: QgsMapMouseEvent) -> None:
        if event.button() == Qt.MouseButton.RightButton:
            self.attempt(self.keep)
        elif event.button() == Qt.MouseButton.LeftButton:
            self.attempt(partial(self._click, event.mapPoint(), event.modifiers()))

    def deactivate(self) -> None:
        self.attempt(self.keep)
        super().deactivate()

    def keep(self, then: Callable[[], object] | None = None) -> None:
        """Make the preview a label as soon as the engine has given it, and `then` go on."""
        if (draft := self.draft) is not None:
            draft.is_kept = True
            self._end_preview()
            if draft.ticket is None:
                self._label(draft)
            else:
                self._awaited += 1
        if then is not None:
            self._afterwards.append(then)
        self._go_on()

    def _go_on(self) -> None:
        while self._afterwards and not self._awaited:
            self.attempt(self._afterwards.pop(0))

    def discard(self) -> None:
        if self.draft is not None and self.draft.ticket is not None:
            self.link.cancel(self.draft.ticket)
            self.setCursor(Qt.CursorShape.CrossCursor)
        self._end_preview()

    def _end_preview(self) -> None:
        self.draft = None
        self.band.reset(Qgis.GeometryType.Polygon)
        self.previewing.emit()

    def _click(self, point: QgsPointXY, keys: Qt.KeyboardModifier) -> None:
        image, _, labels = self.form.choices()
        removes = bool(keys & Qt.KeyboardModifier.ControlModifier)
        if image is None or labels is None or (removes and self.draft is None):
            return
        if self.draft is None or not (removes or keys & Qt.KeyboardModifier.ShiftModifier):
            self.keep()
            self.draft = _Draft(self.chosen_class(), labels.id(), image.crs())
            self.previewing.emit()
        at = self.toLayerCoordinates(image, point)
        if self.draft.shape is None:  # the engine may have a fit to finish first
            dot = _DOT_RADIUS * self.canvas().mapUnitsPerPixel()
            self.band.setToGeometry(QgsGeometry.fromPointXY(point).buffer(dot, 4))
        self.draft.clicks.append([at.x(), at.y(), not removes])
        self._ask(self.draft)

    def _ask(self, draft: _Draft | None) -> None:
        """One request at a time, so that a dragged slider builds no queue."""
        if draft is not None:
            draft.is_outdated = draft.ticket is not None
            if draft.ticket is None:
                self.setCursor(Qt.CursorShape.BusyCursor)
                draft.ticket = self.link.ask(
                    "outline",
                    partial(self._hear, draft),
                    clicks=list(draft.clicks),
                    name=draft.name,
                    tolerance=self.form.tolerance_factor,
                )

    def _hear(self, draft: _Draft, answer: Message) -> None:
        self.attempt(partial(self._take, draft, answer))
        if draft.is_kept and draft.ticket is None:
            self._awaited -= 1
            self._go_on()

    def _take(self, draft: _Draft, answer: Message) -> None:
        draft.ticket = None
        self.setCursor(Qt.CursorShape.CrossCursor)
        if "refusal" in answer:
            draft.clicks = draft.clicks[:-1]
            if draft is self.draft and not draft.clicks:
                self._end_preview()
            raise QgsProcessingException(answer["refusal"])
        draft.shape = QgsGeometry.fromWkt(answer["wkt"])
        if draft is self.draft:
            self.band.setToGeometry(draft.shape, draft.crs)
        if draft.is_outdated:
            self._ask(draft)
        elif draft.is_kept:
            self._label(draft)

    def _label(self, draft: _Draft) -> None:
        layer = QgsProject.instance().mapLayer(draft.layer_id)
        if layer is not None and draft.shape is not None:
            editing.paint(layer, draft.shape, draft.crs, draft.name, "outlined", covers=False)
