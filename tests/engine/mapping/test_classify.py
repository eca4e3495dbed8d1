import re
import threading
import time
from contextlib import nullcontext

import numpy as np
import pytest
import rasterio
import shapely
from networks import DEFAULT_NETWORKS
from support import ROOT, mapped, metres, read, sources, write_features, write_raster

from engine import api
from engine.errors import CallunaError
from engine.geo.imagery.raster import Raster
from engine.models.fast.model import FastPredictor


def test_the_map_has_the_promised_format(heath, rgb_model, tmp_path):
    out = tmp_path / "map.tif"
    result = api.classify(
        model_file=rgb_model, image=heath.image, out=out, confidence=tmp_path / "c.tif"
    )
    with rasterio.open(out) as drawn, rasterio.open(heath.image) as image:
        assert (drawn.count, drawn.crs, drawn.bounds, drawn.nodata) == (
            1,
            image.crs,
            image.bounds,
            0,
        )
        assert drawn.block_shapes == [(256, 256)]
        assert drawn.compression.name == "deflate"
        assert drawn.overviews(1)
        assert drawn.tags(1)["CLASS_1"] == "calluna"
        assert drawn.colormap(1)[1] == (0x9B, 0x4F, 0x96, 255)
    assert sum(entry["area_m2"] for entry in result["classes"]) == pytest.approx(24**2)
    confidence, right = read(tmp_path / "c.tif"), read(out) == read(heath.truth)[2::4, 2::4]
    assert 0.2 <= confidence.min() <= confidence.max() <= 1
    assert confidence[right].mean() > confidence[~right].mean() + 0.1


@pytest.mark.parametrize("name", DEFAULT_NETWORKS)
def test_the_tile_size_leaves_no_seams(name, trained, tmp_path):
    scene, result = trained(name)
    metres_wide = 80 if scene.lidar else 10
    part = {"extent": f"500000,{6_330_000 - metres_wide},{500_000 + metres_wide},6330000"}
    whole, tiled = (
        mapped(result["model_file"], tmp_path, tile=tile, **sources(scene), **part)
        for tile in (2048, 50 if scene.lidar else 200)
    )
    assert (whole != tiled).mean() < 1e-4


@pytest.mark.parametrize("name", DEFAULT_NETWORKS)
def test_the_shared_route_agrees_with_the_window_by_window_one(name, trained, tmp_path):
    scene, result = trained(name)
    # These read a wide window for each block of cells, so they get one long row.
    rows = {"fast-cube": (150, 1), "fast": (15, 0.1), "plantgraphnet": (15, 0.1)}
    width, height = rows.get(name, (50, 50))
    extent = f"500005,{6_329_995 - height},{500_005 + width},6329995"
    options = {**sources(scene), "extent": extent}
    shared, plain = (
        mapped(result["model_file"], tmp_path, by_window=flag, **options) for flag in (False, True)
    )
    assert len(np.unique(plain)) > 1
    assert (shared == plain).mean() > 0.97


def test_plantgraphnet_on_windows_gives_one_map_by_any_route(tmp_path):
    released = ROOT / "tests" / "released" / "format-1"
    inputs = {"model": released / "plantgraphnet.calluna", "image": released / "rgb.tif"}
    whole, tiled, plain = (
        mapped(**inputs, folder=tmp_path, **route)
        for route in ({}, {"tile": 200}, {"by_window": True})
    )
    assert np.array_equal(whole, tiled)
    assert (whole == plain).mean() > 0.97


def test_an_extent_or_a_mask_gives_that_part_of_the_whole_map(cube, cube_model, tmp_path):
    whole = mapped(cube_model, tmp_path, **sources(cube))
    extent = ",".join(map(str, metres(30, 50, 90, 75).bounds))
    assert np.array_equal(
        mapped(cube_model, tmp_path, extent=extent, **sources(cube)), whole[50:75, 30:90]
    )
    mask = write_features(
        tmp_path / "mask.gpkg",
        [shapely.difference(metres(30, 50, 90, 75), metres(40, 60, 50, 70))],
        {"id": [1]},
    )
    whole[60:70, 40:50] = 0
    assert np.array_equal(
        mapped(cube_model, tmp_path, mask=mask, **sources(cube)), whole[50:75, 30:90]
    )
    with pytest.raises(CallunaError, match="misses"):
        mapped(cube_model, tmp_path, extent="0,0,5,5", **sources(cube))


def test_empty_tiles_are_not_scored(heath, rgb_model, tmp_path, monkeypatch):
    valid = np.zeros((1200, 1200), bool)
    valid[:100, :100] = True
    image = write_raster(tmp_path / "sparse.tif", read(heath.image), heath.image, mask=valid)
    scored, predict_tile = [], FastPredictor.predict_tile
    monkeypatch.setattr(
        FastPredictor,
        "predict_tile",
        lambda self, patch: scored.append(1) or predict_tile(self, patch),
    )
    assert np.count_nonzero(mapped(rgb_model, tmp_path, image=image, tile=256)) == 25 * 25
    assert scored == [1]


def test_ground_unlike_any_label_is_flagged(heath, rgb_model, tmp_path):
    pixels = read(heath.image)
    pixels[:, :400, :400] = np.array([30, 70, 130])[:, None, None]  # a pond
    image = write_raster(tmp_path / "pond.tif", pixels, heath.image)
    options = {"model_file": rgb_model, "image": image, "out": tmp_path / "map.tif"}
    exact = api.classify(**options, unfamiliar=tmp_path / "u.tif")["unfamiliar_share"]
    scores = read(tmp_path / "u.tif")
    assert scores[:80, :80].min() > 1 > np.median(scores[140:, 140:])
    assert exact == pytest.approx((scores > 1).mean(), abs=0.01)
    assert api.classify(**options)["unfamiliar_share"] == pytest.approx(exact, abs=0.06)


def test_side_files_of_an_earlier_map_do_not_outlive_it(cube, cube_model, tmp_path):
    for ending in (".ovr", ".msk", ".aux.xml"):
        (tmp_path / f"mapped.tif{ending}").write_text("stale")
    mapped(cube_model, tmp_path, **sources(cube))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mapped.tif", "mapped.tif.aux.xml"]
    assert "empetrum" in (tmp_path / "mapped.tif.aux.xml").read_text()


@pytest.mark.parametrize(
    "blocks", [{"blockysize": 1}, {"tiled": True, "blockxsize": 16, "blockysize": 48}]
)
@pytest.mark.slow
def test_a_cube_read_in_pieces_by_several_threads_gives_the_same_map(blocks, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    stands = (np.indices((90, 110)).sum(axis=0) // 40 % 2)[None]
    values = (rng.normal(1000, 30, (60, 90, 110)) + stands * np.arange(60)[:, None, None]).astype(
        "i2"
    )
    values[:, :5] = -9999
    image = write_raster(tmp_path / "cube.tif", values, **blocks)
    is_labelled = np.arange(90)[:, None] // 8 == 5
    classes = ((stands + 1) * is_labelled).astype(np.uint8)
    labels = write_raster(tmp_path / "labels.tif", classes, nodata=0)
    model = api.train(image=image, labels=labels, epochs=1, out=tmp_path / "m.calluna")[
        "model_file"
    ]
    whole = mapped(model, tmp_path, image=image)
    monkeypatch.setattr("engine.geo.imagery.stack.VALUES_AT_ONCE", 1)
    monkeypatch.setattr("engine.mapping.loop.shared_cores", nullcontext)  # all four workers
    assert np.array_equal(mapped(model, tmp_path, image=image, tile=40), whole)
    assert not whole[:5].any()
    assert (whole[5:] == stands[0, 5:] + 1).mean() > 0.9


def test_a_file_is_not_closed_under_a_thread_that_reads_ahead(cube, monkeypatch):
    raster, entered, was_open = Raster(cube.image), threading.Event(), []

    class SlowFile:
        count = raster.dataset.count

        def read(self, *arguments, **options):
            entered.set()
            time.sleep(0.2)
            was_open.append(not raster.dataset.closed)
            return raster.dataset.read(*arguments, **options)

    monkeypatch.setattr(raster, "_borrowed", lambda grid: nullcontext(SlowFile()))
    reader = threading.Thread(target=raster.read_every, args=(1, raster.grid.box))
    reader.start()
    entered.wait()
    raster.close()
    reader.join()
    assert was_open == [True]
    with pytest.raises(ValueError, match="closed"):
        raster.read(raster.grid.box)


def test_the_factor_that_is_offered_for_14_bits_gives_the_8_bit_map(heath, rgb_model, tmp_path):
    image = write_raster(tmp_path / "14.tif", read(heath.image) * np.uint16(64), heath.image)
    with pytest.raises(CallunaError, match="14 bits") as refusal:
        mapped(rgb_model, tmp_path, image=image)
    factor = float(re.search(r"([\d.]+) if it has", str(refusal.value))[1])
    rescaled = mapped(rgb_model, tmp_path, image=image, rescale=factor)
    assert (rescaled == mapped(rgb_model, tmp_path, image=heath.image)).mean() > 0.995
