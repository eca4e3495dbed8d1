"""Files that another program holds open, which Windows refuses to move or replace."""

import os
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

_PATIENCE_SECONDS = 5  # enough for a virus scanner, a sync client or a map being drawn
_PAUSE_SECONDS = 0.1


def patiently(action: Callable[[], object]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            action()
            return
        except PermissionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(_PAUSE_SECONDS)


def replace(source: Path, target: Path) -> None:
    patiently(lambda: os.replace(source, target))


def require_free(files: Iterable[Path]) -> None:
    """Raises an OSError for a file that cannot be replaced. Nothing is changed."""
    for file in files:
        if file.exists():
            patiently(partial(os.rename, file, file))
