"""A child process whose lines are read as they come, and whose whole tree ends on cancel."""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import subprocess  # nosec B404: runs the engine and its installer, never a shell
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..engine.errors import CallunaError
from .windows_job import Job

_GRACE_SECONDS = 1.0
_NICENESS = 5


class Cancelled(CallunaError):
    def __init__(self) -> None:
        super().__init__("Cancelled.")


class Child:
    """One in the `background` has a low priority."""

    def __init__(
        self,
        command: Sequence[object],
        environment: Mapping[str, str],
        folder: Path,
        *,
        background: bool = False,
    ) -> None:
        windows_flags = getattr(subprocess, "CREATE_NO_WINDOW", 0)
        if background:
            windows_flags |= getattr(subprocess, "BELOW_NORMAL_PRIORITY_CLASS", 0)
        grouping: dict[str, Any] = {"start_new_session": True}
        if background and sys.platform != "win32" and sys.version_info >= (3, 11):
            # Inside QGIS's session, the system ends a paused group if QGIS crashes.
            grouping = {"process_group": 0}
        try:
            self.process = subprocess.Popen(  # nosec B603
                [str(part) for part in command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                env=environment,
                cwd=folder,
                **grouping,
                creationflags=windows_flags,
            )
        except OSError as error:
            raise CallunaError(f"Cannot start {command[0]}: {error.strerror}.") from error
        if sys.platform == "win32":
            self._job = Job(self.process.pid)
        elif background:
            with contextlib.suppress(OSError):
                os.setpriority(os.PRIO_PGRP, self.process.pid, _NICENESS)
        self._lines: queue.Queue[str | None] = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        with contextlib.suppress(OSError), self.process:
            for line in self.process.stdout or ():
                self._lines.put(line.rstrip())
        self._lines.put(None)

    @property
    def code(self) -> int | None:
        """None while it runs."""
        return self.process.poll()

    def send(self, line: str) -> None:
        with contextlib.suppress(OSError, ValueError):  # if it has died, its lines will say why
            print(line, file=self.process.stdin, flush=True)

    def pause(self, is_paused: bool) -> None:
        """Windows needs none of this, as it runs a low priority only when the processor is idle."""
        if sys.platform != "win32" and self.code is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGSTOP if is_paused else signal.SIGCONT)

    def lines(self, cancelled: Callable[[], bool]) -> Iterator[str]:
        """Until the process ends."""
        while not cancelled():
            try:
                line = self._lines.get(timeout=0.1)
            except queue.Empty:
                continue
            if line is None:
                return
            yield line
        self.end()
        raise Cancelled

    def end(self) -> None:
        if self.code is not None:
            return
        if sys.platform == "win32":
            self._job.end()
            self.process.kill()  # in case the system refused the job
        else:
            self.pause(False)
            # Asked first, so that it removes its drafts and stops its ranks.
            for ending in (signal.SIGTERM, signal.SIGKILL):
                with contextlib.suppress(
                    ProcessLookupError, PermissionError, subprocess.TimeoutExpired
                ):
                    os.killpg(self.process.pid, ending)
                    self.process.wait(_GRACE_SECONDS)
        self.process.wait()
