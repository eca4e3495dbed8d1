"""Read the panel's requests, and paint the view whenever none is waiting.

A request is a line of JSON with `do`, which names a method of `Site`, and that method's arguments.
`open`, `labels`, `validated` and `view` set the state. The others carry a `ticket`, and get an
`answer` or a `refusal` with the same one. `cancel` stops the request that has its ticket.
"""

import json
import queue
import threading
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from ..errors import CallunaError
from ..geo.imagery.stack import open_stack
from ..runtime import progress
from ..runtime.listeners import JsonLines
from .site import Site

Request = dict[str, Any]
_STATES = ("labels", "validated", "view")


class _Cancelled(Exception):
    pass


class Server(progress.Listener):
    def __init__(self, listener: JsonLines) -> None:
        self.listener, self.send = listener, listener.send
        self._ticket: int | None = None  # that is being served
        self._cancelled: set[int] = set()
        self._waiting: queue.Queue[Request | None] = queue.Queue()
        self._state: dict[str, Request] = {}
        self._opened = ExitStack()
        self._site: Site | None = None

    def serve(self, lines: Iterable[str]) -> None:
        """Until the lines end."""
        threading.Thread(target=self._listen, args=[lines], daemon=True).start()
        with progress.listening(self), self._opened:
            while (request := self._waiting.get()) is not None:
                self._handle(request)
                if self._waiting.empty():
                    self._paint()

    def progress(self, stage: str, done: int, total: int, overall: float) -> None:
        """Warnings are not passed on, as the training behind gives the same ones."""
        if self._ticket in self._cancelled:
            raise _Cancelled
        self.listener.progress(stage, done, total, overall)

    def _listen(self, lines: Iterable[str]) -> None:
        try:
            for request in map(json.loads, lines):
                if request["do"] == "cancel":
                    self._cancelled.add(request["ticket"])
                else:
                    self._waiting.put(request)
        finally:
            self._waiting.put(None)

    def _handle(self, request: Request) -> None:
        """Setting the state costs little: the model is fitted only once something needs it."""
        kind, ticket = request.pop("do"), request.pop("ticket", None)
        if ticket is None:
            self._state[kind] = request
            if kind == "open":
                self._site = None
            elif self._site:
                getattr(self._site, kind)(**request)
            return
        self._ticket = ticket
        try:
            self.send("answer", ticket=ticket, **getattr(self._current_site(), kind)(**request))
        except CallunaError as error:
            self.send("refusal", ticket=ticket, text=str(error))
        except _Cancelled:
            self.send("refusal", ticket=ticket, text="Cancelled.")
        except Exception as error:  # a new engine would get the same request, and fail alike
            self.send("refusal", ticket=ticket, text=f"The engine failed: {error!r}")
        self._ticket = None

    def _current_site(self) -> Site:
        if self._site is None or self._site.is_outdated:
            self._site = None
            self._opened.close()
            files = self._state["open"]
            stack = open_stack(Path(files["image"]), [Path(file) for file in files["lidar"]])
            self._site = Site(self._opened.enter_context(stack), self.send)
            for kind in _STATES:
                if kind in self._state:
                    getattr(self._site, kind)(**self._state[kind])
        return self._site

    def _paint(self) -> None:
        if not {"open", "labels"} <= set(self._state):
            return
        try:
            site = self._current_site()
        except CallunaError as error:
            self.send("unpainted", revision=self._state["labels"]["revision"], text=str(error))
            return
        with closing(site.paint()) as steps:
            for _ in steps:
                if not self._waiting.empty():
                    break
