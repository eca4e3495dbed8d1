"""Each way of saving labels gives the same labelled pixels, or a message that names the cause."""

import numpy as np
import pytest
import shapely
from rasterio.crs import CRS
from support import METRE_GRID, UTM, messages, metres, write_features, write_raster

from engine.errors import CallunaError
from engine.geo.grid import Grid, reproject
from engine.geo.labels.files import place, read_drawn
from engine.geo.vectors import features as vectors

GRID = Grid(CRS.from_user_input(UTM), METRE_GRID, 40, 40)
SHAPES = np.array([metres(2, 2, 10, 12), metres(20, 5, 30, 10), metres(5, 25, 9, 35)])
NAMES = ["Klitrose", "Revling på klit", "Klitrose"]
EXPECTED = np.full((40, 40), "", object)
EXPECTED[2:12, 2:10], EXPECTED[5:10, 20:30], EXPECTED[25:35, 5:9] = NAMES


def placed(path, field="class", **options):
    return place(read_drawn(path, field, **options), GRID, "image.tif")


def painted(path, **options):
    labels, legend = placed(path, **options)
    return np.array([*legend.names, ""], object)[labels.paint(GRID.box)]


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
@pytest.mark.parametrize(
    ("name", "crs"),
    [("a.gpkg", UTM), ("a.gpkg", "EPSG:4326"), ("a.gpkg", None), ("a.shp", "EPSG:3035"),
     ("a.shp", None),
     ("a.geojson", "EPSG:4326"), ("a.geojson", None), ("a.kml", "EPSG:4326")],
)  # fmt: skip
def test_formats_and_crss(name, crs, tmp_path):
    field = "Name" if name == "a.kml" else "CLASS"
    path = write_features(
        tmp_path / name,
        reproject(SHAPES, UTM, crs),
        {field: NAMES},
        crs,
        driver="KML" if name == "a.kml" else None,
    )
    assert np.array_equal(painted(path, field=field.lower()), EXPECTED)


def test_several_layers(tmp_path):
    path = write_features(tmp_path / "a.gpkg", SHAPES, {"unit": NAMES}, layer="units")
    write_features(path, SHAPES, {"class": NAMES}, layer="2024")
    assert np.array_equal(painted(path), EXPECTED)
    write_features(path, SHAPES[:1], {"class": NAMES[:1]}, layer="2025")
    with pytest.raises(CallunaError, match="several layers: '2024', '2025'"):
        painted(path)
    assert np.array_equal(painted(path, layer="2024"), EXPECTED)


def test_spellings_blanks_and_multipart_shapes(tmp_path):
    shapes = [
        shapely.MultiPolygon([SHAPES[0], metres(5, 25, 9, 30)]),
        SHAPES[1],
        metres(5, 30, 9, 35),
        None,
        shapely.Polygon(),
        SHAPES[1],
    ]
    names = ["Klitrose", " Revling  pa\u030a klit", "klitrose ", "Klitrose", "Klitrose", None]
    with messages() as heard:
        assert np.array_equal(
            painted(write_features(tmp_path / "a.gpkg", shapes, {"class": names})), EXPECTED
        )
    assert "3 features" in heard[0]


def test_holes_bow_ties_slivers_and_conflicts(tmp_path):
    holed = metres(0, 0, 10, 10).difference(metres(3, 3, 6, 6))
    bow_tie = shapely.Polygon(
        [METRE_GRID @ corner for corner in [(20, 0), (30, 10), (30, 0), (20, 10)]]
    )
    shapes = [holed, bow_tie, metres(8, 8, 14, 14), metres(30.1, 30.1, 30.3, 30.3)]
    found = painted(write_features(tmp_path / "a.gpkg", shapes, {"class": list("abcd")}))
    assert found[1, 1] + found[4, 4] + found[9, 9] + found[12, 12] == "ac"
    assert found[5, 21] == found[5, 28] == "b"
    assert np.argwhere(found == "d").tolist() == [[30, 30]]


@pytest.mark.parametrize(
    "values", [[2130, 4030, 0], [2130.0, 4030.0, 0.0], ["2130", "4030.0", "0"]]
)
def test_whole_numbers_keep_their_codes(values, tmp_path):
    legend = placed(write_features(tmp_path / "a.gpkg", SHAPES, {"class": values}))[1]
    assert (legend.codes, legend.names) == ((0, 2130, 4030), ("0", "2130", "4030"))
    assert (legend.dtype, legend.nodata) == ("uint16", 65_535)


def test_a_label_raster(tmp_path):
    codes = np.select([NAMES[0] == EXPECTED, NAMES[1] == EXPECTED], [7, 300]).astype(np.uint16)
    named = write_raster(
        tmp_path / "a.tif", codes, tags={"CLASS_7": NAMES[0], "CLASS_300": NAMES[1]}
    )
    assert np.array_equal(painted(named), EXPECTED)
    assert placed(write_raster(tmp_path / "b.tif", codes))[1].codes == (7, 300)
    with pytest.raises(CallunaError, match="measurements"):
        placed(write_raster(tmp_path / "c.tif", codes / np.float32(3)))


TABLE = "x,y,class\n500003.5,6329996.5,Klitrose\n500021.5,6329993.5,Revling på klit\n"
SEMICOLONS = TABLE.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    "content",
    [
        TABLE.encode(),
        TABLE.encode("utf-8-sig"),
        f"{TABLE}NA,NA,Klitrose\n#N/A,-,Klitrose\n".encode(),
        SEMICOLONS.replace("\n", "\r\n").encode("cp1252"),
        TABLE.replace(",", "\t").encode("utf-16"),
        ("Feltdata, juni;;\n;;\n" + SEMICOLONS.replace("\n", "\n;;\n")).encode(),
        TABLE.replace("x,y,class", " X , Y , Class ").encode(),
    ],
)
def test_points_as_spreadsheets_save_them(content, tmp_path):
    (tmp_path / "points.csv").write_bytes(content)
    found = painted(tmp_path / "points.csv")
    assert {tuple(at): found[tuple(at)] for at in np.argwhere(found != "").tolist()} == {
        (3, 3): NAMES[0],
        (6, 21): NAMES[1],
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SEMICOLONS.replace("6329996,5", "6.329.996,5"), "line 2: '6.329.996,5'"),
        (TABLE.replace("x,y", "a,b"), "no coordinates"),
        (TABLE.replace("3.5,", "3,5,"), "line 2: more values"),
        ("x,y,class\n9.01,57.12,a\n", "has no CRS"),
    ],
)
def test_ambiguous_tables_name_the_cause(text, cause, tmp_path):
    (tmp_path / "points.csv").write_text(text, encoding="utf-8")
    with pytest.raises(CallunaError, match=cause):
        painted(tmp_path / "points.csv")


@pytest.mark.parametrize(
    ("shapes", "fields", "cause"),
    [
        (SHAPES, {"art": NAMES}, "no field 'class'. Choose one of 'art'"),
        ([metres(900, 0, 910, 9)], {"class": ["a"]}, r"No label overlaps.* lies 8\d\d m away"),
        (SHAPES, {"class": [1, 2, 70_000]}, "outside 0 to 65,534"),
        ([SHAPES[0]] * 251, {"class": list(range(251))}, "limit is 250"),
        ([metres(0, 0, 30, 30), SHAPES[0]], {"class": ["a", "b"]}, "every label of 'b' lies under"),
    ],
)
def test_refused_with_the_cause(shapes, fields, cause, tmp_path):
    with pytest.raises(CallunaError, match=cause):
        placed(write_features(tmp_path / "a.gpkg", shapes, fields))


def test_too_many_features_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(vectors, "MAX_FEATURES", 2)
    with pytest.raises(CallunaError, match="3 features; the limit is 2"):
        placed(write_features(tmp_path / "a.gpkg", SHAPES, {"class": NAMES}))
