"""Progress and messages, sent to whoever listens: a terminal, QGIS or nobody."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from pathlib import Path


class Listener:
    """Hears nothing; a front end overrides what it shows."""

    def progress(self, stage: str, done: int, total: int, overall: float) -> None:
        """`done` of `total` steps of a stage are over, and `overall` of the task (0 to 1)."""

    def message(self, text: str, *, warning: bool) -> None:
        """Something the user should read."""

    def scratch(self, folder: Path) -> None:
        """A temporary folder exists, which whoever kills this process should remove."""

    def replacing(self, files: list[Path]) -> str:
        """Whoever shows these files should let go of them, or give a reason to keep them."""
        return ""


class Recorder(Listener):
    """Keeps the messages, and passes everything on to another listener."""

    def __init__(self, onward: Listener) -> None:
        self.onward = onward
        self.messages: list[str] = []
        self.warnings: list[str] = []

    def progress(self, stage: str, done: int, total: int, overall: float) -> None:
        self.onward.progress(stage, done, total, overall)

    def message(self, text: str, *, warning: bool) -> None:
        (self.warnings if warning else self.messages).append(text)
        self.onward.message(text, warning=warning)

    def scratch(self, folder: Path) -> None:
        self.onward.scratch(folder)

    def replacing(self, files: list[Path]) -> str:
        return self.onward.replacing(files)


class _Muted(Recorder):
    def message(self, text: str, *, warning: bool) -> None:
        pass


_listeners = [Listener()]
_spans = [(0.0, 1.0)]


def listener() -> Listener:
    return _listeners[-1]


@contextmanager
def listening(new: Listener) -> Iterator[None]:
    _listeners.append(new)
    try:
        yield
    finally:
        _listeners.pop()


@contextmanager
def recording() -> Iterator[Recorder]:
    recorder = Recorder(listener())
    with listening(recorder):
        yield recorder


def without_messages() -> AbstractContextManager[None]:
    """For work that is done twice, and would say all twice."""
    return listening(_Muted(listener()))


@contextmanager
def span(start: float, end: float) -> Iterator[None]:
    """Let the work inside fill this part of the enclosing span of the progress bar."""
    _spans.append((_overall(start), _overall(end)))
    try:
        yield
    finally:
        _spans.pop()


def _overall(fraction: float) -> float:
    start, end = _spans[-1]
    return start + fraction * (end - start)


def track[T](items: Iterable[T], stage: str, total: int) -> Iterator[T]:
    """Yield the items, reporting each as done once the caller asks for the next."""
    if total:
        listener().progress(stage, 0, total, _overall(0))
    for done, item in enumerate(items, 1):
        yield item
        listener().progress(stage, done, total, _overall(done / total))


def track_numbers(numbers: Iterable[int], stage: str, total: int) -> Iterator[int]:
    """The same for rising numbers under `total`, where other processes take those between."""
    for number in chain(numbers, [total] if total else []):
        listener().progress(stage, number, total, _overall(number / total))
        if number < total:
            yield number


def say(text: str) -> None:
    listener().message(text, warning=False)


def warn(text: str) -> None:
    listener().message(text, warning=True)
