"""The engine behind the panel, without QGIS."""

import base64
import json
import queue
import shutil
import threading
import zlib
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import rasterio
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import read, read_features, sources, write_raster

from engine import api
from engine.data.marks import choose_marks, marks_in
from engine.geo.imagery.stack import open_stack
from engine.geo.labels.files import read_drawn
from engine.geo.labels.shapes import Labels
from engine.live.server import Server
from engine.mapping.kept import KeptTile
from engine.mapping.loop import score_tiles
from engine.runtime.cache import Cache
from engine.runtime.listeners import JsonLines
from engine.training.incremental import IncrementalLearner
from engine.training.tiles import Tiles

SEEDS = st.integers(0, 10_000)


class Panel(JsonLines):
    """Stands where the plugin does."""

    def __init__(self, scene):
        super().__init__()
        self.scene, self.requests, self.events = scene, queue.Queue(), queue.Queue()
        self.pictures, self.revision = {}, 0
        with rasterio.open(scene.image) as image:
            self.bounds, self.crs = list(image.bounds), image.crs.to_wkt()
        shapes, fields = read_features(scene.labels)
        named = zip(shapely.to_wkb(shapes, hex=True), fields["class"], strict=True)
        self.features = [[id, shape, name, ""] for id, (shape, name) in enumerate(named, 1)]

    def send(self, event, **fields):
        self.events.put(json.loads(json.dumps({"event": event, **fields})))

    def tell(self, do, **fields):
        self.requests.put(json.dumps({"do": do, **fields}))

    def label(self, features):
        self.revision += 1
        self.tell("labels", name="mine", crs=self.crs, features=features, revision=self.revision)

    def until(self, *kinds):
        """The last event, and how many tiles came before it."""
        tiles = 0
        while True:
            event = self.events.get(timeout=200)
            if event.get("revision", self.revision) != self.revision:
                continue
            if event["event"] == "tile":
                self.pictures[event["key"]], tiles = event["picture"], tiles + 1
            if event["event"] in kinds:
                return event, tiles

    def ask(self, do, **fields):
        self.tell(do, ticket=1, **fields)
        return self.until("answer", "refusal")[0]

    def values(self):
        """Each cell's centre, and what it shows."""
        for picture in self.pictures.values():
            values = np.frombuffer(zlib.decompress(base64.b64decode(picture["values"])), np.uint8)
            origin, right, down = np.array(picture["corners"])
            rows, columns = (
                np.indices((picture["rows"], picture["columns"])).reshape(2, -1, 1) + 0.5
            )
            across, along = (right - origin) / picture["columns"], (down - origin) / picture["rows"]
            names = np.array([None, *picture.get("classes", ["unsure", "unfamiliar"])])
            yield origin + columns * across + rows * along, names[values]


@contextmanager
def serving(scene):
    panel = Panel(scene)
    server = threading.Thread(target=Server(panel).serve, args=[iter(panel.requests.get, None)])
    server.start()
    try:
        panel.tell("open", image=str(scene.image), lidar=list(map(str, scene.lidar)))
        yield panel
    finally:
        panel.requests.put(None)
        server.join()


@pytest.mark.parametrize("name", ["fast", "fast-cube"])
def test_after_any_edits_the_live_map_is_that_of_train_and_classify(name, trained, tmp_path):
    scene, result = trained(name)
    api.classify(**sources(scene), model_file=result["model_file"], out=tmp_path / "map.tif")
    names = np.array([None, *result["classes"]])
    with serving(scene) as panel:
        panel.tell("view", extent=panel.bounds, dots=5000)
        swapped = [
            [id, shape, "salix" if id % 3 else name, ""] for id, shape, name, _ in panel.features
        ]
        for features in (panel.features[::2], swapped, panel.features):
            panel.label(features)
            panel.until("painted")
    points, live = map(np.concatenate, zip(*panel.values(), strict=True))
    with rasterio.open(tmp_path / "map.tif") as saved:
        columns, rows = np.floor(~saved.transform @ tuple(points.T)).astype(int)
        codes = np.pad(saved.read(1), (0, 16))[rows, columns]
        assert np.count_nonzero(codes) == saved.width * saved.height
    assert (names[codes] == live).mean() > 0.995


@pytest.mark.slow
def test_a_pan_sends_only_new_tiles_and_a_wide_view_smaller_ones(heath):
    with serving(heath) as panel:
        left, bottom, right, top = panel.bounds
        panel.label(panel.features)
        panel.tell("view", extent=[left, top - 1, left + 1, top], dots=100)
        assert panel.until("painted")[1] == 1
        panel.tell("view", extent=panel.bounds, dots=2000)
        assert panel.until("painted")[1] == len(panel.pictures) - 1 > 1
        cells = sum(len(points) for points, _ in panel.values())
        panel.tell("view", extent=panel.bounds, dots=40)
        panel.until("painted")
        assert sum(len(points) for points, _ in panel.values()) < cells / 10
        panel.tell("view", extent=[right + 9, bottom, right + 99, top], dots=100)
        assert panel.until("tiles")[0]["keys"] == []


@pytest.mark.slow
def test_labels_that_give_no_map_get_a_reason_and_the_engine_goes_on(cube):
    with serving(cube) as panel:
        panel.tell("view", extent=panel.bounds, dots=500)
        elsewhere = shapely.to_wkb(shapely.box(0, 0, 9, 9), hex=True)
        for features, reason in [
            ([], "two classes"),
            ([[1, None, "a", ""], [2, elsewhere, "", ""]], "two classes"),
            ([[1, elsewhere, "a", ""], [2, elsewhere, "b", ""]], "No label overlaps"),
        ]:
            panel.label(features)
            assert reason in panel.until("unpainted")[0]["text"]
            assert panel.ask("suggest")["event"] == "refusal"
        assert (
            "no data" in panel.ask("outline", clicks=[[0, 0, True]], name="a", tolerance=1)["text"]
        )
        panel.label(panel.features)
        assert panel.until("painted")[1]
        assert "TypeError" in panel.ask("check", unknown=1)["text"]
        panel.tell("cancel", ticket=1)
        assert panel.ask("suggest")["text"] == "Cancelled."


def test_an_unlabelled_class_shows_as_unfamiliar_once_the_labels_are_validated(trained, tmp_path):
    scene = trained("fast")[0]
    pixels = read(scene.image)
    pixels[:, 500:700, 500:700] = np.array([20, 60, 230], np.uint8)[:, None, None]
    with serving(
        replace(scene, image=write_raster(tmp_path / "pond.tif", pixels, scene.image))
    ) as panel:
        pond = shapely.box(*panel.bounds).centroid
        panel.label([one for one in panel.features if shapely.from_wkb(one[1]).distance(pond) > 3])
        panel.tell("validated", model=trained("fast")[1]["model_file"])
        panel.tell("view", extent=panel.bounds, dots=5000, doubt=True)
        panel.until("painted")
    points, doubts = map(np.concatenate, zip(*panel.values(), strict=True))
    distances = shapely.distance(shapely.points(points), pond)
    assert (doubts[distances < 0.8] == "unfamiliar").mean() > 0.9
    assert (doubts[distances > 6] == "unfamiliar").mean() < 0.15


@pytest.mark.slow
def test_a_flight_saved_over_the_image_is_read_anew(cube, tmp_path):
    scene = replace(cube, image=shutil.copy(cube.image, tmp_path), lidar=[])
    with serving(scene) as panel:
        panel.tell("view", extent=panel.bounds, dots=500)
        shown = []
        for pixels in (read(cube.image)[..., ::-1], None):
            panel.label(panel.features)
            panel.until("painted")
            shown.append(np.concatenate([names for _, names in panel.values()]))
            if pixels is not None:
                write_raster(tmp_path / "next.tif", pixels, cube.image).replace(scene.image)
    assert (shown[0] == shown[1]).mean() < 0.9


@pytest.mark.slow
def test_kept_features_score_as_the_mapping_loop_does_and_stay_within_their_bound(heath):
    with open_stack(heath.image) as stack:
        learner = IncrementalLearner(stack)
        learnt = learner.learn(learner.source_of(read_drawn(heath.labels, None)))
        predictor, box = learnt.predictor, stack.grid.box.grown(-300).moved(-290, 17)
        (mapped,) = score_tiles(predictor, stack, [box], "")
        kept = KeptTile.read(predictor, stack, box)
        assert kept.cells == mapped.cells
        torch.testing.assert_close(kept.score(predictor).scores, mapped.scores, atol=0.2, rtol=0)
        tiles = Tiles(learner)
        tiles.kept.most_bytes = 2 * kept.bytes
        boxes = list(stack.grid.box.tiles(320))
        assert len([found for _, found in tiles.each(learnt, boxes, lambda _: 1) if found]) == 16
        assert 0 < tiles.kept.bytes <= tiles.kept.most_bytes
        assert (predictor.network.extractor, boxes[0]) in tiles.kept


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 3000)), min_size=1))
def test_the_cache_keeps_the_latest_within_its_bound(puts):
    cache = Cache(5000)
    for key, size in puts:
        cache.put(key, size, size)
        assert cache[key] == size
        assert sum(cache[key] for key in range(10) if key in cache) <= cache.bytes <= 5000


def discs(rng, count):
    centres = shapely.points(2000 * np.arange(1, count + 1), rng.uniform(1000, 3000, count))
    shapes = shapely.buffer(centres, rng.uniform(3, 900, count))
    return replace(Labels.of(shapes), classes=np.arange(count) % 2)


def places(labels, seed):
    marks = choose_marks(labels, np.array([900, 900]), np.random.default_rng(seed))
    return set(zip(marks.rows, marks.columns, marks.turned, strict=True))


@given(SEEDS)
def test_a_new_label_only_takes_marks_from_the_others_in_whatever_order_they_come(seed):
    labels = discs(np.random.default_rng(seed), 7)
    before, after = places(labels[np.arange(6)], seed), places(labels, seed)
    assert {mark for mark in after if mark[1] < 13_000} <= before
    assert places(labels[np.arange(7)[::-1]], seed) == after


@given(SEEDS)
def test_marks_lie_in_their_labels_and_a_stroke_moves_only_those_near_it(seed):
    stand = shapely.box(10, 10, 2000, 2000)
    shapes = (stand, stand.union(shapely.Point(2000, 10 + seed % 1900).buffer(30)))
    before, after = (
        marks_in(Labels.of(np.array([shape])), np.array([600]), np.random.default_rng(seed))
        for shape in shapes
    )
    assert 560 < len(before.rows) < 640
    assert shapely.contains_xy(stand, before.columns + 0.5, before.rows + 0.5).all()
    moved = set(zip(*after[:2], strict=True)) - set(zip(*before[:2], strict=True))
    assert all(column >= 1792 for _, column in moved)
