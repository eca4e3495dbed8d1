"""A map in parts, joined by a VRT."""

import json
import random
import shutil
import subprocess
import time

import numpy as np
import psutil
import pytest
import rasterio
from affine import Affine
from support import METRE_GRID, ROOT, command, mapped, metres, read, write_features, write_raster

from engine import api
from engine.errors import CallunaError
from engine.geo.imagery.grouping import one_image
from engine.io.outputs import exclusive
from engine.mapping import parts

SIDE, ACROSS = 144, 3  # of a file, and of the mosaic in files


def write_tiles(site, folder, places, pixel=1):
    """The site's ground, over and over. Its black border is left out."""
    ground = np.tile(read(site["image"])[:, 8:], (1, 7, 6))
    folder.mkdir()
    return [
        write_raster(
            folder / f"{row}_{column}.tif",
            np.roll(ground, (-SIDE * row, -SIDE * column), (1, 2))[:, :SIDE, :SIDE],
            transform=METRE_GRID
            @ Affine.scale(pixel)
            @ Affine.translation(SIDE * column, SIDE * row),
            tiled=True,
            blockxsize=48,
            blockysize=48,
            compress="deflate",
        )
        for row, column in places
    ]


@pytest.fixture
def tiles(site, tmp_path, monkeypatch):
    """Their parts are small, and end neither where a file nor where a tile does."""
    monkeypatch.setattr(parts, "_LEAST_SIDE", 160)
    monkeypatch.setattr(parts, "tile_side", lambda _: 32)
    return write_tiles(site, tmp_path / "in", np.ndindex(ACROSS, ACROSS))


@pytest.fixture
def classify(site, tiles, tmp_path):
    def classify(**options):
        given = {"model_file": site["model"], "image": tiles, "out": tmp_path / "map.vrt"}
        return api.classify(**given | options)

    return classify


def written(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("map.parts/*.tif")}


def redone(before, folder):
    return sorted(name[:5] for name, _ in written(folder).items() - before.items())


def test_it_is_the_map_of_one_file_to_every_task(classify, site, tmp_path):
    found = {}
    for ending in ("tif", "vrt"):
        (folder := tmp_path / ending).mkdir()
        outputs = {
            name: folder / f"{name}.{ending}" for name in ("out", "confidence", "unfamiliar")
        }
        result, out = classify(**outputs, tile=256), outputs["out"]
        with rasterio.open(out) as drawn:
            tags = {key: text for key, text in drawn.tags().items() if "CALLUNA" in key}
            del tags["CALLUNA_TRAINING_GROUND"]  # cut at other places, and compared by assess
            colours = [drawn.colormap(1)[entry["code"]] for entry in result["classes"]]
            facts = (drawn.crs, drawn.transform, drawn.nodata, tags, drawn.tags(1), colours)
        assessed = api.assess(map=out, reference=site["labels"])
        api.cover(map=out, units=site["labels"], out=folder / "cover.gpkg")
        found[ending] = (
            (facts, result["classes"], (folder / "cover.csv").read_text("utf-8")),
            (assessed["confusion"], round(assessed["seen_in_training"], 3)),
            [read(path) for path in outputs.values()],
        )
    assert found["vrt"][:2] == found["tif"][:2]
    assert np.allclose(found["vrt"][2], found["tif"][2], atol=2 / 1024)
    files = list((tmp_path / "vrt/out.parts").glob("*.tif"))
    with rasterio.open(files[0]) as part:
        assert (len(files), part.tags(ns="IMAGE_STRUCTURE")["LAYOUT"]) == (9, "COG")
    moved = shutil.move(tmp_path / "vrt", tmp_path / "moved æ&ø")
    assert np.array_equal(read(moved / "out.vrt"), found["tif"][2][0])


@pytest.mark.parametrize("case", ["extent", "mask", "resampled"])
def test_a_part_of_an_image_or_other_pixels_leave_no_seams(case, classify, site, tmp_path):
    outline = metres(101, 50, 391, 333)
    if case == "extent":
        options = {"extent": outline.bounds}
    elif case == "mask":
        ring = outline.exterior.buffer(20)
        options = {"mask": write_features(tmp_path / "mask.gpkg", [ring], {"id": [1]})}
    else:
        options = {"image": write_tiles(site, tmp_path / "fine", np.ndindex(3, 3), pixel=0.73)}
    classify(**options)
    classify(**options, out=tmp_path / "map.tif")
    assert len(written(tmp_path)) > 3
    assert np.array_equal(read(tmp_path / "map.vrt"), read(tmp_path / "map.tif"))


def test_a_rerun_maps_only_what_is_missing_or_has_changed(classify, site, tiles, tmp_path):
    classify()
    before, first = written(tmp_path), read(tmp_path / "map.vrt")
    (notes := tmp_path / "map.parts" / "notes.txt").touch()
    classify(tile=64, image=tiles[::-1])
    assert redone(before, tmp_path) == []
    next(tmp_path.glob("map.parts/r2_c0*.tif")).write_bytes(b"II")
    classify()
    assert redone(before, tmp_path) == ["r2_c0"]
    assert np.array_equal(read(tmp_path / "map.vrt"), first)
    before = written(tmp_path)
    with rasterio.open(tiles[0], "r+") as tile:
        tile.write(tile.read()[..., ::-1])
    classify()
    assert "r0_c0" in redone(before, tmp_path)
    assert "r2_c2" not in redone(before, tmp_path)
    assert np.array_equal(read(tmp_path / "map.vrt"), mapped(site["model"], tmp_path, image=tiles))
    before = written(tmp_path)
    classify(bands="3,2,1")
    assert len(redone(before, tmp_path)) == len(written(tmp_path)) == 9
    assert notes.exists()


def test_a_failed_job_leaves_the_earlier_map_whole(classify, tmp_path, monkeypatch):
    classify()
    first = read(tmp_path / "map.vrt")
    monkeypatch.setattr("engine.mapping.in_parts.write_mosaic", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        classify(bands="3,2,1")
    assert np.array_equal(read(tmp_path / "map.vrt"), first)


@pytest.mark.parametrize("in_vrt", [False, True])
@pytest.mark.parametrize("kept_share", [0, 0.6])
def test_a_damaged_file_is_named_and_costs_only_its_ground(
    in_vrt, kept_share, classify, tiles, tmp_path
):
    image, broken = tiles, tiles[-1]
    if in_vrt:
        (image := tmp_path / "mosaic.vrt").write_text(one_image(tiles).vrt, "utf-8")
    classify(image=image, out=tmp_path / "whole.tif")
    whole, content = read(tmp_path / "whole.tif"), broken.read_bytes()
    broken.write_bytes(content[: int(kept_share * len(content))])
    with pytest.raises(CallunaError, match=rf"damaged: '[^']*{broken.name}'\. "):
        classify(image=image)
    found, before = read(tmp_path / "map.vrt"), written(tmp_path)
    assert not found[-1, -1]
    cover = api.cover(map=tmp_path / "map.vrt", out=tmp_path / "cover.gpkg")
    assert f"gaps where '{broken.name}'" in cover["warnings"][0]
    assert "Of the mapped ground alone: Græs 3" in cover["summary"]
    lost = SIDE * (ACROSS - 1) * len(found) // (SIDE * ACROSS)
    is_elsewhere = np.indices(found.shape).min(axis=0) < lost
    assert found[is_elsewhere].all()
    assert (found == whole)[is_elsewhere].mean() > 0.999
    broken.write_bytes(content)
    classify(image=image)
    assert np.array_equal(read(tmp_path / "map.vrt"), whole)
    assert "r0_c0" not in redone(before, tmp_path)


def test_of_files_with_one_name_the_damaged_one_is_named(classify, tiles, tmp_path):
    moved = []
    for tile in (*tiles[:2], *tiles[3:5]):
        (folder := tile.with_suffix("")).mkdir()
        moved.append(tile.rename(folder / "ortho.tif"))
    moved[-1].write_bytes(moved[-1].read_bytes()[:20_000])
    with pytest.raises(CallunaError, match=r"damaged: '[^']*1_1.ortho\.tif'\. "):
        classify(image=moved)


def test_a_band_that_does_not_open_is_named(classify, tiles, tmp_path):
    bands = zip(("red", "green", "blue"), read(tiles[0]), strict=True)
    files = [write_raster(tmp_path / f"{name}.tif", values) for name, values in bands]
    files[1].write_bytes(b"")
    with pytest.raises(CallunaError, match=r"^Cannot open .*green\.tif"):
        classify(image=files)


@pytest.mark.parametrize("change", ["scaling", "mask"])
def test_a_change_outside_a_tiles_own_file_is_noticed(change, classify, site, tiles, tmp_path):
    if change == "mask":
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(tiles[0], "r+") as tile:
            tile.write_mask(True)
    (image := tmp_path / "mosaic.vrt").write_text(text := one_image(tiles).vrt, "utf-8")
    classify(image=image)
    first = read(tmp_path / "map.vrt")
    if change == "mask":
        with rasterio.open(f"{tiles[0]}.msk", "r+") as mask:
            mask.write(np.zeros((1, SIDE, SIDE), np.uint8))
    else:
        text = text.replace("SimpleSource", "ComplexSource")
        image.write_text(
            text.replace("<SrcRect", "<ScaleRatio>0.3</ScaleRatio><SrcRect", 1), "utf-8"
        )
    classify(image=image)
    assert not np.array_equal(read(tmp_path / "map.vrt"), first)
    assert np.array_equal(read(tmp_path / "map.vrt"), mapped(site["model"], tmp_path, image=image))


def test_a_copy_of_the_vrt_keeps_its_parts(classify, tmp_path):
    classify()
    first = read(shutil.copy(tmp_path / "map.vrt", tmp_path / "kept.vrt"))
    classify(bands="3,2,1")
    assert np.array_equal(read(tmp_path / "kept.vrt"), first)


def test_a_job_with_too_few_tiles_spares_the_other_parts(classify, tiles, tmp_path):
    classify()
    before = written(tmp_path)
    classify(image=tiles[-1])
    classify()
    assert redone(before, tmp_path) == ["r0_c0"]


def test_a_second_job_for_a_map_is_refused(classify, tmp_path):
    with exclusive(tmp_path / "map.vrt"), pytest.raises(CallunaError, match="Another job"):
        classify()


def test_companions_have_the_format_of_their_map(classify, tmp_path):
    with pytest.raises(CallunaError, match=r"Name it confidence\.vrt"):
        classify(confidence=tmp_path / "confidence.tif")


@pytest.mark.slow
def test_ranks_that_are_killed_go_on_from_their_finished_parts(site, tmp_path):
    """Two files in each of six parts of the usual size."""
    places = [(0, 36 * part + 12 + beside) for part in range(6) for beside in (0, 1)]
    tiles = write_tiles(site, tmp_path / "in", places)
    images = [f"--image={tile}" for tile in tiles]
    job = command("classify", site["model"], *images, "--out", tmp_path / "map.vrt", "--json")
    with subprocess.Popen([*job, "--devices=2"], cwd=ROOT, stderr=subprocess.DEVNULL) as run:
        while len(list(tmp_path.glob("map.parts/*.json"))) < 2:
            assert run.poll() is None
            time.sleep(0.005)
        time.sleep(random.Random(0).uniform(0, 0.05))
        for process in [*psutil.Process(run.pid).children(recursive=True), run]:
            process.kill()
    done = {path.stem for path in tmp_path.glob("map.parts/*.json")}
    kept = {name: made for name, made in written(tmp_path).items() if name[:-4] in done}
    again = subprocess.run([*job, "--devices=2"], cwd=ROOT, capture_output=True, check=True)
    expected = mapped(site["model"], tmp_path, image=tiles)
    assert np.array_equal(read(tmp_path / "map.vrt"), expected)
    assert json.loads(again.stdout)["mapped_cells"] == np.count_nonzero(expected)
    assert kept.items() <= written(tmp_path).items()
    assert not list(tmp_path.rglob("*.partial"))
