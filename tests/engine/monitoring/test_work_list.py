import csv
from itertools import permutations

import numpy as np
import pytest
import rasterio
import shapely
from hypothesis import given
from hypothesis import strategies as st
from support import METRE_GRID, metres, read_features, write_features, write_map, write_raster

from engine import api
from engine.errors import CallunaError
from engine.monitoring import route

NAMES = ["heather", "grass", "rose"]


@pytest.fixture
def site(tmp_path):
    """A large doubtful patch, a sure one with a surer corner, and a speck beside that."""
    codes, confidence = 1 + (np.indices((60, 100))[1] >= 50), np.full((60, 100), 0.6, np.float32)
    codes[5:25, 5:25] = codes[30:42, 70:82] = codes[42, 82] = 3
    confidence[30:43, 70:83], confidence[35:42, 75:82] = 0.9, 0.99
    confidence[42, 82] = 0.7
    path = write_map(tmp_path / "map.tif", codes, NAMES)
    with rasterio.open(path, "r+") as file:
        file.update_tags(1, COMMON_3="Rose, Japanese", LATIN_3="Rosa rugosa")
    halves = [metres(0, 0, 50, 60), metres(50, 0, 100, 60)]
    return {
        "map": path,
        "confidence": write_raster(tmp_path / "c.tif", confidence),
        "units": write_features(tmp_path / "u.gpkg", halves, {"name": ["West", "East"]}),
        "name_field": "name",
        "out": tmp_path / "work.gpkg",
    }


@pytest.mark.parametrize("name", ["rosa RUGOSA", "Rose, Japanese", "3", "code 3"])
def test_the_likeliest_patch_is_first_and_near_ones_share_a_stop(name, site):
    result = api.patches(**site, classes=name, stop_radius=8)
    found = read_features(site["out"])[1]
    assert found["area_m2"].tolist() == [144, 400, 1]
    assert ~METRE_GRID @ (found["x"][0], found["y"][0]) == pytest.approx((77.5, 37.5), abs=1)
    assert found["unit"].tolist() == ["East", "West", "East"]
    assert found["around"].tolist() == ["grass", "heather", "grass"]
    assert found["stop"].tolist() == [1, 2, 1]
    assert len(read_features(result["gpx"], "route_points")[0]) == 2
    assert read_features(result["gpx"], "waypoints")[1]["desc"][1] == (
        "Stop 2, West, Rose, Japanese (Rosa rugosa), 400.00 m2"
    )
    assert api.patches(**site, classes=name, most=1)["left_out"] == 2


def test_the_scores_are_found_beside_their_own_map_only(site, tmp_path):
    options = {"map": site["map"], "classes": "rose", "out": site["out"]}

    def drawn_by(path, model):
        with rasterio.open(path, "r+") as file:
            file.update_tags(CALLUNA_MODEL_SHA256=model)

    write_raster(site["confidence"], np.ones((60, 100), np.float32), names=["confidence"])
    for model, is_ranked in (("one", True), ("another", False)):
        drawn_by(site["map"], "one")
        drawn_by(site["confidence"], model)
        assert api.patches(**options)["ranked"] is is_ranked
    with pytest.raises(CallunaError, match="not the confidence raster"):
        api.patches(**options, confidence=site["confidence"])


@given(st.integers(0, 10**6), st.integers(1, 7))
def test_the_walk_visits_each_stop_once_and_is_nearly_the_shortest(seed, count):
    places = np.random.default_rng(seed).integers(0, 100, (count, 2)).astype(float)
    order = route.walking_order(places)
    paths = places[list(permutations(range(count)))]
    shortest = np.linalg.norm(np.diff(paths, axis=1), axis=2).sum(axis=1).min()
    assert sorted(order) == list(range(count))
    assert route.length_of(places[order]) <= 1.3 * shortest


@given(st.integers(0, 10**6))
def test_a_stop_reaches_no_further_than_its_radius(seed):
    places = np.random.default_rng(seed).uniform(0, 40, (60, 2))
    leaders = route.group(places, 5)
    assert (np.linalg.norm(places - places[leaders], axis=1) <= 5).all()
    assert (leaders <= np.arange(60)).all()


@pytest.mark.parametrize("ending", ["gpkg", "csv"])
def test_the_crews_answers_become_labels_once(ending, site, tmp_path):
    api.patches(**site, classes="rose")
    options = {"image": site["map"], "radius": 2, "out": tmp_path / "labels.gpkg"}
    with pytest.raises(CallunaError, match="has an answer yet"):
        api.import_labels(labels=site["out"], **options)
    shapes, fields = read_features(site["out"])
    fields |= {"found": ["Yes", "no", None], "instead": [None, None, "willow"]}
    answered = tmp_path / f"answered.{ending}"
    if ending == "csv":
        with answered.open("w", newline="") as file:
            csv.writer(file).writerows([fields, *zip(*fields.values(), strict=True)])
    else:
        write_features(answered, shapes, fields, layer="patches")
        with pytest.raises(CallunaError, match="field work"):
            api.patches(**site | {"out": answered}, classes="rose")
    assert [api.import_labels(labels=answered, **options)["imported"] for _ in range(2)] == [3, 0]
    labels, found = read_features(options["out"], "labels")
    assert found["class"].tolist() == ["rose", "heather", "willow"]
    assert set(found["origin"]) == {"suggested"}
    assert shapely.contains_xy(labels, fields["x"], fields["y"]).all()
    assert shapely.area(labels[1]) == pytest.approx(4 * np.pi, rel=1e-3)
