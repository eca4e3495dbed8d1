"""The panel's second tab: from a finished map to cover, check points, a work list and a report."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from qgis.core import QgsProcessingException, QgsProject
from qgis.PyQt.QtCore import QObject, QTimer
from qgis.PyQt.QtWidgets import QMenu

from .. import choices
from ..choices import SCOPE
from ..styles import classes_of_map
from .checking import Checking, show_layers
from .later_flight import LaterFlight
from .mapper import OF_IMAGE
from .repainting import Repainting
from .result_tasks import ResultTasks
from .sources import Sources

_REPAINTING = (
    "Pick a class, and drag over the map to repaint it. The wheel sets the size, and Ctrl+Z takes "
    "a stroke back. Apply saves a new map."
)


class Results(QObject):
    def __init__(self, iface: Any, sources: Sources, later: LaterFlight) -> None:
        super().__init__(sources)
        self.sources, self.say = sources, later.say
        self.panel, self.form = sources.form, sources.form.results
        self.tasks = ResultTasks(iface, sources, later)
        self.repainting = Repainting(iface, self.form, sources.attempt, self.tasks.add)
        self.checking = Checking(iface.mapCanvas(), self.panel, self.say)
        # A result gets its style only after it is added.
        self._listing = QTimer(self, singleShot=True, interval=0)
        self._listing.timeout.connect(lambda: sources.attempt(self._list_layers))
        for signal, slot in self._outside_signals():
            signal.connect(slot)
        self._flight = ""  # the id of the chosen map's image
        self._connect()
        choices.current_map = lambda: self.form.map.layer

    def _outside_signals(self) -> list[tuple[Any, Callable[..., None]]]:
        project = QgsProject.instance()
        return [
            (project.layersAdded, self._list_soon),
            (project.layersRemoved, self._list_soon),
            (project.layersRemoved, self._end_check),
            (project.layerTreeRoot().nameChanged, self._list_soon),
        ]

    def _connect(self) -> None:
        form, attempt, kinds = self.form, self.sources.attempt, QMenu(self.form)
        for text, error in (
            ("Plots to visit in the field", None),
            ("Points to check on screen", 0),
        ):
            kinds.addAction(text).triggered.connect(
                lambda _, error=error: attempt(
                    partial(self._on_saved_map, self.tasks.sample, error)
                )
            )
        form.sample.setMenu(kinds)
        actions: list[tuple[Any, Callable[[], object]]] = [
            (form.paint.clicked, self._repaint),
            (form.apply.clicked, partial(self.tasks.apply, self.repainting)),
            (form.check.clicked, self._check),
            (form.answers.clicked, self.tasks.take_answers),
            (form.classes.itemClicked, lambda: self.pick(form.classes.currentRow())),
            (self.panel.tabs.currentChanged, self._list_layers),
            *((box.currentIndexChanged, self._follow_choices) for box in form.choices.values()),
        ]
        for button, task in (
            (form.tidy, self.tasks.tidy),
            (form.cover, self.tasks.cover),
            (form.assess, self.tasks.assess),
            (form.patches, self.tasks.patches),
            (form.report, self.tasks.report),
            (form.print_layout, self.tasks.print_layout),
        ):
            actions.append((button.clicked, partial(self._on_saved_map, task)))
        for signal, action in actions:
            signal.connect(lambda *_, action=action: attempt(action))

    def _on_saved_map(self, task: Callable[..., None], *options: object) -> None:
        strokes = self.repainting.strokes
        if strokes is not None and strokes.featureCount():
            raise QgsProcessingException(
                "Your strokes are not in the map yet. Press Apply, or remove their layer."
            )
        task(*options)

    def refresh(self, *, busy: bool) -> None:
        form, is_checking = self.form, self.checking.is_on
        is_free = form.map.layer is not None and not busy and not is_checking
        strokes = self.repainting.strokes
        for widget in (*form.choices.values(), form.unit_name):
            widget.setEnabled(not is_checking)
        for button in (form.paint, form.tidy, form.cover, form.sample, form.patches):
            button.setEnabled(is_free)
        for button in (form.report, form.print_layout):
            button.setEnabled(is_free)
        form.apply.setEnabled(is_free and strokes is not None)
        form.check.setEnabled(form.points.layer is not None and not busy)
        form.assess.setEnabled(is_free and form.points.layer is not None)
        form.answers.setEnabled(is_free and form.work.layer is not None)
        form.paint.setChecked(self.repainting.is_on)
        form.check.setChecked(is_checking)
        form.list_classes(self.checking.choices if is_checking else classes_of_map(form.map.layer))

    def pick(self, position: int) -> None:
        if self.form.choose(position) and self.checking.is_on:
            self.checking.answer(self.form.chosen or "")

    def store(self) -> None:
        project = QgsProject.instance()
        for name, box in self.form.choices.items():
            project.writeEntry(SCOPE, f"results_{name}", box.currentData() or "")
        project.writeEntry(SCOPE, "hidden_by_check", self.checking.hidden)
        project.writeEntry(SCOPE, "unit_name", self.form.unit_name.currentField())

    def restore(self) -> None:
        project = QgsProject.instance()
        show_layers(project.readListEntry(SCOPE, "hidden_by_check")[0])
        self._list_layers()
        for name, box in self.form.choices.items():
            id, is_stored = project.readEntry(SCOPE, f"results_{name}")
            if is_stored:
                box.choose(id)
        if field := project.readEntry(SCOPE, "unit_name")[0]:
            self.form.unit_name.setField(field)

    def put_away(self) -> None:
        self.checking.end()
        self.repainting.put_away()

    def close(self) -> None:
        self._listing.stop()
        for signal, slot in self._outside_signals():
            signal.disconnect(slot)
        self.checking.close()
        self.repainting.close()
        choices.current_map = choices.topmost_map

    def _list_soon(self, *_: object) -> None:
        self._listing.start()

    def _end_check(self, *_: object) -> None:
        self.checking.end()

    def _list_layers(self) -> None:
        if not self.panel.shows_results:
            self.put_away()
        for box in self.form.choices.values():
            box.list_anew()
        self._follow_choices()

    def _follow_choices(self) -> None:
        units, names = self.form.units.layer, self.form.unit_name
        if names.layer() is not units:
            names.setLayer(units)
            fields = [] if units is None else units.fields()
            names.setField(next((one.name() for one in fields if not one.isNumeric()), ""))
        # What was seen on one flight says nothing of the map of another.
        flight = _flight_of(self.form.map.layer)
        for box in (self.form.points, self.form.work):
            own = _flight_of(box.layer)
            if flight and own and own != flight and flight != self._flight:
                box.choose("")
        self._flight = flight

    def _repaint(self) -> None:
        if not self.repainting.is_on:
            later = self.panel.later.currentLayer()
            self.panel.flip.setChecked(later is not None and self.tasks.image is later)
            node = QgsProject.instance().layerTreeRoot().findLayer(self.form.map.currentData())
            node.setItemVisibilityCheckedParentRecursive(True)
        self.repainting.toggle()
        self.say(_REPAINTING if self.repainting.is_on else "")

    def _check(self) -> None:
        if self.checking.is_on:
            self.checking.end()
        elif self.form.map.layer is None or self.tasks.image is None:
            raise QgsProcessingException("Choose a map, and its image on the first tab.")
        else:
            self.repainting.put_away()
            self.checking.start(self.form.points.layer, self.tasks.image)


def _flight_of(layer: Any) -> str:
    return "" if layer is None else str(layer.customProperty(OF_IMAGE, ""))
