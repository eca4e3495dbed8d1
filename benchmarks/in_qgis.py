"""Time the plugin inside QGIS: loading, a whole map, and a cancel.

With the plugin installed: CALLUNA_TIMED=MODEL,IMAGE qgis --code benchmarks/in_qgis.py
"""

import os
import time

import processing
from qgis import core, utils
from qgis.PyQt.QtTest import QTest


def seconds_until(ended: list[object]) -> float:
    began = time.perf_counter()
    while not ended:
        QTest.qWait(5)
    ended.clear()
    return time.perf_counter() - began


model, image = os.environ["CALLUNA_TIMED"].split(",")
lines = [f"Loading the plugin: {utils.plugin_times['calluna']}"]
ended: list[object] = []

values = {"MODEL_FILE": model, "IMAGE": image, "OUTPUT": "TEMPORARY_OUTPUT"}
began = time.perf_counter()
processing.run("calluna:classify", values)
lines.append(f"Classify: {time.perf_counter() - began:.1f} s")

context, feedback = core.QgsProcessingContext(), core.QgsProcessingFeedback()
algorithm = core.QgsApplication.processingRegistry().algorithmById("calluna:classify")
task = core.QgsProcessingAlgRunnerTask(algorithm, values, context, feedback)
task.executed.connect(lambda *_: ended.append(True))
core.QgsApplication.taskManager().addTask(task)
while not feedback.progress():
    QTest.qWait(5)
task.cancel()
lines.append(f"Cancel: {seconds_until(ended):.2f} s")
os.write(1, "\n".join([*lines, ""]).encode())
os._exit(0)
