"""What the default model must get right from a few small labels."""

import numpy as np
import pytest
from support import mapped, metres, write_features, write_raster

from engine import api

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_frills")]


def map_from(pixels, squares, folder):
    """`squares` are rows of class, top, left and side."""
    image = write_raster(folder / "image.tif", pixels)
    shapes = [metres(left, top, left + side, top + side) for _, top, left, side in squares]
    classes = {"class": [int(square[0]) for square in squares]}
    labels = write_features(folder / "labels.gpkg", shapes, classes)
    result = api.train(image=image, labels=labels, out=folder / "m.calluna")
    return result, mapped(result["model_file"], folder, image=image)


def test_plants_a_few_pixels_wide_keep_their_cover(tmp_path):
    rng = np.random.default_rng(0)
    plants = np.hypot(*(np.indices((160, 160)) % 20 - 10)) < 5
    colours = np.where(plants, *np.array([(60, 130, 50), (140, 120, 100)])[..., None, None])
    corners = [(20 * (1 + at % 6), 20 * (1 + at // 2)) for at in range(12)]
    squares = [(2, top + 9, left + 9, 3) for top, left in corners]
    squares += [(1, top - 2, left - 2, 4) for top, left in corners]
    result, found = map_from(rng.normal(colours, 9).astype(np.uint8), squares, tmp_path)
    assert (found == 2).mean() == pytest.approx(plants.mean(), abs=0.05)
    assert (found[plants] == 2).mean() > 0.85
    low, high = result["validation"]["intervals"]["overall_accuracy"]
    assert f"({low:.1%} to {high:.1%})" in result["summary"]


def test_a_rare_class_with_as_many_labels_is_not_mapped_too_large(tmp_path):
    rng = np.random.default_rng(0)
    rare = (np.indices((240, 240)) % 60 < 12).all(axis=0)
    blotches = rng.normal(0, 1, (4, 60, 60)).repeat(4, axis=1).repeat(4, axis=2)
    pixels = (1000 + 100 * (blotches + 1.2 * rare)).astype(np.uint16)
    corners = np.argwhere(np.ones((4, 4))) * 60
    squares = [(2, top + 3, left + 3, 6) for top, left in corners]
    squares += [(1, top + 33, left + 33, 6) for top, left in corners]
    result, found = map_from(pixels, squares, tmp_path)
    validation = result["validation"]
    assert validation["class_shares"][1] == pytest.approx((found == 2).mean(), abs=0.02)
    recalls = [entry["recall"] for entry in validation["classes"]]
    assert validation["overall_accuracy"] == pytest.approx(
        np.dot(recalls, validation["class_shares"])
    )
    assert validation["overall_accuracy"] == pytest.approx(((found == 2) == rare).mean(), abs=0.05)
    assert 0.5 < (found == 2).mean() / rare.mean() < 1.5
    assert (found[rare] == 2).mean() > 0.5


def test_a_rare_but_distinct_class_survives_among_forty(tmp_path):
    rng = np.random.default_rng(0)
    truth = np.arange(1, 41).reshape(5, 8).repeat(24, axis=0).repeat(24, axis=1)
    for left in (14, 86, 158):
        truth[62:66, left : left + 4] = 41
    pixels = rng.normal(rng.uniform(1000, 5000, (8, 42))[:, truth], 150).astype(np.uint16)
    squares = [(k + 1, k // 8 * 24 + 2, k % 8 * 24 + 2, 9) for k in range(40)]
    _, found = map_from(pixels, [*squares, (41, 62, 14, 4), (41, 62, 86, 4)], tmp_path)
    assert (found[62:66, 158:162] == 41).mean() > 0.9
    assert (found == truth).mean() > 0.95


def test_a_cube_that_has_lost_a_quarter_of_its_bands_gives_the_same_map(tmp_path):
    rng = np.random.default_rng(0)
    truth = 1 + (np.indices((48, 48)) // 12).sum(axis=0) % 3
    spectra = 1000 + 200 * np.cos(np.outer(np.linspace(0, 3, 60), [0, 2, 3, 5]))
    shade = rng.uniform(0.3, 1.5, truth.shape)
    pixels = rng.normal(spectra[:, truth] * shade, 5).astype(np.float32)
    corners = np.argwhere(np.ones((4, 4))) * 12 + 4
    squares = [(truth[top, left], top, left, 4) for top, left in corners]
    result, whole = map_from(pixels, squares, tmp_path)
    pixels[30:45] = np.nan
    holed = write_raster(tmp_path / "holed.tif", pixels)
    assert (whole == truth).mean() > 0.97
    assert (mapped(result["model_file"], tmp_path, image=holed) == truth).mean() > 0.97


def test_one_validated_class_gives_no_figures(tmp_path):
    pixels = np.random.default_rng(0).integers(50, 200, (3, 60, 400), np.uint8)
    squares = [(1, 10, left, 4) for left in range(10, 400, 50)] + [(2, 50, 30, 4)]
    with pytest.warns(match="no accuracy figure"):
        result, _ = map_from(pixels, squares, tmp_path)
    assert result["validation"] is None
    assert "%" not in result["summary"]
