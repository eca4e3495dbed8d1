"""A second flight, in the panel and the Toolbox."""

from pathlib import Path

from calluna.plugin.legends import entries_in, legend_table
from calluna.plugin.panel import legend
from qgis import core, utils
from qgis.core import QgsPointXY, QgsRasterLayer, QgsVectorLayer
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtTest import QTest
from tools import GIVEN, WORK, add, run, screenshot, wait_until

PROJECT = core.QgsProject.instance()
PARTS = utils.plugins["calluna"].window_parts
PARTS.show_panel()
PANEL, FORM = PARTS.panel, PARTS.panel.form
FORM.live.setChecked(False)
WIDTH = FORM.minimumSizeHint().width()
LATER, FIRST = (add(QgsRasterLayer(GIVEN[name], name)) for name in ("later", "first"))
LABELS = add(QgsVectorLayer(f"{GIVEN['labels']}|layername=labels", "labels"))


def press(button):
    QTest.qWait(300)
    QTest.mouseClick(button, Qt.MouseButton.LeftButton)
    wait_until(lambda: PANEL.jobs.busy or "Not done" in FORM.status.text(), 10)
    wait_until(lambda: not PANEL.jobs.busy, 300)


def shown():
    return PROJECT.layerTreeRoot().checkedLayers()


def named(title):
    (layer,) = (one for one in PROJECT.mapLayers().values() if title in one.name())
    return layer


def stored_codes():
    return {entry.name: entry.code for entry in entries_in(legend_table(LABELS))}


def check_codes_stay_through_renaming_moving_deleting_and_undoing():
    FORM.image.setLayer(FIRST)
    FORM.labels.setLayer(LABELS)
    before = stored_codes()
    first, second, *_ = before
    legend.add(LABELS, "Pond", [])
    assert LABELS.commitChanges(False)
    legend.rename(LABELS, first, "Renamed")
    legend.rename(LABELS, second, "Mistake")
    LABELS.undoStack().undo()
    legend.move(LABELS, second, 0)
    legend.delete(LABELS, "Pond")
    assert LABELS.commitChanges(False)
    legend.add(LABELS, "Path", [])
    assert LABELS.commitChanges()
    before["Renamed"] = before.pop(first)
    assert stored_codes() == {**before, "Path": max(before.values()) + 2}


def check_a_flight_is_not_compared_with_itself():
    assert not FORM.change.isEnabled()
    FORM.later.setLayer(FIRST)
    press(FORM.change)
    assert "another as Later flight" in FORM.status.text()


def check_the_later_flight_is_mapped_in_the_first_ones_light():
    FORM.later.setLayer(LATER)
    press(FORM.map_later)
    assert "light was matched" in FORM.status.text(), FORM.status.text()
    mapped = named("later (mapped")
    assert shown().index(mapped) < shown().index(LATER)
    assert not PANEL.live.overlay.isVisible()
    codes = {entry.label: entry.value for entry in mapped.renderer().classes()}
    stored = {entry.title: entry.code for entry in entries_in(legend_table(LABELS))}
    assert codes.items() <= stored.items(), (codes, stored)


def check_change_ends_in_a_styled_layer_over_the_later_flight():
    press(FORM.change)
    assert "changed, in" in FORM.status.text(), FORM.status.text()
    change, patches = named("Calluna: change ("), named("changed patches")
    assert [one for one in shown() if isinstance(one, QgsRasterLayer)] == [change, LATER]
    assert patches in shown()
    alphas = {entry.label: entry.color.alpha() for entry in change.renderer().classes()}
    assert 0 == alphas["same"] < alphas["cannot tell"] < alphas["changed"]
    assert change.dataProvider().sample(QgsPointXY(*GIVEN["changed"]), 1)[0] == 2
    assert FORM.change_report.isEnabled()
    assert Path(PANEL.later.report).is_file()
    utils.iface.mapCanvas().zoomToFullExtent()
    screenshot("change")


def check_the_flights_are_flipped_and_remembered():
    for seen, hidden in [(FIRST, LATER), (LATER, FIRST)]:
        QTest.mouseClick(FORM.flip, Qt.MouseButton.LeftButton)
        assert (seen in shown(), hidden in shown()) == (True, False)
    assert FORM.minimumSizeHint().width() <= WIDTH
    QTest.mouseClick(FORM.hide_map, Qt.MouseButton.LeftButton)
    assert named("Calluna: change (") not in shown()
    assert not PANEL.live.overlay.isVisible()
    maps = [named(f"map {when} (").source() for when in ("before", "after")]
    found = run("change", {"BEFORE": maps[0], "AFTER": maps[1], "OUTPUT": str(WORK / "of maps")})
    assert found["CHANGED_M2"] > 0
    assert PROJECT.write(str(WORK / "site.qgz"))
    PROJECT.clear()
    assert PROJECT.read(str(WORK / "site.qgz"))
    wait_until(lambda: FORM.later.currentText() == "later", 5)
    QTest.qWait(500)
    assert named("Calluna: change (") in shown()
    assert FORM.flip.isChecked()
    assert FORM.change_report.isEnabled()
    QTest.mouseClick(FORM.brush, Qt.MouseButton.LeftButton)
    assert FORM.image.currentLayer() in shown()
    assert FORM.brush.isChecked()


def check_train_takes_labels_for_each_image():
    values = {"IMAGE": [GIVEN["first"], GIVEN["later"]], "LABELS": GIVEN["labels"]}
    (carried,) = WORK.glob("*_calluna/*/later_labels.gpkg")
    more = {"MORE_LABELS": [f"{carried}|layername=labels"], "OUTPUT": str(WORK / "both.calluna")}
    assert "On later.tif, learnt from the others" in run("train", values | more)["SUMMARY"]
