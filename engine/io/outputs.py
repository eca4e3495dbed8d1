"""Outputs appear by rename, so a failed run leaves an earlier file whole."""

import glob
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from ..errors import CallunaError
from ..runtime import progress
from . import locked
from .side_files import replace_with_side_files, with_side_files

_ENDING, _LOCK = ".partial", ".lock"


class Staging:
    """Hands out draft paths beside the outputs, and moves the drafts into place together."""

    def __init__(self, inputs: Sequence[str], *, sweeps: bool) -> None:
        self._inputs, self._sweeps = inputs, sweeps
        self._drafts: dict[Path, Path] = {}
        self._locks: list[BaseFileLock] = []
        self._guards: dict[Path, Callable[[], None]] = {}

    def draft(self, out: Path, guard: Callable[[], None] | None = None) -> Path:
        """Return where to write `out`. Other files in that folder are scratch.

        `guard` refuses to replace someone's work. It is asked at the last moment, as that work
        may have been saved while the task ran.
        """
        if guard:
            self._guards[out] = guard
        if out.exists() and any(
            os.path.exists(file) and out.samefile(file) for file in self._inputs
        ):
            raise CallunaError(
                f"{out} is part of an input, and writing would destroy it. Choose another name."
            )
        prefix = f".{out.name[:40]}."
        try:
            out.parent.mkdir(parents=True, exist_ok=True)
            if self._sweeps:
                _remove_abandoned(out.parent, prefix)
            # On Windows, a file from one of tempfile's folders stays closed to other users.
            folder = out.with_name(f"{prefix}{secrets.token_hex(4)}{_ENDING}")
            folder.mkdir()
            self._locks.append(FileLock(folder / _LOCK))
            self._locks[-1].acquire()
        except OSError as error:
            raise _unwritable(out, error) from error
        progress.listener().scratch(folder)
        self._drafts[out] = folder / out.name
        return self._drafts[out]

    def draft_folder(self, out: Path) -> Path:
        """The same for a folder. One with files in it is never replaced."""
        if out.exists() and any(out.iterdir()):
            raise CallunaError(f"{out} is not empty. Choose a new or empty folder.")
        draft = self.draft(out)
        draft.mkdir()
        return draft

    def publish(self) -> None:
        earlier = [out for out in self._written() if out.is_file()]
        if earlier and (objection := progress.listener().replacing(earlier)):
            raise self._keep_beside(objection)
        with ExitStack() as held:
            for out, guard in self._guards.items():
                held.enter_context(exclusive(out))
                guard()
            try:
                self._replace_all()
            except OSError as error:
                raise self._keep_beside(
                    f"Cannot replace {error.filename2 or error.filename} ({error.strerror}). It "
                    "may be open in another program."
                ) from error

    def _written(self) -> dict[Path, Path]:
        """The drafts that are not yet in place, by output."""
        return {out: draft for out, draft in self._drafts.items() if draft.exists()}

    def _replace_all(self) -> None:
        written = self._written()
        # Asked first, so that a new map never lies beside an earlier one's confidence.
        locked.require_free(file for out in written for file in with_side_files(out))
        # The main output is drafted first, and appears last.
        for out, draft in reversed(written.items()):
            if draft.is_dir() and out.is_dir():
                out.rmdir()
            replace_with_side_files(out, draft)

    def _keep_beside(self, cause: str) -> CallunaError:
        """The run still fails, or a script would go on with the earlier file."""
        written = self._written()
        number = next(n for n in count(1) if not any(_spare(out, n).exists() for out in written))
        for out, draft in written.items():
            pairs = zip(with_side_files(draft), with_side_files(_spare(out, number)), strict=True)
            for file, spare in pairs:
                if file.exists():
                    _move_or_copy(file, spare)
        kept = " and ".join(str(_spare(out, number)) for out in written) or self.main_output
        return CallunaError(f"{cause} The work is done, and is saved as {kept}")

    @property
    def main_output(self) -> Path | str:
        return next(iter(self._drafts), "the output")

    def discard(self) -> None:
        for lock in self._locks:
            lock.release()
        for draft in self._drafts.values():
            shutil.rmtree(draft.parent, ignore_errors=True)


@contextmanager
def exclusive(path: Path, *, waits: bool = True) -> Iterator[None]:
    """Keep out other runs that would change this file."""
    lock_file = path.with_name(f".{path.name[:40]}.calluna-lock")
    lock = FileLock(lock_file)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=waits)
    except Timeout:
        raise CallunaError(
            f"Another job is writing {path}. Wait for it, or choose another name."
        ) from None
    except OSError as error:
        raise _unwritable(path, error) from error
    try:
        yield
    finally:
        # Removed while it is held, so that a waiting run sees that and makes another. Windows
        # refuses, but there the release removes it.
        with suppress(OSError):
            lock_file.unlink()
        lock.release()


def _unwritable(out: Path, error: OSError) -> CallunaError:
    return CallunaError(
        f"Cannot write {out}: {error.strerror}. Choose a folder that you can write to."
    )


def not_written(out: Path | str, error: OSError) -> CallunaError:
    return CallunaError(
        f"Could not write {out} ({error.strerror or error}). Check that the disk has room and "
        "that you may write there."
    )


def _remove_abandoned(parent: Path, prefix: str) -> None:
    """A killed run leaves its draft, but no longer holds the lock on it."""
    for folder in parent.glob(f"{glob.escape(prefix)}*{_ENDING}"):
        with suppress(OSError):  # which includes finding the lock held
            FileLock(folder / _LOCK, blocking=False).acquire().lock.release()
            shutil.rmtree(folder)


def _spare(out: Path, number: int) -> Path:
    return out.with_name(f"{out.stem}.new{number}{out.suffix}")


def _move_or_copy(source: Path, target: Path) -> None:
    """It may be the draft that is held open."""
    try:
        source.rename(target)
    except OSError:
        (shutil.copytree if source.is_dir() else shutil.copyfile)(source, target)


@contextmanager
def staging(inputs: Sequence[str] = (), *, sweeps: bool = True) -> Iterator[Staging]:
    """Publish the drafts if the block succeeds, and leave nothing behind either way.

    `inputs` are files that are read without being named in the task, such as a VRT's sources.
    `sweeps` looks for the drafts of killed runs, which is slow in a folder of very many files.
    """
    stage = Staging(inputs, sweeps=sweeps)
    try:
        yield stage
        stage.publish()
    except OSError as error:
        raise not_written(stage.main_output, error) from error
    finally:
        stage.discard()
