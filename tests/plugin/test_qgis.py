import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import kinds
import numpy as np
import pytest
import rasterio
from commands import COMMANDS, alike
from map_server import colours, serving
from rasterio.control import GroundControlPoint
from resurveys import deepest, pasted, photo, reflown, saved
from support import (
    DATA,
    METRE_GRID,
    mapped,
    metres,
    needs_data,
    read,
    read_features,
    sources,
    write_features,
    write_raster,
)

from engine import api
from engine.demo.scenes import write_rgb_scene
from engine.errors import CallunaError
from engine.geo.imagery.bands import visible_bands
from engine.geo.imagery.stack import open_stack


def assert_all_passed(outcomes, module):
    source = (Path(__file__).with_name("inside") / f"{module}.py").read_text("utf-8")
    failures = "\n".join(f"--- {name}\n{error}" for name, error in outcomes.items() if error)
    assert not failures, failures
    assert list(outcomes) == re.findall(r"^def (check_\w+)", source, re.MULTILINE)


def test_qgis_process_gives_the_command_lines_map(newest_qgis, trained, tmp_path):
    scene, headless = trained("fast-cube")  # the plugin treats all networks alike
    inputs, model, drawn = (
        {"IMAGE": scene.image, "LIDAR": scene.lidar},
        tmp_path / "m.calluna",
        tmp_path / "map.tif",
    )
    result = newest_qgis.process(
        "train",
        **inputs,
        LABELS=scene.labels,
        CLASS_FIELD="class",
        MODEL="fast",
        EPOCHS=3,
        OUTPUT=model,
    )
    assert result["MACRO_F1"] == headless["validation"]["macro_f1"]
    assert Path(result["REPORT"]).is_file()
    newest_qgis.process("classify", **inputs, MODEL_FILE=model, OUTPUT=drawn)
    assert np.array_equal(read(drawn), mapped(headless["model_file"], tmp_path, **sources(scene)))
    assessed = newest_qgis.process(
        "assess", MAP=drawn, REFERENCE=scene.reference, CLASS_FIELD="class"
    )
    assert (
        assessed["OVERALL_ACCURACY"]
        == api.assess(map=drawn, reference=scene.reference)["overall_accuracy"]
    )


def test_qgis_process_fails_with_the_engines_message(qgis, cube, rgb_model, tmp_path):
    run = qgis.attempt(
        "classify", IMAGE=cube.image, MODEL_FILE=rgb_model, OUTPUT=tmp_path / "map.tif"
    )
    assert run.returncode != 0
    assert "The model reads an image with 3 bands" in run.stderr + run.stdout
    assert not list(tmp_path.iterdir())


def test_qgis_names_the_field_that_an_option_stands_for(newest_qgis, cube, cube_model, tmp_path):
    run = newest_qgis.attempt(
        "classify",
        IMAGE=cube.image,
        LIDAR=cube.lidar,
        MODEL_FILE=cube_model,
        BANDS="999",
        OUTPUT=tmp_path / "map.tif",
    )
    assert "In the Toolbox, --bands is Advanced > " in run.stderr + run.stdout


def write_described(path, **profile):
    """Sixes, which stand for 13."""
    write_raster(path, np.full((4, 8, 8), 6, np.uint16), **profile)
    with rasterio.open(path, "r+") as dataset:
        dataset.descriptions = ("red", "red edge", "nir", "fourth")
        dataset.scales, dataset.offsets = [0.5] * 4, [10] * 4
        dataset.update_tags(1, wavelength="668")
    return path


def description(name):
    with rasterio.open(name) as dataset:
        points = [(point.row, point.col, point.x, point.y) for point in dataset.gcps[0]]
        bands = dataset.descriptions, dataset.colorinterp, dataset.tags(1)["wavelength"]
        return bands, dataset.scales, dataset.offsets, dataset.transform, points


def test_algorithms(qgis, cube, cube_model, tmp_path):
    mapped(cube_model, tmp_path, **sources(cube))
    points = [GroundControlPoint(y, x, *(METRE_GRID @ (x, y))) for x, y in [(0, 0), (8, 0), (0, 8)]]
    forms = {
        "alpha": {"photometric": "rgb", "alpha": "yes"},
        "mask": {"mask": np.tri(8, dtype=bool)},
        "points": {"gcps": points, "transform": None},
    }
    described = {
        name: write_described(tmp_path / f"{name}.tif", **form) for name, form in forms.items()
    }
    given = {
        "described": described,
        "work": tmp_path,
        "image": cube.image,
        "lidar": cube.lidar[0],
        "labels": shutil.copy(cube.labels, tmp_path),
        "model": cube_model,
        "map": tmp_path / "mapped.tif",
        "all_nodata": write_raster(tmp_path / "ones.tif", np.ones((4, 4), np.uint8), nodata=1),
    }
    assert_all_passed(qgis.script("algorithms", given), "algorithms")
    parts = set(tmp_path.glob("parts.parts/*"))
    api.classify(model_file=cube_model, **sources(cube), out=tmp_path / "parts.vrt")
    assert set(tmp_path.glob("parts.parts/*")) == parts != set()  # a server goes on from QGIS's
    links = {name: (tmp_path / f"{name}.gdal").read_text() for name in described}
    for name, link in links.items():
        assert description(link) == description(described[name])
        with rasterio.open(link) as dataset:
            assert (dataset.crs, dataset.nodata) == ("EPSG:25832", 6)
    with rasterio.open(links["mask"]) as dataset:
        assert np.array_equal(dataset.read_masks(1) > 0, forms["mask"]["mask"])


def test_whatever_raster_qgis_shows_can_be_used(newest_qgis, site, tmp_path):
    with serving(site["image"]) as server:
        given = {**site, "work": tmp_path, "server": server}
        assert_all_passed(newest_qgis.script("rasters", given), "rasters")
    expected = mapped(site["model"], tmp_path, image=site["image"])
    for name in ("jxl", "url"):
        assert np.array_equal(read(tmp_path / f"{name}_map.tif"), expected)
    with rasterio.open(tmp_path / "jxl_map.tif") as drawn:
        assert drawn.tags()["CALLUNA_IMAGE"] == "jxl.tif"
    for name, metres_wide, share_exact in (("wms", 0.1, 1), ("xyz", 0.08, 0.98)):
        with rasterio.open(tmp_path / f"{name}.tif") as image:
            x = np.array(image.xy(0, range(image.width))[0])
            y = np.array(image.xy(range(image.height), 0)[1])
            assert (image.read((1, 2, 3)) == colours(x, y)).all(0).mean() >= share_exact
            assert image.read_masks(1).all()
            assert image.width == pytest.approx(150 / metres_wide, rel=0.01)


def write_stray_labels(path, **options):
    """The site's labels, and one that lies off the image."""
    shapes, classes = [*kinds.SHAPES, metres(200, 0, 206, 6)], [*kinds.CLASSES, kinds.NAMES[0]]
    return write_features(path, shapes, {"class": classes}, **options)


def test_the_toolbox_opens_every_result(qgis, site, tmp_path):
    (tmp_path / "field").mkdir()
    write_features(tmp_path / "field" / "labels.shp", kinds.SHAPES, {"class": kinds.CLASSES})
    rows = [f"{p.x},{p.y},{name}" for p, name in zip(kinds.POINTS, kinds.CLASSES, strict=True)]
    table = tmp_path / "titled.csv"
    table.write_text("\n".join(["Plots of June,,", "x,y,Species", *rows]), "utf-8")
    given = {
        "zip_with_folder": shutil.make_archive(tmp_path / "sent", "zip", tmp_path, "field"),
        "titled_table": table,
        **site,
        "work": tmp_path,
        "names": kinds.NAMES,
        "points": write_features(tmp_path / "points.gpkg", kinds.POINTS, {"class": kinds.CLASSES}),
        "stray_labels": write_stray_labels(tmp_path / "stray.gpkg"),
    }
    assert_all_passed(qgis.script("toolbox", given), "toolbox")


@needs_data
def test_the_toolbox_maps_the_river(newest_qgis, tmp_path):
    given = {
        "work": tmp_path,
        "image": shutil.copy(DATA / "river" / "train.tif", tmp_path),
        "labels": shutil.copy(DATA / "river" / "train.gpkg", tmp_path),
    }
    assert_all_passed(newest_qgis.script("river", given), "river")


def test_the_panel_keeps_each_flights_files(newest_qgis, site, tmp_path):
    (tmp_path / "site").mkdir()
    labels = write_stray_labels(tmp_path / "site" / "labels.gpkg", layer="stands")
    write_features(labels, kinds.SHAPES, {"class": ["dry"] * 3 + ["wet"] * 6}, layer="habitats")
    given = {
        "work": tmp_path,
        "image": site["image"],
        "height": write_raster(tmp_path / "height.tif", kinds.RGB[0].astype(np.float32) / 50),
        "mirrored": write_raster(tmp_path / "mirrored.tif", kinds.RGB[:, :, ::-1]),
    }
    assert_all_passed(newest_qgis.script("flights", given), "flights")


def test_a_second_flight_in_the_panel(newest_qgis, tmp_path):
    scene = write_rgb_scene(tmp_path, 600)
    truth = read(scene.truth)
    old, new = (deepest(truth == code) for code in np.argsort(-np.bincount(truth.ravel()))[:2])
    later = saved(tmp_path / "later.tif", reflown(pasted(photo(scene), new, old, 30)), scene)
    api.import_labels(image=scene.image, labels=scene.labels, out=tmp_path / "labels.gpkg")
    with rasterio.open(scene.image) as image:
        changed = list(map(float, image.xy(*old)))
    given = {"work": tmp_path, "first": scene.image, "later": later, "changed": changed}
    given["labels"] = tmp_path / "labels.gpkg"
    assert_all_passed(newest_qgis.script("resurvey", given), "resurvey")


def test_from_a_map_to_the_report_in_the_real_window(qgis, site, tmp_path):
    names = tmp_path / "names.csv"
    rows = [f"{name},Plant {number},Planta {number}" for number, name in enumerate(kinds.NAMES)]
    names.write_text("\n".join(["class,common,latin", *rows]), "utf-8")
    fields = {"name": ["West"], "owner": ["State"]}
    given = {
        "work": tmp_path,
        "image": site["image"],
        "map": api.tidy(map=site["map"], legend=names, out=tmp_path / "map.tif")["map"],
        "titles": [f"Plant {number} (Planta {number})" for number in range(3)],
        "on_first_class": METRE_GRID @ (8.5, 20.5),
        "labels": tmp_path / "labels.gpkg",
        "units": write_features(tmp_path / "units.gpkg", [metres(0, 0, 30, 30)], fields),
    }
    api.import_labels(image=site["image"], labels=site["labels"], out=given["labels"])
    assert_all_passed(qgis.script("results", given), "results")


def differences_from_the_engine(qgis, site, cases, folder):
    """Run each (role, kind, command, whether it is a layer of the project) both ways."""
    jobs, runs = [], []
    for number, (role, kind, name, is_shown) in enumerate(cases):
        (own := folder / f"-{number} æøå").mkdir()
        command, files = COMMANDS[name], kinds.saved(site, role, kind, own)
        values = {
            "OUTPUT" if key == "out" else key.upper(): value
            for key, value in command.options(files, own / "qgis").items()
        }
        read_as = "labels" if role == "points" else role
        shown = [key.upper() for key, of in command.reads.items() if is_shown and of == read_as]
        jobs.append([command.task.replace("-", ""), values, shown])
        runs.append((command, files, own))
    assert_all_passed(qgis.script("given", {"work": folder, "jobs": jobs}), "given")
    messages = json.loads((folder / "messages.json").read_text())
    for case, (command, files, own), message in zip(cases, runs, messages, strict=True):
        try:
            expected = alike(command.task, command.run(files, own / "engine"))
        except CallunaError as error:
            remedy = str(error).rsplit(". ", 1)[-1]  # QGIS names the layer where this has a path
            if remedy not in (message or ""):
                yield case, message
        else:
            if message or command.outcome(own / "qgis" / command.out, files) != expected:
                yield case, message


def test_files_and_layers_are_read_as_on_the_command_line(newest_qgis, site, tmp_path):
    """The kinds that QGIS itself reads otherwise than the engine does."""
    files = [("labels", "KML"), ("labels", "two layers with the field"), ("points", "Danish Excel")]
    layers = [
        ("image", "no CRS"),
        ("labels", "no CRS"),
        ("labels", "GeoJSON in metres"),
        ("labels", "multipart, holed, self-crossing"),
        ("labels", "empty geometry"),
        ("labels", "codes as reals"),
    ]
    cases = [(*kind, "import-labels", kind in layers) for kind in files + layers]
    assert not list(differences_from_the_engine(newest_qgis, site, cases, tmp_path))


def test_a_day_in_the_real_window(qgis, heath, tmp_path):
    given = {
        "work": tmp_path,
        "image": heath.image,
        "labels": heath.labels,
        "reference": heath.reference,
    }
    assert_all_passed(qgis.script("day", given), "day")


def test_the_panel_takes_layers_as_users_have_them(newest_qgis, cube, cube_model, tmp_path):
    mapped(cube_model, tmp_path, **sources(cube))
    shapes, fields = read_features(cube.labels)
    codes = np.unique(fields["class"], return_inverse=True)[1]
    numbered = {"art": codes, "plot": np.arange(len(codes))}
    photo = np.random.default_rng(0).integers(40, 90, (3, 90, 120), np.uint8)
    photo[0, :, 60:] += 100
    with open_stack(cube.image) as stack:
        wavelengths = np.array(stack.sensor.wavelengths)
    given = {
        "work": tmp_path,
        "cube": cube.image,
        "map": tmp_path / "mapped.tif",
        "visible_bands": [1 + band for band in visible_bands(len(wavelengths), wavelengths)],
        "numbered": write_features(tmp_path / "2024.geojson", shapes, numbered),
        "photo": write_raster(tmp_path / "photo.tif", photo, crs=None, transform=None),
    }
    assert_all_passed(newest_qgis.script("own_layers", given), "own_layers")


def test_first_run(newest_qgis, tmp_path):
    given = {"work": tmp_path, "python": sys.executable}
    # It spares a second download of what .venv was built from.
    cache = subprocess.check_output([sys.executable, "-m", "uv", "cache", "dir"], text=True)
    variables = {"CALLUNA_PYTHON": "", "UV_CACHE_DIR": cache.strip()}
    try:
        assert_all_passed(newest_qgis.script("first_run", given, **variables), "first_run")
    finally:
        shutil.rmtree(newest_qgis.profile / "calluna", ignore_errors=True)  # several gigabytes
