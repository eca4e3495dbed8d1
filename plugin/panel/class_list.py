"""Follow the label layer: list its classes with their totals, and offer to edit them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from qgis.core import QgsProject, QgsVectorLayer
from qgis.PyQt.QtCore import QObject, QPoint, QTimer, pyqtSignal
from qgis.PyQt.QtGui import QColor
from qgis.PyQt.QtWidgets import QColorDialog, QInputDialog, QMenu

from ...engine.geo.heath import Entry
from ..styles import legend_of
from . import legend
from .editing import folded
from .form import Form
from .snapshot import Snapshot
from .work import Attempt, Worker


class ClassList(QObject):
    """`snapshot` is None from an edit until the labels have been read again."""

    edited = pyqtSignal()
    read = pyqtSignal()

    def __init__(self, form: Form, attempt: Attempt, say: Callable[[str], None]) -> None:
        super().__init__(form)
        self.form, self.attempt, self.say = form, attempt, say
        self.snapshot: Snapshot | None = None
        self.entries: list[Entry] = []
        self.reading = Worker(self)
        self._scores: dict[str, float] = {}
        self._last_read: Snapshot | None = None
        self._latest: Snapshot | None = None
        self._waiting: list[Callable[[], object]] = []
        self._watched_id, self._to_choose = "", ""
        # One edit sends many signals.
        self._reread = QTimer(self, singleShot=True, interval=0, timeout=self._read)
        self.menu = QMenu(form)
        self.menu.aboutToShow.connect(self._fill_menu)
        form.edit_class.setMenu(self.menu)
        form.classes.customContextMenuRequested.connect(self._pop_up)
        form.classes.itemDoubleClicked.connect(lambda: attempt(self._rename))

    def watch(self) -> None:
        """Follow the form's label layer, and no longer the one before."""
        before, layer = QgsProject.instance().mapLayer(self._watched_id), self.form.layer
        for signal, slot in self._connections(before):
            signal.disconnect(slot)
        for signal, slot in self._connections(layer):
            signal.connect(slot)
        self._watched_id = "" if layer is None else layer.id()
        self._waiting, self._scores, self._last_read, self.entries = [], {}, None, []
        self._changed()

    def when_read(self, action: Callable[[], object]) -> None:
        """Act on the labels as they are now, with any edit that was just made."""
        if self.snapshot is None:
            self._waiting.append(action)
        else:
            action()

    def show_scores(self, scores: dict[str, float]) -> None:
        self._scores = {folded(name): score for name, score in scores.items()}
        self._list()

    def add(self) -> None:
        if name := self._ask("Add a class", ""):
            legend.add(self.form.layer, name, self._last_read.totals if self._last_read else ())
            self._to_choose = name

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
            layer.afterCommitChanges,  # which renumbers new labels
        ]
        return [*((one, self._changed) for one in changes), (layer.afterCommitChanges, self._store)]

    def _store(self) -> None:
        self.attempt(partial(legend.store, QgsProject.instance().mapLayer(self._watched_id)))

    def _changed(self, *_: object) -> None:
        self.snapshot = self._latest = None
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
        legend.colour_by(layer, snapshot.field or "", (t.name for t in snapshot.totals.values()))
        if snapshot is self._latest:  # new colours count as an edit
            self.snapshot = self._last_read = snapshot
            self.entries = legend_of(layer)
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

    def _pop_up(self, point: QPoint) -> None:
        self.menu.popup(self.form.classes.viewport().mapToGlobal(point))

    def _fill_menu(self) -> None:
        self.menu.clear()
        name, names = self.form.chosen, [entry.name for entry in self.entries]
        if name is None:
            self.menu.addAction("There is no class yet").setEnabled(False)
            return

        def offer(menu: QMenu, text: str, action: Callable[..., object], *values: object) -> Any:
            item = menu.addAction(text.replace("&", "&&"))
            item.triggered.connect(lambda: self.attempt(partial(action, *values)))
            return item

        offer(self.menu, "Rename…", self._rename)
        merges = self.menu.addMenu("Merge into")
        merges.setEnabled(len(names) > 1)
        for entry in self.entries:
            if entry.name != name:
                offer(merges, entry.common or entry.name, self._change, name, entry.name)
        offer(self.menu, "Colour…", self._recolour)
        position, move = names.index(name), partial(legend.move, self.form.layer, name)
        offer(self.menu, "Move up", move, position - 1).setEnabled(position > 0)
        offer(self.menu, "Move down", move, position + 1).setEnabled(position < len(names) - 1)
        keys = self.menu.addMenu("Move to key")
        for at, key in enumerate(legend.KEYS[: len(names)]):
            offer(keys, key, move, at)
        offer(self.menu, "Delete, with its labels", self._delete, name)

    def _ask(self, title: str, name: str) -> str:
        text, accepted = QInputDialog.getText(self.form, title, "Name", text=name)
        return " ".join(text.split()) if accepted else ""

    def _rename(self) -> None:
        old = self.form.chosen
        if old is not None and (new := self._ask("Rename the class", old)) not in ("", old):
            self._change(old, new)

    def _change(self, old: str, new: str) -> None:
        legend.rename(self.form.layer, old, new)
        self._to_choose = new
        self.say(f"The labels of '{old}' are now '{new}'. Undo takes that back.")

    def _recolour(self) -> None:
        (entry,) = (entry for entry in self.entries if entry.name == self.form.chosen)
        colour = QColorDialog.getColor(QColor(entry.colour), self.form, "The class's colour")
        if colour.isValid():
            legend.recolour(self.form.layer, entry.name, colour)

    def _delete(self, name: str) -> None:
        legend.delete(self.form.layer, name)
        self.say(f"'{name}' and its labels are deleted. Undo brings them back.")
