"""The panel's work, all of it off the interface's thread."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from qgis.core import QgsProcessingFeedback
from qgis.PyQt.QtCore import QObject, pyqtSignal

from ...engine.tasks import Task
from ..environment import engine_python, qgis_environment
from ..handover import Handover
from ..runner import Runner

Then = Callable[[Any], object]
Attempt = Callable[[Callable[[], object]], None]  # runs an action, and says why if it cannot


class _Feedback(QgsProcessingFeedback):
    text_changed = pyqtSignal(str)
    warned = pyqtSignal(str)

    def setProgressText(self, text: str) -> None:
        self.text_changed.emit(text)

    def pushWarning(self, warning: str) -> None:
        self.warned.emit(warning)


class Worker(QObject):
    """Runs functions in turn on a thread, and hands each result back on the main one."""

    failed = pyqtSignal(str)
    _finished = pyqtSignal(object, object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._thread = ThreadPoolExecutor(1)
        self._open = True
        self._finished.connect(self._deliver)

    def submit(self, work: Callable[[], Any], then: Then) -> None:
        self._thread.submit(work).add_done_callback(lambda done: self._finished.emit(done, then))

    def _deliver(self, done: Future[Any], then: Then) -> None:
        if not self._open:
            return
        if done.exception():
            self.failed.emit(str(done.exception()))
        else:
            then(done.result())

    def close(self) -> None:
        self._open = False
        self._thread.shutdown(cancel_futures=True)


class Jobs(QObject):
    """Runs one task at a time, each in an engine of its own."""

    progressed = pyqtSignal(float)
    said = pyqtSignal(str)
    warned = pyqtSignal(str)
    failed = pyqtSignal(str)
    busy_changed = pyqtSignal(bool)

    def __init__(self, parent: QObject, *, background: bool = False) -> None:
        super().__init__(parent)
        self.background = background
        self._worker = Worker(self)
        self._runner: Runner | None = None

    @property
    def busy(self) -> bool:
        return self._runner is not None

    def run(self, task: Task, handover: Handover, then: Then) -> None:
        """The result's warnings name the layers, and not their temporary files."""
        python = engine_python()

        def run_engine(runner: Runner) -> dict[str, Any]:
            result = runner.run(python, task, background=self.background)
            return {**result, "warnings": list(map(runner.named, result["warnings"]))}

        self._start(task.title, handover, run_engine, then)

    def convert(self, handover: Handover, then: Then) -> None:
        """Only make the copies of its rasters that the engine needs."""
        self._start("Converting the image", handover, lambda _: {}, then)

    def _start(
        self, title: str, handover: Handover, step: Callable[[Runner], dict[str, Any]], then: Then
    ) -> None:
        feedback = _Feedback()
        runner = Runner(feedback, qgis_environment(), handover.names)
        feedback.progressChanged.connect(self.progressed)
        feedback.text_changed.connect(self.said)
        feedback.warned.connect(self.warned)

        def work() -> dict[str, Any] | Exception:
            try:
                handover.write(feedback)
                return step(runner)
            except Exception as error:
                return error
            finally:
                handover.close()

        def finish(outcome: dict[str, Any] | Exception) -> None:
            if runner is not self._runner:  # it was cancelled
                return
            self._set(None)
            if isinstance(outcome, Exception):
                self.failed.emit(str(outcome))
            else:
                then(outcome)

        self.cancel()
        self._set(runner)
        self.progressed.emit(0)
        self.said.emit(f"{title}: starting…")
        self._worker.submit(work, finish)

    def pause(self, is_paused: bool) -> None:
        if self._runner is not None and self._runner.engine is not None:
            self._runner.engine.pause(is_paused)

    def cancel(self) -> None:
        if self._runner is not None:
            self._runner.feedback.blockSignals(True)
            self._runner.feedback.cancel()
            self._set(None)

    def _set(self, runner: Runner | None) -> None:
        self._runner = runner
        self.busy_changed.emit(self.busy)

    def close(self) -> None:
        self.blockSignals(True)
        self.cancel()
        self._worker.close()
