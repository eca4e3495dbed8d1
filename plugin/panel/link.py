"""The line to the engine that stays running. See `engine.live.server` for what is said on it."""

from __future__ import annotations

import json
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from qgis.core import QgsProcessingException
from qgis.PyQt.QtCore import QObject, pyqtSignal

from ...engine.errors import CallunaError
from ..environment import engine_python, qgis_environment
from ..process import Child
from ..runner import start_engine, with_layer_names
from .work import Then

Message = dict[str, Any]
_MOST_RESTARTS = 2  # in a row, with nothing done in between
_RESTING = ("painted", "unpainted")
_SIGNS_OF_LIFE = (*_RESTING, "answer", "refusal")


class Link(QObject):
    """It knows all that the engine was told, so a new engine can take over from a dead one."""

    heard = pyqtSignal(dict)
    failed = pyqtSignal(str)
    working = pyqtSignal(bool)  # from a message until the view is painted
    _received = pyqtSignal(object, object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.names: dict[Path, str] = {}  # the layers that temporary files stand for
        self._child: Child | None = None
        self._state: dict[str, Message] = {}
        self._asked: dict[int, tuple[Message, Then]] = {}
        self._tickets, self._restarts = count(), 0
        self._other_lines: deque[str] = deque(maxlen=4)
        # A full pipe would block, as the engine reads nothing while its libraries load.
        self._writer = ThreadPoolExecutor(1)
        self._received.connect(self._hear)

    @property
    def running(self) -> bool:
        return self._child is not None

    def set(self, kind: str, **state: Any) -> None:
        self._state[kind] = {"do": kind, **state}
        self._send(self._state[kind])

    def ask(self, kind: str, then: Then, **arguments: Any) -> int:
        """`then` gets the answer, or a dictionary with the `refusal`. Gives the ticket."""
        self.start()
        ticket = next(self._tickets)
        self._asked[ticket] = {"do": kind, "ticket": ticket, **arguments}, then
        self._send(self._asked[ticket][0])
        return ticket

    def cancel(self, ticket: int) -> None:
        """Its `then` is never called."""
        if self._asked.pop(ticket, None) and (child := self._child) is not None:
            self._writer.submit(child.send, json.dumps({"do": "cancel", "ticket": ticket}))

    def start(self) -> None:
        if self._child is None:
            child = self._child = start_engine(engine_python(), qgis_environment(), "engine.serve")
            self._other_lines.clear()
            threading.Thread(target=self._listen, args=[child], daemon=True).start()
            for message in (*self._state.values(), *(asked for asked, _ in self._asked.values())):
                self._send(message)

    def stop(self, *, wait: bool = False) -> None:
        child, self._child = self._child, None
        if child is not None:
            ending = threading.Thread(target=child.end)
            ending.start()
            if wait:
                ending.join()
        self._refuse_all("The engine was stopped.")

    def _refuse_all(self, cause: str) -> None:
        asked, self._asked = self._asked, {}
        for _, then in asked.values():
            then({"refusal": cause})

    def _send(self, message: Message) -> None:
        if (child := self._child) is not None:
            self.working.emit(True)
            self._writer.submit(lambda: child.send(json.dumps(message)))

    def _listen(self, child: Child) -> None:
        hear = partial(self._received.emit, child)
        for line in child.lines(lambda: False):
            if child is self._child:
                hear(json.loads(line) if line.startswith('{"event"') else line)
        if child is self._child:
            hear(None)

    def _hear(self, child: Child, event: Message | str | None) -> None:
        if child is not self._child:
            return
        if event is None:
            self._restart(child)
        elif isinstance(event, str):
            self._other_lines.append(event)
        else:
            if event["event"] in _SIGNS_OF_LIFE:
                self._restarts = 0
            if event["event"] in _RESTING:
                self.working.emit(False)
            if "text" in event:
                event["text"] = with_layer_names(event["text"], self.names)
            if "ticket" not in event:
                self.heard.emit(event)
            elif asked := self._asked.pop(event["ticket"], None):
                asked[1]({"refusal": event["text"]} if event["event"] == "refusal" else event)

    def _restart(self, dead: Child) -> None:
        self._child = None
        self._restarts += 1
        output = " ".join(self._other_lines) or "It may have run out of memory."
        cause = f"The engine keeps stopping, with code {dead.code}. {output}"
        if self._restarts <= _MOST_RESTARTS:
            try:
                self.start()
            except (QgsProcessingException, CallunaError) as error:
                cause = str(error)
        if not self.running:
            self._restarts = 0
            self._refuse_all(cause)
            self.working.emit(False)
            self.failed.emit(cause)
