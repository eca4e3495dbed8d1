import numpy as np
import pyproj
import pytest
import shapely
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from support import METRE_GRID, UTM, metres, read_features, write_features, write_map, write_raster

from engine import api
from engine.errors import CallunaError
from engine.geo.grid import apply_affine, reproject
from engine.monitoring import patches, zones

NAMES = ["heather", "grass", "rose"]


def speckled(seed, side=50):
    fields = ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=(4, side, side)), (0, 1.5, 1.5)
    )
    return fields.argmax(axis=0)  # 0 is unmapped


def test_cover_counts_parts_of_cells_and_what_was_not_seen(stripes, tmp_path):
    strange = np.zeros((100, 100), np.float32)
    strange[:, 90:] = 1.5
    shapes = [metres(59.5, 0, 61, 10), metres(80, 90, 120, 100), metres(200, 0, 210, 10)]
    units = write_features(
        tmp_path / "u.gpkg",
        reproject(np.array(shapes), UTM, "EPSG:4326"),
        {"Navn": ["a", "b", "c"]},
        "EPSG:4326",
    )
    unfamiliar = write_raster(tmp_path / "u.tif", strange)
    result = api.cover(
        map=stripes,
        units=units,
        name_field="navn",
        unfamiliar=unfamiliar,
        out=tmp_path / "cover.gpkg",
    )
    found = read_features(tmp_path / "cover.gpkg")[1]
    expected = {
        "heather": [5, 0, 0],
        "grass": [10, 100, 0],
        "rose": [0, 100, 0],
        "unobserved": [0, 200, 100],
        "unfamiliar": [0, 100, 0],
    }
    for name, areas in expected.items():
        assert found[f"{name}_m2"] == pytest.approx(areas, abs=1e-3)
    assert found["rose_percent"] == pytest.approx([0, 25, 0], abs=1e-3)
    assert "not pin-point cover" in result["summary"]
    assert "not pin-point cover" in (tmp_path / "cover.csv").read_text("utf-8")
    assert (tmp_path / "cover.png").read_bytes().startswith(b"\x89PNG")


def test_cover_keeps_the_units_fields_and_measures_each_point(stripes, tmp_path):
    transect = shapely.multipoints([metres(x, 40, x, 40).envelope.centroid for x in (10, 95)])
    fields = {"plot": ["T1"], "owner": ["=State"], "Area_m2": [7], "grazed": [np.nan]}
    units = write_features(tmp_path / "u.gpkg", [transect], fields)
    options = {"map": stripes, "units": units, "name_field": "plot", "out": tmp_path / "c.gpkg"}
    for _ in range(2):  # its own table is replaced
        (unit,) = api.cover(**options, radius=2)["units"]
    assert [unit[f"{name}_percent"] for name in NAMES] == pytest.approx([50, 0, 50], abs=1e-3)
    assert unit["area_m2"] == pytest.approx(8 * np.pi, rel=1e-4)
    assert (unit["owner"], unit["unit_Area_m2"], unit["grazed"]) == ("=State", 7, None)
    table = tmp_path / "c.csv"
    assert ",'=State,7,," in table.read_text("utf-8")
    table.write_bytes(table.read_bytes().replace(b",meaning", b",my notes,meaning"))
    with pytest.raises(CallunaError, match="left alone"):
        api.cover(**options, radius=2)


def test_plots_given_as_points_need_a_radius(stripes, tmp_path):
    options = {
        "map": stripes,
        "units": write_features(
            tmp_path / "u.gpkg", [metres(50, 40, 70, 60).centroid], {"id": [1]}
        ),
    }
    with pytest.raises(CallunaError, match="--radius"):
        api.cover(**options, out=tmp_path / "c.gpkg")
    (unit,) = api.cover(**options, radius=5, out=tmp_path / "c.gpkg")["units"]
    assert [unit["heather_m2"], unit["grass_m2"]] == pytest.approx([np.pi * 12.5] * 2, rel=1e-4)


GRIDS = {
    UTM: METRE_GRID,
    "EPSG:4326": Affine(1e-4, 0, 9, 0, -1e-4, 57),
    "EPSG:2263": Affine(3, 0, 1_000_000, 0, -3, 200_000),
    "EPSG:3857": Affine(2, 0, 1_000_000, 0, -2, 7_700_000),
}


@settings(max_examples=16)
@given(st.integers(0, 10**6), st.sampled_from(list(GRIDS)))
def test_cover_sums_to_the_true_area_in_any_crs(tmp_path_factory, seed, crs):
    folder, rng = tmp_path_factory.mktemp("cover"), np.random.default_rng(seed)
    drawn = write_map(
        folder / "map.tif", np.maximum(speckled(seed), 1), NAMES, crs=crs, transform=GRIDS[crs]
    )
    shapes = apply_affine(
        shapely.convex_hull(shapely.multipoints(rng.uniform(0, 50, (3, 6, 2)))), GRIDS[crs]
    )
    units = write_features(folder / "u.gpkg", shapes, {"id": [1, 2, 3]}, crs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zones, "TILE", 16)
        found = api.cover(map=drawn, units=units, out=folder / "c.gpkg")["units"]
    for unit, shape in zip(found, reproject(shapes, crs, "EPSG:4326"), strict=True):
        true = abs(pyproj.Geod(ellps="WGS84").geometry_area_perimeter(shape)[0])
        assert sum(unit[f"{name}_m2"] for name in NAMES) == pytest.approx(true, rel=1e-3)
        assert unit["area_m2"] == pytest.approx(true, rel=1e-3)


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from([7, 16, 1024]), st.sampled_from([0, 6]))
def test_patches_are_whole_whatever_the_tiles(tmp_path_factory, seed, tile, smallest):
    folder, codes = tmp_path_factory.mktemp("patches"), speckled(seed)
    sureness = np.random.default_rng(seed).random(codes.shape).astype(np.float32)
    options = {
        "map": write_map(folder / "map.tif", codes, NAMES),
        "confidence": write_raster(folder / "c.tif", sureness),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(patches, "TILE", tile)
        api.patches(**options, classes=["Rose, 1"], min_area=smallest, out=folder / "p.gpkg")
    shapes, found = read_features(folder / "p.gpkg")
    roses = ndimage.label(codes == 3)[0]
    sizes = np.bincount(roses.ravel())[1:]
    assert sorted(found["area_m2"][found["class"] == "rose"]) == sorted(sizes[sizes >= smallest])
    api.patches(**options, classes=["Rose, 1"], min_area=smallest, out=folder / "whole.gpkg")
    whole = read_features(folder / "whole.gpkg")[1]
    assert {*zip(found["x"], found["y"], strict=True)} == {
        *zip(whole["x"], whole["y"], strict=True)
    }
    assert shapely.is_valid(shapes).all()
    assert shapely.contains_xy(shapes, found["x"], found["y"]).all()
    first = np.flatnonzero(found["class"] == "rose")[0]
    column, row = ~METRE_GRID @ (found["x"][first], found["y"][first])
    assert found["confidence"][first] == pytest.approx(
        sureness[roses == roses[int(row), int(column)]].mean(), abs=1e-3
    )
    waypoints = read_features(folder / "p.gpx", "waypoints")[0]
    assert shapely.get_x(waypoints) == pytest.approx(found["longitude"], abs=1e-6)


def test_no_patches_is_an_empty_list_and_an_unknown_class_is_refused(tmp_path):
    drawn = write_map(tmp_path / "map.tif", np.ones((5, 5)), NAMES)
    assert api.patches(map=drawn, classes="rose", out=tmp_path / "p.gpkg")["patches"] == 0
    with pytest.raises(CallunaError, match=r"no class 'rosa'\. Choose from 'heather'"):
        api.patches(map=drawn, classes="rosa", out=tmp_path / "p.gpkg")
    with pytest.raises(CallunaError, match="has no CRS"):
        api.cover(
            map=write_map(tmp_path / "plain.tif", np.ones((5, 5)), NAMES, crs=None),
            out=tmp_path / "c.gpkg",
        )
