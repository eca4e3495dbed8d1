"""The plugin that QGIS loads."""

from __future__ import annotations

from typing import Any

from qgis.core import QgsApplication

from .provider import CallunaProvider


class CallunaPlugin:
    def __init__(self, iface: Any) -> None:
        self.iface = iface
        self.provider: CallunaProvider | None = None
        self.window_parts: Any = None

    def initProcessing(self) -> None:
        """All that qgis_process calls."""
        if self.provider is None:
            self.provider = CallunaProvider()
            QgsApplication.processingRegistry().addProvider(self.provider)

    def initGui(self) -> None:
        from .window import WindowParts  # qgis_process has no use for widgets

        self.initProcessing()
        self.window_parts = WindowParts(self.iface)

    def unload(self) -> None:
        if self.window_parts is not None:
            self.window_parts.remove()
        if self.provider is not None:
            QgsApplication.processingRegistry().removeProvider(self.provider)
        self.provider = self.window_parts = None
