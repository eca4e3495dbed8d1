"""The panel's image, height and labels: what it offers, remembers and creates."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsMapLayer,
    QgsProject,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QObject, QTimer, pyqtSignal
from qgis.PyQt.QtWidgets import QFileDialog, QMenu

from ...engine.tasks.labelling import Annotate
from ...engine.tasks.names import CLASS_FIELD
from .. import choices
from ..choices import SCOPE, class_field, is_map, is_result
from ..handover import Handover, file_of
from . import legend
from .form import Form
from .work import Attempt, Jobs

_TABLES = "Tables (*.csv *.tsv *.txt *.xlsx *.ods)"


class Sources(QObject):
    imagery_changed = pyqtSignal()
    labels_changed = pyqtSignal()

    def __init__(self, form: Form, jobs: Jobs, attempt: Attempt) -> None:
        super().__init__(form)
        self.form, self.jobs, self.attempt = form, jobs, attempt
        self._imagery: object = None
        self._labels: object = None
        self._watched: list[str] = []
        self._map_ids: list[str] = []
        self._result_ids: list[str] = []
        # A result gets its marks only after it is added, and a project loads layer by layer.
        self._updating = QTimer(self, singleShot=True, interval=0, timeout=self._update)
        QgsProject.instance().layersAdded.connect(self._update_soon)
        for box in (form.image, form.lidar, form.labels):
            box.layerChanged.connect(self._changed)
        form.field.activated.connect(lambda: attempt(self._choose_field))
        form.new.setMenu(self._new_menu())
        choices.current = self._for_dialogs

    def restore(self) -> None:
        form, (image, lidar, labels) = self.form, choices.in_project()
        self._leave_out_maps()
        for box, layer in ((form.image, image), (form.labels, labels)):
            if layer is not None and box.findText(layer.name()) >= 0:
                box.setLayer(layer)
        form.lidar.setLayer(lidar)
        form.live.setChecked(QgsProject.instance().readBoolEntry(SCOPE, "live", True)[0])
        self._changed()

    def store(self) -> None:
        self.form.choices().store()
        QgsProject.instance().writeEntryBool(SCOPE, "live", self.form.live.isChecked())

    def announce(self) -> None:
        """As if the layers had just been chosen."""
        self._imagery = None
        self._changed()

    def close(self) -> None:
        self._updating.stop()
        QgsProject.instance().layersAdded.disconnect(self._update_soon)
        self._watch([])
        self.blockSignals(True)
        choices.current = choices.in_project

    def _for_dialogs(self) -> choices.Choices:
        own = self.form.choices()
        return own if own.labels else own._replace(labels=choices.in_project().labels)

    def _update_soon(self, *_: object) -> None:
        self._updating.start()

    def _update(self) -> None:
        self._leave_out_maps()
        if self.form.image.currentLayer() is None and (image := choices.in_project().image):
            self.form.image.setLayer(image)
        self._changed()

    def _leave_out_maps(self) -> None:
        maps = list(filter(is_map, QgsProject.instance().mapLayers().values()))
        # Going by ids, as a box's own list keeps pointers to layers that were deleted.
        if (ids := [layer.id() for layer in maps]) != self._map_ids:
            self._map_ids = ids
            for box in (self.form.image, self.form.lidar, self.form.later, self.form.later_lidar):
                box.setExceptedLayerList(maps)
        self.leave_out_results()

    def leave_out_results(self, *coming: QgsMapLayer) -> None:
        """An empty box would take the first polygons that come for the labels."""
        results = [*filter(is_result, QgsProject.instance().mapLayers().values()), *coming]
        if (ids := sorted(layer.id() for layer in results)) != self._result_ids:
            self._result_ids = ids
            self.form.labels.setExceptedLayerList(results)

    def _changed(self, *_: object) -> None:
        """QGIS's boxes signal more often than their layer changes."""
        form, (image, lidar, labels) = self.form, self.form.choices()
        shown = form.labels.currentLayer()
        needs_field = shown is not None and shown.fields().lookupField(CLASS_FIELD) < 0
        form.field.setLayer(shown if needs_field else None)
        form.field.setField((labels and class_field(labels)) or "")
        for widget in (form.field, form.field_title):
            widget.setVisible(needs_field)
        rasters = [layer for layer in (image, lidar) if layer is not None]
        self._watch([layer.id() for layer in (*rasters, shown) if layer is not None])
        imagery = [(layer.id(), layer.source(), layer.crs().toWkt()) for layer in rasters]
        labelled = None if labels is None else (labels.id(), labels.source(), class_field(labels))
        before, self._imagery, self._labels = (self._imagery, self._labels), imagery, labelled
        if imagery != before[0]:
            self.imagery_changed.emit()
        if imagery != before[0] or labelled != before[1]:
            self.labels_changed.emit()

    def _watch(self, ids: list[str]) -> None:
        def signals(of: list[str]) -> list[Any]:
            layers = [QgsProject.instance().mapLayer(id) for id in dict.fromkeys(of)]
            names = ("crsChanged", "dataSourceChanged", "rendererChanged")
            return [getattr(one, name) for one in layers if one is not None for name in names]

        for signal in signals(self._watched):
            signal.disconnect(self._update_soon)
        for signal in signals(ids):
            signal.connect(self._update_soon)
        self._watched = ids

    def _choose_field(self) -> None:
        layer, field = self.form.labels.currentLayer(), self.form.field.currentField()
        if field:
            legend.colour_by(layer, field, [])

    def _new_menu(self) -> QMenu:
        menu = QMenu(self.form)
        for text, action in (
            ("With no classes yet…", partial(self._create, empty=True)),
            ("With the ten classes of Vust Heath…", self._create),
            ("With the classes in a table…", self._create_from_table),
        ):
            menu.addAction(text).triggered.connect(lambda _, own=action: self.attempt(own))
        return menu

    def _create_from_table(self) -> None:
        title = "A table with a column 'class', and maybe 'latin', 'common' and 'colour'"
        image = file_of(self.form.image.currentLayer())
        table, _ = QFileDialog.getOpenFileName(
            self.form, title, str(image.parent) if image else "", _TABLES
        )
        if table:
            self._create(legend=Path(table))

    def _create(self, **classes: Any) -> None:
        image = self.form.image.currentLayer()
        file = file_of(image)
        proposed = str(file.with_name(f"{file.stem}_labels.gpkg")) if file else "labels.gpkg"
        # An existing label layer is opened, never replaced, so there is nothing to confirm.
        path, _ = QFileDialog.getSaveFileName(
            self.form,
            "New label layer",
            proposed,
            "GeoPackage (*.gpkg)",
            options=QFileDialog.Option.DontConfirmOverwrite,
        )
        if path:
            out, handover = (
                Path(path + ("" if path.lower().endswith(".gpkg") else ".gpkg")),
                Handover(),
            )
            task = Annotate(image=handover.raster(image), out=out, **classes)
            self.jobs.run(task, handover, lambda _: self._open(out))

    def _open(self, path: Path) -> None:
        layer = QgsVectorLayer(f"{path}|layername=labels", path.stem)
        add_on_top(layer)
        self.form.labels.setLayer(layer)


def add_on_top(layer: QgsMapLayer) -> None:
    project = QgsProject.instance()
    project.layerTreeRoot().insertLayer(0, project.addMapLayer(layer, False))
