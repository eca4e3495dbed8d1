"""An image's bands and range are brought to the model's, or the mismatch is named."""

from functools import partial

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from kinds import STANDS
from rasterio.enums import ColorInterp
from support import mapped, messages, write_raster

from engine import api
from engine.errors import CallunaError
from engine.geo.imagery.conform import conform
from engine.geo.imagery.stack import open_stack
from engine.tasks.reading import Overrides

NAMES = ["Blue", "Green", "Red", "RedEdge", "NIR"]
NM = [475, 560, 668, 717, 842]
_SPECTRA = np.array([[5, 10, 7, 22, 41], [3, 5, 6, 13, 25], [3, 9, 4, 30, 52]]) / 100
_NOISE = np.random.default_rng(0).normal(1, 0.05, (5, *STANDS.shape))
REFLECTANCE = (_SPECTRA.T[:, STANDS] * _NOISE).astype(np.float32)
PHOTO = (np.array([[170, 190, 120], [70, 60, 75], [200, 110, 140]]).T[:, STANDS] * _NOISE[:3]).clip(
    1, 254
)
IN_ORDER, SWAPPED = [0, 1, 2, 3, 4], [0, 1, 2, 4, 3]


def camera(path, order, names=None, nm=None, values=REFLECTANCE, **profile):
    write_raster(path, values[order], names=names and [names[at] for at in order], **profile)
    with rasterio.open(path, "r+") as dataset:
        for band, at in enumerate(order if nm else (), 1):
            dataset.update_tags(band, wavelength=nm[at])
    return path


def as_the_model_reads(first, second, **overrides):
    """The training image's values, and those of the second image once it is matched."""
    with open_stack(first) as stack:
        sensor, learnt = stack.sensor, stack.read(stack.grid.box).pixels
    overrides = Overrides(**overrides)
    prepare = partial(conform, trained=sensor, overrides=overrides)
    with open_stack(second, (), overrides, prepare) as stack:
        return learnt, stack.read(stack.grid.box).pixels


@given(
    st.permutations(IN_ORDER),
    st.permutations(IN_ORDER),
    st.sampled_from([{"names": NAMES}, {"nm": NM}]),
    st.sampled_from(
        [
            {"nm": NM},
            {"nm": [nm / 1000 for nm in NM]},
            {"names": ["b", "g", "r", "Red edge", "Near-Infrared"]},
            {"names": [f"site_reflectance_{name.lower()}" for name in NAMES]},
            {"names": [f"{name} ({nm} nm)" for name, nm in zip(NAMES, NM, strict=True)]},
        ]
    ),
)
def test_named_bands_match_in_any_order(tmp_path_factory, order, other, naming, other_naming):
    folder = tmp_path_factory.mktemp("bands")
    first = camera(folder / "a.tif", order, **naming)
    assert np.array_equal(
        *as_the_model_reads(first, camera(folder / "b.tif", other, **other_naming))
    )


@pytest.mark.parametrize("order", [IN_ORDER, [2, 1, 0], [4, 2, 1], [0, 1, 2, 4]])
@pytest.mark.parametrize("named", ["a.tif", "b.tif"])
@pytest.mark.parametrize("values", [REFLECTANCE, (REFLECTANCE * 400).astype(np.uint8)])
def test_the_same_file_without_its_names_reads_the_same(order, named, values, tmp_path):
    for order_of_file in (order, order[::-1]):
        first, second = (
            camera(tmp_path / name, order_of_file, NAMES if name == named else None, values=values)
            for name in ("a.tif", "b.tif")
        )
        assert np.array_equal(*as_the_model_reads(first, second))


def test_further_bands_are_left_out(tmp_path):
    first = camera(tmp_path / "a.tif", [4, 2, 1], NAMES)
    with messages() as heard:
        assert np.array_equal(
            *as_the_model_reads(first, camera(tmp_path / "b.tif", IN_ORDER, NAMES))
        )
    assert "Reading the bands 5,3,2" in heard[0]


def test_bands_with_names_of_their_own(tmp_path):
    first = camera(tmp_path / "a.tif", IN_ORDER, ["B02", "B03", "B04", "B8A", "B08"])
    second = camera(tmp_path / "b.tif", SWAPPED, ["B2", "B3", "B4", "B8A", "B8"])
    assert np.array_equal(*as_the_model_reads(first, second))
    stacked = camera(tmp_path / "c.tif", IN_ORDER, [f"may_{letter}.tif" for letter in "vwxyz"])
    assert np.array_equal(*as_the_model_reads(first, stacked))


def test_a_cube_in_falling_order(tmp_path):
    nm, cube = list(range(400, 1000, 20)), REFLECTANCE.repeat(6, axis=0).cumsum(axis=0)
    first = camera(tmp_path / "a.tif", list(range(30)), nm=nm, values=cube)
    second = camera(tmp_path / "b.tif", list(range(29, -1, -1)), nm=nm, values=cube)
    assert np.array_equal(*as_the_model_reads(first, second))


@pytest.mark.parametrize("names", [NAMES, None])
def test_unnamed_bands_that_seem_swapped_are_refused_until_the_user_says(names, tmp_path):
    first = camera(tmp_path / "a.tif", IN_ORDER, names)
    second = camera(tmp_path / "b.tif", SWAPPED)
    right = (3, 2, 1, 5, 4) if names else (1, 2, 3, 5, 4)
    with pytest.raises(CallunaError, match=f"--bands, perhaps {','.join(map(str, right))}"):
        as_the_model_reads(first, second)
    assert np.array_equal(*as_the_model_reads(first, second, bands=right))


def test_other_bands_are_refused(tmp_path):
    infrared = camera(tmp_path / "cir.tif", [4, 2, 1], NAMES)
    named, plain = (camera(tmp_path / f"{bool(n)}.tif", [2, 1, 0], n) for n in (NAMES, None))
    with pytest.raises(CallunaError, match="reads the bands 'nir', 'red', 'green', but"):
        as_the_model_reads(infrared, named)
    for pair in ((infrared, plain), (plain, infrared)):
        with pytest.raises(CallunaError, match="levels do not fit"):
            as_the_model_reads(*pair)


def test_a_model_from_bgr_reads_a_plain_photo(tmp_path):
    first = write_raster(tmp_path / "a.tif", PHOTO[::-1].astype(np.uint8), photometric="minisblack")
    with rasterio.open(first, "r+") as dataset:
        dataset.colorinterp = [ColorInterp.blue, ColorInterp.green, ColorInterp.red]
    plain = write_raster(tmp_path / "b.tif", PHOTO.astype(np.uint8))
    assert np.array_equal(*as_the_model_reads(first, plain))


@pytest.mark.usefixtures("no_frills")
@pytest.mark.parametrize("source", ["image", "chips"])
def test_names_reach_the_model_file_and_the_map(source, site, tmp_path):
    inputs = {"image": camera(tmp_path / "a.tif", IN_ORDER, NAMES), "labels": site["labels"]}
    if source == "chips":
        inputs = {"chips": api.chips(**inputs, size=6, out=tmp_path / "chips")["folder"]}
    model = api.train(**inputs, epochs=4, out=tmp_path / "m.calluna")["model_file"]
    assert "'red', 'green', 'blue', 'rededge', 'nir'" in api.info(model_file=model)["summary"]
    expected = mapped(model, tmp_path, image=tmp_path / "a.tif")
    found = mapped(model, tmp_path, image=camera(tmp_path / "b.tif", SWAPPED, NAMES))
    assert np.array_equal(found, expected)
    assert len(np.unique(found)) > 1


@pytest.mark.usefixtures("no_frills")
def test_chosen_bands_are_remembered(site, tmp_path):
    image = camera(tmp_path / "a.tif", IN_ORDER)
    options = {"image": image, "labels": site["labels"], "bands": (5, 3, 2), "epochs": 4}
    api.train(config=api.save_job(**options, out=tmp_path / "job")["folder"])
    model = tmp_path / "job" / "model.calluna"
    assert api.info(model_file=model)["sensor"]["bands"] == 3
    assert (mapped(model, tmp_path, image=image) == STANDS + 1).mean() > 0.9


def scaled(path, values, top, dtype, **profile):
    return write_raster(path, (values * top).astype(dtype), **profile)


@pytest.mark.parametrize(
    ("values", "learnt", "found"),
    [
        (REFLECTANCE, (10_000, "u2"), (32_768, "u2")),
        (REFLECTANCE, (32_768, "u2"), (10_000, "u2")),
        (REFLECTANCE, (32_768, "u2"), (65_535, "u2")),
        (REFLECTANCE, (65_535, "u2"), (32_768, "u2")),
        (REFLECTANCE, (1, "f4"), (100, "f4")),
        (PHOTO / 255, (255, "u1"), (16_383, "u2")),
        (PHOTO / 255, (255, "u1"), (1023, "u2")),
        (PHOTO / 255, (255, "u1"), (100, "f4")),
        (PHOTO / 255, (255, "u1"), (100, "u1")),
        (PHOTO / 255, (100, "u1"), (255, "u1")),
        (PHOTO / 255, (16_383, "u2"), (255, "u1")),
    ],
)
def test_another_scale_is_refused_until_the_user_gives_it(values, learnt, found, tmp_path):
    pair = scaled(tmp_path / "a.tif", values, *learnt), scaled(tmp_path / "b.tif", values, *found)
    with pytest.raises(CallunaError, match="--rescale"):
        as_the_model_reads(*pair)
    expected, read = as_the_model_reads(*pair, rescale=learnt[0] / found[0])
    assert np.allclose(read, expected, rtol=0, atol=learnt[0] / 90)


def test_a_declared_bit_depth_is_converted(tmp_path):
    first = scaled(tmp_path / "a.tif", PHOTO, 1, "u1")
    second = scaled(tmp_path / "b.tif", PHOTO / 255, 16_383, "u2", nbits=14)
    assert np.allclose(*as_the_model_reads(first, second), atol=1)


@pytest.mark.parametrize(
    ("values", "dtype"), [(PHOTO, "u1"), (PHOTO * 257, "u2"), (REFLECTANCE, "f4")]
)
def test_a_dark_part_of_the_site_or_a_duller_day_is_no_other_scale(values, dtype, tmp_path):
    first = scaled(tmp_path / "a.tif", values, 1, dtype)
    for part, light in ((values[:, :, 24:48], 1), (values, 0.7)):
        second = scaled(tmp_path / "b.tif", part, light, dtype)
        assert np.array_equal(as_the_model_reads(first, second)[1], (part * light).astype(dtype))
