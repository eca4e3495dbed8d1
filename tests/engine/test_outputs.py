"""Paths and faults, through every command: nothing of the user's is lost, and nothing is left."""

import os
import shutil
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import kinds
import pytest
from commands import COMMANDS
from matplotlib.figure import Figure
from support import calluna, messages, read_features, write_features

from engine import api
from engine.commands import cover
from engine.demo.scenes import write_spectral_scene
from engine.errors import CallunaError
from engine.geo.vectors.features import read_legend

pytestmark = pytest.mark.usefixtures("no_frills")
REAL_SAVEFIG = Figure.savefig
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
    import resource  # which Windows lacks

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


UNASKED = [("train", "m.report.html"), ("sample", "s.gpx"), ("patches", "p.gpx")]
UNASKED += [("cover", "c.csv"), ("cover", "c.png")]


@pytest.mark.parametrize(("name", "side"), UNASKED)
def test_an_unasked_output_replaces_only_an_earlier_one(name, side, site, tmp_path, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", REAL_SAVEFIG)
    command, side = COMMANDS[name], tmp_path / side
    side.write_text("field notes")
    with pytest.raises(CallunaError, match=f"{side.name} exists .* left alone"):
        command.run(site, tmp_path)
    assert (list(tmp_path.iterdir()), side.read_text()) == ([side], "field notes")
    side.unlink()
    command.run(site, tmp_path)
    earlier = side.stat().st_ino
    command.run(site, tmp_path)
    assert side.stat().st_ino != earlier


@pytest.mark.parametrize(
    ("name", "side", "old", "new"),
    [
        ("cover", "c.csv", b",meaning", b",meaning,my notes"),
        ("sample", "s.gpx", b"</gpx>", b'<wpt lat="1" lon="1"><name>Orchid</name></wpt></gpx>'),
    ],
)
def test_an_unasked_output_that_someone_added_to_is_kept(name, side, old, new, site, tmp_path):
    COMMANDS[name].run(site, tmp_path)
    (tmp_path / side).write_bytes((tmp_path / side).read_bytes().replace(old, new))
    with pytest.raises(CallunaError, match="left alone"):
        COMMANDS[name].run(site, tmp_path)


def test_a_side_output_that_the_user_names_is_replaced(site, tmp_path):
    (tmp_path / "c.csv").write_text("old")
    api.cover(map=site["map"], out=tmp_path / "c.gpkg", table=tmp_path / "c.csv")
    assert (tmp_path / "c.csv").read_text("utf-8-sig").startswith("unit,")


@pytest.mark.parametrize("ending", [".gpkg", ".shp", ""])
@pytest.mark.parametrize(
    ("name", "option"),
    [("assess", "out"), ("train", "out"), ("train", "report"), ("cover", "table"),
     ("cover", "chart"), ("sample", "gpx"), ("classify", "confidence")],
)  # fmt: skip
def test_no_output_replaces_a_file_of_another_kind(name, option, ending, site, tmp_path):
    labels = Path(shutil.copy(site["labels"], tmp_path / f"mine{ending}"))
    with pytest.raises(CallunaError, match=r"left alone|wrong ending"):
        getattr(api, name)(**COMMANDS[name].options(site, tmp_path) | {option: labels})
    assert labels.read_bytes() == site["labels"].read_bytes()


def test_a_model_under_another_ending_is_still_replaced(site, tmp_path):
    out = Path(shutil.copy(site["model"], tmp_path / "model.bin"))
    api.share(model_file=site["model"], out=out)
    assert out.read_bytes() != site["model"].read_bytes()


@pytest.mark.parametrize("name", ["classify", "height"])
def test_a_raster_never_replaces_another_flight(name, site, tmp_path):
    flight = Path(shutil.copy(site["image"], tmp_path / COMMANDS[name].out))
    with pytest.raises(CallunaError, match="an image with 3 bands"):
        COMMANDS[name].run(site, tmp_path)
    assert flight.read_bytes() == site["image"].read_bytes()


def test_labels_saved_while_a_task_runs_are_kept(site, tmp_path, monkeypatch):
    def save_labels_meanwhile(figure):
        api.import_labels(image=site["image"], labels=site["labels"], out=tmp_path / "c.gpkg")
        return b""

    monkeypatch.setattr(cover, "as_png", save_labels_meanwhile)
    with pytest.raises(CallunaError, match="left alone"):
        COMMANDS["cover"].run(site, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["c.gpkg"]
    assert read_features(tmp_path / "c.gpkg")[1]["class"].tolist() == kinds.CLASSES


def test_imports_at_the_same_time_all_arrive(site, tmp_path):
    def add(name):
        labels = write_features(tmp_path / f"{name}.gpkg", kinds.SHAPES, {"class": [name] * 9})
        return ["import-labels", "--image", site["image"], "--labels", labels, "--out", out]

    out = tmp_path / "new" / "all.gpkg"
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda arguments: calluna(*arguments), list(map(add, "abcd"))))
    assert [run.returncode for run in runs] == [0] * 4
    assert sorted(read_features(out)[1]["class"]) == sorted("abcd" * 9)
    assert sorted(entry.name for entry in read_legend(out)) == list("abcd")
    assert list(out.parent.iterdir()) == [out]


def test_the_demo_keeps_labels_that_someone_edited(tmp_path):
    write_spectral_scene(tmp_path)
    labels = write_spectral_scene(tmp_path).labels
    write_features(labels, kinds.SHAPES[:1], {"class": ["mine"]}, layer=labels.stem, append=True)
    with pytest.raises(CallunaError, match="has been edited"):
        write_spectral_scene(tmp_path)
    assert "mine" in read_features(labels)[1]["class"]


def test_a_write_ahead_log_is_read_and_never_outlives_its_file(site, tmp_path):
    """QGIS keeps a GeoPackage's latest edits in one, for as long as the layer is open."""
    labels = Path(shutil.copy(site["labels"], tmp_path))
    with closing(sqlite3.connect(labels, autocommit=True)) as qgis:
        qgis.execute("PRAGMA journal_mode=WAL")
        (table,) = qgis.execute("SELECT table_name FROM gpkg_contents").fetchone()
        qgis.execute(f'DELETE FROM "{table}" WHERE class = ?', kinds.NAMES[:1])
        assert Path(f"{labels}-wal").stat().st_size
        painted = COMMANDS["import-labels"].run(site | {"labels": labels}, tmp_path / "read")
    assert set(painted) == set(kinds.NAMES[1:])
    COMMANDS["patches"].run(site, tmp_path)
    (stale := tmp_path / "p.gpkg-wal").touch()
    COMMANDS["patches"].run(site, tmp_path)
    assert not stale.exists()
