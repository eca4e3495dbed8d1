"""The tasks as Python functions."""

import json
import logging

import kinds
import numpy as np
import pytest
from support import calluna, metres, read, write_features

from engine import api
from engine.errors import CallunaError, CallunaWarning


def test_warnings_are_issued_and_kept_in_the_result(site, tmp_path):
    shapes = [*kinds.SHAPES[:4], *[metres(900, 0, 910, 9)] * 5]
    labels = write_features(tmp_path / "l.gpkg", shapes, {"class": kinds.CLASSES})
    with pytest.warns(CallunaWarning, match="5 labels .* lie outside") as caught:
        result = api.assess(map=site["map"], reference=labels)
    assert caught[0].filename == __file__
    printed = json.loads(calluna("assess", site["map"], "--reference", labels, "--json").stdout)
    assert result["warnings"] == printed["warnings"] == [str(one.message) for one in caught]


def test_decisions_are_logged(site, tmp_path, caplog):
    caplog.set_level(logging.INFO, "calluna")
    image = kinds.IMAGES["white border, undeclared"](tmp_path)
    api.classify(model_file=site["model"], image=image, out=tmp_path / "map.tif")
    assert "has a white border" in caplog.text


@pytest.mark.parametrize("form", [tuple, list, np.array, lambda box: ",".join(map(str, box))])
def test_none_is_the_default_and_an_extent_may_be_numbers(form, site, tmp_path):
    api.classify(
        model_file=site["model"],
        image=site["image"],
        extent=form(metres(30, 20, 40, 26).bounds),
        out=tmp_path / "map.tif",
        **dict.fromkeys(["lidar", "device", "devices", "by_window", "mask"]),
    )
    assert read(tmp_path / "map.tif").tolist() == [[2] * 10] * 6


def test_one_value_stands_for_a_list_of_it(site, tmp_path):
    assert api.patches(map=site["map"], classes=2, out=tmp_path / "p.gpkg")["area_m2"] == 24 * 64


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mask": ["a.tif", "b.tif"]}, r"--mask is \['a.tif', 'b.tif'\]. Give a path"),
        ({"lidar": [None]}, "Give a path"),
        ({"tile": "large"}, "Give a whole number"),
        ({"tile": 64.5}, "Give a whole number"),
        ({"by_window": "no"}, "Give True or False"),
        ({"extent": (1, 2, 3)}, "not an extent"),
        ({"extent": object()}, "Give text"),
        ({"bands": "1,1,2"}, "Give each band once"),
        ({"nodata": "black"}, "Give a number, or none"),
        ({"flight_date": "01/02/2026"}, "year first"),
        ({"imagery": "a.tif"}, "no option 'imagery'"),
    ],
)
def test_a_wrong_option_is_named(options, cause, site, tmp_path):
    usual = {"model_file": site["model"], "image": site["image"], "out": tmp_path / "map.tif"}
    with pytest.raises(CallunaError, match=cause):
        api.classify(**usual | options)
