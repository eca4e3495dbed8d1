"""The plugin's parts that need no QGIS, loaded as QGIS loads them."""

import sys
from importlib import import_module, util
from pathlib import Path


def plugin(name):
    return packaged(f"plugin.{name}")


def packaged(name):
    """From the package `calluna`, whose `engine` is not the one that other tests import."""
    if "calluna" not in sys.modules:
        spec = util.spec_from_file_location("calluna", Path(__file__).parents[1] / "__init__.py")
        sys.modules["calluna"] = util.module_from_spec(spec)
    return import_module(f"calluna.{name}")


class Feedback:
    """Hears what these parts would show in a dialog, and cancels once `cancels()` is true."""

    def __init__(self, cancels=lambda: False):
        self.isCanceled, self.percent, self.texts, self.warnings = cancels, 0, [], []
        self.pushInfo = self.pushConsoleInfo = self.setProgressText = self.texts.append
        self.pushWarning = self.warnings.append

    def setProgress(self, percent):
        self.percent = percent

    def progress(self):
        return self.percent
