"""The buttons Suggest and Check: ask the engine, and review its answer."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from .link import Link, Message
from .review import Review
from .work import Attempt


class Advice:
    def __init__(self, iface: Any, review: Review, link: Link, attempt: Attempt) -> None:
        self.iface, self.review, self.link, self.attempt = iface, review, link, attempt
        self.form, self.say = review.form, review.say
        self._ticket: int | None = None

    @property
    def busy(self) -> bool:
        return self._ticket is not None

    def suggest(self) -> None:
        self._ask("suggest", self.review.of_places)

    def check(self) -> None:
        self._ask("check", self.review.of_problems)

    def show_progress(self, stage: str, share: float) -> None:
        if self.busy:
            self.form.progress.setValue(int(100 * share))
            self.say(f"{stage}…")

    def stop(self, *, goes_back: bool = True) -> None:
        """Needed whenever the labels' ids or the classes' names that it holds may change."""
        if self._ticket is not None:
            self.link.cancel(self._ticket)
            self._ticket = None
            self.say("Cancelled.")
        self.review.end(goes_back=goes_back)

    def _ask(self, kind: str, then: Callable[[Message], None]) -> None:
        def answered(answer: Message) -> None:
            self._ticket = None
            if "refusal" in answer:
                self.say(f"Not done: {answer['refusal']}")
            else:
                self.iface.setActiveLayer(self.form.layer)  # so that Ctrl+Z undoes answers
                self.attempt(partial(then, answer))

        self.stop()
        self._ticket = self.link.ask(kind, answered)
        self.form.progress.setValue(0)
        self.say("Starting…")
