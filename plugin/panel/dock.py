"""The panel: which part each button and each change sets to work."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from qgis.core import QgsProcessingException, QgsProject
from qgis.gui import QgsDockWidget

from ...engine.errors import CallunaError
from .accuracy import Accuracy
from .advice import Advice
from .class_list import ClassList
from .class_menu import ClassMenu
from .form import Form
from .keys import Keys
from .later_flight import LaterFlight
from .link import Link
from .live import LiveMap
from .mapper import Mapper
from .results import Results
from .review import Review
from .saved_maps import open_page
from .sources import Sources
from .tools import LabelTools
from .training import Trainer
from .visibility import Visibility
from .warning_bar import WarningBar
from .web_image import WebImage
from .work import Jobs

_DOUBTS = "Yellow: the model is unsure. Pink: the ground is unlike any label. Label there."


class Panel(QgsDockWidget):
    def __init__(self, iface: Any) -> None:
        super().__init__("Calluna", iface.mainWindow())
        self.setObjectName("CallunaPanel")
        self.iface, self.canvas = iface, iface.mapCanvas()
        form = self.form = Form()
        self.setWidget(form.in_scroll_area())
        attempt, say = self._attempt, self.say
        self.jobs, self.link = Jobs(self), Link(self)
        self.warnings = WarningBar(iface.messageBar())
        self.sources = Sources(form, self.jobs, attempt)
        self.web_image = WebImage(form, self.canvas)
        self.class_list = ClassList(form, attempt)
        self.class_menu = ClassMenu(self.class_list, attempt, say)
        self.live = LiveMap(self.canvas, self.link)
        self.visibility = Visibility(form, self.live.overlay)
        self.trainer = Trainer(form, self.class_list, attempt)
        self.accuracy = Accuracy(self.trainer, self.live, self.jobs)
        self.mapper = Mapper(self.jobs, self.trainer, self.visibility, self.warnings, attempt, say)
        self.later = LaterFlight(self.class_list, self.mapper, say)
        self.review = Review(self.canvas, form, say)
        self.advice = Advice(iface, self.review, self.link, attempt)
        self.tools = LabelTools(iface, form, self.link, attempt, say)
        self.results = Results(iface, self.sources, self.later)
        self.keys = Keys(iface, self.tools.outlining, self.review, self.results, attempt)
        self._labels_digest = self._why_no_imagery = ""
        self._is_closed = False
        self._connect_buttons()
        self._connect_parts()
        self._restore()

    def _connect_buttons(self) -> None:
        form, keep = self.form, self.tools.outlining.keep

        def on_latest_labels(action: Callable[[], object]) -> Callable[[], None]:
            return partial(keep, partial(self.class_list.when_read, action))

        actions: dict[Any, Callable[[], object]] = {
            form.undo: self._undo,
            form.save: partial(keep, self._save),
            form.live: self.visibility.uncover,
            form.doubt: lambda: self.say(_DOUBTS if form.doubt.isChecked() else ""),
            form.suggest: on_latest_labels(self.advice.suggest),
            form.check: on_latest_labels(self.advice.check),
            form.map_site: on_latest_labels(self._map_site),
            form.report: self._open_report,
            form.map_later: on_latest_labels(self.later.map_it),
            form.change: on_latest_labels(self.later.compare),
            form.change_report: lambda: open_page(self.later.report),
            form.cancel: self._cancel,
            form.fetch: self.web_image.offer,
        }
        for button, action in actions.items():
            button.clicked.connect(lambda _, action=action: self._attempt(action))
        for button in (*form.label_tools, form.suggest, form.check, form.doubt, form.map_site):
            button.pressed.connect(partial(form.flip.setChecked, False))
        for button in (form.live, form.doubt):
            button.toggled.connect(lambda: self._attempt(self._switch_live_map))

    def _connect_parts(self) -> None:
        actions: list[tuple[Any, Callable[[], object]]] = [
            (self.sources.imagery_changed, self._open_imagery),
            (self.sources.labels_changed, self._open_labels),
            (self.class_list.read, self._follow_labels),
            (self.class_list.read, self.review.follow_undo),
            (self.class_list.renumbered, self.advice.stop),
            (self.class_menu.about_to_edit, self.advice.stop),
            (self.class_menu.about_to_edit, self.tools.outlining.keep),
            (self.trainer.changed, self.accuracy.show_training),
            (self.jobs.busy_changed, self.accuracy.update),
            (self.live.painted, self.accuracy.note_map),
            (self.tools.outlining.previewing, self._refresh),
            (self.form.later.layerChanged, self._refresh),
            (self.form.flip.toggled, self._leave_labelling),
            (self.form.tabs.currentChanged, self._leave_labelling),
            (self.closed, self._on_closed),
            (self.opened, self._on_opened),
        ]
        for signal, action in actions:
            signal.connect(lambda *_, action=action: self._attempt(action))
        for signal in (self.jobs.failed, self.link.failed, self.class_list.reading.failed):
            signal.connect(self._complain)
        for signal, slot in self._outside_signals():
            signal.connect(slot)
        self.class_list.edited.connect(self.live.suspend_previews)
        self.link.working.connect(self.trainer.background.pause)
        self.jobs.said.connect(self.say)
        self.jobs.warned.connect(self.warnings.show)
        self.jobs.progressed.connect(lambda percent: self.form.progress.setValue(int(percent)))
        self.live.progressed.connect(self.advice.show_progress)
        self.live.progressed.connect(self.accuracy.show_progress)
        self.live.unpainted.connect(self.accuracy.note_no_map)

    def _outside_signals(self) -> list[tuple[Any, Callable[..., None]]]:
        project = QgsProject.instance()
        return [
            (self.canvas.mapToolSet, self._refresh),
            (self.canvas.layersChanged, self._refresh),
            (self.iface.currentLayerChanged, self._refresh),
            (project.readProject, self._restore),
            (project.cleared, self._restore),
            (project.writeProject, self._store),
        ]

    def say(self, text: str) -> None:
        self.form.status.setText(text)
        self._refresh()

    def _complain(self, text: str) -> None:
        self.say(f"Not done: {text}")

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except (QgsProcessingException, CallunaError) as error:
            self._complain(str(error))
        self._refresh()

    def _refresh(self, *_: object) -> None:
        form, busy = self.form, self.jobs.busy or self.advice.busy
        has_image, has_labels = self.live.is_open, form.layer is not None
        form.new.setEnabled(has_image and not busy)
        form.fetch.setVisible(self.web_image.layer() is not None)
        for button in (form.add_class, form.edit_class, form.undo, form.save):
            button.setEnabled(has_labels)
        for button in (form.draw, form.brush, form.eraser):
            button.setEnabled(has_labels)
        form.outline.setEnabled(has_image and has_labels)
        form.tolerance.setEnabled(self.canvas.mapTool() is self.tools.outlining)
        can_run = has_image and has_labels and not busy
        for button in (form.suggest, form.check, form.map_site):
            button.setEnabled(can_run)
        form.report.setEnabled(self.trainer.latest is not None)
        form.offer_later_flight(can_run=can_run, has_report=bool(self.later.report))
        form.progress.setVisible(busy)
        form.cancel.setVisible(busy)
        self.results.refresh(busy=busy)
        self.tools.show_current()
        self.keys.enable()

    def _restore(self, *_: object) -> None:
        self.warnings.clear()
        self.visibility.restore()
        self.trainer.restore()
        self.sources.restore()
        self.later.restore()
        self.results.restore()
        self._attempt(partial(self.class_list.when_read, self.trainer.recall))

    def _store(self, *_: object) -> None:
        self.sources.store()
        self.later.store()
        self.results.store()
        self.visibility.store()
        self.trainer.store()

    def _open_imagery(self) -> None:
        self._why_no_imagery = ""
        try:
            self.live.open(*self.form.choices()[:2])
        except (QgsProcessingException, CallunaError) as error:
            self.link.stop()
            self._why_no_imagery = str(error)
        self.visibility.update()
        if not self._is_closed:
            self.live.use_natural_colour()

    def _open_labels(self) -> None:
        """Also on other imagery. Nothing of the earlier site may stay."""
        self._labels_digest = ""
        self.accuracy.forget()
        self.later.forget()
        self.jobs.cancel()
        self.advice.stop(goes_back=False)
        self.tools.put_away()
        self.live.forget_labels()
        self.class_list.watch()
        self.trainer.forget()
        self.class_list.when_read(self.trainer.recall)
        self.say(self._why_no_imagery or self.form.next_step)
        self._switch_live_map()
        if self.live.handover.has_to_convert and not self._why_no_imagery:
            self.jobs.convert(self.live.handover, lambda _: self.sources.announce())

    def _follow_labels(self) -> None:
        if (snapshot := self.class_list.snapshot) is not None:
            self.live.show_labels(snapshot, self.class_list.for_engine)
            if self.live.is_on and self._labels_digest not in ("", snapshot.digest):
                self.visibility.uncover()
            self._labels_digest = snapshot.digest
            self._switch_live_map()

    def _switch_live_map(self) -> None:
        form, doubt = self.form, self.form.doubt.isChecked()
        is_wanted = (form.live.isChecked() or doubt) and not self._is_closed
        self.live.switch(on=is_wanted and self.live.is_open and form.layer is not None, doubt=doubt)
        self.accuracy.update()
        if self.live.is_on:
            self.link.start()

    def _leave_labelling(self) -> None:
        """The labels are the first flight's, so none is drawn over the later one."""
        if self.form.flip.isChecked() or self.form.shows_results:
            self.advice.stop()
            self.tools.put_away()

    def _on_closed(self) -> None:
        """A closed panel gives the engine's memory back."""
        self._is_closed = True
        self.advice.stop()
        self.tools.put_away()
        self.results.put_away()
        self.visibility.show()
        self._switch_live_map()
        self.tools.outlining.keep(lambda: self.link.stop() if self._is_closed else None)

    def _on_opened(self) -> None:
        self._is_closed = False
        self._switch_live_map()

    def _map_site(self) -> None:
        self.advice.stop()
        self.mapper.map_site(self.form.choices())

    def _cancel(self) -> None:
        self.jobs.cancel()
        self.advice.stop()
        self.say("Cancelled.")

    def _undo(self) -> None:
        if self.tools.outlining.draft:
            self.tools.outlining.discard()
        else:
            self.form.layer.undoStack().undo()

    def _save(self) -> None:
        layer = self.form.layer
        self.advice.stop()
        self.say("The labels are saved.")  # first, as saving the classes may then complain
        if layer is not None and layer.isEditable() and not layer.commitChanges(False):
            raise QgsProcessingException(" ".join(layer.commitErrors()))

    def _open_report(self) -> None:
        if self.trainer.latest is not None:
            open_page(str(self.trainer.latest.report))

    def shut_down(self) -> None:
        self._is_closed = True
        self.blockSignals(True)
        for signal, slot in self._outside_signals():
            signal.disconnect(slot)
        for part in (
            self.results,
            self.review,
            self.tools,
            self.sources,
            self.visibility,
            self.live,
        ):
            part.close()
        self.link.stop(wait=True)
        for worker in (self.jobs, self.trainer, self.class_list):
            worker.close()
