"""What Calluna adds to QGIS's window: a menu, a button, the panel, and the offer to set up."""

from __future__ import annotations

from typing import Any

from qgis.core import Qgis
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtGui import QIcon
from qgis.PyQt.QtWidgets import QAction, QPushButton

from . import ICON
from .environment import notices

_MENU = "&Calluna"


class WindowParts:
    def __init__(self, iface: Any) -> None:
        self.iface = iface
        self.panel: Any = None
        self.offer: Any = None
        self.actions = [
            QAction(QIcon(ICON), "Calluna: Label and Map", iface.mainWindow()),
            QAction("Set Up the Engine…", iface.mainWindow()),
        ]
        for action, slot in zip(self.actions, (self.show_panel, self.set_up)):
            action.triggered.connect(slot)
            iface.addPluginToRasterMenu(_MENU, action)
        iface.addToolBarIcon(self.actions[0])
        notices.engine_needed.connect(self.offer_set_up)

    def show_panel(self) -> None:
        if self.panel is None:
            from .panel.dock import Panel  # built on first use, so that QGIS starts no slower

            self.panel = Panel(self.iface)
            self.iface.addTabifiedDockWidget(
                Qt.DockWidgetArea.RightDockWidgetArea, self.panel, [], True
            )
        self.panel.setUserVisible(True)

    def set_up(self) -> None:
        from processing import createAlgorithmDialog

        self._withdraw_offer()
        self.dialog = createAlgorithmDialog("calluna:setup")
        self.dialog.show()

    def offer_set_up(self, text: str) -> None:
        self._withdraw_offer()
        bar = self.iface.messageBar()
        self.offer = bar.createMessage("Calluna", text)
        button = QPushButton("Set up…")
        button.clicked.connect(self.set_up)
        self.offer.layout().addWidget(button)
        bar.pushWidget(self.offer, Qgis.MessageLevel.Warning, 0)

    def _withdraw_offer(self) -> None:
        if self.offer in self.iface.messageBar().items():
            self.iface.messageBar().popWidget(self.offer)
        self.offer = None

    def remove(self) -> None:
        notices.engine_needed.disconnect(self.offer_set_up)
        self._withdraw_offer()
        self.iface.removeToolBarIcon(self.actions[0])
        for action in self.actions:
            self.iface.removePluginRasterMenu(_MENU, action)
            action.deleteLater()
        if self.panel is not None:
            self.panel.shut_down()
            self.iface.removeDockWidget(self.panel)
            self.panel.deleteLater()
