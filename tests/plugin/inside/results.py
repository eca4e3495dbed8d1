"""From a finished map to the report, with the mouse and the keys."""

from pathlib import Path

import processing
from calluna.plugin.panel import result_tasks
from dialogs import press_run
from hands import CANVAS, choose, click, drag, finish_job, focus, open_panel, send
from qgis import core, utils
from qgis.core import QgsFeatureRenderer, QgsPointXY, QgsRasterLayer, QgsVectorLayer
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QMenu, QToolButton
from tools import GIVEN, WORK, add, screenshot, wait_until

PROJECT = core.QgsProject.instance()
IMAGE, MAP = (add(QgsRasterLayer(GIVEN[name], name)) for name in ("image", "map"))
LABELS = add(QgsVectorLayer(f"{GIVEN['labels']}|layername=labels", "labels"))
UNITS = add(QgsVectorLayer(GIVEN["units"], "units"))
PROJECT.writeEntryBool("Calluna", "live", False)
PANEL = open_panel()
FORM, STATUS, OPENED = PANEL.form.results, PANEL.form.status, []
result_tasks.open_page = OPENED.append  # no browser is started


def press(button, *menu):
    choose(button, *menu) if menu else click(button)
    finish_job()
    QTest.qWait(200)


def code_at(layer, point):
    return layer.dataProvider().sample(point, 1)[0]


def listed():
    return [FORM.classes.item(row).text() for row in range(FORM.classes.count())]


def check_the_tab_offers_the_map_by_its_classes_full_names():
    tabs = PANEL.form.tabs.tabBar()
    click(tabs, tabs.tabRect(1).center())
    assert FORM.map.layer is MAP
    assert listed() == [f"{key}  {title}" for key, title in enumerate(GIVEN["titles"], 1)]
    assert not FORM.check.isEnabled()


def check_a_stroke_repaints_a_new_map():
    CANVAS.setExtent(MAP.extent())
    spot = QgsPointXY(*GIVEN["on_first_class"])
    click(FORM.paint)
    send("key", "2")
    drag(spot, QgsPointXY(spot.x() + 1, spot.y()))
    send("key", "3")
    drag(spot, QgsPointXY(spot.x(), spot.y() + 1))
    screenshot("repainting")
    click(FORM.cover)
    assert "Press Apply" in STATUS.text()
    press(FORM.apply)
    assert (code_at(MAP, spot), code_at(FORM.map.layer, spot)) == (1, 3)
    assert not PROJECT.mapLayersByName("Calluna: repainted")
    assert PANEL.form.layer is LABELS


def check_tidy_opens_with_the_map_and_its_result_takes_over():
    repainted = FORM.map.layer
    repainted.setOpacity(0.5)
    click(FORM.tidy)
    (tidied,) = press_run(PANEL.results.tasks.dialog).layers.values()
    wait_until(lambda: FORM.map.layer is tidied, 5)
    assert (Path(tidied.source()).name, tidied.opacity()) == ("tidied_2.tif", 0.5)
    assert repainted not in PROJECT.layerTreeRoot().checkedLayers()
    focus()


def check_cover_keeps_the_units_fields():
    FORM.units.choose(UNITS.id())
    press(FORM.cover)
    (cover,) = PROJECT.mapLayersByName("Calluna: cover")
    assert [(one["unit"], one["owner"]) for one in cover.getFeatures()] == [("West", "State")]
    assert f"{GIVEN['titles'][0]}, %" in cover.attributeAliases().values()


def check_points_are_answered_blind_with_one_key_each():
    FORM.plots.setValue(7)
    press(FORM.sample, "Points to check")
    points, before = FORM.points.layer, set(PROJECT.layerTreeRoot().checkedLayers())
    assert points.attributeTableConfig().columnHidden(points.fields().indexOf("stratum"))
    press(FORM.report)
    assert "no answers yet" in STATUS.text()
    assert points.displayExpression() == '"point"'
    points.setRenderer(QgsFeatureRenderer.defaultRenderer(points.geometryType()))
    click(FORM.check)
    assert PROJECT.layerTreeRoot().checkedLayers() == [IMAGE]
    screenshot("checking")
    send("key", "4", "BackSpace")
    assert "Point 1 of 7" in STATUS.text()
    assert "You said other" in STATUS.text()
    for _ in range(7):
        send("key", f"{code_at(FORM.map.layer, CANVAS.center()):.0f}")
    assert "7 of 7 points" in STATUS.text()
    assert set(PROJECT.layerTreeRoot().checkedLayers()) == before
    assert all(
        one["class"] == one["stratum"] for one in QgsVectorLayer(points.source()).getFeatures()
    )
    press(FORM.assess)
    assert "Overall accuracy 100.0%" in STATUS.text()


def check_the_crews_answers_become_labels():
    send("key", "3")
    press(FORM.patches)
    work, before = FORM.work.layer, LABELS.featureCount()
    patch = next(work.getFeatures())
    assert patch["title"] == GIVEN["titles"][2]
    work.startEditing()
    work.changeAttributeValue(patch.id(), work.fields().indexOf("found"), "yes")
    screenshot("work-list")
    press(FORM.answers)
    wait_until(
        lambda: sum(one.labels for one in PANEL.class_list.snapshot.totals.values()) > before, 5
    )
    assert LABELS.featureCount() == before + 1


def check_the_report_has_all_that_was_made():
    PROJECT.setTitle("Heath <b>[% 1 + 1 %]")
    press(FORM.report)
    page = Path(OPENED[-1]).read_text("utf-8")
    for text in ("Heath &lt;b&gt;", "West", "7 random check", "has found 1 of the 1", "Repainting"):
        assert text in page


def check_the_print_layout_has_the_map_and_its_furniture():
    click(FORM.print_layout)
    (layout,) = PROJECT.layoutManager().printLayouts()
    items = {type(item).__name__.removeprefix("QgsLayoutItem"): item for item in layout.items()}
    assert {"Map", "Legend", "ScaleBar", "Picture", "Label"} <= set(items)
    assert items["Map"].layers() == [UNITS, FORM.map.layer, IMAGE]
    assert items["Map"].extent().contains(MAP.extent().center())
    model = items["Legend"].model()
    rows = model.layerLegendNodes(model.rootGroup().children()[0])
    assert [row.data(Qt.ItemDataRole.DisplayRole) for row in rows] == GIVEN["titles"]
    labels = [
        one.currentText() for one in layout.items() if isinstance(one, core.QgsLayoutItemLabel)
    ]
    assert "Heath <b>[ % 1 + 1 %]" in labels
    core.QgsLayoutExporter(layout).renderPageToImage(0, dpi=70).save(str(WORK / "layout.png"))
    for designer in utils.iface.openLayoutDesigners():
        designer.close()


def check_the_toolbox_lists_the_maps_classes():
    dialog = processing.createAlgorithmDialog("calluna:patches")
    dialog.show()
    line = dialog.mainWidget().wrappers["CLASSES"].wrappedWidget()
    QTest.mouseClick(line.findChild(QToolButton), Qt.MouseButton.LeftButton)
    menu = line.findChild(QMenu)
    assert [action.text() for action in menu.actions()] == GIVEN["titles"]
    screenshot("picker", dialog)
    second = menu.actionGeometry(menu.actions()[1]).center()
    QTest.mouseClick(menu, Qt.MouseButton.LeftButton, pos=second)
    (layer,) = press_run(dialog).layers.values()
    assert layer.uniqueValues(layer.fields().indexOf("title")) == {GIVEN["titles"][1]}


def check_the_choices_are_saved_with_the_project():
    chosen = {name: box.currentData() for name, box in FORM.choices.items()}
    FORM.work.layer.rollBack()
    assert PROJECT.write(str(WORK / "site.qgz"))
    PROJECT.clear()
    assert PROJECT.read(str(WORK / "site.qgz"))
    QTest.qWait(500)
    assert {name: box.currentData() for name, box in FORM.choices.items()} == chosen
