"""Legends and unclassified codes as other tools write them, in maps, references and labels."""

import shutil
import zipfile

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import rasterio.shutil
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from support import messages, metres, read_features, write_features, write_map, write_raster

from engine import api
from engine.errors import CallunaError
from engine.geo.datasets import read_grid
from engine.geo.grid import Box
from engine.geo.labels import rasters as label_rasters
from engine.geo.labels.files import read_drawn
from engine.geo.maps.files import Band, ClassMap, write_band

pytestmark = pytest.mark.usefixtures("no_frills")

NAMES = {1: "rose", 2: "Græs", 3: "heather"}
COLOURS = ("#0a0000", "#140000", "#1e0000")
STRIPES = np.tile(np.arange(4, dtype=np.uint8).repeat(3), (5, 1))  # 15 m2 each of 0 to 3


def codes_of(labels):
    return {entry.name: entry.code for entry in read_drawn(labels, None).legend}


def style(path, labels, exact=False):
    tag = "item" if exact else "paletteEntry"
    items = "".join(
        f'<{tag} value="{code}" label="{label}" color="#{10 * code % 256:02x}0000"/>'
        for code, label in labels.items()
    )
    kind, body = "paletted", f"<colorPalette>{items}</colorPalette>"
    if exact:
        shader = f'<colorrampshader colorRampType="EXACT">{items}</colorrampshader>'
        kind, body = "singlebandpseudocolor", f"<rastershader>{shader}</rastershader>"
    path.write_text(
        "<!DOCTYPE qgis PUBLIC 'http://mrcc.com/qgis.dtd' 'SYSTEM'>\n"
        f'<qgis><pipe><rasterrenderer type="{kind}">{body}</rasterrenderer></pipe></qgis>',
        "utf-8",
    )


def table_xml(marked=True):
    """ERDAS's has a row for each code from 0; another's has a column of codes, in any order."""
    columns = [("Class_Names", 2, 2), ("Red", 0, 6), ("Green", 0, 7), ("Blue", 0, 8)]
    rows = [(name, 10 * code, 0, 0) for code, name in ({0: "Unclassified"} | NAMES).items()]
    if not marked:
        columns = [("Value", 0, 0), ("Note", 2, 0), ("Label", 2, 0), *[(c, 0, 0) for c in "RGB"]]
        rows = [(code, "x", NAMES[code], 10 * code, 0, 0) for code in (3, 1, 2)]
    definitions = "".join(
        f"<FieldDefn><Name>{name}</Name><Type>{kind}</Type><Usage>{usage}</Usage></FieldDefn>"
        for name, kind, usage in columns
    )
    cells = "".join(
        f'<Row index="{at}">{"".join(f"<F>{cell}</F>" for cell in row)}</Row>'
        for at, row in enumerate(rows)
    )
    return f"<GDALRasterAttributeTable>{definitions}{cells}</GDALRasterAttributeTable>"


def aux(path, body):
    text = f'<PAMDataset><PAMRasterBand band="1">{body}</PAMRasterBand></PAMDataset>'
    path.with_name(f"{path.name}.aux.xml").write_text(text, "utf-8")


def categories(path):
    names = "".join(f"<Category>{name}</Category>" for name in ["", *NAMES.values()])
    levels = "".join(f'<Entry c1="{10 * code}" c2="0" c3="0" c4="255"/>' for code in range(4))
    aux(path, f"<CategoryNames>{names}</CategoryNames><ColorTable>{levels}</ColorTable>")


_CLASS_FIELDS = (
    "; class names = {a, b}\nClass Names = {\n Unclassified, rose,\n Græs , heather}\n"
    "class lookup = {0, 0, 0, 10, 0, 0,\n 20, 0, 0, 30, 0, 0}\n"
)


def envi(path):
    data = write_raster(path.with_suffix(".dat"), STRIPES, driver="ENVI")
    with data.with_suffix(".hdr").open("a", encoding="cp1252") as header:
        header.write(_CLASS_FIELDS)
    return data


def header(path, lines=5):
    text = f"ENVI\nsamples = 12\nlines = {lines}\nfile type = TIFF\n{_CLASS_FIELDS}"
    path.with_suffix(".hdr").write_text(text, "utf-8", newline="\r\n")


def erdas(path):
    aux(path, table_xml())
    rasterio.shutil.copy(path, image := path.with_name("erdas.img"), driver="HFA")
    image.with_name("erdas.img.aux.xml").unlink(missing_ok=True)
    return image


def arcgis(path, stated_encoding=True):
    codes = np.array(list(NAMES))
    columns = [codes, codes + 10, np.array(list(NAMES.values()), object), codes * 10 / 255]
    pyogrio.raw.write(
        f"{path}.vat.dbf",
        None,
        [*columns, codes * 0.0, codes * 0.0],
        ["Value", "Classvalue", "Class_name", "Red", "Green", "Blue"],
        driver="ESRI Shapefile",
        encoding="UTF-8",
    )
    if not stated_encoding:
        path.with_name(f"{path.name}.vat.cpg").unlink()


def table_in_tiff(path):
    item = f'<Item name="DEFAULT_RASTER_ATTRIBUTE_TABLE" sample="0" role="rat">{table_xml()}</Item>'
    with rasterio.open(path, "r+") as dataset:
        dataset.update_tags(1, any="tag")
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages.first.tags[42112].overwrite(f"<GDALMetadata>{item}</GDALMetadata>".encode())


def zipped(path):
    style(path.with_suffix(".qml"), NAMES)
    with zipfile.ZipFile(archive := path.with_suffix(".zip"), "w") as file:
        for member in (path, path.with_suffix(".qml")):
            file.write(member, f"maps/{member.name}")
            member.unlink()
    return link(archive, f"/vsizip/{archive}/maps/{path.name}")


def link(path, name=None):
    path.with_name("layer0.gdal").write_text(name or f"vrt://{path}?a_srs=EPSG:32632", "utf-8")
    return path.with_name("layer0.gdal")


_SCP = {-1000: "Class Overlap", 0: "0 - Unclassified"} | {c: f"{c} - {n}" for c, n in NAMES.items()}
LEGENDS = {
    "style": lambda path: style(path.with_suffix(".qml"), NAMES),
    "style after the whole name": lambda path: style(path.with_suffix(".tif.qml"), NAMES),
    "exact pseudocolour": lambda path: style(path.with_suffix(".qml"), NAMES, exact=True),
    "SCP": lambda path: style(path.with_suffix(".qml"), _SCP),
    "ENVI": envi,
    "header beside a TIFF": header,
    "category names": categories,
    "table in .aux.xml": lambda path: aux(path, table_xml(marked=False)),
    "table in .img": erdas,
    "table in the TIFF": table_in_tiff,
    ".vat.dbf": arcgis,
    ".vat.dbf without a .cpg": lambda path: arcgis(path, stated_encoding=False),
    "zipped": zipped,
}


@pytest.fixture
def plain(tmp_path):
    return write_raster(tmp_path / "map.tif", STRIPES)


def areas(path, **options):
    unit = api.cover(map=path, out=path.with_name("cover.gpkg"), **options)["units"][0]
    return {key[:-3]: area for key, area in unit.items() if key.endswith("_m2") and area != 60}


@pytest.mark.parametrize("linked", [False, True], ids=["file", "link"])
@pytest.mark.parametrize("kind", LEGENDS)
def test_names_and_colours_as_map_labels_and_reference(kind, linked, plain, tmp_path):
    path = LEGENDS[kind](plain) or plain
    if linked and path.suffix != ".gdal":
        path = link(path)
    with messages() as heard, ClassMap(path) as mapped:
        assert mapped.names == NAMES
        assert mapped.legend.colours == COLOURS
        assert np.array_equal(mapped.read(mapped.grid.box), STRIPES.astype(int) - 1)
    assert "class names" in heard[0]
    assert sorted(read_drawn(path, None).names) == sorted(NAMES.values())
    renumbered = write_map(tmp_path / "own.tif", (4 - STRIPES) % 4, list(NAMES.values())[::-1])
    assert api.assess(map=renumbered, reference=path)["confusion"] == (15 * np.eye(3)).tolist()


def test_the_order_of_precedence(tmp_path):
    path = write_raster(tmp_path / "map.tif", STRIPES, tags={"CLASS_1": "tagged"})
    style(path.with_suffix(".qml"), {1: "styled", 2: "styled", 3: "3.0"})
    aux(path, table_xml())
    assert areas(path) == {"tagged": 15, "styled": 15, "heather": 15, "unobserved": 15}


def test_side_files_of_something_else_are_not_a_legend(plain):
    header(plain, lines=6)
    plain.with_suffix(".qml").write_text('<qgis><renderer-v2 type="singleSymbol"/></qgis>')
    assert areas(plain) == {"0": 15, "1": 15, "2": 15, "3": 15, "unobserved": 0}


@pytest.mark.parametrize("text", ["<qgis><pipe>", '<!DOCTYPE q [<!ENTITY a "b">]><qgis>&a;</qgis>'])
def test_a_damaged_style_is_refused_only_where_it_is_needed(text, plain):
    plain.with_suffix(".qml").write_text(text)
    with pytest.raises(CallunaError, match=r"Cannot read class names from .*map\.qml"):
        ClassMap(plain)
    assert areas(write_map(plain, STRIPES, NAMES.values()))["rose"] == 15


@pytest.mark.parametrize(
    ("codes", "nodata", "labels", "classes"),
    [
        ((0, 1, 2, 3), None, {}, ["0", "1", "2", "3"]),
        ((0, 1, 2, 3), None, {1: 1, 2: 2, 3: 3}, ["1", "2", "3"]),
        ((0, 1, 2, 2), None, {0: "water", 1: "a", 2: "b"}, ["water", "a", "b"]),
        ((0, 1, 2, 2), None, {0: "Background", 1: "a", 2: "No_Data"}, ["Background", "a"]),
        ((-1000, 0, 1, 2), -32768, {}, ["1", "2"]),
        ((-1, -9999, 1, 255), None, {}, ["1"]),
        ((-1, 1, 1, 1), None, {-1: "loss", 1: "gain"}, ["loss", "gain"]),
        ((255, 1, 2, 0), 0, {1: "a", 2: "b"}, ["a", "b"]),
        ((255, 1, 2, 0), 0, {}, ["1", "2", "255"]),
        ((255, 1, 1, 1), None, {1: "a", 255: "b"}, ["a", "b"]),
        ((0, 255, 255, 255), None, {}, ["0", "255"]),
        ((85, 170, 255, 255), None, {}, ["85", "170", "255"]),
        ((1, 2, 2, 2), None, {1: "2"}, ["2", "code 2"]),
        ((1, 2, 2, 2), None, {1: "1 - 5 m", 2: "5 - 9 m"}, ["1 - 5 m", "5 - 9 m"]),
    ],
)
def test_which_codes_are_classes(codes, nodata, labels, classes, tmp_path):
    path = write_raster(tmp_path / "map.tif", np.int16(codes)[STRIPES], nodata=nodata)
    style(path.with_suffix(".qml"), labels)
    with ClassMap(path) as mapped:
        assert list(mapped.legend.names) == classes


def test_transparent_ground_is_unobserved(plain):
    bands = np.stack([STRIPES, (STRIPES > 1) * np.uint8(255)])
    clipped = write_raster(plain.with_name("clipped.tif"), bands, alpha="yes")
    assert areas(clipped) == {"2": 15, "3": 15, "unobserved": 30}


def test_a_code_that_the_legend_lacks_is_a_class_everywhere(tmp_path):
    path = write_map(tmp_path / "map.tif", STRIPES, ["rose", "grass"])
    assert areas(path) == {"rose": 15, "grass": 15, "3": 15, "unobserved": 15}
    assert api.patches(map=path, classes="3", out=tmp_path / "p.gpkg")["area_m2"] == 15
    drawn = api.sample(map=path, out=tmp_path / "s.gpkg")
    assert [stratum["area_m2"] for stratum in drawn["strata"]] == [15, 15, 15]
    assert "lacks '3'" in drawn["notes"][0]
    reference = write_features(tmp_path / "r.gpkg", [metres(6, 0, 12, 5)], {"class": ["grass"]})
    assert api.assess(map=path, reference=reference)["overall_accuracy"] == 0.5


def test_codes_that_share_a_name_are_one_class(tmp_path):
    path = write_map(tmp_path / "map.tif", STRIPES, ["rose", "grass", "Grass "])
    assert areas(path) == {"rose": 15, "grass": 30, "unobserved": 15}
    api.patches(map=path, classes="3", out=tmp_path / "p.gpkg")
    assert read_features(tmp_path / "p.gpkg")[1]["area_m2"].tolist() == [30]
    assert codes_of(path) == {"rose": 1, "grass": 2}
    bare = write_raster(tmp_path / "bare.tif", STRIPES, nodata=0)
    for one, other in [(path, bare), (bare, path)]:
        assert api.assess(map=one, reference=other)["overall_accuracy"] == 1


def test_a_models_own_class_may_be_called_unclassified(tmp_path):
    path = write_map(tmp_path / "map.tif", STRIPES, ["rose", "grass", "unclassified"])
    assert areas(path)["unobserved"] == 30
    with rasterio.open(path, "r+") as dataset:
        dataset.update_tags(CALLUNA_CELL_PIXELS="1")
    assert areas(path)["unclassified"] == 15


def test_the_user_overrules_what_is_unclassified(plain, tmp_path):
    style(plain.with_suffix(".qml"), NAMES)
    assert areas(plain, unclassified="none")["0"] == 15
    assert areas(plain, unclassified="0, ROSE") == {"Græs": 15, "heather": 15, "unobserved": 30}
    drawn = api.sample(map=plain, unclassified=["0", "1"], out=tmp_path / "s.gpkg")
    assert [stratum["name"] for stratum in drawn["strata"]] == ["Græs", "heather"]
    work = api.patches(map=plain, classes="0", unclassified="none", out=tmp_path / "p.gpkg")
    assert work["area_m2"] == 15
    with pytest.raises(CallunaError, match="no class 'rosa' to leave out"):
        areas(plain, unclassified="rosa")


@given(
    codes=st.lists(st.sampled_from([-9999, -1000, -1, 0, 1, 2, 7, 255, 300]), min_size=1),
    named=st.dictionaries(st.integers(0, 7), st.sampled_from(["a", "A", "b", "2", "No data"])),
    dtype=st.sampled_from(["int16", "int32", "float32"]),
)
def test_no_code_vanishes_without_a_word(codes, named, dtype, tmp_path_factory):
    values = np.array([[*codes, 9]], dtype)
    tags = {f"CLASS_{code}": name for code, name in named.items()}
    path = write_raster(tmp_path_factory.mktemp("any") / "map.tif", values, tags=tags)
    with ClassMap(path) as mapped:
        for code, index in zip(codes, mapped.read(mapped.grid.box)[0], strict=False):
            if index < 0:
                assert code == -9999 or any(f" {code} (" in note for note in mapped.notes)
            else:
                name = mapped.legend.names[index].lower().removeprefix("code ")
                assert name == named.get(code, str(code)).lower()


def test_zero_in_training_labels_is_a_class_only_by_name(plain):
    style(plain.with_suffix(".qml"), {code: code for code in range(4)})
    assert list(codes_of(plain)) == ["1", "2", "3"]
    style(plain.with_suffix(".qml"), {0: "water"} | NAMES)
    assert codes_of(plain)["water"] == 0


def test_a_copy_of_labels_needs_no_side_file(plain, tmp_path):
    style(plain.with_suffix(".qml"), {0: "water", 1: "rose", 2: "rose", 3: "Unclassified"})
    (tmp_path / "job").mkdir()
    label_rasters.copy_with_legend(link(plain), tmp_path / "job" / "labels.tif")
    assert [file.name for file in (tmp_path / "job").iterdir()] == ["labels.tif"]
    copy, original = read_drawn(tmp_path / "job" / "labels.tif", None), read_drawn(plain, None)
    assert [(entry.name, entry.code) for entry in copy.legend] == [("water", 0), ("rose", 1)]
    assert copy.legend == original.legend
    assert copy.shapes.tolist() == original.shapes.tolist()


def test_a_link_in_a_moved_job_finds_the_style(plain, tmp_path):
    style(plain.with_suffix(".qml"), NAMES)
    link(plain)
    job = shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}-job"))
    plain.unlink()
    plain.with_suffix(".qml").unlink()
    assert list(codes_of(job / "layer0.gdal")) == list(NAMES.values())


def test_speckled_labels_are_refused_before_they_are_traced(tmp_path, monkeypatch):
    chequered = np.indices((708, 708)).sum(axis=0).astype(np.uint8) % 2 + 1
    monkeypatch.delattr("rasterio.features.shapes")
    with pytest.raises(CallunaError, match="more than 500,000 separate patches"):
        read_drawn(write_raster(tmp_path / "labels.tif", chequered), None)


def test_a_band_keeps_its_unit(plain, tmp_path):
    grid, out = read_grid(plain), tmp_path / "height.tif"
    with write_band(out, Band("height", unit="m"), grid, grid.scaled(2, 2), {}) as write:
        write(Box(0, 0, 5, 12), STRIPES.astype(np.float32))
    with rasterio.open(out) as dataset:
        assert dataset.units == ("m",)
