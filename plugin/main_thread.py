"""Hand work to the main thread from any other."""

from __future__ import annotations

import queue
from collections.abc import Callable
from typing import TypeVar

from qgis.PyQt.QtCore import QObject, pyqtSignal, pyqtSlot

T = TypeVar("T")
_MOST_SECONDS = 10  # as the main thread may itself be waiting for the caller


class _Messenger(QObject):
    sent = pyqtSignal(object)

    def __init__(self) -> None:
        super().__init__()
        self.sent.connect(self._do)

    @pyqtSlot(object)
    def _do(self, action: Callable[[], object]) -> None:
        action()


_messenger = _Messenger()  # made on the main thread, where its slot then runs


def post(action: Callable[[], object]) -> None:
    """It runs after all that was sent there before."""
    _messenger.sent.emit(action)


def call(action: Callable[[], T]) -> T | None:
    """None if no answer comes."""
    answer: queue.Queue[T] = queue.Queue()
    post(lambda: answer.put(action()))
    try:
        return answer.get(timeout=_MOST_SECONDS)
    except queue.Empty:
        return None
