"""The panel: which part each button and key sets to work, and when it may."""

from __future__ import annotations

import html
from collections.abc import Callable
from functools import partial
from typing import Any

from qgis.core import QgsProcessingException, QgsProject
from qgis.gui import QgsDockWidget
from qgis.PyQt.QtCore import QUrl
from qgis.PyQt.QtGui import QDesktopServices, QKeySequence
from qgis.PyQt.QtWidgets import QScrollArea, QShortcut

from ...engine.errors import CallunaError
from .class_list import ClassList
from .form import Form
from .legend import KEYS
from .link import Link, Message
from .live import LiveMap
from .mapper import Mapper
from .review import Review
from .seeing import Seeing
from .sources import Sources
from .tools import LabelTools
from .training import Trainer
from .warning_bar import WarningBar
from .work import Jobs

_DOUBTS = "Yellow: the model is unsure. Pink: the ground is unlike any label. Label there."


class Panel(QgsDockWidget):
    def __init__(self, iface: Any) -> None:
        super().__init__("Calluna", iface.mainWindow())
        self.setObjectName("CallunaPanel")
        self.iface, self.canvas = iface, iface.mapCanvas()
        form = self.form = Form()
        self.setWidget(_scrolling(form))
        attempt, say = self._attempt, self.say
        self.jobs, self.link = Jobs(self), Link(self)
        self.warnings = WarningBar(iface.messageBar())
        self.sources = Sources(form, self.jobs, attempt)
        self.class_list = ClassList(form, attempt, say)
        self.live = LiveMap(self.canvas, self.link)
        self.seeing = Seeing(form, self.live.overlay)
        self.trainer = Trainer(form, self.class_list, attempt)
        self.mapper = Mapper(self.jobs, self.trainer, self.seeing, self.warnings, attempt, say)
        self.review = Review(self.canvas, form, say)
        self.tools = LabelTools(iface, form, self.link, attempt, say)
        self.asking: int | None = None  # the ticket of a Suggest or a Check under way
        self._digest = self._no_map = ""
        self._is_closed = False
        self._add_keys()
        self._connect_buttons()
        self._connect_parts()
        self._restore()

    def _add_keys(self) -> None:
        def key(name: str, action: Callable[[], object]) -> QShortcut:
            shortcut = QShortcut(QKeySequence(name), self)
            shortcut.activated.connect(lambda: self._attempt(action))
            return shortcut

        self._label_keys = [key(name, partial(self._pick, at)) for at, name in enumerate(KEYS)]
        self._label_keys += [key("H", self.form.hide_map.click), key("U", self.form.doubt.click)]
        self._answer_keys = [key(name, self._accept) for name in ("Return", "Enter")]
        self._answer_keys.append(key("Escape", self._escape))
        self._skip_key = key("N", self.review.skip)

    def _connect_buttons(self) -> None:
        form = self.form
        actions = {
            form.add_class: self.class_list.add,
            form.undo: self._undo,
            form.save: self._save,
            form.live: self.seeing.uncover,
            form.doubt: lambda: self.say(_DOUBTS if form.doubt.isChecked() else ""),
            form.suggest: self._on_labels(self._ask, "suggest", self.review.of_places),
            form.check: self._on_labels(self._ask, "check", self.review.of_problems),
            form.map_site: self._on_labels(lambda: self.mapper.map_site(form.choices())),
            form.report: self._open_report,
            form.cancel: self._cancel,
        }
        for button, action in actions.items():
            button.clicked.connect(lambda _, action=action: self._attempt(action))
        for button in (form.live, form.doubt):
            button.toggled.connect(lambda: self._attempt(self._switch))

    def _connect_parts(self) -> None:
        for signal, action in (
            (self.sources.imagery_changed, self._open_imagery),
            (self.sources.labels_changed, self._open_labels),
            (self.class_list.read, self._follow_labels),
            (self.trainer.changed, self._show_training),
            (self.live.painted, self._painted),
            (self.closed, self._rest),
            (self.opened, self._wake),
        ):
            signal.connect(partial(self._attempt, action))
        for signal in (self.jobs.busy_changed, self.tools.outlining.previewing):
            signal.connect(self._refresh)
        for signal in (self.jobs.failed, self.link.failed, self.class_list.reading.failed):
            signal.connect(self._complain)
        for signal, slot in self._outside_signals():
            signal.connect(slot)
        self.class_list.edited.connect(self.live.hurry)
        self.link.working.connect(self.trainer.background.pause)
        self.jobs.said.connect(self.say)
        self.jobs.warned.connect(self.warnings.show)
        self.jobs.progressed.connect(lambda percent: self.form.progress.setValue(int(percent)))
        self.live.progressed.connect(self._show_progress)
        self.live.unpainted.connect(self._unpainted)

    def _outside_signals(self) -> list[tuple[Any, Callable[..., None]]]:
        project = QgsProject.instance()
        return [
            (self.canvas.mapToolSet, self._refresh),
            (project.readProject, self._restore),
            (project.cleared, self._restore),
            (project.writeProject, self._store),
        ]

    # What the panel shows.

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
        form, (image, _, labels) = self.form, self.form.choices()
        busy = self.jobs.busy or self.asking is not None
        has_labels, has_both = labels is not None, labels is not None and image is not None
        form.new.setEnabled(image is not None and not busy)
        editing = (form.add_class, form.edit_class, form.undo, form.save)
        for part in (*editing, form.draw, form.brush, form.eraser, *self._label_keys):
            part.setEnabled(has_labels)
        form.outline.setEnabled(has_both)
        form.tolerance.setEnabled(self.canvas.mapTool() is self.tools.outlining)
        for button in (form.suggest, form.check, form.map_site):
            button.setEnabled(has_both and not busy)
        form.report.setEnabled(self.trainer.latest is not None)
        form.progress.setVisible(busy)
        form.cancel.setVisible(busy)
        self.tools.show_current()
        for key in self._answer_keys:
            key.setEnabled(bool(self.review.waiting or self.tools.outlining.draft))
        self._skip_key.setEnabled(bool(self.review.waiting))

    def _show_accuracy(self) -> None:
        trainer, is_live = self.trainer, self.live.is_on
        figure = trainer.latest.accuracy if trainer.latest else ""
        if trainer.failure:
            figure = f"No accuracy figure: {trainer.failure}"
        elif figure and not trainer.is_current:
            figure += " Updating…" if is_live else " That was for earlier labels."
        elif not figure and is_live and self.live.overlay.pictures:
            figure = "Measuring the accuracy…"
        self.form.accuracy.setText((is_live and self._no_map) or figure)
        warnings = trainer.latest.warnings if trainer.latest else []
        self.form.accuracy.setToolTip("".join(f"<p>{html.escape(one)}</p>" for one in warnings))

    def _show_training(self) -> None:
        latest = self.trainer.latest
        self.class_list.show_scores(latest.scores if latest else {})
        self.live.calibrate(latest and latest.model)
        self._show_accuracy()

    def _show_progress(self, stage: str, share: float) -> None:
        if self.asking is not None:
            self.form.progress.setValue(int(100 * share))
            self.say(f"{stage}…")
        elif self.live.is_on and not self.live.overlay.pictures:
            self.form.accuracy.setText(f"{stage}: {share:.0%}")

    def _painted(self) -> None:
        self._no_map = ""
        self._show_accuracy()
        if not self.jobs.busy:
            self.trainer.validate_soon()

    def _unpainted(self, cause: str) -> None:
        self._no_map = cause
        self.trainer.stop()
        self._show_accuracy()

    # What it follows.

    def _restore(self, *_: object) -> None:
        self.warnings.clear()
        self.seeing.show()
        self.trainer.restore()
        self.sources.restore()
        self._attempt(self._recall)

    def _recall(self) -> None:
        self.class_list.when_read(self.trainer.recall)

    def _store(self, *_: object) -> None:
        self.sources.store()
        self.trainer.store()

    def _open_imagery(self) -> None:
        self.live.open(*self.form.choices()[:2])
        self.seeing.update()
        if not self._is_closed:
            self.live.use_natural_colour()

    def _open_labels(self) -> None:
        """Also on other imagery. Nothing of the earlier site may stay."""
        self._stop_work()
        self.review.end(goes_back=False)
        self.tools.put_away()
        self.live.forget_labels()
        self._digest = self._no_map = ""
        self.class_list.watch()
        self.trainer.forget()
        self._recall()
        if self.form.layer is not None:
            self.say("Pick a class with its number key, and label a few stands of it.")
        elif self.form.labels.currentLayer() is not None:
            self.say("Choose the field that holds the classes, or press New… for a label layer.")
        else:
            self.say("Choose an image, and press New… for a label layer.")
        self._switch()

    def _follow_labels(self) -> None:
        if (snapshot := self.class_list.snapshot) is not None:
            self.live.show_labels(snapshot, self.class_list.entries)
            if self.live.is_on and self._digest not in ("", snapshot.digest):
                self.seeing.uncover()
            self._digest = snapshot.digest
            self._show_accuracy()
            if self.live.overlay.pictures and not self.jobs.busy:  # a new colour needs no new map
                self.trainer.validate_soon()
            self._switch()

    def _switch(self) -> None:
        form, doubt = self.form, self.form.doubt.isChecked()
        is_wanted = (form.live.isChecked() or doubt) and not self._is_closed
        is_on = is_wanted and self.live.is_open and form.layer is not None
        self.live.switch(on=is_on, doubt=doubt)
        if is_on:
            self.link.start()
        else:
            self.trainer.stop()
        self._show_accuracy()

    def _rest(self) -> None:
        """A closed panel gives the engine's memory back."""
        self._is_closed = True
        self.review.end()
        self.tools.outlining.keep()
        self.tools.put_away()
        self.seeing.show()
        self._switch()
        self._stop_asking()
        self.link.stop()

    def _wake(self) -> None:
        self._is_closed = False
        self._switch()

    # What the buttons and keys do.

    def _on_labels(self, action: Callable[..., object], *values: object) -> Callable[[], None]:
        """The action waits until the engine's copy of the labels has the last edit."""

        def act() -> None:
            self.review.end()
            self.tools.outlining.keep()
            self.class_list.when_read(partial(action, *values))

        return act

    def _ask(self, kind: str, then: Callable[[Message], None]) -> None:
        def answered(answer: Message) -> None:
            self.asking = None
            if "refusal" in answer:
                self._complain(answer["refusal"])
            else:
                self.iface.setActiveLayer(self.form.layer)  # so that Ctrl+Z undoes answers
                self._attempt(partial(then, answer))

        self.asking = self.link.ask(kind, answered)
        self.form.progress.setValue(0)
        self.say("Starting…")

    def _stop_asking(self) -> None:
        if self.asking is not None:
            self.link.forget(self.asking)
        self.asking = None

    def _stop_work(self) -> None:
        self.jobs.cancel()
        self._stop_asking()

    def _cancel(self) -> None:
        self._stop_work()
        self.say("Cancelled.")

    def _pick(self, position: int) -> None:
        self.tools.outlining.keep()
        if self.form.choose(position):
            self.review.answer(self.form.chosen or "")

    def _accept(self) -> None:
        (self.tools.outlining.keep if self.tools.outlining.draft else self.review.accept)()

    def _escape(self) -> None:
        (self.tools.outlining.discard if self.tools.outlining.draft else self.review.end)()

    def _undo(self) -> None:
        if self.tools.outlining.draft:
            self.tools.outlining.discard()
        else:
            self.form.layer.undoStack().undo()

    def _save(self) -> None:
        self.review.end()  # saving renumbers the labels that Check has named
        self.tools.outlining.keep()
        layer = self.form.layer
        self.say("The labels are saved.")
        if layer.isEditable() and not layer.commitChanges(False):
            raise QgsProcessingException(" ".join(layer.commitErrors()))

    def _open_report(self) -> None:
        if self.trainer.latest is not None:
            QDesktopServices.openUrl(QUrl.fromLocalFile(str(self.trainer.latest.report)))

    def shut_down(self) -> None:
        self._is_closed = True
        self.blockSignals(True)
        for signal, slot in self._outside_signals():
            signal.disconnect(slot)
        for part in (self.review, self.tools, self.sources, self.seeing, self.live):
            part.close()
        for worker in (self.jobs, self.trainer, self.class_list):
            worker.close()
        self.link.stop(wait=True)


def _scrolling(form: Form) -> QScrollArea:
    """So that the panel fits a laptop's screen."""
    area = QScrollArea()
    area.setWidget(form)
    area.setWidgetResizable(True)
    area.setFrameShape(QScrollArea.Shape.NoFrame)
    area.setMinimumWidth(form.minimumSizeHint().width())
    return area
