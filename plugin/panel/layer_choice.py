"""A box that lists the project's layers of one kind."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from qgis.core import QgsMapLayer, QgsProject
from qgis.PyQt.QtWidgets import QComboBox


class LayerChoice(QComboBox):
    """Of the layers that have just come, it turns to the topmost ticked one that it `takes_new`."""

    def __init__(
        self,
        suits: Callable[[QgsMapLayer], bool],
        *,
        optional: bool,
        takes_new: Callable[[QgsMapLayer], bool],
    ) -> None:
        super().__init__()
        self._suits, self._optional, self._takes_new = suits, optional, takes_new
        self.setMinimumContentsLength(8)
        self.setSizeAdjustPolicy(self.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)

    @property
    def layer(self) -> Any:
        return QgsProject.instance().mapLayer(self.currentData() or "")

    def choose(self, id: str) -> None:
        if (index := self.findData(id)) >= 0:
            self.setCurrentIndex(index)

    def list_anew(self) -> None:
        """It sends no signal."""
        nodes = [
            node
            for node in QgsProject.instance().layerTreeRoot().findLayers()
            if node.layer() is not None and node.layer().isValid() and self._suits(node.layer())
        ]
        new = [one for one in nodes if self.findData(one.layerId()) < 0 and one.isVisible()]
        new = [one for one in new if self._takes_new(one.layer())]
        chosen = new[0].layerId() if new else self.currentData()
        self.blockSignals(True)
        self.clear()
        if self._optional:
            self.addItem("none", "")
        for node in nodes:
            self.addItem(node.name(), node.layerId())
        self.choose(chosen or "")
        self.blockSignals(False)
