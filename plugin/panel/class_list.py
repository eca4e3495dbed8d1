"""Follow the label layer: list its classes with their totals."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from qgis.core import QgsProcessingException, QgsProject, QgsVectorLayer
from qgis.PyQt.QtCore import QObject, QTimer, pyqtSignal

from ...engine.geo.heath import Entry
from ...engine.tasks.names import class_key
from ..legends import legend_for_engine
from ..styles import legend_of
from . import legend
from .form import Form
from .legend_file import store_legend
from .snapshot import Snapshot
from .work import Attempt, Worker


class ClassList(QObject):
    """`snapshot` is None from an edit until the labels have been read again."""

    edited = pyqtSignal()
    read = pyqtSignal()
    renumbered = pyqtSignal()  # by saving, or by throwing the edits away

    def __init__(self, form: Form, attempt: Attempt) -> None:
        super().__init__(form)
        self.form, self.attempt = form, attempt
        self.snapshot: Snapshot | None = None
        self.entries: list[Entry] = []
        self.for_engine: list[Entry] = []  # the same with their codes
        self.reading = Worker(self)
        self._scores: dict[str, str] = {}
        self._last_read: Snapshot | None = None
        self._latest: Snapshot | None = None
        self._waiting: list[Callable[[], object]] = []
        self._watched_id = self._to_choose = self._failure = ""
        # One edit sends many signals.
        self._reread = QTimer(self, singleShot=True, interval=0, timeout=self._read)
        self.reading.failed.connect(self._fail)

    def watch(self) -> None:
        """Follow the form's label layer, and no longer the one before."""
        before, layer = QgsProject.instance().mapLayer(self._watched_id), self.form.layer
        for signal, slot in self._connections(before):
            signal.disconnect(slot)
        for signal, slot in self._connections(layer):
            signal.connect(slot)
        self._watched_id = "" if layer is None else layer.id()
        self._waiting, self._scores, self._last_read, self.entries = [], {}, None, []
        self.for_engine = []
        self._changed()

    def when_read(self, action: Callable[[], object]) -> None:
        """Act on the labels as they are now, with any edit that was just made."""
        if self._failure:
            raise QgsProcessingException(self._failure)
        if self.snapshot is None:
            self._waiting.append(action)
        else:
            action()

    def show_scores(self, scores: dict[str, str]) -> None:
        self._scores = {class_key(name): score for name, score in scores.items()}
        self._list()

    def choose_next(self, name: str) -> None:
        """Once it is in the list."""
        self._to_choose = name

    @property
    def in_use(self) -> list[str]:
        return list(self._last_read.totals) if self._last_read else []

    def close(self) -> None:
        for signal, slot in self._connections(QgsProject.instance().mapLayer(self._watched_id)):
            signal.disconnect(slot)
        self._reread.stop()
        self.reading.close()

    def _connections(self, layer: QgsVectorLayer | None) -> list[tuple[Any, Callable[..., None]]]:
        if layer is None:
            return []
        changes = [
            layer.featureAdded,
            layer.featureDeleted,
            layer.geometryChanged,
            layer.attributeValueChanged,
            layer.subsetStringChanged,
            layer.rendererChanged,
            layer.dataChanged,
            layer.crsChanged,
            layer.afterCommitChanges,
        ]
        return [
            *((signal, self._changed) for signal in changes),
            (layer.afterCommitChanges, self._store),
            (layer.afterCommitChanges, self._renumber),
            (layer.editingStopped, self._renumber),
        ]

    def _renumber(self) -> None:
        self.renumbered.emit()

    def _fail(self, cause: str) -> None:
        self._failure, self._waiting = cause, []

    def _store(self) -> None:
        self.attempt(partial(store_legend, QgsProject.instance().mapLayer(self._watched_id)))

    def _changed(self, *_: object) -> None:
        self.snapshot = self._latest = None
        self._failure = ""
        self._reread.start()
        self.edited.emit()

    def _read(self) -> None:
        if self.form.layer is None:
            self._list()
            return
        snapshot = self._latest = Snapshot(self.form.layer)
        self.reading.submit(
            lambda: snapshot.read() if snapshot is self._latest else None,
            lambda found: self.attempt(partial(self._take, found)),
        )

    def _take(self, snapshot: Snapshot | None) -> None:
        layer = self.form.layer
        if snapshot is None or snapshot is not self._latest or layer is None:
            return
        names = [total.name for total in snapshot.totals.values()]
        try:
            legend.colour_by(layer, snapshot.field or "", names)
        except QgsProcessingException as error:
            self._fail(str(error))
            raise
        if snapshot is self._latest:  # new colours count as an edit
            self.snapshot = self._last_read = snapshot
            if (entries := legend_of(layer)) != self.entries:  # not every stroke opens the file
                self.entries, self.for_engine = entries, legend_for_engine(layer)
            self._list()
            self.read.emit()
            waiting, self._waiting = self._waiting, []
            for action in waiting:
                action()

    def _list(self) -> None:
        totals = self._last_read.totals if self._last_read else {}
        chosen = self.form.chosen
        if any(entry.name == self._to_choose for entry in self.entries):
            chosen, self._to_choose = self._to_choose, ""
        self.form.list_classes(self.entries, totals, self._scores, chosen)
