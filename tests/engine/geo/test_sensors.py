"""Cubes and LiDAR rasters as they are delivered."""

import numpy as np
import pytest
from support import DATA, mapped, needs_data, read, sources, write_raster

from engine import api
from engine.errors import CallunaError
from engine.geo.grid import Box
from engine.geo.imagery.stack import open_stack

WAVELENGTHS = np.linspace(420, 990, 48)


def write_envi(path, values, interleave="bsq", wavelengths=WAVELENGTHS, extra=""):
    order = {"bsq": (0, 1, 2), "bil": (1, 0, 2), "bip": (1, 2, 0)}[interleave]
    values.astype("<f4").transpose(order).tofile(path)
    bands, lines, samples = values.shape
    header = path.with_suffix(".hdr")
    header.write_text(
        f"ENVI\nsamples = {samples}\nlines = {lines}\nbands = {bands}\ndata type = 4\nbyte order "
        "= 0\n"
        f"interleave = {interleave}\nmap info = "
        f"{{UTM, 1, 1, 500000, 6330000, 1, 1, 32, North, WGS-84}}\n"
        f"wavelength = {{{', '.join(map(str, wavelengths))}}}\n{extra}\n"
    )
    return header


@pytest.mark.parametrize("interleave", ["bsq", "bil", "bip"])
def test_envi_with_scale_and_offset_maps_like_the_geotiff(interleave, cube, cube_model, tmp_path):
    expected = mapped(cube_model, tmp_path, **sources(cube))
    scaling = (
        f"data gain values = {{{', '.join(['4'] * 48)}}}\ndata offset values = "
        f"{{{', '.join(['100'] * 48)}}}"
    )
    header = write_envi(
        tmp_path / "cube.img", (read(cube.image) - 100) / 4, interleave, WAVELENGTHS / 1000, scaling
    )
    for image in (header, tmp_path / "cube.img"):
        assert (
            mapped(cube_model, tmp_path, image=image, lidar=cube.lidar) == expected
        ).mean() > 0.999


def test_bad_bands_never_reach_the_model(cube, tmp_path):
    values, flags = read(cube.image).astype(np.float32), "bbl = {0, 0" + ", 1" * 46 + "}"
    model = tmp_path / "m.calluna"
    image = write_envi(tmp_path / "a.img", values, extra=flags)
    api.train(image=image, labels=cube.labels, epochs=1, out=model)
    values[:2] = np.random.default_rng(0).normal(0, 5000, values[:2].shape)
    other = write_envi(tmp_path / "b.img", values, extra=flags)
    assert np.array_equal(
        mapped(model, tmp_path, image=other), mapped(model, tmp_path, image=image)
    )


def test_mismatches_are_named(cube, cube_model, tmp_path):
    shifted = write_envi(tmp_path / "a.img", read(cube.image), wavelengths=WAVELENGTHS + 40)
    scaled = write_envi(tmp_path / "b.img", read(cube.image) / 10_000)
    for options, cause in [
        ({"image": shifted, "lidar": cube.lidar}, r"lies at \d+.* nm, but the model learnt it at"),
        ({"image": scaled, "lidar": cube.lidar}, "Rescale the image"),
        ({"image": cube.image}, "reads 1 LiDAR band"),
        ({"lidar": cube.lidar}, "no image was given"),
    ]:
        with pytest.raises(CallunaError, match=cause):
            mapped(cube_model, tmp_path, **options)


def test_a_cut_off_cube_is_refused(cube, cube_model, tmp_path):
    header = write_envi(tmp_path / "a.img", read(cube.image))
    (tmp_path / "a.img").write_bytes((tmp_path / "a.img").read_bytes()[:-50_000])
    with pytest.raises(CallunaError, match="cut off"):
        mapped(cube_model, tmp_path, image=header, lidar=cube.lidar)


SMALL_CUBE = np.arange(1, 48 * 36 + 1, dtype=np.float32).reshape(48, 6, 6)


def test_a_header_offset_counts_towards_a_whole_file(tmp_path):
    data = tmp_path / "a.img"
    header = write_envi(data, SMALL_CUBE, extra="header offset = 500\nfile compression = 0")
    data.write_bytes(bytes(500) + data.read_bytes())
    with open_stack(header) as stack:
        assert np.array_equal(stack.read(stack.grid.box).pixels, SMALL_CUBE)
    data.write_bytes(data.read_bytes()[:-100])
    (tmp_path / "a.gdal").write_text(str(data))
    for path in (header, tmp_path / "a.gdal"):
        with pytest.raises(CallunaError, match="cut off"), open_stack(path):
            pass


@pytest.mark.parametrize(
    ("unit", "values", "expected"),
    [
        ("Index", np.arange(48) + 101, None),
        ("Unknown", np.arange(48), None),
        ("Unknown", WAVELENGTHS, WAVELENGTHS),
        ("Micrometers", WAVELENGTHS / 1000, WAVELENGTHS),
        ("Millimeters", WAVELENGTHS / 1e6, WAVELENGTHS),
        ("Wavenumber", 1e7 / WAVELENGTHS, WAVELENGTHS),
        ("GHz", 299_792_458 / WAVELENGTHS, WAVELENGTHS),
    ],
)
def test_wavelength_units(unit, values, expected, tmp_path):
    header = write_envi(tmp_path / "a.img", SMALL_CUBE, "bsq", values, f"wavelength units = {unit}")
    with open_stack(header) as stack:
        assert stack.sensor.wavelengths == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("data", "header"),
    [("a.hyspex", "a.hdr"), ("a.IMG", "a.HDR"), ("a.cube", "a.hdr"), ("a.v2.sc", "a.v2.sc.hdr")],
)
def test_a_header_finds_its_data_under_any_ending(data, header, tmp_path):
    write_envi(tmp_path / data, SMALL_CUBE).rename(tmp_path / header)
    (tmp_path / header).with_suffix(".log").write_text("flown at noon")
    with open_stack(tmp_path / header) as stack:
        assert np.array_equal(stack.read(stack.grid.box).pixels, SMALL_CUBE)


def test_a_cube_keeps_its_header_when_qgis_changes_its_crs(tmp_path):
    extra = "reflectance scale factor = 100\nacquisition time = 2026-06-30T10:00:00Z\n"
    data = tmp_path / "a.img"
    header = write_envi(data, SMALL_CUBE, extra=extra + "bbl = {0" + ", 1" * 47 + "}")
    (link := tmp_path / "a.gdal").write_text(f"vrt://{data}?a_srs=EPSG:32632")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with open_stack(link) as stack, open_stack(header) as plain:
        assert np.allclose(stack.read(stack.grid.box).pixels, SMALL_CUBE / 100)
        assert stack.sensor == plain.sensor
        assert (stack.sensor.bad_bands, stack.flight_date) == ((0,), "2026-06-30")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    data.write_bytes(data.read_bytes()[:-100])
    with pytest.raises(CallunaError, match="cut off"), open_stack(link):
        pass


def test_a_header_with_two_data_files_is_refused(tmp_path):
    for name in ("a.img", "a.raw"):
        header = write_envi(tmp_path / name, SMALL_CUBE)
    with pytest.raises(CallunaError, match="several data files"), open_stack(header):
        pass


@pytest.mark.parametrize(
    ("fill", "nodata"), [(-9999, -9999), (-9999, None), (np.nan, None), (-3.4e38, -3.4e38)]
)
def test_a_hole_in_the_lidar_is_filled_from_its_rim_or_left_unmapped(fill, nodata, tmp_path):
    heights = np.full((60, 60), 12, np.float32)
    heights[:8], heights[20, 20], heights[30:50, 30:50] = 0, fill, fill
    image = write_raster(tmp_path / "image.tif", np.ones((4, 60, 60), np.int16))
    with open_stack(image, [write_raster(tmp_path / "chm.tif", heights, nodata=nodata)]) as stack:
        patch = stack.read(stack.grid.box)
    assert patch.valid[20, 20]
    assert not patch.valid[33:47, 33:47].any()
    assert np.allclose(patch.pixels[4, 8:][patch.valid[8:]], 12)


@pytest.mark.slow
def test_classes_do_not_depend_on_altitude(cube, cube_model, tmp_path, monkeypatch):
    # Half precision would add rounding of its own to that of the elevations.
    monkeypatch.setattr("engine.runtime.device.cpu_has_bfloat16", lambda: False)
    canopy = read(cube.lidar[0])
    slope = np.linspace(0, 6, len(canopy), dtype=np.float32)
    low, high = (
        write_raster(tmp_path / f"{z}.tif", canopy + slope + z, cube.lidar[0]) for z in (20, 1500)
    )
    model = tmp_path / "dsm.calluna"
    api.train(lidar=[low], labels=cube.labels, epochs=2, out=model)
    assert (
        mapped(model, tmp_path, lidar=[high]) == mapped(model, tmp_path, lidar=[low])
    ).mean() > 0.998
    closed = np.random.default_rng(0).uniform(0.6, 0.6 + 2 * canopy.max(), canopy.shape) + 0.5
    layer = write_raster(tmp_path / "closed.tif", closed.astype(np.float32), cube.lidar[0])
    assert mapped(cube_model, tmp_path, image=cube.image, lidar=[layer]).all()
    for heights, cause in [
        (read(high), "looks like elevations"),
        (canopy + 1.5, "looks like elevations"),  # a coast, lower than the shrubs are tall
        (canopy * 100, "--lidar-unit"),
    ]:
        layer = write_raster(tmp_path / "other.tif", heights, cube.lidar[0])
        with pytest.raises(CallunaError, match=cause):
            mapped(cube_model, tmp_path, image=cube.image, lidar=[layer])


def test_the_local_ground_does_not_depend_on_the_tile(cube, tmp_path):
    surface = write_raster(tmp_path / "dsm.tif", read(cube.lidar[0]) + 80, cube.lidar[0])
    with open_stack(cube.image, [surface]) as stack:
        part = Box(37, 51, 90, 77)
        assert np.allclose(
            stack.read(part).pixels[-1],
            stack.read(stack.grid.box).pixels[-1][part.slices],
            atol=1e-4,
        )


def test_lidar_from_another_site_is_refused(cube, tmp_path):
    elsewhere = write_raster(tmp_path / "chm.tif", np.ones((9, 9), np.float32), crs="EPSG:32633")
    with pytest.raises(CallunaError, match="does not overlap"):
        api.train(
            image=cube.image, lidar=[elsewhere], labels=cube.labels, out=tmp_path / "m.calluna"
        )


@needs_data
@pytest.mark.parametrize(
    ("pattern", "shape", "order", "first_nm"),
    [
        ("ang2016*", (425, 25, 30), (0, 1, 2), 376.44),
        ("ang2017*", (10, 425, 10), (1, 0, 2), 376.86),
        ("Wells*", (3, 3, 240), (2, 0, 1), 394.6),
    ],
)
def test_real_envi_cubes_equal_their_raw_bytes(pattern, shape, order, first_nm):
    header = next((DATA / "formats").glob(f"{pattern}.hdr"))
    raw = np.fromfile(header.with_suffix(""), "<f4").reshape(shape).transpose(order)
    with open_stack(header) as stack:
        patch, sensor = stack.read(stack.grid.box), stack.sensor
    assert np.array_equal(patch.valid, (raw != -9999).any(axis=0) & raw.any(axis=0))
    assert np.array_equal(patch.pixels[:, patch.valid], raw[:, patch.valid])
    assert sensor.wavelengths[0] == first_nm


def test_an_undeclared_gap_is_not_blended_into_resampled_heights(cube, tmp_path):
    heights = read(cube.lidar[0])
    heights[101:140, 101:140] = -32767
    with open_stack(
        cube.image, [write_raster(tmp_path / "chm.tif", heights, cube.lidar[0])]
    ) as stack:
        assert stack.read(stack.grid.box).pixels[-1].min() >= 0
