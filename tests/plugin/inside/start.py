"""QGIS runs this at start-up. It runs one module's checks, writes their outcomes, and quits."""

import importlib
import json
import os
import sys
import traceback
from pathlib import Path

from qgis.PyQt.QtCore import QTimer

given = json.loads(os.environ["CALLUNA_TEST"])
sys.path.insert(0, given["folder"])
sys.dont_write_bytecode = True


def run_checks():
    outcomes, raised = {}, []
    # An exception in a Qt slot would otherwise open a dialog and pass unnoticed.
    sys.excepthook = lambda *error: raised.append("".join(traceback.format_exception(*error)))
    try:
        for name, check in vars(importlib.import_module(given["module"])).items():
            if name.startswith("check_"):
                try:
                    check()
                except Exception:
                    raised.append(traceback.format_exc())
                outcomes[name], raised[:] = "\n".join(raised), []
    except Exception:
        outcomes["import"] = traceback.format_exc()
    Path(given["report"]).write_text(json.dumps(outcomes))
    os._exit(0)


QTimer.singleShot(500, run_checks)
