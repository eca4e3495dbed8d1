"""Change between two flights, and between two finished maps."""

import csv
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
import rasterio.features
import rasterio.shutil
import rasterio.warp
import shapely
from affine import Affine
from rasterio.vrt import WarpedVRT
from resurveys import SHIFT, deepest, disc, pasted, photo, reflown, saved
from support import METRE_GRID, metres, read, read_features, write_features, write_map

from engine import api
from engine.demo.scenes import write_rgb_scene
from engine.errors import CallunaError
from engine.geo.maps.files import ClassMap
from engine.geo.vectors.features import read_legend

SAME, CHANGED, CANNOT_TELL = 1, 2, 3
RADIUS, PIXEL = 30, 0.02
HOSTILE = "=<b>north</b>"


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return write_rgb_scene(tmp_path_factory.mktemp("first"), 800)


def in_pixels(shapes, scene):
    with rasterio.open(scene.image) as image:
        return shapely.transform(shapes, lambda xy: np.array(~image.transform @ xy.T).T)


def on_ground(shapes, scene):
    with rasterio.open(scene.image) as image:
        return shapely.transform(shapes, lambda xy: np.array(image.transform @ xy.T).T), image.crs


def labels_of(scene):
    shapes, fields = read_features(scene.labels)
    return in_pixels(shapes, scene), fields["class"]


def at_pixels(path, scene):
    """A map, on the pixels of the scene's image."""
    with rasterio.open(scene.image) as image, rasterio.open(path) as mapped:
        values = np.zeros(image.shape, np.uint8)
        place = {"dst_transform": image.transform, "dst_crs": image.crs}
        return rasterio.warp.reproject(rasterio.band(mapped, 1), values, **place)[0]


def stands(scene):
    with ClassMap(scene.truth) as truth:
        classes = truth.read(truth.grid.box)
    shapes, names = labels_of(scene)
    spots = shapely.get_coordinates(shapely.point_on_surface(shapes)).astype(int)
    return {name: classes == classes[y, x] for name, (x, y) in zip(names, spots, strict=True)}


@pytest.fixture(scope="module")
def survey(scene, tmp_path_factory):
    """The later flight has a new patch of one class, and has lost a labelled stand of another."""
    folder, areas = tmp_path_factory.mktemp("later"), stands(scene)
    old, new = sorted(areas, key=lambda name: -areas[name].sum())[:2]
    shapes, names = labels_of(scene)
    labelled = rasterio.features.rasterize(shapes, areas[old].shape).astype(bool)
    label = min(shapes[names == old], key=shapely.area)
    cleared, reach = (int(label.centroid.y), int(label.centroid.x)), label.length / 5
    place = deepest(areas[old] & ~labelled & ~disc(labelled.shape, *cleared, reach))
    pixels = pasted(photo(scene), deepest(areas[new]), place, RADIUS)
    pixels = pasted(pixels, deepest(areas[new]), cleared, reach)
    halves, crs = on_ground(shapely.box(0, [0, 400], 800, [400, 800]), scene)
    units = write_features(folder / "u.gpkg", halves, {"name": [HOSTILE, "south"]}, crs.to_wkt())
    result = api.change(
        before=scene.image,
        after=saved(folder / "later.tif", reflown(pixels), scene),
        labels=scene.labels,
        units=units,
        name_field="name",
        out=folder / "change",
    )
    planted = disc(labelled.shape, *place, RADIUS) | disc(labelled.shape, *cleared, reach)
    return result | {"old": old, "new": new, "place": place, "label": label, "planted": planted}


@pytest.mark.slow
class TestFlights:
    def test_it_finds_what_changed_and_nothing_else(self, survey, scene):
        states, planted = at_pixels(survey["map"], scene), survey["planted"]
        near = cv2.dilate(planted.astype(np.uint8), np.ones((17, 17))).astype(bool)
        assert np.mean(states[disc(states.shape, *survey["place"], RADIUS)] == CHANGED) > 0.7
        assert np.mean(states[~near] == CHANGED) < 0.002
        assert np.mean(states[~near] == CANNOT_TELL) < 0.05
        with ClassMap(Path(survey["map"])) as change:
            assert change.names == {1: "same", 2: "changed", 3: "cannot tell"}

    def test_it_reports_the_shift_and_the_light(self, survey):
        shift = survey["alignment"]
        assert (shift["down_px"], shift["across_px"]) == pytest.approx(SHIFT, abs=0.3)
        assert shift["median_m"] == pytest.approx(np.hypot(*SHIFT) * PIXEL, rel=0.05)
        assert shift["remaining_px"] < 0.5
        assert "darker" in survey["summary"]

    def test_a_label_on_changed_ground_is_listed_and_the_rest_move(self, survey, scene):
        (shape,), fields = read_features(survey["review_layer"])
        assert (fields["was"][0], fields["looks_like"][0]) == (survey["old"], survey["new"])
        moved = shapely.get_coordinates(
            [in_pixels(shape, scene).centroid, survey["label"].centroid]
        )
        assert (moved[0] - moved[1])[::-1] == pytest.approx(SHIFT, abs=0.5)
        carried = read_features(survey["labels_layer"])[0]
        assert len(carried) == len(labels_of(scene)[0]) - 1
        assert not shapely.intersects(carried, shape.centroid).any()
        with ClassMap(Path(survey["after"])) as after:
            codes = {entry.code: entry.name for entry in read_legend(Path(survey["labels_layer"]))}
            assert codes == after.names

    def test_maps_tables_and_patches_agree(self, survey, scene):
        before, after, states = (at_pixels(survey[k], scene) for k in ("before", "after", "map"))
        assert (before == after)[states == SAME].all()
        assert (before != after)[states == CHANGED].all()
        assert survey["changed_m2"] == pytest.approx((states == CHANGED).sum() * PIXEL**2, 0.01)
        with open(survey["gain_loss_table"], encoding="utf-8-sig") as file:
            rows = [row for row in csv.DictReader(file) if row["class"] == survey["new"]]
        assert [row["unit"] for row in rows] == ["Whole site", f"'{HOSTILE}", "south"]
        whole, north, south = (float(row["gain_m2"]) for row in rows)
        assert whole == pytest.approx(north + south, abs=0.001)
        assert whole == pytest.approx(survey["planted"].sum() * PIXEL**2, rel=0.3)
        shapes, fields = read_features(survey["patches_layer"])
        (at,) = np.flatnonzero(
            shapely.contains_xy(in_pixels(shapes, scene), *survey["place"][::-1])
        )
        assert (fields["from"][at], fields["to"][at]) == (survey["old"], survey["new"])

    def test_the_report_shows_the_patches_and_keeps_text_as_text(self, survey):
        page = Path(survey["report"]).read_text("utf-8")
        assert "Patch 1, before and after" in page
        assert "&lt;b&gt;north" in page
        assert HOSTILE not in page

    def test_check_points_give_the_changed_area_an_interval(self, survey, scene, tmp_path):
        layer = api.sample(map=survey["map"], out=tmp_path / "points.gpkg")["layer"]
        points, fields = read_features(layer)
        assert not fields["radius_m"].any()
        columns, rows = shapely.get_coordinates(in_pixels(points, scene)).astype(int).T
        fields["class"] = np.where(survey["planted"][rows, columns], "changed", "same").tolist()
        del fields["observer"], fields["notes"]
        seen = write_features(tmp_path / "seen.gpkg", points, fields, on_ground([], scene)[1].wkt)
        areas = api.assess(map=survey["map"], reference=seen)["areas"]
        low, high = next(area for area in areas if area["name"] == "changed")["interval_m2"]
        assert low < survey["planted"].sum() * PIXEL**2 < high

    def test_another_pixel_extent_and_crs_are_no_change(self, scene, tmp_path):
        part = saved(tmp_path / "part.tif", reflown(photo(scene))[:, 200:], scene, (0, 200))
        with rasterio.open(part) as file, WarpedVRT(file, crs="EPSG:32633") as warped:
            coarse = warped.transform @ Affine.scale(1.5)
            shape = {"width": int(warped.width / 1.5), "height": int(warped.height / 1.5)}
            with WarpedVRT(file, crs="EPSG:32633", transform=coarse, **shape, nodata=0) as other:
                rasterio.shutil.copy(other, tmp_path / "other.tif")
        options = {"before": scene.image, "after": tmp_path / "other.tif", "labels": scene.labels}
        result = api.change(**options, out=tmp_path / "out")
        assert result["changed_share"] < 0.003
        assert not at_pixels(result["map"], scene)[:, :190].any()
        assert at_pixels(result["before"], scene)[10:-10, 10:190].all()
        assert result["compared_m2"] == pytest.approx(800 * 600 * PIXEL**2, rel=0.05)

    def test_a_class_that_takes_on_a_new_colour_has_not_changed(self, scene, tmp_path):
        pixels, areas = photo(scene), stands(scene)
        flowering = min(areas, key=lambda name: (-(labels_of(scene)[1] == name).sum(), name))
        pixels[areas[flowering]] *= (1.5, 0.6, 1.9)
        later = saved(tmp_path / "later.tif", reflown(pixels), scene)
        result = api.change(
            before=scene.image, after=later, labels=scene.labels, out=tmp_path / "o"
        )
        assert result["changed_share"] < 0.005
        assert result["labels_changed"] == 0

    def test_highlights_that_a_brighter_flight_has_lost_are_no_change(self, scene, tmp_path):
        pixels = reflown(photo(scene), gains=(1.3, 1.3, 1.3))
        assert np.mean(pixels > 255) > 0.1
        later = saved(tmp_path / "later.tif", pixels, scene)
        result = api.change(
            before=scene.image, after=later, labels=scene.labels, out=tmp_path / "o"
        )
        assert result["changed_share"] < 0.003

    def test_a_burnt_class_is_not_called_the_same(self, scene, tmp_path):
        pixels, burnt = photo(scene), stands(scene)["calluna"]
        pixels[burnt] *= 0.2
        shapes, fields = read_features(scene.labels)
        stray = [*shapes, shapely.box(0, 0, 1, 1)], {"class": [*fields["class"], "calluna"]}
        labels = write_features(tmp_path / "l.gpkg", *stray, on_ground([], scene)[1].wkt)
        later = saved(tmp_path / "later.tif", reflown(pixels), scene)
        result = api.change(before=scene.image, after=later, labels=labels, out=tmp_path / "o")
        assert np.mean(at_pixels(result["map"], scene)[burnt] == SAME) < 0.05
        page = Path(result["report"]).read_text("utf-8")
        assert "or a fire" in page
        assert "labels of l.gpkg lie outside" in page
        assert str(tmp_path) not in page

    def test_its_maps_know_their_images_and_their_training_ground(self, survey, scene):
        with rasterio.open(survey["after"]) as after:
            assert after.tags()["CALLUNA_IMAGE"] == "later.tif"
        assert api.assess(map=survey["before"], reference=scene.labels)["seen_in_training"] > 0.9

    def test_later_labels_bring_a_new_class_in_the_later_flights_position(self, scene, tmp_path):
        pixels, (shapes, _) = photo(scene), labels_of(scene)
        free = ~rasterio.features.rasterize(shapes, pixels.shape[:2]).astype(bool)
        place = deepest(free)
        pond = disc(free.shape, *place, RADIUS)
        pixels[pond] = 0.2 * pixels[pond] + (10, 40, 170)
        drawn, crs = on_ground(
            [shapely.Point(np.add(place, SHIFT)[::-1]).buffer(RADIUS - 3)], scene
        )
        result = api.change(
            before=scene.image,
            after=saved(tmp_path / "later.tif", reflown(pixels), scene),
            labels=scene.labels,
            later_labels=write_features(tmp_path / "l.gpkg", drawn, {"class": ["a pond"]}, crs.wkt),
            out=tmp_path / "out",
        )
        gain = next(row for row in result["gain_loss"] if row["class"] == "a pond")["gain_m2"]
        assert gain == pytest.approx(pond.sum() * PIXEL**2, rel=0.3)
        with ClassMap(Path(result["after"])) as after:
            assert after.legend.names[-1] == "a pond"  # it takes no code of the first flight's

    def test_flights_of_other_ground_are_refused(self, scene, tmp_path):
        (tmp_path / "other").mkdir()
        other = write_rgb_scene(tmp_path / "other", 800, seed=1)
        with pytest.raises(CallunaError, match="cannot be aligned"):
            api.change(
                before=scene.image, after=other.image, labels=scene.labels, out=tmp_path / "o"
            )
        assert [path.name for path in tmp_path.iterdir()] == ["other"]


def test_bad_input_is_refused_with_its_cause(scene, tmp_path):
    far = saved(tmp_path / "far.tif", photo(scene)[:50, :50], scene, (5000, 0))
    grey = saved(tmp_path / "grey.tif", photo(scene)[..., :1], scene)
    given = {"before": scene.image, "after": scene.image, "labels": scene.labels}
    for cause, options in {
        "does not overlap": {"after": far},
        "comparing flights takes labels": {"labels": None},
        "grey.tif is an image": {"before": grey, "after": grey, "labels": None},
        "Only one flight has LiDAR": {"lidar": scene.truth},
        "is not empty": {"out": tmp_path},
    }.items():
        with pytest.raises(CallunaError, match=cause):
            api.change(**{**given, "out": tmp_path / "out", **options})


def mosaic():
    noise = np.random.default_rng(0).normal(size=(400, 400))
    return np.digitize(cv2.GaussianBlur(noise, (0, 0), 4), (-0.03, 0.03)) + 1


def test_finished_maps_are_aligned_and_matched_by_name(tmp_path):
    before = mosaic()
    after, planted = before.copy(), disc(before.shape, 200, 200, 30)
    after[planted] = 3
    after = np.roll(np.array([0, 3, 1, 2])[after], (3, -2), (0, 1))
    result = api.change(
        before=write_map(tmp_path / "a.tif", before, ["sand", "grass", "rose"]),
        after=write_map(tmp_path / "b.tif", after, ["Grass", "Rose", "Sand"]),
        out=tmp_path / "out",
    )
    states, truly = read(result["map"]), planted & (before != 3)
    assert not (states[~truly] > SAME).any()
    assert (states[truly] > SAME).all()
    assert np.mean(states[truly] == CHANGED) > 0.8
    assert set(read_features(result["patches_layer"])[1]["to"]) == {"rose"}
    assert "cannot rule out" in result["warnings"][0]


def test_a_class_that_only_one_map_has_cannot_be_told(tmp_path):
    before = mosaic()
    after = np.where(disc(before.shape, 200, 200, 30), 4, before)
    names = ["sand", "grass", "rose"]
    first = write_map(tmp_path / "a.tif", before, names)
    later = write_map(tmp_path / "b.tif", after, [*names, "dune"])
    result = api.change(before=first, after=later, out=tmp_path / "out")
    assert np.array_equal(read(result["map"]), np.where(after == 4, CANNOT_TELL, SAME))
    assert (result["patches"], result["changed_m2"]) == (0, 0)
    assert "Only one of the maps has dune" in result["warnings"][-1].replace("'", "")
    other = write_map(tmp_path / "c.tif", before, ["a", "b", "c"])
    with pytest.raises(CallunaError, match="the same names"):
        api.change(before=first, after=other, out=tmp_path / "none")


def test_finished_maps_may_differ_in_cell_and_extent(tmp_path):
    before, names = mosaic(), ["sand", "grass", "rose"]
    finer = before[100:].repeat(2, axis=0).repeat(2, axis=1)
    placed = METRE_GRID @ Affine.translation(0, 100) @ Affine.scale(0.5)
    result = api.change(
        before=write_map(tmp_path / "a.tif", before, names),
        after=write_map(tmp_path / "b.tif", finer, names, transform=placed),
        units=write_features(tmp_path / "u.gpkg", [metres(0, 0, 400, 150)], {"name": ["a"]}),
        out=tmp_path / "out",
    )
    assert (result["compared_m2"], result["cannot_tell_share"]) == (300 * 400, 0)
    assert sum(row["before_m2"] for row in result["gain_loss"][3:]) == pytest.approx(50 * 400)
