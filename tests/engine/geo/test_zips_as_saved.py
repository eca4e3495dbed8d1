"""A zipped layer reads as the unzipped one does, or the message names the cause."""

import zipfile

import numpy as np
import pytest
import shapely
from support import UTM, messages, metres, write_features, write_raster

from engine import api
from engine.errors import CallunaError
from engine.geo.labels.files import read_drawn
from engine.geo.vectors import archives
from engine.geo.vectors.features import read_features

SHAPES = [metres(2, 2, 10, 12), metres(20, 5, 30, 10)]
NAMES = ["Græs", "Revling på klit"]


def shapefile(folder, fields=None, encoding="UTF-8"):
    """Its files by ending, without the .cpg."""
    path = write_features(folder / "a.shp", SHAPES, fields or {"class": NAMES}, encoding=encoding)
    return {end: path.with_suffix(end).read_bytes() for end in (".shp", ".shx", ".dbf", ".prj")}


def under(stem, parts):
    return {stem + ending: content for ending, content in parts.items()}


def zipped(folder, members, name="plots.zip"):
    with zipfile.ZipFile(folder / name, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    return folder / name


def assert_plots(path, field="class", **options):
    drawn = read_drawn(path, field, **options)
    assert drawn.names.tolist() == NAMES
    assert shapely.equals(drawn.shapes, SHAPES).all()
    return drawn


ZIPPINGS = {
    "flat": lambda parts: under("plots", parts),
    "in folders": lambda parts: {"readme.txt": b"", **under("2024/field.work/plots", parts)},
    "with backslashes": lambda parts: under("field\\plots", parts),
    "pointing outwards": lambda parts: under("../../plots", parts),
    "by macOS": lambda parts: {
        **under("__MACOSX/f/._plots", dict.fromkeys(parts, b"\0\5\26\7")),
        **under("f/._plots", dict.fromkeys(parts, b"\0\5\26\7")),
        **under("f/plots", parts),
    },
    "upper case": lambda parts: {k.upper(): v for k, v in under("plots", parts).items()},
    "mixed case": lambda parts: {
        k.replace("plots.dbf", "Plots.DBF"): v for k, v in under("plots", parts).items()
    },
    "Danish names": lambda parts: under("målt/prøveflader", parts),
}


@pytest.mark.parametrize("kind", ZIPPINGS)
def test_as_people_zip_them(kind, tmp_path):
    path = zipped(tmp_path, ZIPPINGS[kind](shapefile(tmp_path)), "Plots.ZIP")
    assert assert_plots(path).crs == UTM


@pytest.mark.parametrize("code_page", [0, 0x57])
@pytest.mark.parametrize("encoding", ["UTF-8", "CP1252"])
def test_an_encoding_that_is_not_stated(encoding, code_page, tmp_path):
    for fields in ({"class": NAMES}, {"dække": ["a", "b"]}):
        parts = shapefile(tmp_path, fields, encoding)
        parts[".dbf"] = parts[".dbf"][:29] + bytes([code_page]) + parts[".dbf"][30:]
        found = read_features(zipped(tmp_path, under("plots", parts))).fields
        assert {name: values.tolist() for name, values in found.items()} == fields


def test_a_stated_encoding(tmp_path):
    parts = {**shapefile(tmp_path, encoding="CP850"), ".CPG": b"850"}
    assert_plots(zipped(tmp_path, under("plots", parts)))


@pytest.mark.parametrize("encoding", ["utf-8", "cp850"])
def test_names_whose_encoding_is_not_marked(encoding, tmp_path):
    name = "prøve".encode(encoding)
    stand_in = "x" * len(name)
    parts = shapefile(tmp_path)
    path = zipped(tmp_path, {**under(stand_in, parts), **under("other", parts)})
    path.write_bytes(path.read_bytes().replace(stand_in.encode(), name))
    assert_plots(path, layer="prøve")


def test_several_shapefiles(tmp_path):
    plots, units = shapefile(tmp_path), shapefile(tmp_path, {"unit": NAMES[::-1]})
    members = {**under("units", units), **under("2024/plots", plots)}
    with messages() as heard:
        assert_plots(zipped(tmp_path, members))
    assert "the layer 'plots'" in heard[0]
    members |= under("2025/plots", shapefile(tmp_path, {"class": NAMES[::-1]}))
    path = zipped(tmp_path, members)
    with pytest.raises(CallunaError, match=r"layers: '2024/plots\.shp', '2025/plots\.shp'"):
        assert_plots(path)
    assert_plots(path, layer="2024/plots.shp")
    del members["2025/plots.dbf"]
    with pytest.raises(CallunaError, match="several layers"):
        assert_plots(zipped(tmp_path, members))


@pytest.mark.parametrize("is_zipped", [False, True])
@pytest.mark.parametrize(
    ("ending", "size", "cause"),
    [
        (".shx", None, "has no .shx file beside it"),
        (".dbf", None, "has no .dbf file beside it"),
        (".shp", -20, "cut off: its .shp file"),
        (".shx", -8, "cut off: its .shx file"),
        (".dbf", -20, "cut off: its .dbf file"),
        (".dbf", 0, "cut off: its .dbf file"),
    ],
)
def test_a_missing_or_cut_off_part(ending, size, cause, is_zipped, tmp_path):
    parts = shapefile(tmp_path)
    content = parts.pop(ending)
    members = under("plots", parts if size is None else {**parts, ending: content[:size]})
    for name, content in members.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(CallunaError, match=rf"plots\.shp.* {cause}"):
        assert_plots(zipped(tmp_path, members) if is_zipped else tmp_path / "plots.shp")


def test_parts_that_can_be_done_without(tmp_path):
    parts = shapefile(tmp_path)
    del parts[".prj"]
    assert assert_plots(zipped(tmp_path, under("plots", parts))).crs is None
    del parts[".dbf"]
    mask = read_features(zipped(tmp_path, under("plots", parts)))
    assert shapely.equals(mask.shapes, SHAPES).all()


def test_faulty_zips(tmp_path, monkeypatch):
    parts = shapefile(tmp_path)
    path = zipped(tmp_path, under("plots", parts))
    whole = path.read_bytes()
    for content in (whole[:-200], whole[:60] + bytes(20) + whole[80:], b""):
        path.write_bytes(content)
        with pytest.raises(CallunaError, match=r"Cannot unpack .*plots\.zip"):
            assert_plots(path)
    with pytest.raises(CallunaError, match=r"no vector layer; its files are 'inner\.zip'"):
        assert_plots(zipped(tmp_path, {"inner.zip": whole}))
    with pytest.raises(CallunaError, match=r"has no \.shp file"):
        assert_plots(zipped(tmp_path, {"a.shx": parts[".shx"], "a.dbf": parts[".dbf"]}))
    with pytest.raises(CallunaError, match=r"Cannot read .*plots\.zip.*'field/a\.gpkg'"):
        assert_plots(zipped(tmp_path, {"field/a.gpkg": b"nothing"}))
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 500)
    with pytest.raises(CallunaError, match="GB of layers"):
        assert_plots(zipped(tmp_path, under("plots", parts)))


def test_a_zipped_label_layer_keeps_its_colours(tmp_path):
    image = write_raster(tmp_path / "image.tif", np.ones((40, 40), np.uint8))
    (tmp_path / "legend.csv").write_text("class,colour\nGræs,#123456\n", "utf-8")
    layer = tmp_path / "labels.gpkg"
    api.annotate(image=image, legend=tmp_path / "legend.csv", out=layer)
    drawn = write_features(tmp_path / "drawn.gpkg", SHAPES, {"class": NAMES})
    api.import_labels(image=image, labels=drawn, out=layer)
    path = zipped(tmp_path, {"field/labels.gpkg": layer.read_bytes()})
    assert ("Græs", "#123456") in [(one.name, one.colour) for one in assert_plots(path).legend]


def test_other_formats_are_left_to_gdal(tmp_path):
    write_features(tmp_path / "a.tab", SHAPES, {"class": ["a", "b"]}, driver="MapInfo File")
    path = zipped(tmp_path, {file.name: file.read_bytes() for file in tmp_path.glob("a.*")})
    assert read_drawn(path, "class").names.tolist() == ["a", "b"]
