"""Tiles, band files, flights and sites in one training or one map."""

import shutil
from pathlib import Path

import kinds
import numpy as np
import pytest
import shapely
import torch
from affine import Affine
from support import METRE_GRID, mapped, read_features, write_features, write_raster

from engine import api
from engine.errors import CallunaError
from engine.models.card import read_card
from engine.runtime.distributed import DistributedContext
from engine.tasks.training import Train
from engine.training.job import open_source, prepare

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_frills")]
BANDS = ("red", "green", "blue")


def moved(columns):
    return METRE_GRID @ Affine.translation(columns, 0)


def tiles(folder):
    return [
        write_raster(folder / f"{left}.tif", kinds.RGB[:, :, left:right], transform=moved(left))
        for left, right in [(30, None), (0, 30)]
    ]


def band_files(folder):
    return [
        write_raster(folder / f"field_transparent_reflectance_{name}.tif", band)
        for name, band in zip(BANDS, kinds.RGB, strict=True)
    ]


def darker(folder):
    return write_raster(folder / "later.tif", (0.8 * kinds.RGB).astype(np.uint8))


@pytest.mark.parametrize("cut", [tiles, band_files])
def test_files_in_any_order_map_as_the_whole_image(cut, site, tmp_path):
    whole, files = write_raster(tmp_path / "whole.tif", kinds.RGB, names=BANDS), cut(tmp_path)
    for number, image in enumerate([whole, files]):
        model = tmp_path / f"{number}.calluna"
        api.train(image=image, labels=site["labels"], out=model)
        expected = mapped(model, tmp_path, image=whole)
        assert np.mean(expected == kinds.STANDS + 1) > 0.95
        for order in (files, files[::-1]):
            assert np.array_equal(mapped(model, tmp_path, image=order), expected)


def test_two_flights_make_no_map(site, tmp_path):
    flights = [write_raster(tmp_path / "first.tif", kinds.RGB), darker(tmp_path)]
    with pytest.raises(CallunaError, match="two flights of the same ground"):
        mapped(site["model"], tmp_path, image=flights)


def test_no_ground_is_on_both_sides_of_a_split_even_from_two_flights(cube, tmp_path):
    later = shutil.copy(cube.image, tmp_path / "later.tif")
    shapes, fields = read_features(cube.labels)
    redrawn = shapely.transform(shapes, lambda xy: np.add(xy, (2, -1)))
    own = write_features(tmp_path / "l.gpkg", redrawn, {"class": fields["class"]}, crs=None)
    job = Train(image=[cube.image, later], labels=[cube.labels, own], out=tmp_path / "m.calluna")
    with open_source(job) as source:
        split = prepare(job, source, DistributedContext(torch.device("cpu")))[1].split
    folds = [*split.all_folds, *(fold for own in split.left_out.values() for fold in own)]
    assert len(split.left_out) == 2
    for fold in folds:
        learnt, held = (np.concatenate([p.labels.shapes for p in side.parts]) for side in fold)
        assert shapely.union_all(learnt).intersection(shapely.union_all(held)).area == 0
    assert all(len(part.labels) for part in split.validation.parts)


def test_each_flight_is_reported_left_out(site, tmp_path):
    flights = [write_raster(tmp_path / "first.tif", kinds.RGB), darker(tmp_path)]
    result = api.train(image=flights, labels=site["labels"], out=tmp_path / "m.calluna")
    assert [entry["image"] for entry in result["left_out"]] == ["first.tif", "later.tif"]
    assert all(entry["figures"]["overall_accuracy"] > 0.9 for entry in result["left_out"])
    assert "later.tif" in Path(result["report"]).read_text("utf-8")


def test_each_site_may_have_its_own_labels_and_classes(site, tmp_path):
    far = write_raster(tmp_path / "far.tif", 255 - kinds.RGB, transform=moved(90_000))
    shapes = shapely.transform(np.array(kinds.SHAPES), lambda xy: np.add(xy, (90_000, 0)))
    names = [f"far {name}" for name in kinds.CLASSES]
    labels = [site["labels"], write_features(tmp_path / "far.gpkg", shapes, {"class": names})]
    api.train(image=[site["image"], far], labels=labels, out=tmp_path / "m.calluna")
    legend = read_card(tmp_path / "m.calluna").legend
    wanted = np.array([legend.codes[legend.index_of(f"far {name}")] for name in kinds.NAMES])
    assert (
        np.mean(mapped(tmp_path / "m.calluna", tmp_path, image=far) == wanted[kinds.STANDS]) > 0.9
    )
    with pytest.raises(CallunaError, match="once for each"):
        api.train(image=site["image"], labels=labels, out=tmp_path / "n.calluna")
