"""The panel: what its buttons, keys and map tools do."""

from __future__ import annotations

import html
from collections.abc import Callable
from functools import partial
from typing import Any

from qgis.core import (
    Qgis,
    QgsFeature,
    QgsGeometry,
    QgsPointXY,
    QgsProcessingException,
    QgsProcessingUtils,
    QgsProject,
    QgsReferencedRectangle,
    QgsVectorLayer,
)
from qgis.gui import QgsDockWidget, QgsMapToolDigitizeFeature, QgsMapToolEmitPoint
from qgis.PyQt.QtCore import Qt, QTimer, QUrl
from qgis.PyQt.QtGui import QDesktopServices, QKeySequence
from qgis.PyQt.QtWidgets import QFileDialog, QInputDialog, QShortcut

from ...engine.tasks.labelling import Annotate, Outline
from ..handover import Handover, file_of
from . import labels
from .form import KEYS, Form
from .mapper import Mapper
from .review import Review
from .work import Jobs, WarmEngine, Worker


class Panel(QgsDockWidget):
    def __init__(self, iface: Any) -> None:
        super().__init__("Calluna", iface.mainWindow())
        self.setObjectName("CallunaPanel")
        self.iface, self.canvas = iface, iface.mapCanvas()
        self.form = Form()
        self.setWidget(self.form)
        self.jobs, self.engine, self.counting = Jobs(self), WarmEngine(self), Worker(self)
        self.mapper = Mapper(self.jobs, self.say)
        self.review: Review | None = None
        self._watched_id = ""
        self._added: list[str] = []  # new classes, the last of which is yet to be chosen
        self._recount = QTimer(self, singleShot=True, interval=100, timeout=self._count)
        self.drawing = QgsMapToolDigitizeFeature(
            self.canvas, iface.cadDockWidget(), QgsMapToolDigitizeFeature.CaptureMode.CapturePolygon
        )
        self.clicking = QgsMapToolEmitPoint(self.canvas)
        self.class_keys = [self._key(key, partial(self._pick, at)) for at, key in enumerate(KEYS)]
        self.review_keys = [self._key(key, self._accept) for key in ("Return", "Enter")]
        self.review_keys += [
            self._key("N", self._next_place),
            self._key("Escape", self._end_review),
        ]
        self._connect()
        self._watch()

    def _connect(self) -> None:
        form = self.form
        actions = {
            form.new: self._create_layer,
            form.add_class: self._add_class,
            form.draw: partial(self._use_tool, self.drawing),
            form.outline: partial(self._use_tool, self.clicking),
            form.undo: lambda: self.layer.undoStack().undo(),
            form.save: self._save,
            form.suggest: lambda: self._examine("suggest", self._start_review),
            form.check: lambda: self._examine("checklabels", self._show_problems),
            form.map_view: partial(self._map, view=True),
            form.map_site: partial(self._map, view=False),
            form.report: lambda: QDesktopServices.openUrl(
                QUrl.fromLocalFile(str(self.mapper.report))
            ),
            form.cancel: self.jobs.cancel,
        }
        for button, action in actions.items():
            button.clicked.connect(lambda _, action=action: self._attempt(action))
        self.drawing.digitizingCompleted.connect(self._drawn)
        self.clicking.canvasClicked.connect(self._clicked)
        form.labels.layerChanged.connect(self._watch)
        for signal in (
            form.image.layerChanged,
            self.visibilityChanged,
            self.jobs.busy_changed,
            self.canvas.mapToolSet,
        ):
            signal.connect(self._refresh)
        for signal in (self.jobs.failed, self.engine.failed, self.counting.failed):
            signal.connect(self._complain)
        self.jobs.said.connect(self.say)
        self.jobs.warned.connect(self._warn)
        self.jobs.progressed.connect(lambda percent: form.progress.setValue(int(percent)))

    def _key(self, key: str, action: Callable[[], None]) -> QShortcut:
        shortcut = QShortcut(QKeySequence(key), self)
        shortcut.activated.connect(lambda: self._attempt(action))
        return shortcut

    @property
    def layer(self) -> Any:
        """The chosen label layer, if it has a class field."""
        layer = self.form.labels.currentLayer()
        return layer if layer and layer.isValid() and labels.class_field(layer) else None

    def say(self, text: str) -> None:
        self.form.status.setText(text)
        self._refresh()

    def _warn(self, text: str) -> None:
        self.iface.messageBar().pushMessage(
            "Calluna", html.escape(text), Qgis.MessageLevel.Warning, 10
        )

    def _complain(self, text: str) -> None:
        self.say(f"Not done: {text}")

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except QgsProcessingException as error:
            self._complain(str(error))
        self._refresh()

    def _refresh(self, *_: object) -> None:
        form, busy, layer = self.form, self.jobs.busy, self.layer
        has_image = form.image.currentLayer() is not None
        form.new.setEnabled(has_image)
        for button in (form.draw, form.add_class, form.undo, form.save):
            button.setEnabled(layer is not None)
        form.outline.setEnabled(has_image and layer is not None)
        for button in (form.suggest, form.check, form.map_view, form.map_site):
            button.setEnabled(has_image and layer is not None and not busy)
        form.draw.setChecked(self.canvas.mapTool() is self.drawing)
        form.outline.setChecked(self.canvas.mapTool() is self.clicking)
        form.report.setEnabled(self.mapper.report is not None)
        form.progress.setVisible(busy)
        form.cancel.setVisible(busy)
        for key in self.class_keys:
            key.setEnabled(layer is not None)
        for key in self.review_keys:
            key.setEnabled(self.review is not None)

    def _watch(self, *_: object) -> None:
        before = QgsProject.instance().mapLayer(self._watched_id)
        if before is not None:
            for signal in _change_signals(before):
                signal.disconnect(self._changed)
        layer = self.layer
        self._watched_id, self._added = layer.id() if layer else "", []
        self._end_review()
        if layer is None:
            self._put_tools_away()
            self.say(
                "Choose an image, then create a label layer, or choose one with a field 'class'."
            )
        else:
            for signal in _change_signals(layer):
                signal.connect(self._changed)
            self.drawing.setLayer(layer)
            self.say("Pick a class with its number key, then Draw or Outline a few stands of it.")
        self._changed()

    def _changed(self, *_: object) -> None:
        self.mapper.edits += 1
        self._recount.start()

    def _count(self) -> None:
        if self.layer is None:
            self.form.classes.clear()
            return
        self.counting.submit(
            labels.counter(self.layer, labels.class_field(self.layer) or ""), self._list
        )

    def _list(self, totals: dict[str, labels.Total]) -> None:
        if self.layer is not None:
            newest = [name for name in self._added if name not in self.form.listed]
            entries = labels.classes(
                self.layer, list(dict.fromkeys([*sorted(totals), *self._added]))
            )
            self.form.list_classes(entries, totals, newest[-1] if newest else self.form.chosen)

    def _create_layer(self) -> None:
        image = self.form.image.currentLayer()
        file = file_of(image)
        proposed = str(file.with_name(f"{file.stem}_labels.gpkg")) if file else "labels.gpkg"
        # An existing label layer is opened, never replaced, so there is nothing to confirm.
        path, _ = QFileDialog.getSaveFileName(
            self,
            "New label layer",
            proposed,
            "GeoPackage (*.gpkg)",
            options=QFileDialog.Option.DontConfirmOverwrite,
        )
        if path:
            path += "" if path.lower().endswith(".gpkg") else ".gpkg"
            self.jobs.run("annotate", {"IMAGE": image.id(), "OUTPUT": path}, self._open_layer)

    def _open_layer(self, results: dict[str, Any]) -> None:
        layer = QgsVectorLayer(f"{results['OUTPUT']}|layername=labels", "Labels")
        project = QgsProject.instance()
        project.layerTreeRoot().insertLayer(0, project.addMapLayer(layer, False))
        self.form.labels.setLayer(layer)

    def _add_class(self) -> None:
        name = " ".join(QInputDialog.getText(self, "Add a class", "Name")[0].split())
        if not name:
            return
        layer, file = self.layer, file_of(self.layer)
        self._added.append(name)
        if (
            file
            and layer.source().endswith((".gpkg", "=labels"))
            and layer.fields().lookupField("observer") >= 0
        ):  # Calluna's own layer keeps a legend
            quoted = '"' + name.replace('"', '""') + '"'  # it may hold a comma
            self.engine.ask(
                Annotate(classes=(quoted,), out=file), lambda _: layer.loadDefaultStyle()
            )
        self._recount.start()

    def _use_tool(self, tool: Any) -> None:
        if self.canvas.mapTool() is tool:
            self._put_tools_away()
            return
        if tool is self.clicking:
            self.engine.warm_up()
        labels.start_editing(self.layer)
        self.iface.setActiveLayer(self.layer)  # so that Ctrl+Z undoes labels
        self.canvas.setMapTool(tool)
        self.canvas.setFocus()

    def _put_tools_away(self) -> None:
        for tool in (self.drawing, self.clicking):
            self.canvas.unsetMapTool(tool)

    def _chosen_class(self) -> str:
        if self.form.chosen is None:
            raise QgsProcessingException("There is no class to label with. Add one first.")
        return self.form.chosen

    def _drawn(self, feature: QgsFeature) -> None:
        self._attempt(
            lambda: labels.add_label(
                self.layer, feature.geometry(), self.layer.crs(), self._chosen_class(), "drawn"
            )
        )

    def _clicked(self, point: QgsPointXY, button: Qt.MouseButton) -> None:
        if button == Qt.MouseButton.LeftButton and self.form.image.currentLayer():
            self._attempt(partial(self._outline, point))

    def _outline(self, point: QgsPointXY) -> None:
        image, height = self.form.image.currentLayer(), self.form.lidar.currentLayer()
        layer_id, name, crs, handover = (
            self.layer.id(),
            self._chosen_class(),
            image.crs(),
            Handover(),
        )
        at = self.canvas.mapSettings().mapToLayerCoordinates(image, point)

        def add(result: dict[str, Any]) -> None:
            handover.close()
            layer = QgsProject.instance().mapLayer(layer_id)
            if layer is not None:
                self._attempt(
                    lambda: labels.add_label(
                        layer, QgsGeometry.fromWkt(result["wkt"]), crs, name, "outlined"
                    )
                )

        lidar = (handover.raster(height),) if height else ()
        self.engine.ask(Outline(handover.raster(image), lidar, at=f"{at.x()},{at.y()}"), add)

    def _save(self) -> None:
        if self.layer.isEditable() and not self.layer.commitChanges(False):
            raise QgsProcessingException(" ".join(self.layer.commitErrors()))
        self.say("The labels are saved.")

    def _sources(self) -> dict[str, Any]:
        height = self.form.lidar.currentLayer()
        return {
            "IMAGE": self.form.image.currentLayer().id(),
            "LIDAR": [height.id()] if height else [],
        }

    def _map(self, *, view: bool) -> None:
        extent = QgsReferencedRectangle(
            self.canvas.extent(), self.canvas.mapSettings().destinationCrs()
        )
        self.mapper.map(self._sources(), self.layer, extent if view else None)

    def _examine(self, algorithm: str, then: Callable[[dict[str, Any]], None]) -> None:
        values = {"LABELS": self.layer.id(), "CLASS_FIELD": labels.class_field(self.layer)}
        out = QgsProcessingUtils.generateTempFilename(f"{algorithm}.gpkg")
        self.jobs.run(algorithm, {**self._sources(), **values, "OUTPUT": out}, then)

    def _show_problems(self, results: dict[str, Any]) -> None:
        problems = QgsVectorLayer(results["OUTPUT"], "Problems in the labels")
        if problems.featureCount():
            project = QgsProject.instance()
            project.layerTreeRoot().insertLayer(0, project.addMapLayer(problems, False))
            self.iface.showAttributeTable(problems)
        self.say(f"{problems.featureCount()} problem(s) found.")

    def _start_review(self, results: dict[str, Any]) -> None:
        self._end_review()
        self.review = Review(self.canvas, results["OUTPUT"])
        self.canvas.setFocus()
        self.say(self.review.show())

    def _pick(self, position: int) -> None:
        if self.form.choose(position) and self.review:
            self._accept(self.form.chosen)

    def _accept(self, name: str | None = None) -> None:
        if self.review:
            place = self.review.waiting[0]
            labels.add_label(
                self.layer, place.geometry(), self.review.crs, name or place["class"], "suggested"
            )
            self._next_place()

    def _next_place(self) -> None:
        if self.review and len(self.review.waiting) > 1:
            self.review.waiting.pop(0)
            self.say(self.review.show())
        else:
            self._end_review()

    def _end_review(self) -> None:
        if self.review:
            self.review.close()
            self.review = None
            self.say("Train again to see what the new labels change.")

    def shut_down(self) -> None:
        self.canvas.mapToolSet.disconnect(self._refresh)
        self._recount.stop()
        self._end_review()
        self._put_tools_away()
        for part in (self.jobs, self.engine, self.counting):
            part.close()


def _change_signals(layer: QgsVectorLayer) -> list[Any]:
    return [
        layer.featureAdded,
        layer.featureDeleted,
        layer.geometryChanged,
        layer.attributeValueChanged,
        layer.subsetStringChanged,
        layer.rendererChanged,
        layer.dataChanged,
    ]
