import base64
import html
import re
from pathlib import Path

import cv2
import kinds
import numpy as np
import pytest
from affine import Affine
from rasterio.crs import CRS
from support import (
    METRE_GRID,
    ROOT,
    UTM,
    metres,
    read_features,
    write_features,
    write_map,
    write_raster,
)

from engine import api
from engine.demo.field_work import write_visits
from engine.errors import CallunaError
from engine.geo.grid import Grid
from engine.geo.maps.files import ClassMap
from engine.reports.site import sheets, view

RELEASED = ROOT / "tests" / "released"


@pytest.fixture(autouse=True)
def small_pictures(monkeypatch):
    monkeypatch.setattr(view, "_SIDE", 200)
    monkeypatch.setattr(sheets, "_DOTS_PER_INCH", 40)


def page_of(tmp_path, **options):
    api.report(**options, out=tmp_path / "report.html")
    return (tmp_path / "report.html").read_text("utf-8")


def text_of(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", page.replace("<td", " <td"))).split())


def test_it_leaves_out_what_was_not_given(stripes, tmp_path):
    page = page_of(tmp_path, map=stripes)
    assert re.findall("<h2>(.*?)<", page) == ["Map", "Class areas", "Limits", "Methods"]
    assert "heather 6,000 60.0%" in text_of(page)
    assert "has not been checked" in page
    assert "size: A4" in page


def test_it_has_all_that_was_given_and_nothing_from_outside(stripes, tmp_path):
    codes = np.repeat([1, 2, 3], [60, 10, 30])[None].repeat(100, 0)
    later = write_map(tmp_path / "later.tif", codes, ["heather", "grass", "rose"])
    names = tmp_path / "names.csv"
    names.write_text("class;common;latin;colour\nrose;<Rose>;Rosa rugosa;#123456\n", "utf-8")
    gain = api.change(before=stripes, after=later, out=tmp_path / "change")["changed_m2"]
    header, *rows = (table := tmp_path / "change" / "gain_loss.csv").read_bytes().splitlines()
    table.write_bytes(b"\n".join([header, *rows[::-1]]))  # as if sorted in a spreadsheet
    api.sample(map=stripes, out=tmp_path / "s.gpkg")
    api.sample(map=tmp_path / "change" / "change.tif", plots=20, out=tmp_path / "c.gpkg")
    shapes, fields = answered(tmp_path / "c.gpkg")
    options = {
        "map": stripes,
        "heading": "<script>",
        "legend": names,
        "image": write_raster(tmp_path / "ortho.tif", np.full((3, 100, 100), 90, np.uint8)),
        "units": write_features(tmp_path / "u.gpkg", [metres(50, 0, 100, 100)], {"n": ["$a^$"]}),
        "name_field": "n",
        "reference": write_visits(tmp_path / "visits.csv", tmp_path / "s.gpkg", later),
        "patches": api.patches(map=stripes, classes="rose", out=tmp_path / "w.gpkg")["layer"],
        "change": tmp_path / "change",
        "change_points": write_features(tmp_path / "v.gpkg", shapes, fields),
    }
    page = page_of(tmp_path, **options)
    text, rose = text_of(page), api.assess(map=stripes, reference=options["reference"])["areas"][2]
    assert len(re.findall("<h2>", page)) == 8
    assert '#123456"></span>&lt;Rose&gt;' in page
    assert "&lt;Rose&gt; (<i>Rosa rugosa</i>)" in page
    assert (
        "1,000 10.0% {:,.0f} {:,.0f} to {:,.0f}".format(rose["estimated_m2"], *rose["interval_m2"])
        in text
    )
    assert "$a^$ 5,000 20.0 60.0 20.0" in text
    assert f"(Rosa rugosa) 1,000 {gain:,.0f} 0 +{gain:,.0f}" in text
    assert f"Check points put the changed area at {gain:,.0f}" in text
    assert "two finished maps" in text
    assert "<script>" not in page
    assert str(tmp_path) not in page
    assert {source[:11] for source in re.findall('(?:src|href)="(.*?)"', page)} == {"data:image/"}


def answered(path):
    """As the map of change has it."""
    shapes, fields = read_features(path)
    return shapes, {**fields, "class": np.where(fields["stratum"] == "changed", "changed", "same")}


GRIDS = {
    "upright": (UTM, METRE_GRID),
    "south up": (UTM, METRE_GRID @ Affine.scale(1, -1)),
    "turned": (UTM, METRE_GRID @ Affine.rotation(90)),
    "degrees": tuple(kinds.DEGREES.values()),
}


@pytest.mark.parametrize("kind", GRIDS)
def test_the_map_is_north_up_to_scale_and_on_its_image(kind, tmp_path):
    crs, transform = GRIDS[kind]
    rows, columns = np.indices((60, 90)) + 0.5
    _, north = transform @ (columns, rows)
    codes = 1 + (north < north.mean())
    placed = {"crs": crs, "transform": transform}
    image = write_raster(tmp_path / "i.tif", (100 * codes).astype(np.uint8), **placed)
    with ClassMap(write_map(tmp_path / "m.tif", codes, ["north", "south"], **placed)) as mapped:
        shown = view.view_of(mapped.grid)
        classes = view.classes_on(shown, mapped)
    assert shown.pixel_metres == pytest.approx((0.45, 0.45), rel=0.01)
    assert (set(classes[5]), set(classes[-5])) == ({0}, {1})
    assert np.mean(np.isclose(view.photo_on(shown, image)[..., 0], (classes + 1) / 2.55)) > 0.98


def test_the_scale_bar_has_its_length_and_the_arrow_points_to_true_north(stripes, tmp_path):
    jpeg = re.search('jpeg;base64,(.*?)"', page_of(tmp_path, map=stripes))[1]
    picture = cv2.imdecode(np.frombuffer(base64.b64decode(jpeg), np.uint8), cv2.IMREAD_COLOR)
    hundred_metres = (picture[50].min(axis=1) < 200).sum()
    black_half = (picture[-12, :200].max(axis=1) < 150).sum()  # of a bar of 20 m
    assert black_half == pytest.approx(0.1 * hundred_metres, abs=2)
    east_of_its_meridian = Grid(
        CRS.from_user_input(UTM), Affine(1, 0, 680_000, 0, -1, 6_330_000), 9, 9
    )
    assert np.degrees(np.arctan2(*sheets.north_in(east_of_its_meridian))) == pytest.approx(
        -2.5, abs=0.1
    )


def test_the_label_layers_names_reach_the_model_the_map_and_the_pages(site, tmp_path):
    table, labels = tmp_path / "names.csv", tmp_path / "labels.gpkg"
    table.write_text("class,common,latin\nKlitrose,Burnet rose,Rosa spinosissima\n", "utf-8")
    api.annotate(image=site["image"], legend=table, out=labels)
    api.import_labels(image=site["image"], labels=site["labels"], out=labels)
    trained = api.train(image=site["image"], labels=labels, out=tmp_path / "m.calluna")
    drawn = api.classify(
        model_file=trained["model_file"], image=site["image"], out=tmp_path / "m.tif"
    )
    title = "Burnet rose (Rosa spinosissima)"
    assert title in (tmp_path / "m.tif.aux.xml").read_text("utf-8")
    assert title in text_of((tmp_path / "m.report.html").read_text("utf-8"))
    text = text_of(page_of(tmp_path, map=drawn["map"]))
    assert title in text
    assert "Klitrose" not in text
    assert "We mapped 3 classes" in text  # the model is found beside its map
    with pytest.raises(CallunaError, match="not the model that drew"):
        page_of(tmp_path, map=drawn["map"], model_file=site["model"])


def test_it_takes_what_format_1_stored(tmp_path):
    folder = RELEASED / "format-1-field"
    given = {"reference": folder / "visited.gpkg", "patches": folder / "patches.gpkg"}
    model = RELEASED / "format-1" / "cemanet.calluna"
    text = text_of(page_of(tmp_path, map=folder / "map.tif", model_file=model, **given))
    assert "the 40 largest of 100 patches" in text
    assert "walking order" not in text
    assert "using CEMA-Net" in text


@pytest.mark.parametrize("role", ["image", "change", "patches", "units"])
def test_a_file_of_another_site_is_refused(role, stripes, tmp_path):
    far = METRE_GRID @ Affine.translation(5000, 0)
    other = write_map(tmp_path / "far.tif", np.ones((20, 20)), ["heather"], transform=far)
    writers = {
        "image": lambda: other,
        "change": lambda: (
            Path(api.change(before=other, after=other, out=tmp_path / "c")["map"]).parent
        ),
        "patches": lambda: api.patches(map=other, classes="1", out=tmp_path / "w.gpkg")["layer"],
        "units": lambda: write_features(
            tmp_path / "u.gpkg", [metres(5000, 0, 5010, 9)], {"n": [1]}
        ),
    }
    with pytest.raises(CallunaError, match=r"another site|no data under the map|No unit"):
        page_of(tmp_path, map=stripes, **{role: writers[role]()})
