"""Paths and faults, through every command: nothing of the user's is lost, and nothing is left."""

import os
import resource
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import kinds
import pytest
from commands import COMMANDS
from support import messages, read_features, write_features

from engine import api
from engine.errors import CallunaError

pytestmark = pytest.mark.usefixtures("no_frills")
every_command = pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)


@every_command
def test_awkward_relative_paths(command, site, tmp_path, monkeypatch):
    expected = command.run(site, tmp_path / "plain")
    monkeypatch.chdir(tmp_path)
    moved = {
        role: Path(shutil.copy(path, f"-{role} æøå [1] '%#{path.suffix}"))
        for role, path in site.items()
        if role != "field"
    }
    assert command.run(site | moved, Path("-ny mappe æøå [1] '%#")) == expected


@every_command
def test_an_output_is_no_input_and_needs_a_folder(command, site, tmp_path):
    task, options = getattr(api, command.task.replace("-", "_")), command.options(site, tmp_path)
    for source in (path for path in options.values() if path in site.values() and path != "class"):
        with pytest.raises(CallunaError, match="would destroy"):
            task(**options | {"out": source})
    (tmp_path / "file").touch()
    with pytest.raises(CallunaError, match="Cannot write"):
        command.run(site, tmp_path / "file" / "below")


def test_heights_never_replace_a_file_of_the_mosaic(site, tmp_path):
    with pytest.raises(CallunaError, match="would destroy"):
        api.height(cloud=site["cloud"], image=kinds.IMAGES["VRT"](tmp_path), out=tmp_path / "0.tif")


@every_command
def test_a_full_disk_is_named_and_leaves_nothing(command, site, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # it would be cut short
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
    try:
        with pytest.raises(CallunaError, match=f"{command.out}.*disk has room"):
            command.run(site, tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_heights_are_not_begun_without_room_for_their_cells(site, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(CallunaError, match="the work needs"):
        COMMANDS["height"].run(site, tmp_path)


@every_command
def test_a_cancel_at_the_last_moment_leaves_nothing(command, site, tmp_path, monkeypatch):
    def cancel(source, target):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", cancel)
    with pytest.raises(KeyboardInterrupt):
        command.run(site, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", [name for name, c in COMMANDS.items() if c.out.endswith(".gpkg")])
def test_a_geopackage_with_other_work_in_it_is_never_replaced(name, site, tmp_path):
    command = COMMANDS[name]
    out = tmp_path / command.out
    command.run(site, tmp_path)
    command.run(site, tmp_path)  # its own result is replaced, or added to
    if name in ("annotate", "import-labels", "outline"):
        out.unlink()
    else:
        write_features(out, kinds.SHAPES, {"class": kinds.CLASSES}, layer="mine")
        with pytest.raises(CallunaError, match=r"other layers \('mine'\)"):
            command.run(site, tmp_path)
        out.unlink()
        api.import_labels(image=site["image"], labels=site["labels"], out=out)
    if not out.exists():
        shutil.copy(site["labels"], out)
    before = out.read_bytes()
    with pytest.raises(CallunaError, match="left alone"):
        command.run(site, tmp_path)
    assert out.read_bytes() == before


def test_a_work_list_with_a_tick_is_never_replaced(site, tmp_path):
    COMMANDS["patches"].run(site, tmp_path)
    shapes, fields = read_features(tmp_path / "p.gpkg")
    write_features(tmp_path / "p.gpkg", shapes, fields | {"done": [True]}, layer="patches")
    with pytest.raises(CallunaError, match="field work"):
        COMMANDS["patches"].run(site, tmp_path)


@pytest.mark.parametrize("name", ["classify", "height"])
def test_an_earlier_rasters_style_is_set_aside_unless_it_still_fits(name, site, tmp_path):
    command = COMMANDS[name]
    out = tmp_path / command.out
    style, aside = out.with_suffix(".qml"), out.with_suffix(".old1.qml")
    for ending in ("", ".ovr", ".msk", ".aux"):
        Path(f"{out}{ending}").write_text("stale")
    Path(f"{out}.aux.xml").write_text("<F>1</F><F>pond</F>")
    style.write_text("<rasterrenderer> pond")
    with messages() as heard:
        command.run(site, tmp_path)
    assert aside.name in heard[-1]
    assert set(tmp_path.iterdir()) - {Path(f"{out}.aux.xml")} == {out, aside}
    aside.rename(style)
    command.run(site, tmp_path)
    assert style.read_text() == "<rasterrenderer> pond"


@pytest.mark.parametrize("cut", [0, 100, -100])
def test_classify_refuses_a_model_that_is_cut_off(cut, site, tmp_path):
    (tmp_path / "m").write_bytes(site["model"].read_bytes()[:cut])
    with pytest.raises(CallunaError, match="cut off or not a Calluna model"):
        COMMANDS["classify"].run(site | {"model": tmp_path / "m"}, tmp_path)
