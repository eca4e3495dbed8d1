"""QGIS's entry point to the Calluna plugin."""

from typing import Any


def classFactory(iface: Any) -> Any:
    from .plugin.main import CallunaPlugin

    return CallunaPlugin(iface)
