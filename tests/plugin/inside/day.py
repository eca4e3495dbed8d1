"""An ecologist's first half hour, by mouse and keys, in the real window."""

import os
import re
import signal

from hands import (
    CANVAS,
    answer_dialog,
    choose,
    click,
    click_map,
    colour_at,
    drag,
    finish_job,
    focus,
    listed,
    live_class_at,
    open_panel,
    point_at,
    rows,
    send,
)
from qgis import core, utils
from qgis.core import QgsGeometry, QgsPointXY, QgsRasterLayer, QgsVectorLayer
from qgis.PyQt.QtCore import QTimer
from qgis.PyQt.QtGui import QColor
from qgis.PyQt.QtTest import QTest
from tools import GIVEN, WORK, add, engine_processes, screenshot, wait_until

PROJECT = core.QgsProject.instance()
IMAGE = add(QgsRasterLayer(GIVEN["image"], "Synthetic heath"))
PANEL = open_panel()
FORM, OUTLINING = PANEL.form, PANEL.tools.outlining
KEYS = {"calluna": "2", "empetrum": "3", "grass": "4", "nonveg": "7", "salix": "9"}
STANDS, TRUTH = (
    [(one.geometry().centroid().asPoint(), one["class"]) for one in layer.getFeatures()]
    for layer in map(QgsVectorLayer, (GIVEN["labels"], GIVEN["reference"]))
)
ROSE = next(point for point, name in TRUTH if name == "grass")  # the brush will say otherwise


def beside(point, east, north=0):
    return QgsPointXY(point.x() + east, point.y() + north)


def show_all():
    CANVAS.setExtent(IMAGE.extent())
    CANVAS.refresh()


def labels_of(name):
    return [one for one in FORM.layer.getFeatures() if one["class"] == name]


def area_of(name):
    return sum(label.geometry().area() for label in labels_of(name))


def live_map_is_right():
    return sum(live_class_at(point) == name for point, name in TRUTH) >= 0.9 * len(TRUTH)


def check_a_label_layer_is_created():
    show_all()
    answer_dialog(WORK / "my labels.gpkg")
    choose(FORM.new, "With the ten classes")
    wait_until(lambda: len(listed()) == 10, 30)
    focus()
    assert FORM.layer.crs() == IMAGE.crs()


def check_a_polygon_is_drawn_with_the_class_of_a_number_key_and_undone():
    click(FORM.draw)
    send("key", "4")
    for x, y in [(500_002, 6_329_998), (500_005, 6_329_998), (500_005, 6_329_995)]:
        click_map(QgsPointXY(x, y))
    click_map(QgsPointXY(500_003, 6_329_995), 3)
    wait_until(lambda: listed()["grass"] == 1, 5)
    (feature,) = FORM.layer.getFeatures()
    assert abs(feature.geometry().area() - 4.5) < 0.3
    assert feature["origin"] == "drawn"
    assert feature["date"].isValid()
    send("key", "ctrl+z")
    wait_until(lambda: listed()["grass"] == 0, 5)


def previewed():
    wait_until(lambda: OUTLINING.draft.shape and OUTLINING.draft.ticket is None, 60)
    return OUTLINING.band.asGeometry()


def check_an_outline_is_previewed_changed_by_clicks_and_dropped():
    click(FORM.outline)
    (first, _), (far, _) = STANDS[0], STANDS[-1]
    click_map(first)
    alone = previewed()
    assert alone.contains(first)
    click_map(far, holding="shift")
    assert previewed().contains(far)
    nearby = alone.buffer(-0.2, 3).vertexAt(0)
    click_map(QgsPointXY(nearby), holding="ctrl")
    cut = previewed()
    assert cut.contains(first)
    assert not cut.contains(QgsPointXY(nearby))
    FORM.tolerance.setValue(0)
    assert previewed().area() < cut.area()
    FORM.tolerance.setValue(10)
    send("key", "Escape")
    assert (OUTLINING.draft, FORM.layer.featureCount()) == (None, 0)


def check_the_map_appears_as_stands_are_outlined():
    assert "two classes" in FORM.accuracy.text()
    for point, name in STANDS[::2]:
        send("key", KEYS[name])
        click_map(point)
        previewed()
    send("key", "Return")
    wait_until(lambda: sum(listed().values()) == FORM.layer.featureCount() > 5, 5)
    wait_until(live_map_is_right, 60)
    assert FORM.layer.isModified()  # it learnt from unsaved labels
    shapes = [QgsGeometry.unaryUnion([one.geometry() for one in labels_of(n)]) for n in KEYS]
    overlap = sum(shape.area() for shape in shapes) - QgsGeometry.unaryUnion(shapes).area()
    assert overlap < 1e-6


def check_the_accuracy_and_each_classes_score_follow():
    wait_until(
        lambda: "right on held-out" in FORM.accuracy.text() and PANEL.trainer.is_current, 300
    )
    assert len([item for item in rows() if item.text(4).strip("()").isdigit()]) >= 2
    assert FORM.report.isEnabled()


def check_one_key_hides_the_map_and_another_shows_its_doubts():
    with_map = colour_at(ROSE)
    send("key", "h")
    ground = colour_at(ROSE)
    assert ground != with_map
    send("key", "h")
    assert colour_at(ROSE) == with_map
    send("key", "u")
    pictures = lambda: PANEL.live.overlay.pictures.values()  # noqa: E731
    wait_until(lambda: pictures() and not any(one.classes for one in pictures()), 30)
    assert {value for one in pictures() for value in one.image.bits().asstring(99)} <= {0, 1, 2}
    send("key", "u")
    wait_until(live_map_is_right, 30)


def check_the_map_follows_the_brush_and_its_undoing():
    click(FORM.brush)
    send("key", "8")
    point_at(CANVAS.viewport())
    scale, radius = CANVAS.scale(), PANEL.tools.brush.radius
    send("click", 4)  # the wheel
    assert (CANVAS.scale(), PANEL.tools.brush.radius > radius) == (scale, True)
    drag(beside(ROSE, -0.3), ROSE, beside(ROSE, 0.3))
    drag(ROSE, beside(ROSE, 0, 0.3))
    (label,) = labels_of("rosa_rugosa")  # the second stroke extended the first
    assert label["origin"] == "painted"
    assert not [one for one in labels_of("grass") if one.geometry().contains(ROSE)]
    wait_until(lambda: live_class_at(ROSE) == "rosa_rugosa", 60)
    click(FORM.eraser)
    before = area_of("rosa_rugosa")
    click_map(beside(ROSE, 0.3))
    assert 0 < area_of("rosa_rugosa") < before
    utils.iface.setActiveLayer(IMAGE)
    for _ in range(3):
        send("key", "ctrl+z")
    assert not labels_of("rosa_rugosa")
    wait_until(lambda: live_class_at(ROSE) == "grass", 60)


def check_the_map_follows_a_pan_and_outlives_its_engine():
    CANVAS.zoomByFactor(0.1, STANDS[0][0])
    wait_until(lambda: len(PANEL.live.overlay.pictures) < 4, 30)
    for process in engine_processes("engine.serve"):
        os.kill(int(process), signal.SIGKILL)
    show_all()
    wait_until(lambda: len(PANEL.live.overlay.pictures) >= 4 and live_map_is_right(), 90)


def check_outline_does_not_come_back_when_another_layer_is_picked():
    click(FORM.outline)
    click(FORM.draw)
    other = add(QgsVectorLayer("Point?crs=EPSG:32632", "plots", "memory"))
    utils.iface.setActiveLayer(other)
    count = FORM.layer.featureCount()
    click_map(TRUTH[0][0])
    assert (OUTLINING.draft, FORM.outline.isChecked()) == (None, False)
    assert FORM.layer.featureCount() == count
    PROJECT.removeMapLayer(other.id())
    show_all()


def check_suggestions_are_answered_with_one_key_on_the_bare_image():
    before, view = set(FORM.layer.allFeatureIds()), CANVAS.extent()
    click(FORM.suggest)
    finish_job()
    assert CANVAS.extent().width() < view.width()
    assert not PANEL.live.overlay.isVisible()
    screenshot("suggest")
    send("key", "1")
    send("key", "ctrl+z")
    wait_until(lambda: FORM.status.text().startswith("Place 1 of"), 5)
    for key in ("Return", "n", "8", "Escape"):
        send("key", key)
    added = [feature for feature in FORM.layer.getFeatures() if feature.id() not in before]
    assert [feature["origin"] for feature in added] == ["suggested"] * 2
    assert "rosa_rugosa" in [feature["class"] for feature in added]
    assert CANVAS.extent().toString(2) == view.toString(2)
    assert PANEL.live.overlay.isVisible()
    send("key", "ctrl+z")
    assert not labels_of("rosa_rugosa")


def check_an_overlap_is_found_and_cut_out():
    inside = max(labels_of("grass"), key=lambda label: label.geometry().area()).geometry()
    middle = inside.poleOfInaccessibility(0.01)[0].asPoint()
    click(FORM.draw)
    send("key", KEYS["salix"])
    for corner in (middle, beside(middle, 0.4), beside(middle, 0, 0.4)):
        click_map(corner)
    click_map(middle, 3)
    before = area_of("grass")
    click(FORM.check)
    finish_job()
    assert "overlaps" in FORM.status.text(), FORM.status.text()
    screenshot("check")
    send("key", "Return")
    send("key", "Escape")
    assert 0.05 < before - area_of("grass") < 0.1
    assert re.search(r"over [\d.]+ m apart", FORM.status.text()), FORM.status.text()
    for _ in range(2):
        click(FORM.undo)


def check_classes_are_added_renamed_recoloured_moved_merged_and_deleted():
    counts = listed()
    answer_dialog("Pond")
    click(FORM.add_class)
    wait_until(lambda: FORM.chosen == "Pond", 5)
    focus()
    assert FORM.classes.currentItem().text(0) == "0"
    assert len({entry.colour for entry in PANEL.class_list.entries}) == 11
    send("key", KEYS["grass"])
    answer_dialog("Meadow")
    choose(FORM.edit_class, "Rename")
    wait_until(lambda: live_class_at(ROSE) == "Meadow", 60)
    answer_dialog(lambda dialog: dialog.setCurrentColor(QColor("#123456")))
    choose(FORM.edit_class, "Colour")
    wait_until(lambda: PANEL.class_list.entries[3].colour == "#123456", 5)
    wait_until(lambda: live_class_at(ROSE) == "Meadow", 60)
    choose(FORM.edit_class, "Move to key", "1")
    wait_until(lambda: next(iter(listed())) == "Meadow", 5)
    choose(FORM.edit_class, "Merge into", "Willow (Salix)")
    wait_until(lambda: listed()["salix"] == counts["salix"] + counts["grass"], 5)
    choose(FORM.edit_class, "Delete")
    wait_until(lambda: not {"salix", "Meadow"} & set(listed()), 5)
    assert not labels_of("salix")
    for _ in range(2):
        click(FORM.undo)
    wait_until(lambda: listed().get("Meadow") == counts["grass"], 5)
    assert listed()["salix"] == counts["salix"]
    assert PANEL.class_list.entries[0][::3] == ("Meadow", "#123456")


def check_the_labels_and_the_classes_are_saved():
    count, entries = FORM.layer.featureCount(), PANEL.class_list.entries
    click(FORM.save)
    assert FORM.status.text() == "The labels are saved."
    saved = QgsVectorLayer(str(WORK / "my labels.gpkg|layername=labels"))
    assert saved.featureCount() == count > 5
    assert saved.renderer().categories()[0].value() == "Meadow"
    legend = QgsVectorLayer(str(WORK / "my labels.gpkg|layername=legend"))
    stored = [(row["name"], row["colour"]) for row in legend.getFeatures()]
    assert stored == [(entry.name, entry.colour) for entry in entries]
    assert "Calluna vulgaris" in [row["latin"] for row in legend.getFeatures()]


def check_the_saved_map_is_the_live_one():
    wait_until(lambda: PANEL.trainer.is_current, 300)
    model, shown, clock = PANEL.trainer.latest.model.read_bytes(), [], QTimer()
    clock.timeout.connect(lambda: shown.append((FORM.progress.value(), FORM.status.text())))
    PANEL.jobs.busy_changed.connect(lambda _: clock.start(5))
    FORM.progress.setValue(100)
    click(FORM.map_site)
    finish_job()
    assert shown[0] == (0, "Classify: starting…")
    (saved,) = WORK.glob("my labels_calluna/*_Synthetic_heath/map.tif")
    assert saved.with_name("model.calluna").read_bytes() == model
    drawn = QgsRasterLayer(str(saved))
    short = {entry.title: entry.name for entry in PANEL.class_list.entries}
    names = {entry.value: short[entry.label] for entry in drawn.renderer().classes()}
    corner = QgsPointXY(IMAGE.extent().xMinimum(), IMAGE.extent().yMinimum())
    points = [beside(corner, 0.04 + 0.8 * x, 0.04 + 0.8 * y) for x in range(30) for y in range(30)]
    same = [names[drawn.dataProvider().sample(p, 1)[0]] == live_class_at(p) for p in points]
    assert sum(same) >= 0.98 * len(points)
    assert not PANEL.live.overlay.isVisible()  # it gives way to the saved map


def check_a_saved_project_opens_as_it_was_left():
    report, accuracy = PANEL.trainer.latest.report, FORM.accuracy.text()
    FORM.layer.commitChanges()
    assert PROJECT.write(str(WORK / "heath.qgz"))
    PROJECT.clear()
    add(QgsRasterLayer(GIVEN["image"], "Another site"))
    QTest.qWait(200)
    assert (FORM.report.isEnabled(), FORM.accuracy.text(), listed()) == (False, "", {})
    assert PROJECT.read(str(WORK / "heath.qgz"))
    wait_until(lambda: PANEL.trainer.is_current, 5)
    assert [FORM.image.itemText(row) for row in range(FORM.image.count())] == ["Synthetic heath"]
    assert (PANEL.trainer.latest.report, FORM.accuracy.text()) == (report, accuracy)


def check_every_dialog_opens():
    import processing

    for algorithm in core.QgsApplication.processingRegistry().providerById("calluna").algorithms():
        dialog = processing.createAlgorithmDialog(algorithm.id())
        dialog.show()
        screenshot(f"dialog-{algorithm.name()}", dialog)
        if algorithm.name() == "train":  # what the user leaves alone must stay unset
            values = dialog.createProcessingParameters()
            chosen = FORM.image.currentLayer().source(), FORM.layer.id(), "class"
            assert (*values["IMAGE"], values["LABELS"], values["CLASS_FIELD"]) == chosen
            assert not any(
                values.get(key)
                for key in ("EPOCHS", "TRAIN_SHARE", "WINDOW", "WITHOUT", "CHIPS", "LABELS_RASTER")
            ), values
        dialog.close()


def check_unloading_stops_the_warm_engine():
    assert engine_processes()
    assert utils.unloadPlugin("calluna")
    wait_until(lambda: not engine_processes(), 5)
