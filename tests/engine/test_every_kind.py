"""Each kind of input, through every command that reads it: the clean result, or the cause."""

import functools

import kinds
import numpy as np
import pytest
from commands import COMMANDS, alike, readers
from kinds import NAMES, SAVINGS
from support import messages, read, read_features, write_features, write_raster

from engine import api
from engine.data.chip_files import list_chips
from engine.errors import CallunaError
from engine.geo.vectors.features import read_legend

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_frills")]

ONLY_THE_GRID = ("annotate", "import-labels", "height")
AS_CLEAN = object()


def all_but(names, cause):
    return {"*": cause} | dict.fromkeys(names, AS_CLEAN)


def in_their_stands(painted, count, left=0):
    """So many suggested pixels, each in the stand of its class."""
    stands = [
        (column + left) // 24 == NAMES.index(name)
        for name, pixels in painted.items()
        for _, column in pixels
    ]
    return stands == [True] * count


def fill_their_stands(outlines):
    spans = [
        (left - 24 * NAMES.index(name), right - left) for name, (left, _, right, _) in outlines
    ]
    return len(spans) == 9 and all(0 <= left < 2 and 20 < width <= 24 for left, width in spans)


def maps_the_stands(drawn):
    return np.mean(drawn == (kinds.STANDS + 1) * kinds.VALID) > 0.98


def colours_of(corners, size=(6, 6), blue=None):
    """What the pixel graphs of the chips at these corners hold, with white near the brightest."""
    chips = np.array([kinds.RGB[:, top:, left:][:, : size[0], : size[1]] for left, top in corners])
    colours = chips.transpose(0, 2, 3, 1) * (255 / chips.max())
    if blue is not None:
        colours[..., 2] = blue
    return lambda found: found == pytest.approx(colours.ravel(), abs=2)


# The small image starts at row 12 and column 10, and holds the right and left of two labels.
_CUT_LABELS = {
    name: [[row, left + column] for row in range(5) for column in range(4)]
    for name, left in zip(NAMES, (0, 22), strict=False)
}

_THIN = ["thin class"] * 3  # the site is narrower than the gap that validation wants

# Where a kind does not give the clean result: a message's words, another kind whose result it
# gives, or a test of the result. "*" stands for the other commands.
EXPECTED = {
    ("image", "a constant band"): {
        "train": lambda found: (
            (found[0], np.sum(found[1], 1).tolist()) == (tuple(NAMES), [108] * 3)
        ),
        "classify": maps_the_stands,
        "outline": fill_their_stands,
        "suggest": lambda found: in_their_stands(found, 3 * 4),
        "graphs": colours_of(kinds.CORNERS, blue=0),
    },
    ("image", "one band at nodata"): {"*": ("a constant band",)},
    ("image", "a dead band"): {
        "*": ("a constant band",),
        "suggest": lambda found: in_their_stands(found, 3 * 4),  # the trunk sees another blue
        "graphs": colours_of(kinds.CORNERS, blue=0.4 * 255),
    },
    ("image", "smaller than a window"): {
        "train": lambda found: found == (tuple(NAMES[:2]), None),  # one label of each is on it
        "classify": lambda found: found == [[1] * 14 + [2] * 12] * 5,
        "import-labels": lambda found: found == _CUT_LABELS,
        "save-job": lambda found: found == _CUT_LABELS,
        "outline": lambda found: found == [(NAMES[0], [0, 0, 14, 5]), (NAMES[1], [14, 0, 26, 5])],
        "check-labels": lambda found: found == [["off the image"] * 7 + ["thin class"] * 2],
        "suggest": lambda found: in_their_stands(found, 3, left=10),
        "chips": lambda found: found == [[NAMES[0], "2", "2"], [NAMES[1], "2", "24"]],
        "graphs": colours_of([(10, 12), (31, 12)], size=(5, 5)),
        "height": lambda found: found == [[0] * 26] * 5,
    },
    ("image", "all nodata"): all_but(ONLY_THE_GRID, "has (no )?data|no valid pixel")
    | {"check-labels": lambda found: found == [["off the image"] * 9]},
    ("image", "cut off"): all_but(ONLY_THE_GRID, "given cut.tif.*cut off"),
    ("image", "too many bands"): all_but(ONLY_THE_GRID, "limit is 1,000"),
    ("map", "no CRS"): all_but(["assess"], "has no CRS"),
    ("map", "all nodata"): {"*": "no mapped cell|lies on mapped ground"},
    ("map", "cut off"): {"*": "given cut.tif.*cut off"},
    ("labels", "multipart, holed, self-crossing"): {
        "check-labels": lambda found: found == [["invalid", *_THIN]],
        # These draw points in the shapes, which a hole moves.
        "suggest": lambda found: in_their_stands(found, 3 * 4),
        "outline": lambda found: [name for name, _ in found] == kinds.CLASSES,
    },
    ("labels", "empty geometry"): {"check-labels": lambda found: found == [["empty"] * 2 + _THIN]},
    ("labels", "empty class"): {"check-labels": lambda found: found == [["empty"] * 2 + _THIN]},
    ("labels", "case and spaces"): {
        "check-labels": lambda found: found == [["spelling"] * 2 + _THIN]
    },
    ("labels", "codes as reals"): {
        "*": lambda found: "'2130'" in str(found) and "2130.0" not in str(found),
        "assess": "No class of .*'2130'.* is in the legend",
        **dict.fromkeys(["check-labels", "graphs", "cover"], AS_CLEAN),
    },
    ("labels", "one class"): {
        "*": lambda found: found and "Klitrose" not in str(found),
        **dict.fromkeys(["train", "suggest", "save-job"], "only the class 'Græs'"),
    },
    ("labels", "two layers with the field"): {"*": "several layers: '2024', '2025'"},
    ("labels", "cut off"): {"*": "given.shp is cut off"},
    ("labels", "no overlap"): {
        "*": "Check .*the CRS",
        "check-labels": lambda found: found == [["off the image"] * 9],
    },
    ("labels", "no features"): {
        "*": "no label with both|No (feature|point|unit)",
        "check-labels": lambda found: found == [["empty"]],
    },
    ("labels", "too many classes"): {
        "*": "given.gpkg has 251 classes",
        "cover": lambda found: found == [(NAMES[n % 60 // 24], 1) for n in range(251)],
    },
    ("labels", "a code too high"): {"*": "class code 70000", "cover": AS_CLEAN},
    ("points", "a row without a place"): {"check-labels": lambda found: "empty" in found[0]},
    ("points", "thousands separators"): {"*": "line 11: .* not a plain number"},
}
CASES = [
    (role, kind, name)
    for role, writers in [
        ("image", kinds.IMAGES),
        ("map", kinds.MAPS),
        ("labels", kinds.LAYERS),
        ("points", kinds.POINT_FILES),
    ]
    for kind in list(writers)[1:]
    for name in readers("labels" if role == "points" else role)
]


@pytest.fixture(scope="module")
def outcome(site, tmp_path_factory):
    @functools.cache
    def saved(role, kind):
        return kinds.saved(site, role, kind, tmp_path_factory.mktemp("given"))

    @functools.cache
    def outcome(role, kind, name):
        folder = tmp_path_factory.mktemp("made")
        try:
            return COMMANDS[name].run(saved(role, kind), folder)
        except CallunaError:
            assert not list(folder.iterdir())
            raise

    return outcome


@pytest.mark.parametrize(("role", "kind", "name"), CASES)
def test_the_clean_result_or_the_cause(role, kind, name, outcome):
    exceptions = EXPECTED.get((role, kind), {})
    expected = exceptions.get(name, exceptions.get("*", AS_CLEAN))
    if isinstance(expected, str):
        with pytest.raises(CallunaError, match=expected):
            outcome(role, kind, name)
    elif callable(expected):
        assert expected(outcome(role, kind, name))
    else:
        (twin,) = ("clean",) if expected is AS_CLEAN else expected
        assert outcome(role, kind, name) == alike(name, outcome(role, twin, name))


def test_the_clean_results_are_right(site, outcome):
    cell = kinds.SIDE // len(drawn := outcome("image", "clean", "classify"))
    assert np.mean(drawn == ((kinds.STANDS + 1) * kinds.VALID)[::cell, ::cell]) > 0.9
    for name in ("import-labels", "save-job"):
        painted = outcome("image", "clean", name)
        assert [len(painted[known]) for known in NAMES] == [108] * 3
    assert "108" in outcome("map", "clean", "assess")
    assert outcome("map", "clean", "cover") == [(name, 36) for name in kinds.CLASSES]
    assert outcome("map", "clean", "patches") == [["Klitrose"], [24 * 64]]
    assert outcome("image", "clean", "height")[30][50:55] == [5, 5, 5, 5, 0]


@pytest.mark.parametrize("kind", ["nodata 255", "undeclared -9999", "masked", "reals with NaN"])
def test_a_raster_as_labels(kind, site, tmp_path):
    result = api.assess(map=site["map"], reference=kinds.MAPS[kind](tmp_path))
    assert result["confusion"] == (np.eye(3) * 24 * 64).tolist()


@pytest.mark.parametrize("kind", ["another CRS", "no CRS", "KML", "empty geometry"])
def test_a_layer_as_a_mask(kind, site, outcome, tmp_path):
    out, mask = tmp_path / "map.tif", kinds.LAYERS[kind](tmp_path)
    api.classify(model_file=site["model"], image=site["image"], mask=mask, out=out)
    cell = kinds.SIDE // len(outcome("image", "clean", "classify"))
    assert np.count_nonzero(read(out)) * cell**2 == 9 * 36


@pytest.mark.parametrize("saving", SAVINGS.values(), ids=SAVINGS)
def test_legends_renamings_and_groups(saving, site, tmp_path):
    def table(name, header, rows):
        (tmp_path / name).write_bytes(saving("\n".join([header, *map(",".join, rows), ""])))
        return tmp_path / name

    out, image = tmp_path / "l.gpkg", site["image"]
    legend = table("legend.csv", "class,colour", [("Sø", "#0000ff"), ("Rød svingel", "ff0000")])
    rename = table("rename.csv", "from,to", zip(NAMES, ["Rød svingel", "Sø", ""], strict=True))
    api.annotate(image=image, legend=legend, out=out)
    api.import_labels(image=image, labels=site["labels"], rename=rename, out=out)
    assert [entry[::3] for entry in read_legend(out)] == [
        ("Sø", "#0000ff"),
        ("Rød svingel", "#ff0000"),
    ]
    assert read_features(out)[1]["class"].tolist() == ["Rød svingel"] * 3 + ["Sø"] * 3
    api.chips(image=image, labels=out, size=6, out=tmp_path / "chips")
    paths = [chip.relative_to(tmp_path).as_posix() for chip in sorted(tmp_path.glob("chips/*/*"))]
    groups = table("groups.csv", "path,group", zip(paths, "ææøøåå", strict=True))
    api.graphs(chips=tmp_path / "chips", groups=groups, graph="grid", out=tmp_path / "set")
    assert list_chips(tmp_path / "set", None).groups.tolist() == [1, 1, 2, 2, 0, 0]


def test_a_table_without_rows_is_refused(site, tmp_path):
    (tmp_path / "legend.csv").write_text("class;colour\n;\n")
    with pytest.raises(CallunaError, match="no rows below its header"):
        api.annotate(image=site["image"], legend=tmp_path / "legend.csv", out=tmp_path / "l.gpkg")


def test_ground_that_two_classes_claim_is_reported(site, tmp_path):
    shapes, names = [*kinds.SHAPES, kinds.SHAPES[0]], [*kinds.CLASSES, NAMES[1]]
    labels = write_features(tmp_path / "l.gpkg", shapes, {"class": names})
    with messages() as heard:
        assert api.assess(map=site["map"], reference=labels)["confusion"][0] == [72, 0, 0]
    assert "different classes overlap" in heard[0]


def test_a_stated_crs_picks_x_and_y_from_a_table_that_has_degrees_too(site, tmp_path):
    (tmp_path / "p.csv").write_text("lon,lat,x,y,class\n9,57,500011.5,6329984.5,Græs", "utf-8")
    result = api.assess(map=site["map"], reference=tmp_path / "p.csv", labels_crs=kinds.UTM)
    assert result["confusion"][0] == [1, 0, 0]


@pytest.mark.filterwarnings("ignore:Normalized/laundered")
def test_check_points_keep_their_design_in_any_format(site, tmp_path):
    api.sample(map=site["map"], per_class=5, precision=0.3, out=tmp_path / "s.gpkg")
    points, fields = read_features(tmp_path / "s.gpkg")
    fields["class"] = np.where(fields["point"] % 4, fields["stratum"], NAMES[0])
    expected = api.assess(
        map=site["map"], reference=write_features(tmp_path / "a.gpkg", points, fields)
    )
    columns = {"X": [p.x for p in points], "Y": [p.y for p in points]} | fields
    rows = [map(str.upper, columns), *zip(*columns.values(), strict=True)]
    text = "\n".join(";".join(map(str, row)) for row in rows).replace(".", ",")
    (tmp_path / "a.csv").write_text(text, "cp1252")
    for reference in (write_features(tmp_path / "a.shp", points, fields), tmp_path / "a.csv"):
        assert api.assess(map=site["map"], reference=reference)["areas"] == expected["areas"]
    del fields["radius_m"]
    with pytest.raises(CallunaError, match="lost their field 'radius_m'"):
        api.assess(map=site["map"], reference=write_features(tmp_path / "b.gpkg", points, fields))


def test_chips_keep_the_images_data_type_and_bad_bands(site, tmp_path):
    values = kinds.RGB.astype(np.uint16) * 257
    image = write_raster(tmp_path / "a.tif", values, tags={"bbl": "0"})
    api.chips(image=image, labels=site["labels"], size=6, out=tmp_path / "chips")
    api.train(chips=tmp_path / "chips", epochs=1, out=tmp_path / "m.calluna")
    sensor = api.info(model_file=tmp_path / "m.calluna")["sensor"]
    assert (sensor["data_type"], sensor["bad_bands"]) == ("uint16", (0,))
