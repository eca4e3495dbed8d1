"""Canopy heights and surface models, in any unit, become heights above ground in metres."""

from functools import partial

import numpy as np
import pytest
import rasterio
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from support import DATA, METRE_GRID, ROOT, mapped, messages, needs_data, read, write_raster

from engine.errors import CallunaError
from engine.geo.imagery.conform import conform
from engine.geo.imagery.stack import open_stack
from engine.tasks.reading import Overrides

ROWS, COLUMNS = np.indices((150, 150))
_NOISE = np.random.default_rng(0).normal(0, 1, ROWS.shape)
BUSHES = ((ROWS % 25 < 9) & (COLUMNS % 25 > 15)) * (1.5 + 0.2 * _NOISE)
FOREST = np.where(COLUMNS < 75, 9, 21) + _NOISE
CANOPIES = {
    "bushes on exact zeros": BUSHES,
    "bushes on noisy ground": BUSHES + 0.03 * _NOISE,
    "a closed forest": FOREST,
    "a forest beside a field": FOREST * (ROWS > 50),
    "a wide, flat reed bed": np.where(ROWS > 80, 2 + 0.03 * _NOISE, BUSHES),
}
TERRAINS = {
    "a beach at zero": np.maximum(0, COLUMNS - 30) / 20,
    "a gentle coast": COLUMNS / 150,
    "a low plain": np.full(ROWS.shape, 2.5),
    "a polder": np.full(ROWS.shape, -3),
    "a hillside": 700 + ROWS / 5,
}


def layer(path, values, unit=None, **profile):
    write_raster(path, values.astype(profile.pop("dtype", np.float32)), **profile)
    with rasterio.open(path, "r+") as dataset:
        dataset.units = [unit]
    return path


def heights(path, trained_on=None, **overrides):
    """What a network gets from the layer, NaN where it is missing."""
    overrides, prepare = Overrides(**overrides), lambda stack: None
    if trained_on:
        with open_stack(None, [trained_on]) as stack:
            prepare = partial(conform, trained=stack.sensor, overrides=overrides)
    with open_stack(None, [path], overrides, prepare) as stack:
        patch = stack.read(stack.grid.box)
    return np.where(patch.valid, patch.pixels[0], np.nan)


def error(found, expected):
    """Away from the edge, where a slope hides part of a bush that is cut in two."""
    return np.percentile(np.abs(found - expected)[10:-10, 10:-10], 99)


@pytest.mark.parametrize("kind", CANOPIES)
def test_a_canopy_height_is_read_as_it_is(kind, tmp_path):
    with messages() as heard:
        assert error(heights(layer(tmp_path / "a.tif", CANOPIES[kind])), CANOPIES[kind]) < 1e-5
    assert "is read as heights above ground" in heard[0]


@pytest.mark.parametrize("kind", TERRAINS)
@pytest.mark.parametrize("model", [None, "canopy", "surface"])
def test_a_surface_gives_the_heights_of_its_bushes(kind, model, tmp_path):
    first = model and layer(tmp_path / "a.tif", BUSHES + 80 * (model == "surface"))
    assert error(heights(layer(tmp_path / "b.tif", TERRAINS[kind] + BUSHES), first), BUSHES) < 0.3


@given(st.floats(1, 900), st.floats(0, 0.1), st.integers(0, 30), st.sampled_from([None, -9999]))
def test_neither_altitude_nor_a_zero_border_matters(
    tmp_path_factory, altitude, slope, width, nodata
):
    surface = np.pad(altitude + 1 + slope * ROWS + BUSHES, width)
    found = heights(layer(tmp_path_factory.mktemp("dsm") / "a.tif", surface, nodata=nodata))
    inside = np.pad(np.ones(ROWS.shape, bool), width)
    assert np.isnan(found[~inside]).all()
    assert error(found[inside].reshape(BUSHES.shape), BUSHES) < 0.3


def test_a_zero_border_is_not_blended_into_resampled_elevations(tmp_path):
    shifted = METRE_GRID @ Affine.translation(-0.5, -0.5)
    surface = layer(tmp_path / "dsm.tif", np.where(ROWS + COLUMNS < 70, 0, 60), transform=shifted)
    with open_stack(
        write_raster(tmp_path / "a.tif", np.ones((3, 150, 150), "u1")), [surface]
    ) as stack:
        patch = stack.read(stack.grid.box)
    assert np.abs(patch.pixels[3]).max() < 0.01
    assert not patch.valid[ROWS + COLUMNS < 60].any()
    assert patch.valid[ROWS + COLUMNS > 72].all()


def test_a_model_from_a_surface_reads_a_canopy_height(tmp_path):
    first = layer(tmp_path / "a.tif", BUSHES + 80)
    assert error(heights(layer(tmp_path / "b.tif", BUSHES), first), BUSHES) < 0.01


def test_a_model_from_closed_forest_refuses_elevations(tmp_path):
    first = layer(tmp_path / "a.tif", FOREST)
    for surface in (FOREST + 300, BUSHES + COLUMNS / 10):
        with pytest.raises(CallunaError, match="looks like elevations"):
            heights(layer(tmp_path / "b.tif", surface), first)


def test_a_name_or_the_user_wins_over_the_relief(tmp_path):
    plain = BUSHES + 2.5
    assert error(heights(layer(tmp_path / "a.tif", plain, names=["CHM"])), plain) < 1e-5
    assert error(heights(tmp_path / "a.tif", lidar_kind="surface"), BUSHES) < 0.01
    assert error(heights(layer(tmp_path / "b.tif", plain), lidar_kind="height"), plain) < 1e-5
    assert np.median(heights(layer(tmp_path / "c.tif", FOREST, names=["DSM"]))) < 4


@pytest.mark.parametrize(
    ("per_metre", "declared"),
    [
        (1 / 0.3048, {"unit": "ft"}),
        (1 / 0.3048, {"unit": "US survey foot"}),
        (1 / 0.3048, {"crs": "EPSG:32632+8228"}),
        (100, {"unit": "cm", "dtype": np.int16}),
    ],
)
def test_a_declared_unit_is_converted(per_metre, declared, tmp_path):
    second = layer(tmp_path / "b.tif", FOREST * per_metre, **declared)
    assert error(heights(second, layer(tmp_path / "a.tif", FOREST)), FOREST) < 0.02


@pytest.mark.parametrize("metres", [BUSHES, FOREST * (ROWS > 50), BUSHES + 80])
@pytest.mark.parametrize(("unit", "per_metre"), [("ft", 1 / 0.3048), ("cm", 100)])
def test_an_undeclared_unit_is_refused_until_the_user_says(metres, unit, per_metre, tmp_path):
    first, second = layer(tmp_path / "a.tif", metres), layer(tmp_path / "b.tif", metres * per_metre)
    with pytest.raises(CallunaError, match="--lidar-unit"):
        heights(second, first)
    assert error(heights(second, first, lidar_unit=unit), heights(first)) < 0.01


def test_metres_are_refused_by_a_model_that_learnt_feet(tmp_path):
    with pytest.raises(CallunaError, match="may have learnt feet"):
        heights(layer(tmp_path / "b.tif", BUSHES), layer(tmp_path / "a.tif", BUSHES / 0.3048))


def test_a_taller_site_is_no_other_unit(tmp_path):
    first = layer(tmp_path / "a.tif", BUSHES)
    for canopy in (BUSHES * 1.8, np.where(ROWS > 100, FOREST, BUSHES)):
        assert error(heights(layer(tmp_path / "b.tif", canopy), first), canopy) < 1e-5


def test_a_low_stand_in_feet_is_refused_where_it_overtops_a_forest(tmp_path):
    forest = layer(tmp_path / "a.tif", np.where(ROWS > 20, FOREST, 0))
    low = np.where(ROWS > 20, FOREST, 0) * 11 / np.median(FOREST)
    with pytest.raises(CallunaError, match="may be in feet"):
        heights(layer(tmp_path / "b.tif", low / 0.3048), forest)


def test_a_model_of_format_1_refuses_feet_and_rising_ground(tmp_path):
    released = ROOT / "tests" / "released" / "format-1"
    canopy = read(released / "height.tif")
    for values, cause in ((canopy / 0.3048, "feet"), (canopy + ROWS[:80, :80] / 10, "elevations")):
        other = layer(tmp_path / "b.tif", values, like=released / "height.tif")
        with pytest.raises(CallunaError, match=cause):
            mapped(released / "cemanet.calluna", tmp_path, image=released / "cube.tif", lidar=other)


@needs_data
@pytest.mark.parametrize(
    ("name", "is_surface"),
    [("neon/chm.tif", False), ("neon/plots/MLBS_1_chm.tif", False),
     ("neon/plots/OSBS_1_chm.tif", False), ("sites/muufl/height.tif", True),
     ("sites/slovenia/height.tif", True)],
)  # fmt: skip
def test_real_layers(name, is_surface):
    with open_stack(None, [DATA / name]) as stack:
        assert stack.sensor.lidar_relative == (is_surface,)
    if not is_surface:
        assert np.nanmax(heights(DATA / name, DATA / "neon/chm.tif")) == read(DATA / name).max()


@needs_data
@pytest.mark.parametrize("name", ["neon/chm.tif", "neon/plots/MLBS_1_chm.tif"])
def test_a_real_canopy_in_feet_is_refused_as_such(name, tmp_path):
    feet = layer(tmp_path / "feet.tif", read(DATA / name) / 0.3048, like=DATA / name)
    with pytest.raises(CallunaError, match="may be in feet"):
        heights(feet, DATA / "neon/chm.tif")
