"""Outputs appear by rename, so a failed run leaves an earlier file whole."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import progress
from .errors import CallunaError

# GDAL and SQLite would read these as part of the new file.
_SIDE_FILES = (".aux.xml", ".ovr", ".msk", ".vat.dbf", "-wal", "-shm")


class Staging:
    """Hands out draft paths beside the outputs, and moves the drafts into place together."""

    def __init__(self) -> None:
        self._drafts: dict[Path, Path] = {}

    def draft(self, out: Path) -> Path:
        """Return where to write `out`. Other files in that folder are scratch."""
        try:
            out.parent.mkdir(parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(".partial", f".{out.name[:40]}.", out.parent))
        except OSError as error:
            raise CallunaError(
                f"Cannot write {out}: {error.strerror}. Choose a folder that you can write to."
            ) from error
        progress.listener().scratch(folder)
        self._drafts[out] = folder / out.name
        return self._drafts[out]

    def publish(self) -> None:
        # The main output is drafted first, and appears last.
        for out, draft in reversed(self._drafts.items()):
            if draft.exists():
                _replace(out, draft)

    def discard(self) -> None:
        for draft in self._drafts.values():
            shutil.rmtree(draft.parent, ignore_errors=True)


def _replace(out: Path, draft: Path) -> None:
    try:
        os.replace(draft, out)
        for ending in _SIDE_FILES:
            old, new = Path(f"{out}{ending}"), Path(f"{draft}{ending}")
            if new.exists():
                os.replace(new, old)
            else:
                old.unlink(missing_ok=True)
    except OSError as error:
        raise CallunaError(
            f"Cannot replace {out}: {error.strerror}. If it is open in QGIS or another program, "
            "close it there, or choose another name."
        ) from error


@contextmanager
def staging() -> Iterator[Staging]:
    """Publish the drafts if the block succeeds, and leave nothing behind either way."""
    stage = Staging()
    try:
        yield stage
        stage.publish()
    finally:
        stage.discard()
