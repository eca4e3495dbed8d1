import numpy as np
import pytest
import rasterio
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import label
from support import metres, read, read_features, write_features, write_map

from engine import api
from engine.errors import CallunaError
from engine.finishing import sieve
from engine.geo.maps.files import ClassMap

NAMES = ["heather", "grass", "rose"]


def opened(path):
    with ClassMap(path) as mapped:
        return mapped.legend, mapped.history


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from([7, 16, 1024]), st.sampled_from([2, 9, 40]))
def test_no_small_patch_is_left_and_no_large_one_is_lost(tmp_path_factory, seed, tile, smallest):
    folder, noise = (
        tmp_path_factory.mktemp("sieve"),
        np.random.default_rng(seed).normal(size=(4, 45, 50)),
    )
    before = ndimage.gaussian_filter(noise, (0, 1, 1)).argmax(axis=0)  # 0 is unmapped
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sieve, "TILE", tile)
        path = write_map(folder / "map.tif", before, NAMES)
        result = api.tidy(map=path, min_area=smallest, out=folder / "t.tif")
    after = read(folder / "t.tif")

    def sizes(values):
        patches = label(values, connectivity=1)
        return np.bincount(patches.ravel())[patches]

    is_large = sizes(before) >= smallest
    assert np.array_equal(after[is_large], before[is_large])
    assert np.array_equal(after == 0, before == 0)
    assert (sizes(after) >= np.minimum(smallest, sizes(before > 0)))[before > 0].all()
    assert result["sieved_m2"] == (after != before).sum()


def test_a_speck_joins_its_longest_border_unless_it_is_spared(tmp_path):
    codes = 1 + (np.indices((20, 20))[1] >= 18)
    codes[5:8, 17:20] = codes[12, 3] = 3
    path, out = write_map(tmp_path / "map.tif", codes, NAMES), tmp_path / "t.tif"
    stroke = write_features(tmp_path / "s.gpkg", [metres(3, 3, 4, 4)], {"class": ["grass"]})
    api.tidy(map=path, min_area=10, repaint=stroke, out=out)
    assert read(out)[[6, 12, 3], [18, 3, 3]].tolist() == [1, 1, 2]  # 5 sides of heather, 4 of grass
    api.tidy(map=path, min_area=10, keep="Rose", out=out)
    assert np.array_equal(read(out), codes)


def test_it_keeps_names_colours_and_origin_and_records_each_step(stripes, tmp_path):
    with rasterio.open(stripes, "r+") as file:
        file.update_tags(CALLUNA_IMAGE="ortho.tif")
        file.update_tags(1, COMMON_3="Japanese rose", LATIN_3="Rosa rugosa")
        file.write_colormap(1, {1: (1, 1, 1), 2: (2, 2, 2), 3: (3, 3, 3)})
    before, first, second = stripes.read_bytes(), tmp_path / "1.tif", tmp_path / "2.tif"
    strokes = [metres(0, 0, 10, 10), metres(5, 0, 10, 10), metres(95, 95, 120, 120)]
    classes = {"class": ["Rosa rugosa", "pond", "heather"]}
    repaint = write_features(tmp_path / "s.gpkg", strokes, classes)
    result = api.tidy(map=stripes, rename="heather=grass", repaint=repaint, out=first)
    assert result["repainted_m2"] == 125
    assert read(first)[[0, 0, 0, 99], [0, 7, 50, 99]].tolist() == [3, 4, 2, 2]
    api.tidy(
        map=first, rename='grass=dune, "pond=wet, >= 1 m"', out=second, polygons=tmp_path / "p.gpkg"
    )
    legend, history = opened(second)
    assert legend.titles == ["dune", "Japanese rose (Rosa rugosa)", "wet, >= 1 m"]
    assert (legend.codes, legend.colours[:2]) == ((2, 3, 4), ("#020202", "#030303"))
    assert [step.split(": ")[1] for step in history[:3]] == [
        "heather became grass.",
        "Repainting changed the class of 125.0 m².",
        "grass became dune.",
    ]
    with ClassMap(second) as mapped:
        assert mapped.index_of("heather") == 0
        assert mapped.dataset.tags()["CALLUNA_IMAGE"] == "ortho.tif"
    shapes, fields = read_features(tmp_path / "p.gpkg")
    assert fields["area_m2"].tolist() == shapely.area(shapes).tolist() == [8900, 975, 50, 50, 25]
    assert fields["latin"][1] == "Rosa rugosa"
    assert stripes.read_bytes() == before


def test_sparing_a_class_does_not_make_it_grow(tmp_path):
    codes = np.ones((20, 20))
    codes[5:8, 5:9], codes[6, 8] = 3, 2
    path = write_map(tmp_path / "map.tif", codes, NAMES)
    api.tidy(map=path, min_area=50, keep="rose", out=tmp_path / "t.tif")
    assert np.bincount(read(tmp_path / "t.tif").ravel()).tolist() == [0, 389, 0, 11]


def test_codes_merge_and_dropped_ground_is_recorded(stripes, tmp_path):
    result = api.tidy(map=stripes, rename="2=1", unclassified="rose", out=tmp_path / "t.tif")
    assert opened(tmp_path / "t.tif")[0].names == ("heather",)
    assert "'3' is no class" in result["steps"][0]
    with pytest.raises(CallunaError, match="no class 'grass'"):
        api.tidy(map=tmp_path / "t.tif", rename="grass=lawn", out=tmp_path / "u.tif")


def test_two_names_can_be_swapped(stripes, tmp_path):
    api.tidy(map=stripes, rename=["heather=grass", "grass=heather"], out=tmp_path / "t.tif")
    assert opened(tmp_path / "t.tif")[0].names == ("grass", "heather", "rose")
    assert np.array_equal(read(tmp_path / "t.tif"), read(stripes))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rename": "heath=grass"}, "no class 'heath'"),
        ({"rename": "heather"}, "old=new"),
        ({"rename": "heather, grass=dune"}, "no class 'heather, grass'"),
        ({"rename": "rose=a, rose=b"}, "twice"),
        ({"min_area": 5, "keep": "willow"}, "no class 'willow'"),
        ({"out": "map.tif"}, "destroy"),
    ],
)
def test_a_mistake_is_refused_and_leaves_nothing(options, cause, stripes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CallunaError, match=cause):
        api.tidy(map=stripes, **{"out": "t.tif", **options})
    assert list(tmp_path.iterdir()) == [stripes]


def test_too_many_patches_are_refused(stripes, tmp_path, monkeypatch):
    monkeypatch.setattr(sieve, "MAX_SIEVED_PATCHES", 2)
    with pytest.raises(CallunaError, match="over 2 patches"):
        api.tidy(map=stripes, min_area=1, out=tmp_path / "t.tif")
