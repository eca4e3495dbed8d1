"""The ways to add and edit a class."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from qgis.PyQt.QtCore import QPoint, pyqtSignal
from qgis.PyQt.QtGui import QColor
from qgis.PyQt.QtWidgets import QColorDialog, QInputDialog, QMenu

from . import legend
from .class_list import ClassList
from .work import Attempt


class ClassMenu(QMenu):
    about_to_edit = pyqtSignal()  # what holds a class's name must finish first

    def __init__(self, class_list: ClassList, attempt: Attempt, say: Callable[[str], None]) -> None:
        form = class_list.form
        super().__init__(form)
        self.form, self.class_list, self.attempt, self.say = form, class_list, attempt, say
        self._said = ""
        class_list.edited.connect(self._unsay)
        self.aboutToShow.connect(self._fill)
        form.edit_class.setMenu(self)
        form.add_class.clicked.connect(lambda: attempt(self._add))
        form.classes.customContextMenuRequested.connect(self._pop_up)
        form.classes.itemDoubleClicked.connect(lambda: self._edit(self._rename))

    def _tell(self, text: str) -> None:
        self._said = text
        self.say(text)

    def _unsay(self) -> None:
        """Undo no longer takes that edit back."""
        if self._said and self.form.status.text() == self._said:
            self.say("")

    def _edit(self, action: Callable[[], object]) -> None:
        self.about_to_edit.emit()
        self.attempt(action)

    def _add(self) -> None:
        if name := self._ask("Add a class", ""):
            legend.add(self.form.layer, name, self.class_list.in_use)
            self.class_list.choose_next(name)

    def _pop_up(self, point: QPoint) -> None:
        self.popup(self.form.classes.viewport().mapToGlobal(point))

    def _fill(self) -> None:
        self.clear()
        name, names = self.form.chosen, [entry.name for entry in self.class_list.entries]
        if name is None:
            self.addAction("There is no class yet").setEnabled(False)
            return

        def offer(menu: QMenu, text: str, action: Callable[..., object], *values: object) -> Any:
            item = menu.addAction(text.replace("&", "&&"))
            item.triggered.connect(lambda: self._edit(partial(action, *values)))
            return item

        offer(self, "Rename…", self._rename)
        merges = self.addMenu("Merge into")
        merges.setEnabled(len(names) > 1)
        for entry in self.class_list.entries:
            if entry.name != name:
                offer(merges, entry.common or entry.name, self._change, name, entry.name)
        offer(self, "Colour…", self._recolour)
        position, move = names.index(name), partial(legend.move, self.form.layer, name)
        offer(self, "Move up", move, position - 1).setEnabled(position > 0)
        offer(self, "Move down", move, position + 1).setEnabled(position < len(names) - 1)
        keys = self.addMenu("Move to key")
        for at, key in enumerate(legend.KEYS[: len(names)]):
            offer(keys, key, move, at)
        offer(self, "Delete, with its labels", self._delete, name)

    def _ask(self, title: str, name: str) -> str:
        text, accepted = QInputDialog.getText(self.form, title, "Name", text=name)
        return " ".join(text.split()) if accepted else ""

    def _rename(self) -> None:
        old = self.form.chosen
        if old is not None and (new := self._ask("Rename the class", old)) not in ("", old):
            self._change(old, new)

    def _change(self, old: str, new: str) -> None:
        legend.rename(self.form.layer, old, new)
        self.class_list.choose_next(new)
        self._tell(f"The labels of '{old}' are now '{new}'. Undo takes that back.")

    def _recolour(self) -> None:
        (entry,) = (entry for entry in self.class_list.entries if entry.name == self.form.chosen)
        colour = QColorDialog.getColor(QColor(entry.colour), self.form, "The class's colour")
        if colour.isValid():
            legend.recolour(self.form.layer, entry.name, colour)

    def _delete(self, name: str) -> None:
        legend.delete(self.form.layer, name)
        self._tell(f"'{name}' and its labels are deleted. Undo brings them back.")
