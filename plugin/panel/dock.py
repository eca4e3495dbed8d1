"""The panel: which part each button and key sets to work, and when it may."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from qgis.core import (
    QgsProcessingException,
    QgsProcessingUtils,
    QgsProject,
    QgsReferencedRectangle,
    QgsVectorLayer,
)
from qgis.gui import QgsDockWidget
from qgis.PyQt.QtCore import QUrl
from qgis.PyQt.QtGui import QDesktopServices, QKeySequence
from qgis.PyQt.QtWidgets import QFileDialog, QInputDialog, QShortcut

from ..handover import file_of
from .class_list import ClassList
from .form import KEYS, Form
from .labels import class_field
from .mapper import Mapper
from .review import Review
from .tools import LabelTools
from .warning_bar import WarningBar
from .work import Jobs, WarmEngine


class Panel(QgsDockWidget):
    def __init__(self, iface: Any) -> None:
        super().__init__("Calluna", iface.mainWindow())
        self.setObjectName("CallunaPanel")
        self.iface, self.canvas = iface, iface.mapCanvas()
        self.form = Form()
        self.setWidget(self.form)
        self.jobs, self.engine = Jobs(self), WarmEngine(self)
        self.warnings = WarningBar(iface.messageBar())
        self.mapper = Mapper(self.jobs, self.say, self.warnings)
        self.review = Review(self.canvas, self.say)
        self.class_list = ClassList(self.form, self.engine)
        self.tools = LabelTools(iface, self.form, self.engine, self._attempt)
        self.class_keys = [self._key(key, partial(self._pick, at)) for at, key in enumerate(KEYS)]
        self.review_keys = [
            *(
                self._key(key, lambda: self.review.accept(self.form.layer))
                for key in ("Return", "Enter")
            ),
            self._key("N", self.review.skip),
            self._key("Escape", self.review.end),
        ]
        self._connect()
        self._watch()

    def _connect(self) -> None:
        form = self.form
        actions = {
            form.new: self._create_layer,
            form.add_class: self._add_class,
            form.draw: partial(self.tools.toggle, self.tools.drawing),
            form.outline: partial(self.tools.toggle, self.tools.clicking),
            form.undo: lambda: form.layer.undoStack().undo(),
            form.save: self._save,
            form.suggest: lambda: self._examine("suggest", self.review.start),
            form.check: lambda: self._examine("checklabels", self._show_problems),
            form.map_view: self._map_view,
            form.map_site: self._map_site,
            form.report: lambda: QDesktopServices.openUrl(
                QUrl.fromLocalFile(str(self.mapper.report))
            ),
            form.cancel: self.jobs.cancel,
        }
        for button, action in actions.items():
            button.clicked.connect(lambda _, action=action: self._attempt(action))
        self.class_list.edited.connect(self.mapper.note_edit)
        form.labels.layerChanged.connect(self._watch)
        form.image.layerChanged.connect(self._watch)
        for signal in (
            self.visibilityChanged,
            self.jobs.busy_changed,
            self.canvas.mapToolSet,
        ):
            signal.connect(self._refresh)
        for signal in (self.jobs.failed, self.engine.failed, self.class_list.counting.failed):
            signal.connect(self._complain)
        self.jobs.said.connect(self.say)
        for signal in (self.jobs.warned, self.engine.warned):
            signal.connect(self.warnings.show)
        self.jobs.progressed.connect(lambda percent: form.progress.setValue(int(percent)))

    def _key(self, key: str, action: Callable[[], None]) -> QShortcut:
        shortcut = QShortcut(QKeySequence(key), self)
        shortcut.activated.connect(lambda: self._attempt(action))
        return shortcut

    def say(self, text: str) -> None:
        self.form.status.setText(text)
        self._refresh()

    def _complain(self, text: str) -> None:
        self.say(f"Not done: {text}")

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except QgsProcessingException as error:
            self._complain(str(error))
        self._refresh()

    def _refresh(self, *_: object) -> None:
        form, busy, layer = self.form, self.jobs.busy, self.form.layer
        has_image = form.image.currentLayer() is not None
        form.new.setEnabled(has_image)
        for button in (form.draw, form.add_class, form.undo, form.save):
            button.setEnabled(layer is not None)
        form.outline.setEnabled(has_image and layer is not None)
        for button in (form.suggest, form.check, form.map_view, form.map_site):
            button.setEnabled(has_image and layer is not None and not busy)
        form.draw.setChecked(self.canvas.mapTool() is self.tools.drawing)
        form.outline.setChecked(self.canvas.mapTool() is self.tools.clicking)
        form.report.setEnabled(self.mapper.report is not None)
        form.progress.setVisible(busy)
        form.cancel.setVisible(busy)
        for key in self.class_keys:
            key.setEnabled(layer is not None)
        for key in self.review_keys:
            key.setEnabled(bool(self.review.waiting))

    def _watch(self, *_: object) -> None:
        self.review.end()
        self.class_list.watch()
        if self.form.layer is None:
            self.tools.put_away()
            self.say(
                "Choose an image, then create a label layer, or choose a polygon layer with a "
                "field 'class'. Points are trained on in the Toolbox."
            )
        else:
            self.tools.drawing.setLayer(self.form.layer)
            self.say("Pick a class with its number key, then Draw or Outline a few stands of it.")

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
        _add_on_top(layer)
        self.form.labels.setLayer(layer)

    def _add_class(self) -> None:
        name = " ".join(QInputDialog.getText(self, "Add a class", "Name")[0].split())
        if name:
            self.class_list.add(name)

    def _save(self) -> None:
        layer = self.form.layer
        if layer.isEditable() and not layer.commitChanges(False):
            raise QgsProcessingException(" ".join(layer.commitErrors()))
        self.say("The labels are saved.")

    def _sources(self) -> dict[str, Any]:
        height = self.form.lidar.currentLayer()
        return {
            "IMAGE": self.form.image.currentLayer().id(),
            "LIDAR": [height.id()] if height else [],
        }

    def _map_view(self) -> None:
        extent = QgsReferencedRectangle(
            self.canvas.extent(), self.canvas.mapSettings().destinationCrs()
        )
        self.mapper.map_view(self._sources(), self.form.layer, extent)

    def _map_site(self) -> None:
        self.mapper.map_site(self._sources(), self.form.layer)

    def _examine(self, algorithm: str, then: Callable[[str], None]) -> None:
        """Run an algorithm on the labels, and give `then` the path of its layer."""
        layer = self.form.layer
        out = QgsProcessingUtils.generateTempFilename(f"{algorithm}.gpkg")
        values = {"LABELS": layer.id(), "CLASS_FIELD": class_field(layer), "OUTPUT": out}
        self.jobs.run(algorithm, {**self._sources(), **values}, lambda _: then(out))

    def _show_problems(self, path: str) -> None:
        problems = QgsVectorLayer(path, "Problems in the labels")
        if problems.featureCount():
            _add_on_top(problems)
            self.iface.showAttributeTable(problems)
        self.say(f"{problems.featureCount()} problem(s) found.")

    def _pick(self, position: int) -> None:
        if self.form.choose(position):
            self.review.accept(self.form.layer, self.form.chosen)

    def shut_down(self) -> None:
        self.canvas.mapToolSet.disconnect(self._refresh)
        self.review.end()
        self.tools.put_away()
        for part in (self.jobs, self.engine, self.class_list):
            part.close()


def _add_on_top(layer: QgsVectorLayer) -> None:
    project = QgsProject.instance()
    project.layerTreeRoot().insertLayer(0, project.addMapLayer(layer, False))
