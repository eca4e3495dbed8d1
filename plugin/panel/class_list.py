"""Keep the panel's list of classes, and their totals, in step with the label layer."""

from __future__ import annotations

from typing import Any

from qgis.core import QgsProject, QgsVectorLayer
from qgis.PyQt.QtCore import QObject, QTimer, pyqtSignal

from ...engine.tasks.labelling import Annotate
from ..handover import file_of
from . import labels
from .form import Form
from .work import WarmEngine, Worker


class ClassList(QObject):
    edited = pyqtSignal()

    def __init__(self, form: Form, engine: WarmEngine) -> None:
        super().__init__(form)
        self.form, self.engine, self.counting = form, engine, Worker(self)
        self._watched_id = ""
        self._added: list[str] = []  # new classes, the last of which is yet to be chosen
        self._recount = QTimer(self, singleShot=True, interval=100, timeout=self._count)

    def watch(self) -> None:
        """Follow the form's label layer, and no longer the one before."""
        before, layer = QgsProject.instance().mapLayer(self._watched_id), self.form.layer
        for signal in _change_signals(before):
            signal.disconnect(self._changed)
        for signal in _change_signals(layer):
            signal.connect(self._changed)
        self._watched_id, self._added = "" if layer is None else layer.id(), []
        self._changed()

    def add(self, name: str) -> None:
        layer, file = self.form.layer, file_of(self.form.layer)
        self._added.append(name)
        if file and _keeps_a_legend(layer):
            quoted = '"' + name.replace('"', '""') + '"'  # it may hold a comma
            task = Annotate(classes=(quoted,), out=file)
            self.engine.ask(task, lambda _: layer.loadDefaultStyle())
        self._recount.start()

    def close(self) -> None:
        self._recount.stop()
        self.counting.close()

    def _changed(self, *_: object) -> None:
        self.edited.emit()
        self._recount.start()

    def _count(self) -> None:
        layer = self.form.layer
        if layer is None:
            self.form.classes.clear()
        else:
            self.counting.submit(labels.counter(layer, labels.class_field(layer) or ""), self._list)

    def _list(self, totals: dict[str, labels.Total]) -> None:
        form = self.form
        if form.layer is not None:
            newest = [name for name in self._added if name not in form.listed]
            in_use = list(dict.fromkeys([*sorted(totals), *self._added]))
            entries = labels.classes(form.layer, in_use)
            form.list_classes(entries, totals, newest[-1] if newest else form.chosen)


def _keeps_a_legend(layer: QgsVectorLayer) -> bool:
    """As Calluna's own label layers do."""
    is_geopackage = layer.source().endswith((".gpkg", "=labels"))
    return bool(is_geopackage and layer.fields().lookupField("observer") >= 0)


def _change_signals(layer: QgsVectorLayer | None) -> list[Any]:
    if layer is None:
        return []
    return [
        layer.featureAdded,
        layer.featureDeleted,
        layer.geometryChanged,
        layer.attributeValueChanged,
        layer.subsetStringChanged,
        layer.rendererChanged,
        layer.dataChanged,
    ]
