"""The panel over several flights. No button may replace or remove a file."""

import shutil
from pathlib import Path

from qgis import core, utils
from qgis.core import QgsRasterLayer, QgsVectorLayer
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtTest import QTest
from tools import GIVEN, WORK, add, screenshot, wait_until

PROJECT, BAR = core.QgsProject.instance(), utils.iface.messageBar()
PARTS = utils.plugins["calluna"].window_parts
PARTS.show_panel()
PANEL, FORM = PARTS.panel, PARTS.panel.form
SITE = WORK / "site"
HOME = SITE / "labels_calluna"
FORM.live.setChecked(False)


def flight(year):
    path = SITE / year / "odm_orthophoto" / "odm_orthophoto.tif"
    path.parent.mkdir(parents=True)
    return add(QgsRasterLayer(shutil.copy(GIVEN["image"], str(path)), path.stem))


def label_layer(name):
    return add(QgsVectorLayer(f"{SITE / 'labels.gpkg'}|layername={name}", name))


def saved_files():
    """Without the side files, in which QGIS keeps statistics."""
    files = (path for path in SITE.glob("**/*_calluna/**/*") if path.is_file())
    return {path: path.read_bytes() for path in files if path.suffix != ".xml"}


def warnings():
    return [item.text() for item in BAR.items() if item.title() == "Calluna"]


def press_map_site():
    QTest.qWait(300)
    QTest.mouseClick(FORM.map_site, Qt.MouseButton.LeftButton)
    wait_until(lambda: PANEL.jobs.busy or "Not done" in FORM.status.text())
    wait_until(lambda: not PANEL.jobs.busy)


def map_site(home):
    """Returns the map's layer."""
    layers_before, files_before = set(PROJECT.mapLayers()), saved_files()
    press_map_site()
    assert "Not done" not in FORM.status.text(), FORM.status.text()
    files = saved_files()
    assert not [path for path, content in files_before.items() if files.get(path) != content]
    new = [one for id, one in PROJECT.mapLayers().items() if id not in layers_before]
    (layer,) = (one for one in new if one in PROJECT.layerTreeRoot().checkedLayers())
    folder = Path(layer.source()).parent
    assert folder.parent == home
    rasters = [folder / f"{name}.tif" for name in ("confidence", "map", "unfamiliar")]
    assert sorted(Path(one.source()) for one in new) == rasters
    model, report = folder / "model.calluna", folder / "model.report.html"
    assert files.keys() - files_before.keys() == {*rasters, model, report}
    assert PANEL.trainer.latest.report == report
    assert PROJECT.mapLayersByName(layer.name()) == [layer]
    return layer


def class_at_left(layer):
    names = {entry.value: entry.label for entry in layer.renderer().classes()}
    return names[layer.dataProvider().sample(core.QgsPointXY(500_011, 6_329_959), 1)[0]]


def check_the_files_of_an_earlier_version_stay():
    HOME.mkdir()
    for name in ("map.tif", "model.calluna", "model.report.html"):
        (HOME / name).write_text("last year's")
    FORM.image.setLayer(flight("2025"))
    FORM.labels.setLayer(label_layer("stands"))
    layer = map_site(HOME)
    assert layer.name().startswith("Calluna: odm_orthophoto (mapped 20")


def check_the_engines_warnings_stay_in_the_message_bar():
    (item,) = (item for item in BAR.items() if "lie outside" in item.text())
    assert item.duration() == 0
    assert "outside this image" in FORM.accuracy.text()


def check_the_next_flight_has_neither_the_report_nor_the_warnings_of_the_last():
    FORM.labels.setLayer(label_layer("habitats"))  # of the same GeoPackage
    FORM.image.setLayer(flight("2026"))
    assert not FORM.report.isEnabled()
    layer = map_site(HOME)
    assert not [text for text in warnings() if "lie outside" in text]
    PROJECT.removeMapLayer(layer.id())


def check_a_flight_saved_over_the_image_gets_a_model_of_its_own():
    # The stands have swapped colours, so the last model would swap their classes.
    shutil.copy(GIVEN["mirrored"], FORM.image.currentLayer().source())
    layer = map_site(HOME)
    assert layer.name().startswith("Calluna: 2026 odm_orthophoto (mapped 20")
    assert class_at_left(layer) == "dry"


def check_a_map_from_labels_in_memory_is_saved_beside_the_image_and_not_covered():
    (earlier,) = (
        one for one in PROJECT.mapLayers().values() if "2026 odm_orthophoto (mapped" in one.name()
    )
    FORM.labels.setLayer(add(FORM.layer.materialize(core.QgsFeatureRequest())))
    layer = map_site(SITE / "2026" / "odm_orthophoto" / "odm_orthophoto_calluna")
    shown = PROJECT.layerTreeRoot().checkedLayers()
    assert earlier not in shown
    assert shown.index(layer) + 1 == shown.index(FORM.image.currentLayer())
    screenshot("flights")


def check_a_map_lies_over_a_height_layer_that_covers_the_image():
    image = FORM.image.currentLayer()
    height = add(QgsRasterLayer(GIVEN["height"], "height"))
    FORM.image.setLayer(image)
    FORM.lidar.setLayer(height)
    layer = map_site(SITE / "2026" / "odm_orthophoto" / "odm_orthophoto_calluna")
    shown = PROJECT.layerTreeRoot().checkedLayers()
    assert shown.index(layer) < shown.index(height) < shown.index(image)
    FORM.lidar.setCurrentIndex(0)


def check_a_warning_is_shown_also_when_the_work_then_fails():
    BAR.clearWidgets()
    one_class = core.QgsFeatureRequest().setFilterExpression("class <> 'wet'")
    labels = add(FORM.layer.materialize(one_class))
    labels.dataProvider().addFeatures([core.QgsFeature(labels.fields())])
    FORM.labels.setLayer(labels)
    before = sorted(SITE.rglob("*"))
    press_map_site()
    assert FORM.status.text().startswith("Not done"), FORM.status.text()
    assert ["no shape or no class" in text for text in warnings()] == [True]
    assert sorted(SITE.rglob("*")) == before
