"""Helpers for the checks that run inside QGIS."""

import json
import os
import time
from contextlib import contextmanager
from pathlib import Path

from qgis import utils
from qgis.core import (
    QgsApplication,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProject,
)
from qgis.PyQt.QtTest import QTest

GIVEN = json.loads(os.environ["CALLUNA_TEST"])
WORK = Path(GIVEN["work"])


def add(layer):
    assert layer.isValid()
    return QgsProject.instance().addMapLayer(layer)


def run(name, values):
    """As the Toolbox does, but raising the message of an algorithm that cannot be prepared."""
    context, feedback = QgsProcessingContext(), QgsProcessingFeedback()
    context.setProject(QgsProject.instance())
    results, succeeded = (
        QgsApplication.processingRegistry()
        .createAlgorithmById(f"calluna:{name}")
        .run(values, context, feedback)
    )
    if not succeeded:
        raise QgsProcessingException(feedback.textLog())
    return results


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        QTest.qWait(20)


def screenshot(name, widget=None):
    if folder := os.environ.get("CALLUNA_SCREENSHOTS"):
        wait_until(lambda: not utils.iface.mapCanvas().isDrawing())
        QTest.qWait(800)
        (widget or utils.iface.mainWindow()).grab().save(str(Path(folder, f"{name}.png")))


@contextmanager
def refused(cause):
    try:
        yield
    except QgsProcessingException as error:
        message = str(error)
    else:
        message = "it was not refused"
    assert cause in message, message
    assert "Traceback" not in message, message


def engine_processes(module=""):
    """Those that were started from the installed plugin's folder."""
    import calluna

    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cwd").resolve() == Path(
                calluna.__file__
            ).parent.resolve() and module in (process / "cmdline").read_text():
                found.append(process.name)
        except OSError:
            continue
    return found
