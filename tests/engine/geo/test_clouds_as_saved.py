"""Each way of saving a cloud gives the same heights, or a message that names the cause."""

import io
import struct
from contextlib import suppress

import laspy
import lazrs
import numpy as np
import pyproj
import pytest
import rasterio
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from laspy.vlrs.vlrlist import VLRList
from support import read, write_raster

from engine import api
from engine.commands import height as clouds
from engine.errors import CallunaError
from engine.geo.clouds.las import LasFile

FEET = 3937 / 1200
SIDE, POINTS = 20, 1600
DENMARK = (500_000, 6_330_000)
NEW_YORK = (300_000, 60_000)  # metres in EPSG:32118, whose twin in feet is EPSG:2263


def keys(values):
    """Whole numbers go in the directory, reals and texts in their own records."""
    rows, doubles, texts = [], [], b""
    for key, value in values.items():
        if isinstance(value, float):
            rows.append((key, 34736, 1, len(doubles)))
            doubles.append(value)
        elif isinstance(value, str):
            rows.append((key, 34737, len(value) + 1, len(texts)))
            texts += value.encode() + b"\0"
        else:
            rows.append((key, 0, 1, value))
    directory = np.array([(1, 1, 0, len(rows)), *rows], "<u2").tobytes()
    contents = {34735: directory, 34736: np.array(doubles).tobytes(), 34737: texts}
    return [laspy.VLR("LASF_Projection", at, "", data) for at, data in contents.items() if data]


def wkt1(code):
    return pyproj.CRS(code).to_wkt("WKT1_GDAL")


def wkt(text):
    return [laspy.VLR("LASF_Projection", 2112, "", text.encode() + b"\0")]


def hedge(records=(), across=1.0, up=1.0, corner=DENMARK, form=1, step=0.001):
    """Flat ground with a hedge 5 m high. `across` and `up` are the file's units in a metre."""
    south, east = np.indices((2 * SIDE, 2 * SIDE)).reshape(2, -1) / 2 + 0.25
    in_hedge = abs(east - 10) < 2
    header = laspy.LasHeader(version="1.4" if form > 5 else "1.2", point_format=form)
    header.offsets, header.scales = [*np.multiply(corner, across), 0], [step, step, 0.001]
    header.vlrs.extend(records)
    cloud = laspy.LasData(header)
    cloud.x, cloud.y = (corner[0] + east) * across, (corner[1] - south) * across
    cloud.z, cloud.classification = (30 + 5.0 * in_hedge) * up, np.where(in_hedge, 5, 2)
    return cloud


def saved(cloud, folder, name="cloud.las", patches=()):
    """`patches` are a position, a struct format and its values."""
    cloud.write(folder / name)
    content = bytearray((folder / name).read_bytes())
    for position, layout, *values in patches:
        struct.pack_into(layout, content, position, *values)
    (folder / name).write_bytes(content)
    return folder / name


def heights(path, **options):
    return api.height(cloud=path, out=path.with_name("height.tif"), **options)


def assert_hedge(path, points=POINTS, **options):
    result = heights(path, **options)
    assert (round(result["tallest_m"], 2), result["points"]) == (5, points)
    return result


def assert_hedge_on_image(path, crs, corner, across=1.0, **options):
    transform = Affine.scale(across) @ Affine(1, 0, corner[0], 0, -1, corner[1])
    blank = np.ones((SIDE, SIDE), np.uint8)
    image = write_raster(path.with_name("image.tif"), blank, crs=crs, transform=transform)
    result = assert_hedge(path, image=image, **options)
    assert np.allclose(read(result["height"])[:, 7:13], [0, 5, 5, 5, 5, 0], atol=0.01)
    return result


IN_FEET, IN_METRES = wkt1(2263), wkt1(32118)
OWN_LAMBERT = {
    **{1024: 1, 2048: 4269, 3072: 32767, 3074: 32767, 3075: 8, 3076: 9003},
    **{3078: 41 + 2 / 60, 3079: 40 + 40 / 60, 3084: -74.0, 3085: 40 + 10 / 60},
    **{3086: 984_250.0, 3087: 0.0},
}
BOUND = IN_FEET.replace('AUTHORITY["EPSG","6269"]', "TOWGS84[0,0,0,0,0,0,0]")
STATED = {
    "a code in feet": (keys({3072: 2263}), FEET, FEET),
    "a code in metres with feet": (keys({1024: 1, 3072: 32118, 3076: 9003}), FEET, FEET),
    "a code in feet with metres": (keys({1024: 1, 3072: 2263, 3076: 9001}), 1, 1),
    "a unit by its size": (keys({3072: 32118, 3076: 32767, 3077: 1 / FEET}), FEET, FEET),
    "heights in feet": (keys({3072: 32118, 4096: 5703, 4099: 9003}), 1, FEET),
    "heights in metres": (keys({3072: 2263, 4099: 9001}), FEET, 1),
    "a vertical code alone": (keys({3072: 32118, 4096: 6360}), 1, FEET),
    "a vertical citation": (keys({3072: 32118, 4097: "NAVD88 (US JobSummary Feet)"}), 1, FEET),
    "a legacy vertical code": (keys({3072: 2263, 4096: 5103}), FEET, FEET),
    "a legacy code that EPSG reused": (keys({3072: 2263, 4096: 5012}), FEET, FEET),
    "a code under the wrong key": (keys({1024: 1, 2048: 2263}), FEET, FEET),
    "a compound code": (keys({3072: 8767}), FEET, FEET),
    "a projection by code": (keys({2048: 4269, 3072: 32767, 3074: 13134, 3076: 9001}), 1, 1),
    "a projection by parameters": (keys(OWN_LAMBERT), FEET, FEET),
    "unsorted and empty keys": (keys({0: 0, **dict(reversed(OWN_LAMBERT.items()))}), FEET, FEET),
    "compound WKT": (wkt(wkt1("EPSG:32118+6360")), 1, FEET),
    "compound WKT2": (wkt(pyproj.CRS("EPSG:2263+5703").to_wkt()), FEET, 1),
    "bound WKT": (wkt(BOUND), FEET, FEET),
    "bound in compound WKT": (wkt(f'COMPD_CS["a",{BOUND},{wkt1(5703)}]'), FEET, 1),
    "a bracket too many": (wkt(f'COMPD_CS["a",{IN_METRES}],{wkt1(6360)}]'), 1, FEET),
    "a bracket too few": (wkt(f'COMPD_CS["a",{IN_FEET},{wkt1(5703)}'), FEET, 1),
    "heights inside the plane": (wkt(f"{IN_METRES[:-1]},{wkt1(6360)}]"), 1, FEET),
    "empty WKT beside keys": (wkt("''") + keys({3072: 2263}), FEET, FEET),
    "heights only in the keys": (wkt(IN_METRES) + keys({4099: 9003}), 1, FEET),
    "heights only in the WKT": (wkt(wkt1("EPSG:32118+6360")) + keys({3072: 32118}), 1, FEET),
}


@pytest.mark.parametrize("kind", STATED)
def test_a_stated_crs_places_the_cloud_and_scales_its_heights(kind, tmp_path):
    path = saved(hedge(*STATED[kind], NEW_YORK), tmp_path)
    assert_hedge_on_image(path, "EPSG:32118", NEW_YORK)
    with rasterio.open(assert_hedge(path, pixel_size=1)["height"]) as own:
        to_metres = pyproj.Transformer.from_crs(own.crs, 32118, always_xy=True)
        corner = to_metres.transform(own.bounds.left, own.bounds.top)
    assert corner == pytest.approx(NEW_YORK, abs=1.01)


@pytest.mark.parametrize(
    "records",
    [
        keys({1024: 1, 2048: 4269, 3072: 32767, 3076: 9003}),
        wkt('LOCAL_CS["site",UNIT["US survey foot",0.304800609601219]]'),
        keys({2048: 4269, 3076: 9003}),
        keys({1024: 1, 3072: 32767, 3073: "NAD83 / Long Island (ftUS)"}),
        wkt(pyproj.CRS(2263).to_wkt()[:300]),
        wkt(IN_FEET.replace("]]", "]", 3)),
        wkt(IN_FEET[:-30]),
        wkt(IN_FEET[:200]),
    ],
)
def test_feet_without_a_crs(records, tmp_path):
    path = saved(hedge(records, FEET, FEET, NEW_YORK), tmp_path)
    assert assert_hedge(path)["height_unit"] == "US survey foot"
    assert_hedge_on_image(path, "EPSG:2263", NEW_YORK, FEET)
    assert_hedge_on_image(path, "EPSG:32118", NEW_YORK)
    assert_hedge_on_image(path, None, NEW_YORK, FEET)


def test_a_cloud_that_states_nothing_follows_the_image_or_the_options(tmp_path):
    path = saved(hedge(wkt(""), FEET, FEET, NEW_YORK), tmp_path)
    assert "Unit of heights: metre (assumed" in heights(path)["summary"]
    assert "the image's" in assert_hedge_on_image(path, "EPSG:2263", NEW_YORK, FEET)["summary"]
    assert_hedge(path, height_unit="us-foot")
    with pytest.raises(CallunaError, match=r"lies on the image.*--cloud-crs"):
        assert_hedge_on_image(path, "EPSG:32118", NEW_YORK)
    assert_hedge_on_image(path, "EPSG:32118", NEW_YORK, cloud_crs="EPSG:2263")


def test_options_overrule_the_file(tmp_path):
    path = saved(hedge(keys({3072: 32632, 4099: 9003}), FEET, 1, NEW_YORK), tmp_path)
    assert_hedge_on_image(path, "EPSG:32118", NEW_YORK, cloud_crs="EPSG:2263+5703")
    assert_hedge_on_image(path, "EPSG:32118", NEW_YORK, cloud_crs="2263", height_unit="metre")
    with pytest.raises(CallunaError, match="'EPSG:5703' is not a horizontal CRS"):
        heights(path, cloud_crs="EPSG:5703")


@pytest.mark.parametrize("wkt_bit", [False, True])
def test_the_header_chooses_between_two_records(wkt_bit, tmp_path):
    in_keys, in_wkt = ({3072: 2263, 4099: 9003}, 32118) if wkt_bit else ({3072: 32118}, 8767)
    cloud = hedge(keys(in_keys) + wkt(wkt1(in_wkt)), corner=NEW_YORK)
    cloud.header.global_encoding.wkt = wkt_bit
    assert_hedge_on_image(saved(cloud, tmp_path), "EPSG:32118", NEW_YORK)


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
def test_wkt_after_the_points(name, tmp_path):
    cloud = hedge((), FEET, FEET, NEW_YORK, form=6)
    cloud.evlrs = VLRList(wkt(IN_FEET))
    path = saved(cloud, tmp_path, name)
    assert_hedge(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(CallunaError, match="cut off"):
        heights(path)


def test_degrees(tmp_path):
    def in_degrees(records):
        return saved(hedge(records, 1e-5, FEET, (900_000, 100_000), step=1e-8), tmp_path)

    result = assert_hedge(in_degrees(keys({1024: 2, 2048: 4326, 4099: 9003})))
    assert (result["horizontal_unit"], read(result["height"]).shape[0] > 15) == ("degree", True)
    with pytest.raises(CallunaError, match="look like degrees"):
        heights(in_degrees(()))
    result = assert_hedge(saved(hedge(keys({1024: 2, 2048: 4326})), tmp_path))
    assert result["horizontal_unit"] == "metre"


def test_a_plot_in_its_own_coordinates_is_in_metres(tmp_path):
    assert_hedge(saved(hedge(corner=(0, SIDE), step=1e-7), tmp_path))


@pytest.mark.parametrize(
    ("records", "patches", "cause"),
    [
        (keys({1024: 3}), [], "geocentric"),
        (wkt(wkt1(4978)), [], "geocentric"),
        (keys({3072: 32632, 4099: 77}), [], "unit code 77.*--height-unit"),
        ((), [(131, "<d", 0)], "no usable scale"),
        ((), [(104, "B", 40)], "no point format 40"),
        ((), [(107, "<I", POINTS + 9)], "9 points are missing"),
    ],
)
def test_refused_with_the_cause(records, patches, cause, tmp_path):
    with pytest.raises(CallunaError, match=cause):
        heights(saved(hedge(records), tmp_path, patches=patches))


HEADERS = {
    "zero bounds": (1, [(179, "<6d", *[0] * 6)]),
    "bounds that are no numbers": (1, [(179, "<6d", *[np.nan] * 6)]),
    "stale bounds": (6, [(179, "<6d", 500_005, 500_000, 9e6, 0, 900, 800)]),
    "no count": (1, [(107, "<I", 0)]),
    "a stale count": (1, [(107, "<I", 700)]),
    "a stale count in LAS 1.4": (6, [(247, "<Q", 700)]),
    "only the legacy count": (6, [(107, "<I", POINTS), (247, "<Q", 0)]),
    "an impossible date": (1, [(90, "<HH", 0, 1)]),
    "miscounted records": (1, [(100, "<I", 2**32 - 1)]),
    "LAS 1.0": (1, [(25, "B", 0)]),
}


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize("kind", HEADERS)
def test_the_points_count_and_not_the_header(kind, name, tmp_path):
    form, patches = HEADERS[kind]
    cloud = hedge(form=form)
    cloud.intensity = np.random.default_rng(0).integers(0, 2**16, POINTS)
    result = assert_hedge(saved(cloud, tmp_path, name, patches), pixel_size=1)
    assert read(result["height"]).shape == (SIDE, SIDE)


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
def test_extra_bytes_however_they_are_described(name, tmp_path):
    cloud = hedge(form=6)
    cloud.add_extra_dim(laspy.ExtraBytesParams("width", "u2"))
    data_type_at = 375 + 54 + 2
    assert_hedge(saved(cloud, tmp_path, name, [(data_type_at, "B", 10)]))


def test_padding_is_not_points(tmp_path):
    path = saved(hedge(), tmp_path)
    path.write_bytes(path.read_bytes() + bytes(28 * 4))
    assert_hedge(path)


def test_strays_do_not_stretch_the_rasters(tmp_path):
    cloud = hedge(step=0.01)
    cloud.x[:150], cloud.y[:150] = np.zeros(150), np.zeros(150)
    cloud.x[150:153], cloud.y[150:153] = 505_000 + np.arange(3), 6_335_000 + np.arange(3)
    cloud.z[153], cloud.classification[153] = -2e6, 1
    result = assert_hedge(saved(cloud, tmp_path), POINTS - 153)
    assert max(read(result["height"]).shape) <= 2 * SIDE + 1
    assert "153 stray points" in result["summary"]


@pytest.mark.parametrize(
    ("form", "field", "value", "tallest"),
    [
        *((form, "classification", noise, 5) for form in (1, 6) for noise in (7, 18)),
        *((form, "withheld", 1, 5) for form in (1, 6)),
        (1, "classification", 12, 5),
        (6, "classification", 22, 5),
        (6, "classification", 12, 9),
        (6, "classification", 34, 9),
        (6, "overlap", 1, 9),
        (1, "synthetic", 1, 9),
        (1, "key_point", 1, 9),
    ],
)
def test_which_points_count(form, field, value, tallest, tmp_path):
    cloud = hedge(form=form)
    cloud.z[20] = 39
    cloud[field][20] = value
    assert heights(saved(cloud, tmp_path, "a.laz"))["tallest_m"] == pytest.approx(tallest)


def test_model_key_points_are_ground_in_the_older_formats(tmp_path):
    cloud = hedge()
    cloud.classification = np.where(cloud.classification == 2, 8, 5)
    assert_hedge(saved(cloud, tmp_path))


def recompressed(cloud, folder, compressor, chunk_size):
    """The file's header and points, and its settings with these two changed."""
    content = bytearray(saved(cloud, folder, "a.laz").read_bytes())
    (start,) = struct.unpack_from("<I", content, 96)
    settings_at = content.index(b"laszip encoded") + 52
    struct.pack_into("<H", content, settings_at, compressor)
    struct.pack_into("<I", content, settings_at + 12, chunk_size)
    return content[:start], content[start:], bytes(content[settings_at:start])


@pytest.mark.parametrize("chunk_size", [0, 50_000, 2**32 - 1])
def test_laz_without_chunks(chunk_size, tmp_path):
    header, points, _ = recompressed(hedge(), tmp_path, 1, chunk_size)
    table_at = struct.unpack_from("<q", points)[0] - len(header)
    (tmp_path / "a.laz").write_bytes(header + points[8:table_at])
    assert_hedge(tmp_path / "a.laz")


@pytest.mark.parametrize(
    ("form", "compressor", "chunk_size"), [(1, 2, 400), (1, 2, 533), (6, 3, 500), (6, 3, 2**32 - 1)]
)
def test_laz_in_several_chunks_also_of_varying_size_as_in_copc(
    form, compressor, chunk_size, tmp_path
):
    cloud, file = hedge(form=form), io.BytesIO()
    header, _, compression = recompressed(cloud, tmp_path, compressor, chunk_size)
    file.write(header)
    writer = lazrs.LasZipCompressor(file, lazrs.LazVlr(compression))
    for part in np.split(cloud.points.array, [100, 1000]):
        writer.compress_many(part.tobytes())
        if chunk_size > POINTS:
            writer.finish_current_chunk()
    writer.done()
    (tmp_path / "a.laz").write_bytes(file.getvalue())
    assert_hedge(tmp_path / "a.laz")


@pytest.fixture(scope="module")
def whole_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clouds")
    kinds = [(1, keys(OWN_LAMBERT)), (6, wkt(wkt1(8767)))]
    paths = [
        saved(hedge(records, FEET, FEET, NEW_YORK, form), folder, f"{form}.{ending}")
        for form, records in kinds
        for ending in ("las", "laz")
    ]
    assert {LasFile(path).count for path in paths} == {POINTS}
    return paths


@given(st.data())
def test_no_damaged_header_gives_a_traceback(whole_files, data):
    source = data.draw(st.sampled_from(whole_files))
    content = bytearray(source.read_bytes())
    (start,) = struct.unpack_from("<I", content, 96)
    changes = st.tuples(st.integers(0, start + 8), st.sampled_from([0, 1, 7, 127, 255]))
    for position, value in data.draw(st.lists(changes, min_size=1, max_size=4)):
        content[position] = value
    path = source.with_name("damaged.las")
    path.write_bytes(content)
    with pytest.MonkeyPatch.context() as patch, suppress(CallunaError):
        patch.setattr(clouds, "_MOST_CELLS", 100_000)
        assert np.isfinite(heights(path)["tallest_m"])
