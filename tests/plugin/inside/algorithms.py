"""The Processing algorithms, by id, on layers as a user has them."""

import shutil
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

from calluna.plugin import main_thread
from calluna.plugin.handover import Handover
from calluna.plugin.open_outputs import closing_outputs
from calluna.plugin.process import Cancelled
from dialogs import palette, run_dialog
from qgis import core, utils
from qgis.core import QgsRasterLayer, QgsVectorLayer
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QApplication
from tools import GIVEN, WORK, add, engine_processes, refused, run, wait_until

REGISTRY = core.QgsApplication.processingRegistry()
SOURCES = {"IMAGE": GIVEN["image"], "LIDAR": [GIVEN["lidar"]]}
CLASSIFY = {**SOURCES, "MODEL_FILE": GIVEN["model"], "OUTPUT": "TEMPORARY_OUTPUT"}
NAMES = ["calluna", "empetrum", "grass", "nonveg", "salix"]


def chip_classes(labels):
    folder = run(
        "chips",
        {"IMAGE": GIVEN["image"], "LABELS": labels, "SIZE": 8, "OUTPUT": "TEMPORARY_OUTPUT"},
    )["OUTPUT"]
    return sorted(path.name for path in Path(folder).iterdir() if path.is_dir())


def check_it_loads_no_heavy_library_and_every_parameter_has_help():
    assert not {"torch", "rasterio", "cv2", "shapely", "calluna.plugin.panel"} & set(sys.modules)
    algorithms = REGISTRY.providerById("calluna").algorithms()
    assert {"train", "classify", "assess", "setup", "importlabels", "checklabels"} <= {
        a.name() for a in algorithms
    }
    for algorithm in algorithms:
        assert algorithm.shortHelpString()
        assert all(parameter.help() for parameter in algorithm.parameterDefinitions())


def check_filters_selections_memory_layers_and_unsaved_edits_reach_the_engine():
    layer = add(QgsVectorLayer(shutil.copy(GIVEN["labels"], str(WORK / "edited.gpkg")), "edited"))
    layer.setSubsetString("class IN ('grass', 'salix')")
    assert chip_classes(layer) == ["grass", "salix"]
    layer.selectByExpression("class = 'salix'")
    assert chip_classes(core.QgsProcessingFeatureSourceDefinition(layer.id(), True)) == ["salix"]
    layer.startEditing()
    layer.changeAttributeValue(
        layer.selectedFeatureIds()[0], layer.fields().lookupField("class"), "på klit"
    )
    for _ in range(2):
        added = core.QgsFeature(layer.fields())
        added["class"] = "pond"
        added.setGeometry(
            core.QgsGeometry.fromWkt(
                "POLYGON((500001 6329999, 500005 6329995, 500005 6329999, 500001 6329995, 500001 "
                "6329999))"
            )
        )
        layer.addFeature(added)
    assert chip_classes(layer) == ["grass", "pond", "på klit", "salix"]
    memory = layer.materialize(core.QgsFeatureRequest().setFilterExpression("class <> 'grass'"))
    assert chip_classes(memory) == ["pond", "på klit", "salix"]
    layer.rollBack()


def check_a_headless_map_opens_with_names():
    layer = QgsRasterLayer(GIVEN["map"])
    classes = layer.renderer().classes()
    assert [entry.label for entry in classes] == NAMES
    assert classes[0].color.name() == "#9b4f96"


def check_a_cancel_ends_the_whole_tree_and_leaves_no_file():
    context, feedback, folder = (
        core.QgsProcessingContext(),
        core.QgsProcessingFeedback(),
        WORK / "cancelled",
    )
    values = {
        **SOURCES,
        "LABELS": GIVEN["labels"],
        "MODEL": "cemanet",
        "EPOCHS": 5000,
        "DEVICES": 2,
        "OUTPUT": str(folder / "m.calluna"),
    }
    task = core.QgsProcessingAlgRunnerTask(
        REGISTRY.algorithmById("calluna:train"), values, context, feedback
    )
    ended = []
    task.executed.connect(lambda *_: ended.append(True))
    core.QgsApplication.taskManager().addTask(task)
    wait_until(lambda: list(folder.glob("*.checkpoints/*")))
    assert 0 < feedback.progress() < 100
    assert len(engine_processes()) == 4
    task.cancel()
    wait_until(lambda: ended and not engine_processes(), 20)
    assert not list(folder.iterdir())


def check_layers_in_archives_or_with_an_assigned_crs_are_read_as_shown():
    with zipfile.ZipFile(WORK / "flight.zip", "w") as archive:
        archive.write(GIVEN["image"], name := Path(GIVEN["image"]).name)
    zipped = QgsRasterLayer(f"/vsizip/{WORK}/flight.zip/{name}")
    assert (
        Path(run("classify", {**CLASSIFY, "IMAGE": zipped})["OUTPUT"]).read_bytes()
        == Path(GIVEN["map"]).read_bytes()
    )
    assigned = QgsRasterLayer(GIVEN["image"])
    assigned.setCrs(core.QgsCoordinateReferenceSystem("EPSG:25832"))
    assert (
        QgsRasterLayer(run("classify", {**CLASSIFY, "IMAGE": assigned})["OUTPUT"]).crs().authid()
        == "EPSG:25832"
    )


def check_a_map_in_parts_opens_with_its_legend():
    path = str(WORK / "parts.vrt")
    outputs = {"OUTPUT": path, "CONFIDENCE": "TEMPORARY_OUTPUT"}
    loaded, confidence = run_dialog("classify", CLASSIFY | outputs).layers.values()
    assert confidence.source().endswith(".vrt")
    core.QgsProject.instance().removeMapLayer(confidence.id())
    whole = QgsRasterLayer(GIVEN["map"])
    for layer in (loaded, QgsRasterLayer(path)):
        assert palette(layer) == palette(whole)
        assert layer.extent() == whole.extent()
    core.QgsProject.instance().removeMapLayer(loaded.id())


def check_an_output_that_is_open_is_replaced_whole_and_shown_anew():
    path, legend = str(WORK / "open.tif"), Path(f"{GIVEN['map']}.aux.xml").read_text("utf-8")
    shutil.copy(GIVEN["lidar"], path)
    Path(f"{path}.aux.xml").write_text(legend.replace("calluna", "pond"), "utf-8")
    layer = add(QgsRasterLayer(path, "open"))
    # GDAL saves these in the side file when the layer is closed.
    layer.dataProvider().bandStatistics(1, core.Qgis.RasterBandStatistic.Mean)
    layer.saveDefaultStyle(layer.StyleCategory.AllStyleCategories)
    run("classify", {**CLASSIFY, "OUTPUT": path})
    assert Path(path).read_bytes() == Path(GIVEN["map"]).read_bytes()
    assert layer.width() == QgsRasterLayer(GIVEN["map"]).width()
    assert [entry.label for entry in layer.renderer().classes()] == NAMES
    core.QgsProject.instance().removeMapLayer(layer.id())
    reopened = QgsRasterLayer(path)
    assert [entry.label for entry in reopened.renderer().classes()] == NAMES


def open_files():
    return {str(link.resolve()) for link in Path("/proc/self/fd").iterdir()}


def check_qgis_lets_go_of_outputs_while_they_are_replaced():
    """Windows would refuse otherwise."""
    raster, vector = (str(WORK / name) for name in ("held.tif", "held.gpkg"))
    shutil.copy(GIVEN["map"], raster)
    run("patches", {"MAP": GIVEN["map"], "CLASSES": "grass", "OUTPUT": vector})
    layers = add(QgsRasterLayer(raster, "map")), add(QgsVectorLayer(vector, "patches"))
    for layer in layers:
        layer.setOpacity(0.5)
    QTest.qWait(500)
    wait_until(lambda: not utils.iface.mapCanvas().isDrawing())
    assert {raster, vector} <= open_files()
    with closing_outputs(core.QgsProject.instance()) as let_go:
        let_go([Path(raster), Path(vector)])
        wait_until(lambda: not [file for file in open_files() if "held." in file], 4)
    utils.iface.showAttributeTable(layers[1])
    (table,) = (one for one in QApplication.allWidgets() if one.inherits("QgsAttributeTableView"))
    run_dialog("patches", {"MAP": GIVEN["map"], "CLASSES": "salix", "OUTPUT": vector})
    assert table.model().rowCount() == layers[1].featureCount() > 0
    table.window().close()
    assert [(one.isValid(), one.opacity()) for one in layers] == [(True, 0.5)] * 2
    assert {feature["class"] for feature in layers[1].getFeatures()} == {"salix"}
    layers[1].startEditing()
    layers[1].deleteFeature(1)
    with refused("has unsaved edits"):
        run("patches", {"MAP": GIVEN["map"], "CLASSES": "grass", "OUTPUT": vector})
    assert layers[1].commitChanges()
    assert QgsVectorLayer(vector).uniqueValues(layers[1].fields().lookupField("class")) == {"salix"}
    assert (WORK / "held.new1.gpkg").exists()


def check_an_output_stays_while_qgis_is_too_busy_to_answer():
    with (
        patch.object(main_thread, "_MOST_SECONDS", 0.1),
        closing_outputs(core.QgsProject.instance()) as let_go,
        ThreadPoolExecutor() as worker,
    ):
        assert "too busy" in worker.submit(let_go, [WORK / "held.gpkg"]).result()


def check_a_cancelled_handover_closes_its_file():
    handover, feedback = Handover(), core.QgsProcessingFeedback()
    labels = QgsVectorLayer(GIVEN["labels"], "labels")
    path = handover.features(
        core.QgsProcessingFeatureSource(labels, core.QgsProcessingContext()), []
    )
    feedback.cancel()
    try:
        handover.write(feedback)
    except Cancelled:
        assert str(path) not in open_files()
    else:
        raise AssertionError("it was not cancelled")


def check_both_ways_of_asking_for_raster_formats_agree():
    provider = REGISTRY.providerById("calluna")
    endings = [ending for _, ending in provider.supportedOutputRasterLayerFormatAndExtensions()]
    assert endings == provider.supportedOutputRasterLayerExtensions() == ["tif", "tiff", "vrt"]
    for task, is_offered in [("classify", True), ("tidy", False)]:
        algorithm = provider.algorithm(task).create()
        offered = algorithm.parameterDefinition("OUTPUT").createFileFilter()
        assert ("*.tif" in offered, "*.vrt" in offered) == (True, is_offered)


def check_nodata_that_is_switched_off_counts_as_data():
    layer = QgsRasterLayer(GIVEN["all_nodata"])
    values = {"MAP": layer, "CLASSES": "1", "OUTPUT": "TEMPORARY_OUTPUT"}
    layer.dataProvider().setUseSourceNoDataValue(1, False)
    assert run("patches", values)["SUMMARY"].startswith("1 patches")


def check_a_raster_is_linked_with_the_crs_and_nodata_that_the_user_set():
    """The test then opens each link with the engine's GDAL."""
    for name, path in GIVEN["described"].items():
        layer, handover = QgsRasterLayer(path), Handover()
        assert layer.extent() == core.QgsRectangle(500_000, 6_329_992, 500_008, 6_330_000)
        assert handover.raster(layer) == Path(path)
        layer.setCrs(core.QgsCoordinateReferenceSystem("EPSG:25832"))
        layer.dataProvider().setUserNoDataValue(1, [core.QgsRasterRange(13, 13)])
        assert layer.dataProvider().block(1, layer.extent(), 2, 2).isNoData(0, 0)
        shutil.copy(handover.raster(layer), WORK / f"{name}.gdal")
        handover.close()


def check_bad_input_is_refused_with_the_layers_name():
    with refused("the layer 'Mine' has no field 'art'"):
        run(
            "train",
            {
                **SOURCES,
                "LABELS": add(QgsVectorLayer(GIVEN["labels"], "Mine")),
                "CLASS_FIELD": "art",
                "OUTPUT": "TEMPORARY_OUTPUT",
            },
        )
    with refused("is also an input"):
        run("cover", {"MAP": GIVEN["map"], "UNITS": GIVEN["labels"], "OUTPUT": GIVEN["labels"]})


def check_it_unloads_and_loads_again():
    assert utils.unloadPlugin("calluna")
    assert REGISTRY.providerById("calluna") is None
    assert utils.loadPlugin("calluna")
    assert utils.startPlugin("calluna")
    assert REGISTRY.algorithmById("calluna:train")
