"""A model on a later flight of its site."""

from pathlib import Path

import numpy as np
import pytest
from resurveys import photo, reflown, saved
from support import mapped, read

from engine import api
from engine.models.card import read_card

pytestmark = pytest.mark.slow


def classify(model, image, **options):
    result = api.classify(model_file=model, image=image, out=image.with_suffix(".m.tif"), **options)
    return result, read(result["map"])


@pytest.mark.parametrize("gains", [(0.7, 0.7, 0.7), (1.2, 1.2, 1.2), (0.9, 1, 1.25)])
def test_other_light_on_known_ground_is_matched(gains, heath, rgb_model, tmp_path):
    later = saved(tmp_path / "later.tif", reflown(photo(heath), gains, (0, 0)), heath)
    result, classes = classify(rgb_model, later)
    assert result["light_matched"]
    assert "its light was matched" in result["summary"]
    assert np.mean(classes == mapped(rgb_model, tmp_path, image=heath.image)) > 0.98
    assert not classify(rgb_model, later, keep_light=True)[0]["light_matched"]


def test_a_part_of_the_flight_maps_as_in_the_whole(heath, rgb_model, tmp_path):
    pixels = reflown(photo(heath))
    whole = classify(rgb_model, saved(tmp_path / "whole.tif", pixels, heath))[1]
    part = classify(rgb_model, saved(tmp_path / "part.tif", pixels[:480, :480], heath))[1]
    inner = len(part) * 3 // 4
    assert np.mean(part[:inner, :inner] == whole[:inner, :inner]) > 0.99


def test_the_training_flight_and_other_sites_are_left_as_they_are(heath, rgb_model, tmp_path):
    assert not classify(rgb_model, saved(tmp_path / "a.tif", photo(heath), heath))[0][
        "light_matched"
    ]
    far = saved(tmp_path / "far.tif", 0.7 * photo(heath), heath, corner=(9000, 0))
    result = classify(rgb_model, far)[0]
    assert not result["light_matched"]
    assert "too little of the same ground" in result["warnings"][0]


def test_a_flight_that_light_does_not_explain_gets_a_warning(heath, rgb_model, tmp_path):
    result = classify(rgb_model, saved(tmp_path / "later.tif", 255 - photo(heath), heath))[0]
    assert not result["light_matched"]
    assert result["may_not_hold"]
    assert result["warnings"][0].startswith("The model may not hold")
    assert "more than light" in result["warnings"][0]


def test_a_shared_model_does_not_say_where_its_site_lies(rgb_model, tmp_path):
    api.share(model_file=rgb_model, out=tmp_path / "shared.calluna")
    assert read_card(Path(rgb_model)).known_ground
    assert not read_card(tmp_path / "shared.calluna").known_ground
