"""QGIS runs this at start-up. It runs one module's checks, writes their outcomes, and quits."""

import faulthandler
import importlib
import json
import os
import sys
import traceback
from pathlib import Path

from qgis.PyQt.QtCore import QTimer
from qgis.PyQt.QtWidgets import QApplication, QMessageBox

given = json.loads(os.environ["CALLUNA_TEST"])
sys.path.insert(0, given["folder"])
sys.dont_write_bytecode = True
faulthandler.enable(file=2)
faulthandler.dump_traceback_later(500, exit=True, file=2)  # a dialog that nobody answers


def refuse_message_boxes():
    """No check expects one, and it would wait for ever."""
    if isinstance(box := QApplication.activeModalWidget(), QMessageBox):
        box.reject()
        raise AssertionError(f"A message box said: {box.text()}")


def run_checks():
    watch = QTimer(interval=5000, timeout=refuse_message_boxes)
    watch.start()
    outcomes, raised = {}, []
    # An exception in a Qt slot would otherwise open a dialog and pass unnoticed.
    sys.excepthook = lambda *error: raised.append("".join(traceback.format_exception(*error)))
    try:
        # A copy, as a warning adds to the module's names.
        for name, check in vars(importlib.import_module(given["module"])).copy().items():
            if name.startswith("check_"):
                try:
                    check()
                except Exception:
                    raised.append(traceback.format_exc())
                outcomes[name], raised[:] = "\n".join(raised), []
                if outcomes[name] and given["module"] in (
                    "day",
                    "own_layers",
                    "results",
                ):  # each step builds on the last
                    picture = Path(given["report"]).with_name("failure.png")
                    QApplication.primaryScreen().grabWindow(0).save(str(picture))
                    outcomes[name] += f"\nThe screen: {picture}"
                    break
    except Exception:
        outcomes["import"] = traceback.format_exc()
    Path(given["report"]).write_text(json.dumps(outcomes))
    os._exit(0)


QTimer.singleShot(500, run_checks)
