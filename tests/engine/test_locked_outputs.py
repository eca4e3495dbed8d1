"""A finished run is kept when its place is locked. These also run under Wine, with real locks."""

import errno
import os
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from commands import COMMANDS
from support import read

from engine import api
from engine.errors import CallunaError
from engine.io import locked
from engine.io.outputs import staging

pytestmark = pytest.mark.usefixtures("no_frills")


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(locked, "_PATIENCE_SECONDS", 0.2)


@contextmanager
def held(path):
    """Other systems would replace an open file, so there the refusal is staged."""

    def refusing(move):
        def attempt(source, target):
            if not file.closed and path in (Path(source), Path(target)):
                raise PermissionError(errno.EACCES, "Access is denied", source, None, target)
            move(source, target)

        return attempt

    with path.open("rb") as file, pytest.MonkeyPatch.context() as patch:
        for name in ("rename", "replace") if sys.platform != "win32" else ():
            patch.setattr(os, name, refusing(getattr(os, name)))
        yield file


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "name", ["train", "classify", "assess", "height", "sample", "cover", "tidy"]
)
def test_the_work_is_saved_beside_a_locked_output(name, site, tmp_path):
    command = COMMANDS[name]
    expected, out = command.run(site, tmp_path), tmp_path / command.out
    before, spare = contents(tmp_path), out.with_stem(f"{out.stem}.new1")
    with held(out), pytest.raises(CallunaError, match=f"is saved as .*{spare.name}"):
        command.run(site, tmp_path)
    assert command.outcome(spare, site) == expected
    after = contents(tmp_path)
    assert before.items() <= after.items()
    assert len(after) == 2 * len(before)


@pytest.mark.parametrize("held_name", ["map.tif", "map.tif.aux.xml", "sure.tif"])
def test_no_new_file_joins_earlier_ones_that_are_locked(held_name, site, tmp_path):
    outputs = {"out": tmp_path / "map.tif", "confidence": tmp_path / "sure.tif"}
    api.classify(model_file=site["model"], image=site["image"], **outputs)
    made = {path: path.stat().st_mtime_ns for path in outputs.values()}
    for number in (1, 2):
        with held(tmp_path / held_name), pytest.raises(CallunaError, match=f"{held_name} "):
            api.classify(model_file=site["model"], image=site["image"], **outputs)
        assert read(tmp_path / f"sure.new{number}.tif").any()
    assert made == {path: path.stat().st_mtime_ns for path in outputs.values()}


@pytest.mark.parametrize("held_name", ["t.tif", "t.tif.aux.xml", "t.tif.ovr"])
def test_a_lock_at_the_last_moment_leaves_a_map_its_side_files(
    held_name, site, tmp_path, monkeypatch
):
    monkeypatch.setattr(locked, "require_free", lambda _: None)
    COMMANDS["tidy"].run(site, tmp_path)
    (tmp_path / "t.tif.ovr").write_text("overviews")
    before = contents(tmp_path)
    with held(tmp_path / held_name), pytest.raises(CallunaError, match=r"as .*t\.new1\.tif"):
        COMMANDS["tidy"].run(site, tmp_path)
    assert before.items() <= contents(tmp_path).items()
    assert (tmp_path / "t.new1.tif.aux.xml").exists()


def test_a_brief_lock_is_waited_out(tmp_path, monkeypatch):
    monkeypatch.setattr(locked, "_PATIENCE_SECONDS", 60)
    (out := tmp_path / "out.txt").write_text("earlier")
    with held(out) as file, staging() as stage:
        stage.draft(out).write_text("new")
        threading.Timer(0.3, file.close).start()
    assert contents(tmp_path) == {"out.txt": b"new"}


def test_a_folder_that_was_filled_meanwhile_loses_neither_side(tmp_path):
    def write():
        with staging() as stage:
            (stage.draft_folder(tmp_path / "out") / "result").touch()
            (tmp_path / "out" / "notes").mkdir(parents=True)

    with pytest.raises(CallunaError, match=r"saved as .*out\.new1"):
        write()
    assert sorted(path.name for path in tmp_path.glob("*/*")) == ["notes", "result"]


def test_a_draft_is_as_open_to_colleagues_as_its_folder(tmp_path):
    """On Windows, a file keeps the access list that it got from its first folder."""
    (tmp_path / "plain").mkdir()
    with staging() as stage:
        folder = stage.draft(tmp_path / "out.txt").parent
        assert folder.stat().st_mode == (tmp_path / "plain").stat().st_mode
