"""Run one task in the engine's process, and show what it reports."""

from __future__ import annotations

import json
import re
import shutil
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..engine.errors import CallunaError
from ..engine.tasks import Parameter, Task
from . import ROOT
from .inherited import for_engine
from .process import Child

if TYPE_CHECKING:
    from qgis.core import QgsProcessingFeedback


def start_engine(
    python: Path, inherited: Mapping[str, str], *words: str, background: bool = False
) -> Child:
    """The engine's code is the plugin's own; the Python brings only the libraries.

    `words` are a module and its arguments.
    """
    return Child([python, "-m", *words], for_engine(inherited), ROOT, background=background)


def with_layer_names(text: str, names: Mapping[Path, str]) -> str:
    for path, name in names.items():
        text = text.replace(str(path), f"the layer '{name}'")
    return text


class Runner:
    """`names` gives the layer that each temporary file stands for, to use in messages.

    `let_go` closes the files that the engine is about to replace, or says why they must stay.
    """

    def __init__(
        self,
        feedback: QgsProcessingFeedback,
        inherited: Mapping[str, str],
        names: Mapping[Path, str],
        let_go: Callable[[list[Path]], str] = lambda _: "",
    ) -> None:
        self.feedback, self.inherited, self.names, self.let_go = feedback, inherited, names, let_go
        self.engine: Child | None = None
        self.stage = ""
        self.parameters: list[Parameter] = []
        self.scratch: list[str] = []
        self.other_lines: deque[str] = deque(maxlen=15)
        self.ending: dict[str, Any] = {}

    def run(self, python: Path, task: Task, *, background: bool = False) -> dict[str, Any]:
        self.parameters = [parameter for parameter in task.parameters() if not parameter.headless]
        engine = start_engine(
            python, self.inherited, "engine", *task.arguments(), "--events", background=background
        )
        self.engine = engine
        try:
            result = self._follow(engine)
            for _ in engine.lines(self.feedback.isCanceled):  # until it has closed its files
                pass
        finally:
            engine.end()
            for folder in self.scratch:  # a killed engine cannot remove its own
                shutil.rmtree(folder, ignore_errors=True)
        return result

    def _follow(self, engine: Child) -> dict[str, Any]:
        """Show the engine's events until it gives a result."""
        for line in engine.lines(self.feedback.isCanceled):
            self._hear(line, engine)
            if "text" in self.ending:
                raise CallunaError(self.named(self.ending["text"]))
            if self.ending:
                return dict(self.ending["result"])
        output = "\n".join(self.other_lines) or "It printed nothing: it may have run out of memory."
        raise CallunaError(f"The engine stopped with code {engine.code}.\n{output}")

    def named(self, text: str) -> str:
        """A message of the engine's, with the names that layers and options have in QGIS."""
        text = with_layer_names(text, self.names)
        flags = re.findall(r"(?<!\S)--[a-z-]+", text)
        fields = [
            f"{parameter.flag} is {'Advanced > ' * parameter.advanced}{parameter.title}"
            for parameter in self.parameters
            if parameter.flag in flags and parameter.title not in text
        ]
        return f"{text} In the Toolbox, {' and '.join(fields)}." if fields else text

    def _hear(self, line: str, engine: Child) -> None:
        if not line.startswith('{"event"'):
            self.other_lines.append(line)
            return
        event = json.loads(line)
        kind = event["event"]
        if kind == "progress":
            self._show_progress(event)
        elif kind == "message":
            self.feedback.pushInfo(self.named(event["text"]))
        elif kind == "warning":
            self.feedback.pushWarning(self.named(event["text"]))
        elif kind == "scratch":
            self.scratch.append(event["path"])
        elif kind == "replacing":
            engine.send(self.let_go(list(map(Path, event["paths"]))))
        else:
            self.ending = event

    def _show_progress(self, event: dict[str, Any]) -> None:
        self.feedback.setProgress(100 * event["overall"])
        minutes = round((event["seconds_left"] or 0) / 60)
        # QGIS logs each new text, so it changes at most once a minute.
        stage = f"{event['stage']}: about {minutes} min left" if minutes else event["stage"]
        if stage != self.stage:
            self.stage = stage
            self.feedback.setProgressText(stage)
