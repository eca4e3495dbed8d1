"""Time the live map in the QGIS window, and compare it with Map the site.

With the plugin installed, on a screen of 2200 x 1200 or more at 96 dpi, and a copy of the labels:

    CALLUNA_TIMED=LABELS,IMAGE[,HEIGHT] qgis --code benchmarks/live.py

The view is 1,400 x 900 dots, with a dot for each pixel unless the whole image fits. Each stroke
paints the class that the map has there. Validation runs behind, as it does for a user.
"""

import os
import random
import statistics
import time
import traceback
from collections.abc import Callable
from typing import Any

from qgis import core, utils
from qgis.PyQt.QtCore import QEventLoop, QPoint, Qt, QTimer
from qgis.PyQt.QtTest import QTest

SIZE, STROKES, PAUSE_SECONDS, TICK_MS = (1400, 900), 12, 2.5, 5
CANVAS, PROJECT = utils.iface.mapCanvas(), core.QgsProject.instance()
LEFT = Qt.MouseButton.LeftButton
ticks: list[float] = []
painted: list[bool] = []


def say(text: str) -> None:
    os.write(1, f"{text}\n".encode())


def pause(seconds: float) -> None:
    """QTest.qWait would keep Python's other threads waiting."""
    loop = QEventLoop()
    QTimer.singleShot(round(1000 * seconds), loop.quit)
    loop.exec()


def seconds_to_paint(began: float) -> float:
    while not painted or CANVAS.isDrawing():
        pause(TICK_MS / 1000)
    CANVAS.viewport().repaint()
    return time.perf_counter() - began


def timed(action: Callable[[], object]) -> float:
    painted.clear()
    began = time.perf_counter()
    action()
    return seconds_to_paint(began)


def longest_stall() -> float:
    gaps = [after - before for before, after in zip(ticks, ticks[1:])]
    ticks.clear()
    return max(gaps)


def spread(seconds: list[float]) -> str:
    return f"median {statistics.median(seconds):.2f} s, longest {max(seconds):.2f} s"


def look_at(image: core.QgsRasterLayer, labels: core.QgsVectorLayer) -> None:
    """Where the most labelled ground is."""
    shapes = [label.geometry() for label in labels.getFeatures()]
    size = [side * image.rasterUnitsPerPixelX() for side in SIZE]
    views = [core.QgsRectangle.fromCenterAndSize(s.centroid().asPoint(), *size) for s in shapes]
    view = max(views, key=lambda view: sum(s.clipped(view).area() for s in shapes))
    CANVAS.setExtent(image.extent() if image.width() < SIZE[0] else view)
    CANVAS.refresh()


def live_classes(panel: Any) -> dict[tuple[int, int], str]:
    """At every seventh dot that has a class."""
    screen = panel.live.overlay.screen
    names = {entry.colour: entry.name for entry in panel.class_list.entries}
    dots = ((x, y) for x in range(3, SIZE[0], 7) for y in range(3, SIZE[1], 7))
    colours = {dot: screen.pixelColor(*dot) for dot in dots}
    return {dot: names[colour.name()] for dot, colour in colours.items() if colour.alpha()}


def agreement(panel: Any) -> float:
    live = live_classes(panel)
    panel.form.map_site.click()
    pause(1)
    while panel.jobs.busy:
        pause(0.1)
    (saved,) = (layer for layer in PROJECT.mapLayers().values() if "(mapped" in layer.name())
    short = {entry.title: entry.name for entry in panel.class_list.entries}
    names = {entry.value: short.get(entry.label) for entry in saved.renderer().classes()}
    to_map, sample = CANVAS.getCoordinateTransform(), saved.dataProvider().sample
    return statistics.mean(
        names.get(sample(to_map.toMapCoordinatesF(x + 0.5, y + 0.5), 1)[0]) == name
        for (x, y), name in live.items()
    )


def main() -> None:
    label_file, *rasters = os.environ["CALLUNA_TIMED"].split(",")
    *heights, image = (core.QgsRasterLayer(file, "raster") for file in [*rasters[1:], rasters[0]])
    labels = core.QgsVectorLayer(label_file, "labels")
    for layer in (*heights, image, labels):
        PROJECT.addMapLayer(layer)
    PROJECT.writeEntry("Calluna", "lidar", heights[0].id() if heights else "")
    utils.iface.mainWindow().setGeometry(0, 0, 2200, 1200)
    CANVAS.setFixedSize(SIZE[0] + 2 * CANVAS.frameWidth(), SIZE[1] + 2 * CANVAS.frameWidth())
    pause(2)
    look_at(image, labels)
    pause(2)
    clock = QTimer(interval=TICK_MS, timeout=lambda: ticks.append(time.perf_counter()))
    clock.start()
    pause(0.1)
    began, parts = time.perf_counter(), utils.plugins["calluna"].window_parts
    parts.show_panel()
    panel = parts.panel
    panel.live.painted.connect(lambda: painted.append(True))
    say(f"First map: {seconds_to_paint(began):.1f} s; longest stall {longest_stall():.3f} s")
    panel.form.brush.click()
    panel.tools.brush.radius = 6 if image.width() < SIZE[0] else 20
    strokes = []
    places = random.Random(0).sample(sorted(live_classes(panel).items()), STROKES)
    ticks.clear()
    for (x, y), name in places:
        panel.form.choose([entry.name for entry in panel.class_list.entries].index(name))
        pause(PAUSE_SECONDS)
        QTest.mousePress(CANVAS.viewport(), LEFT, pos=QPoint(x, y))
        end = QPoint(x + 2 * round(panel.tools.brush.radius), y)
        strokes.append(timed(lambda end=end: QTest.mouseRelease(CANVAS.viewport(), LEFT, pos=end)))
    say(f"Stroke to map: {spread(strokes)}; {[round(one, 2) for one in strokes]}")
    undos = [timed(panel.form.undo.click) for _ in range(4)]
    say(f"Undo to map: {spread(undos)}; longest stall {longest_stall():.3f} s")
    began = time.perf_counter()
    while not panel.trainer.is_current:
        pause(0.1)
    say(f"Accuracy after {time.perf_counter() - began:.0f} s more: {panel.form.accuracy.text()}")
    if folder := os.environ.get("CALLUNA_SCREENSHOTS"):
        utils.iface.mainWindow().grab().save(os.path.join(folder, "live.png"))
    say(f"Agreement with Map the site: {agreement(panel):.2%}")


def run() -> None:
    try:
        main()
    except Exception:
        say(traceback.format_exc())
    utils.unloadPlugin("calluna")
    os._exit(0)


QTimer.singleShot(500, run)
