"""The panel on layers that Calluna did not make, and on views that are not plain."""

from calluna.plugin.panel import editing
from hands import CANVAS, answer_dialog, choose, focus, listed, live_class_at, open_panel
from qgis import core
from qgis.core import QgsGeometry, QgsPointXY, QgsRasterLayer, QgsRectangle, QgsVectorLayer
from tools import GIVEN, WORK, add, engine_processes, wait_until

PROJECT = core.QgsProject.instance()
CUBE = add(QgsRasterLayer(GIVEN["cube"], "cube"))
add(QgsRasterLayer(GIVEN["map"], "a map"))
PANEL = open_panel()
FORM = PANEL.form


def show(extent):
    CANVAS.setExtent(extent)
    CANVAS.refresh()


def check_a_cube_opens_in_natural_colour_and_no_map_is_offered():
    assert (FORM.image.currentLayer(), FORM.image.count(), FORM.lidar.count()) == (CUBE, 1, 2)
    wait_until(lambda: CUBE.renderer().usesBands() == GIVEN["visible_bands"], 60)


def check_a_layer_with_class_numbers_gets_colours_and_a_map():
    labels = add(QgsVectorLayer(GIVEN["numbered"], "2024").materialize(core.QgsFeatureRequest()))
    FORM.labels.setLayer(labels)
    assert (FORM.layer, FORM.field.isVisible()) == (None, True)
    FORM.field.setField("art")
    FORM.field.activated.emit(FORM.field.currentIndex())
    wait_until(lambda: list(listed()) == ["0", "1", "2", "3", "4"], 5)
    assert len({entry.colour for entry in PANEL.class_list.entries}) == 5
    show(CUBE.extent())
    wait_until(maps_its_labels, 60)


def maps_its_labels():
    settings, labels = CANVAS.mapSettings(), list(FORM.layer.getFeatures())
    middles = (label.geometry().pointOnSurface().asPoint() for label in labels)
    found = [live_class_at(settings.layerToMapCoordinates(FORM.layer, at)) for at in middles]
    field = FORM.layer.renderer().classAttribute()
    return found == [str(label[field]) for label in labels]


def check_the_map_stays_on_its_ground_in_another_crs_and_turned():
    PROJECT.setCrs(core.QgsCoordinateReferenceSystem("EPSG:3857"))
    CANVAS.setRotation(30)
    view = CANVAS.mapSettings().layerExtentToOutputExtent(CUBE, CUBE.extent())
    view.scale(1.5)
    show(view)
    wait_until(maps_its_labels, 30)


def check_a_stroke_across_a_single_polygon_splits_it_and_keeps_its_fields():
    layer = FORM.layer
    label, count = next(layer.getFeatures()), layer.featureCount()
    box = CANVAS.mapSettings().layerExtentToOutputExtent(layer, label.geometry().boundingBox())
    x, half = box.center().x(), box.width() / 10
    stroke = QgsRectangle(x - half, box.yMinimum() - 1, x + half, box.yMaximum() + 1)
    PANEL.tools.eraser.stroked.emit(QgsGeometry.fromRect(stroke))
    assert layer.featureCount() == count + 1
    halves = [one for one in layer.getFeatures() if one["plot"] == label["plot"]]
    assert [one["art"] for one in halves] == [label["art"]] * 2
    FORM.undo.click()
    assert layer.getFeature(label.id()).geometry().equals(label.geometry())


def check_a_wide_eraser_takes_no_more_than_it_covers():
    layer = FORM.layer
    label = next(layer.getFeatures())
    shape = label.geometry()
    box = shape.boundingBox()
    stroke = QgsRectangle(box.xMaximum() - 1, box.yMinimum(), box.xMaximum() + 9000, box.yMaximum())
    editing.erase(layer, QgsGeometry.fromRect(stroke), layer.crs())
    assert layer.getFeature(label.id()).geometry().area() > 0.8 * shape.area()
    FORM.undo.click()


def check_saving_ends_a_check_as_it_renumbers_the_labels():
    layer = FORM.layer
    far = QgsGeometry.fromRect(QgsRectangle(0, 0, 9, 9))
    editing.add_label(layer, far, layer.crs(), "1", "drawn")
    FORM.check.click()
    wait_until(lambda: "outside the image" in FORM.status.text(), 60)
    layer.commitChanges()
    assert not PANEL.review.waiting
    count = layer.featureCount()
    FORM.check.click()
    wait_until(lambda: "outside the image" in FORM.status.text(), 60)
    PANEL.review.accept()
    PANEL.review.end()
    assert layer.featureCount() == count - 1
    layer.commitChanges()


def check_a_name_is_refused_by_a_field_of_numbers():
    wait_until(lambda: PANEL.class_list.snapshot, 5)
    before = listed()
    answer_dialog("heather")
    choose(FORM.edit_class, "Rename")
    wait_until(lambda: "takes only numbers" in FORM.status.text(), 5)
    assert listed() == before
    FORM.layer.rollBack()


def check_a_closed_panel_stops_its_engines_and_clears_the_canvas():
    PANEL.close()
    wait_until(lambda: not engine_processes(), 10)
    assert not PANEL.live.overlay.pictures
    PANEL.setUserVisible(True)
    wait_until(maps_its_labels, 60)


def check_a_plain_photo_is_mapped_from_an_empty_legend():
    PROJECT.clear()
    CANVAS.setRotation(0)
    photo = add(QgsRasterLayer(GIVEN["photo"], "photo"))
    wait_until(lambda: FORM.image.currentLayer() == photo, 5)
    answer_dialog(WORK / "empty.gpkg")
    choose(FORM.new, "With no classes")
    wait_until(lambda: FORM.layer is not None, 30)
    focus()
    assert listed() == {}
    show(photo.extent())
    for name, x in (("left", 20), ("right", 100)):
        answer_dialog(name)
        FORM.add_class.click()
        wait_until(lambda name=name: FORM.chosen == name, 5)
        PANEL.tools.brush.stroked.emit(QgsGeometry.fromPointXY(QgsPointXY(x, -20)).buffer(10, 4))
    wait_until(lambda: live_class_at(QgsPointXY(100, -70)) == "right", 60)
    assert live_class_at(QgsPointXY(20, -70)) == "left"
    FORM.layer.rollBack()


def check_a_label_layer_starts_from_a_table():
    (WORK / "legend.csv").write_text("class,colour\nSphagnum,#112233\nR&D <b>,\n")
    answer_dialog(WORK / "legend.csv", WORK / "mire.gpkg")
    choose(FORM.new, "With the classes in a table")
    wait_until(lambda: list(listed()) == ["Sphagnum", "R&D"], 30)
    assert PANEL.class_list.entries[0].colour == "#112233"
