"""The two ways that the command line shows progress: bars for people, JSON lines for QGIS."""

import json
import sys
import time
from pathlib import Path
from typing import Any

from tqdm import tqdm

from .progress import Listener


class Bars(Listener):
    """Progress bars with the time left, on standard error."""

    def __init__(self) -> None:
        self._bar: tqdm[Any] | None = None

    def progress(self, stage: str, done: int, total: int, overall: float) -> None:
        if done == 0 or self._bar is None:
            self.close()
            self._bar = tqdm(
                desc=stage,
                total=total,
                mininterval=0.2 if sys.stderr.isatty() else 15,  # keeps a log file short
                bar_format="{desc:<30}{percentage:3.0f}% |{bar:24}| {elapsed}, {remaining} left",
            )
        self._bar.update(done - self._bar.n)
        if done == total:
            self.close()

    def message(self, text: str, *, warning: bool) -> None:
        tqdm.write(f"Warning: {text}" if warning else text, file=sys.stderr)

    def fail(self, text: str) -> None:
        self.close()
        print(f"Error: {text}", file=sys.stderr)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None


class JsonLines(Listener):
    """One JSON object a line on standard output, each with an `event` key."""

    def __init__(self) -> None:
        self._stage_began = self._last_sent = 0.0

    def progress(self, stage: str, done: int, total: int, overall: float) -> None:
        now = time.monotonic()
        if done == 0:
            self._stage_began = now
        elif done < total and now - self._last_sent < 0.2:
            return
        self._last_sent = now
        left = (now - self._stage_began) * (total - done) / done if done else None
        self.send(
            "progress", stage=stage, done=done, total=total, overall=overall, seconds_left=left
        )

    def message(self, text: str, *, warning: bool) -> None:
        self.send("warning" if warning else "message", text=text)

    def scratch(self, folder: Path) -> None:
        self.send("scratch", path=str(folder))

    def replacing(self, files: list[Path]) -> str:
        self.send("replacing", paths=list(map(str, files)))
        return sys.stdin.readline().strip()  # QGIS answers once it has closed them

    def fail(self, text: str) -> None:
        self.send("error", text=text)

    def send(self, event: str, **fields: Any) -> None:
        # One write, as ranks share the pipe.
        print(json.dumps({"event": event, **fields}) + "\n", end="", flush=True)
