import csv
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from support import METRE_GRID, ROOT, metres, read, read_features, write_features, write_map

from engine import api
from engine.demo.field_work import write_visits
from engine.errors import CallunaError
from engine.evaluation.estimators import StratifiedSample
from engine.monitoring.design import share_budget

NAMES = ["heather", "grass", "rose"]
FINE_GRID = METRE_GRID @ Affine.scale(0.25)


def visited(points, path, truth):
    """The sample as it comes back from the field."""
    shapes, fields = read_features(points)
    x = shapely.get_x(shapes) - 500_000
    return write_features(
        path, shapes, {**fields, "class": [truth(at, metres) for at, metres in enumerate(x)]}
    )


def test_a_sample_is_stratified_sized_and_blind(stripes, tmp_path):
    result = api.sample(map=stripes, precision=0.05, out=tmp_path / "s.gpkg")
    shapes, fields = read_features(tmp_path / "s.gpkg")
    assert [stratum["points"] for stratum in result["strata"]] == [
        148,
        74,
        50,
    ]  # of 246 for 80% +- 5
    with rasterio.open(stripes) as drawn:
        assert [
            NAMES[code - 1] for (code,) in drawn.sample(shapely.get_coordinates(shapes))
        ] == fields["stratum"].tolist()
    assert set(fields["radius_m"]) == {3}
    assert "heather" not in (tmp_path / "s.gpx").read_text()
    with closing(sqlite3.connect(tmp_path / "s.gpkg")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (10300,)
        assert (
            'type="ValueMap"' in database.execute("SELECT styleQML FROM layer_styles").fetchone()[0]
        )
    with pytest.raises(CallunaError, match="less than the position error"):
        api.sample(map=stripes, radius=1, out=tmp_path / "s.gpkg")


def test_assessing_a_sample_corrects_the_areas(stripes, tmp_path):
    api.sample(map=stripes, precision=0.03, position_error=0, out=tmp_path / "s.gpkg")
    reference = visited(
        tmp_path / "s.gpkg",
        tmp_path / "v.gpkg",
        lambda at, x: None if at < 4 else NAMES[(x > 45) * 1 + (x > 90)],
    )
    result = api.assess(map=stripes, reference=reference, out=tmp_path / "a.html")
    heather = result["areas"][0]
    assert result["area_adjusted"]
    assert result["not_visited"] == 4
    assert heather["mapped_m2"] == 6000
    assert heather["interval_m2"][0] < 4500 < heather["interval_m2"][1] < 5000
    low, high = result["areas"][2]["interval_m2"]  # no error was seen, which proves no certainty
    assert 950 < low < 1000 < high < 1050
    assert result["overall_accuracy"] == pytest.approx(0.85, abs=0.03)
    assert "Class areas" in (tmp_path / "a.html").read_text("utf-8")
    with pytest.raises(CallunaError, match="left alone"):
        api.sample(map=stripes, out=reference)


def test_a_point_is_compared_over_its_plot_and_unmapped_ones_are_reported(tmp_path):
    codes = np.ones((100, 100))
    codes[::10, ::10] = 2  # specks that no 3 m plot is dominated by
    api.sample(map=write_map(tmp_path / "map.tif", codes, NAMES), out=tmp_path / "s.gpkg")
    reference = visited(tmp_path / "s.gpkg", tmp_path / "v.gpkg", lambda *_: "heather")
    codes[:, :25] = 0
    result = api.assess(map=write_map(tmp_path / "part.tif", codes, NAMES), reference=reference)
    assert result["overall_accuracy"] == 1
    assert 10 < result["unmapped"] < 40
    assert sum(area["estimated_m2"] for area in result["areas"]) == pytest.approx(7500)


def test_a_stratum_without_visits_supports_no_estimate(stripes, tmp_path):
    api.sample(map=stripes, out=tmp_path / "s.gpkg")
    reference = visited(
        tmp_path / "s.gpkg", tmp_path / "v.gpkg", lambda _, x: "grass" if x < 90 else None
    )
    with pytest.raises(CallunaError, match="strata: 'rose'"):
        api.assess(map=stripes, reference=reference)


def test_a_budget_is_met_exactly_and_its_precision_is_stated(stripes, tmp_path):
    result = api.sample(map=stripes, plots=40, out=tmp_path / "s.gpkg")
    counts = np.array([stratum["points"] for stratum in result["strata"]])
    assert counts.tolist() == [19, 13, 8]
    margin = 1.96 * np.sqrt((np.array([0.6, 0.3, 0.1]) ** 2 * 0.8 * 0.2 / counts).sum())
    assert result["precision"] == pytest.approx(margin)
    assert "about ±13 points" in result["summary"]
    for options, cause in [({"plots": 5}, "too few"), ({"plots": 9, "precision": 0.1}, "only one")]:
        with pytest.raises(CallunaError, match=cause):
            api.sample(map=stripes, **options, out=tmp_path / "s.gpkg")


@pytest.mark.parametrize(("side", "error", "points"), [(50, 3, 44), (200, 3, 100), (50, 0, 300)])
def test_the_usual_budget_follows_the_site(side, error, points, tmp_path):
    path = write_map(tmp_path / "map.tif", np.indices((side, side))[0] % 10 + 1, "abcdefghij")
    assert api.sample(map=path, position_error=error, out=tmp_path / "s.gpkg")["points"] == points


@given(st.lists(st.integers(0, 10**6), min_size=1, max_size=12).filter(any), st.integers(24, 300))
def test_every_mapped_class_gets_plots_and_a_larger_one_no_fewer(areas, budget):
    areas = np.sort(areas)
    counts = share_budget(areas, budget, None)
    assert counts.sum() == budget
    assert (counts >= 2).tolist() == (areas > 0).tolist()
    assert (np.diff(counts)[np.diff(areas) > 0] >= 0).all()


def bushes(count):
    """Roses 2 to 4 m wide on heather and grass, in cells of 25 cm. The first ones are the same."""
    rows, columns = np.indices((400, 400))
    codes = 1 + (columns > 200)
    for row, column, radius in np.random.default_rng(0).uniform(0, (400, 400, 4), (count, 3)):
        codes[np.hypot(rows - row, columns - column) < 4 + radius] = 3
    return codes


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    """A map that has half of the bushes, and its check plots with the true covers."""
    folder, truth = tmp_path_factory.mktemp("survey"), bushes(120)
    drawn = write_map(folder / "map.tif", bushes(60), NAMES, transform=FINE_GRID)
    api.sample(map=drawn, plots=150, out=folder / "s.gpkg")
    shapes, fields = read_features(folder / "s.gpkg")
    rows, centres = [], np.indices(truth.shape) + 0.5
    for at, point in enumerate(shapes):
        column, row = ~FINE_GRID @ (point.x, point.y)
        plot = truth[np.hypot(centres[0] - row, centres[1] - column) < 12]
        covers = {f"pct_{n}": round(100 * np.mean(plot == k), 1) for k, n in enumerate(NAMES, 1)}
        own = {name: cell if (cell := one[at]) == cell else None for name, one in fields.items()}
        rows.append({"x": point.x, "y": point.y, **own, **covers})
    return drawn, rows, truth


def assessed(drawn, rows, folder, **options):
    with open(folder / "visited.csv", "w", newline="", encoding="utf-8") as file:
        table = csv.DictWriter(file, list(rows[0]), **options)
        table.writeheader()
        table.writerows(rows)
    return api.assess(map=drawn, reference=folder / "visited.csv")


def test_covers_find_the_bushes_that_the_map_missed(survey, tmp_path):
    drawn, rows, truth = survey
    rose, true = assessed(drawn, rows, tmp_path)["areas"][2], (truth == 3).sum() / 16
    assert rose["mapped_m2"] < 0.6 * true
    assert rose["mapped_m2"] < rose["interval_m2"][0] < true < rose["interval_m2"][1]
    assert rose["estimated_m2"] == pytest.approx(true, rel=0.2)


def test_a_dominant_class_alone_keeps_a_perfect_maps_bushes(survey, tmp_path):
    _, rows, truth = survey
    drawn = write_map(tmp_path / "map.tif", truth, NAMES, transform=FINE_GRID)
    answers = [
        {name: cell for name, cell in row.items() if not name.startswith("pct_")}
        | {"class": max(NAMES, key=lambda name: row[f"pct_{name}"])}
        for row in rows
    ]
    result = assessed(drawn, answers, tmp_path)
    rose = result["areas"][2]
    assert rose["estimated_m2"] == pytest.approx((truth == 3).sum() / 16, rel=0.1)
    assert rose["interval_m2"] is None  # such plots cannot tell whether bushes were missed
    assert "Record percent cover" in result["notes"][0]


def renamed(old, new):
    return lambda rows: [{k.replace(old, new): v for k, v in row.items()} for row in rows]


def rewritten(change, prefix="pct_"):
    def rewrite(rows):
        return [
            {k: change(v) if k.startswith(prefix) and v is not None else v for k, v in row.items()}
            for row in rows
        ]

    return rewrite


def unanswered(row):
    return {name: None if name.startswith("pct_") else cell for name, cell in row.items()}


def without(*names):
    return lambda rows: [{k: v for k, v in row.items() if k not in names} for row in rows]


HARMLESS = {
    "doubled": lambda rows: rows * 2,
    "doubled without numbers": lambda rows: without("point")(rows * 2),
    "from two crews": lambda rows: [*map(unanswered, rows), *rows[::-1]],
    "spaces": renamed("_", " "),
    "dots from R": renamed("_", "."),
    "a superscript": renamed("stratum_m2", "Stratum m²"),
    "a stratum in capitals": lambda rows: with_first(stratum=rows[0]["stratum"].upper())(rows),
    "no class field": without("class"),
    "percent signs": rewritten("{} %".format),
    "fractions": rewritten(lambda cover: cover / 100),
    "blanks for zeros": rewritten(lambda cover: cover or "NA"),
    "a total of 110": rewritten(lambda cover: min(cover * 1.1, 100)),
    "rounded areas": rewritten(round, "stratum_m2"),
}


@pytest.mark.parametrize("damage", HARMLESS)
def test_a_table_as_people_return_it_gives_the_same_areas(damage, survey, tmp_path):
    drawn, rows, _ = survey
    clean, found = (assessed(drawn, one, tmp_path) for one in (rows, HARMLESS[damage](rows)))
    for expected, area in zip(clean["areas"], found["areas"], strict=True):
        tolerance = 0.05 if "110" in damage else 1e-3
        assert area["interval_m2"] == pytest.approx(expected["interval_m2"], rel=tolerance)


def with_first(**cells):
    return lambda rows: [{**rows[0], **cells}, *rows[1:]]


REFUSED = {
    "point 1 twice": lambda rows: [*rows, {**rows[0], "pct_rose": 33}],
    "but only .* were drawn": lambda rows: [*rows, {**rows[0], "point": 999}],
    "several areas": with_first(stratum_m2=77),
    "lost part of their design": with_first(stratum_m2=None),
    "lost their field 'stratum_m2'": without("stratum_m2"),
    "removed, renamed or mixed": lambda rows: [row for row in rows if row["stratum"] != "rose"],
    "do not add up": without("pct_heather", "pct_grass"),
    "point '1' do not add up": with_first(pct_heather=5, pct_grass=0, pct_rose=0),
    "from 0 to 100": with_first(pct_rose=250),
    "'<1' in the field 'pct_rose'": with_first(pct_rose="<1"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_table_that_breaks_its_design_is_refused(cause, survey, tmp_path):
    with pytest.raises(CallunaError, match=cause):
        assessed(survey[0], REFUSED[cause](survey[1]), tmp_path)


def test_deleted_and_repeated_rows_are_counted(survey, tmp_path):
    result = assessed(survey[0], survey[1][7:] + survey[1][-2:], tmp_path)
    assert (result["deleted"], result["repeated"], result["plots"]) == (7, 2, 143)
    assert "7 points that were drawn are no longer" in " ".join(result["warnings"])


@pytest.mark.filterwarnings("ignore:Normalized")
def test_a_shapefile_may_cut_the_names_of_the_covers(survey, tmp_path):
    drawn, rows, _ = survey
    fields = {name: [row[name] for row in rows] for name in rows[0] if name != "pct_other"}
    places = shapely.points(fields["x"], fields["y"])
    found = api.assess(map=drawn, reference=write_features(tmp_path / "v.shp", places, fields))
    assert "pct_heathe" in read_features(tmp_path / "v.shp")[1]
    assert found["areas"] == assessed(drawn, rows, tmp_path)["areas"]


def test_covers_count_for_classes_that_were_merged_since(survey, tmp_path):
    drawn, rows, _ = survey
    merged = api.tidy(map=drawn, rename="heather=heath, grass=heath", out=tmp_path / "t.tif")["map"]
    before, after = (assessed(one, rows, tmp_path)["areas"] for one in (drawn, merged))
    assert [area["name"] for area in after] == ["heath", "rose"]
    assert after[1]["estimated_m2"] == pytest.approx(before[2]["estimated_m2"])


def test_a_map_that_is_larger_than_the_sample_is_judged_where_it_was_sampled(survey, tmp_path):
    _, rows, truth = survey
    wider = np.pad(truth, ((0, 0), (0, 400)), constant_values=3)
    result = assessed(
        write_map(tmp_path / "m.tif", wider, NAMES, transform=FINE_GRID), rows, tmp_path
    )
    assert sum(area["estimated_m2"] for area in result["areas"]) == pytest.approx(10_000)
    assert "sampled ground alone" in result["notes"][0]


def test_intervals_allow_for_an_eye_that_inflates_a_sparse_class():
    rng, held = np.random.default_rng(0), []
    for _ in range(100):
        true = rng.dirichlet([90, 7, 3], 100)
        judged = rng.normal(true, 0.1).clip(1e-6, 1)
        judged /= judged.sum(axis=1, keepdims=True)
        sample = StratifiedSample(np.zeros(100, int), np.ones(1), true, judged)
        (_, low, high), bias = sample.correction(), sample.observer_bias(np.ones(100, bool))
        held.append(
            [(low <= 0) & (high >= 0), (low <= bias.clip(min=0)) & (high >= bias.clip(max=0))]
        )
    plain, allowing = np.mean(held, axis=0)
    assert plain.min() < 0.5 < 0.92 < allowing.min()


def test_check_points_of_format_1_are_assessed():
    folder = ROOT / "tests" / "released" / "format-1-field"
    result = api.assess(map=folder / "map.tif", reference=folder / "visited.gpkg")
    assert result["overall_accuracy"] == 1
    for area in result["areas"]:
        assert area["estimated_m2"] == pytest.approx(area["mapped_m2"])
    assert result["areas"][2]["estimated_m2"] == 400


@pytest.mark.filterwarnings("ignore:Normalized")
@pytest.mark.parametrize(
    "names", [("grass", "grass_dry", "sand"), ("grass_wet", "grass_dry", "sand")]
)
def test_a_cut_name_never_gives_its_cover_to_another_class(names, stripes, tmp_path):
    drawn = write_map(tmp_path / "named.tif", read(stripes), names)
    api.sample(map=drawn, plots=20, out=tmp_path / "s.gpkg")
    with open(
        write_visits(tmp_path / "v.csv", tmp_path / "s.gpkg", drawn), encoding="utf-8-sig"
    ) as file:
        rows = list(csv.DictReader(file))
    fields = {name: [row[name] for row in rows] for name in rows[0]}
    returned = write_features(tmp_path / "v.shp", read_features(tmp_path / "s.gpkg")[0], fields)
    if "grass" in names:
        areas = api.assess(map=drawn, reference=returned)["areas"]
        assert [one["estimated_m2"] for one in areas] == pytest.approx([6000, 3000, 1000], abs=50)
    else:
        with pytest.raises(CallunaError, match="several classes"):
            api.assess(map=drawn, reference=returned)


def test_a_class_that_is_never_found_is_the_weakest(stripes, tmp_path):
    api.sample(map=stripes, position_error=0, plots=30, out=tmp_path / "s.gpkg")
    reference = visited(tmp_path / "s.gpkg", tmp_path / "v.gpkg", lambda _, x: NAMES[int(x > 60)])
    result = api.assess(map=stripes, reference=reference, out=tmp_path / "a.html")
    assert result["classes"][2]["precision"] == 0
    assert "are rose (F1 0%)" in result["summary"]
    assert "not validated" not in (tmp_path / "a.html").read_text("utf-8")


def test_samples_of_two_sizes_share_no_place(stripes, tmp_path):
    layers = (api.sample(map=stripes, plots=n, out=tmp_path / f"{n}.gpkg") for n in (20, 30))
    first, second = (read_features(layer["layer"])[0] for layer in layers)
    assert np.sum(shapely.distance(first[:, None], second) < 1.5) <= 2


def test_a_map_that_was_repainted_at_its_check_points_is_not_assessed_on_them(stripes, tmp_path):
    api.sample(map=stripes, position_error=0, plots=40, out=tmp_path / "s.gpkg")
    reference = visited(tmp_path / "s.gpkg", tmp_path / "v.gpkg", lambda *_: "grass")
    strokes = {
        "spots": shapely.buffer(read_features(reference)[0][:12], 1.5),
        "stand": [metres(0, 0, 30, 100)],
    }
    for name, shapes in strokes.items():
        repaint = write_features(
            tmp_path / f"{name}.gpkg", shapes, {"class": ["grass"] * len(shapes)}
        )
        api.tidy(map=stripes, repaint=repaint, out=tmp_path / f"{name}.tif")
    with pytest.raises(CallunaError, match="would flatter it"):
        api.assess(map=tmp_path / "spots.tif", reference=reference)
    assert api.assess(map=tmp_path / "stand.tif", reference=reference)["notes"] == []
    other = write_map(tmp_path / "other.tif", np.full((100, 100), 2), NAMES)
    assert "drawn on another map" in api.assess(map=other, reference=reference)["notes"][0]
