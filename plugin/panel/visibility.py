"""Which map lies over the image: the live one, a saved one, or none."""

from __future__ import annotations

from qgis.core import QgsLayerTreeLayer, QgsProject
from qgis.PyQt.QtCore import QObject

from ..choices import is_map
from .form import Form
from .overlay import Overlay


class Visibility(QObject):
    """The live map gives way to a saved map that is ticked, until the labels change."""

    def __init__(self, form: Form, overlay: Overlay) -> None:
        super().__init__(form)
        self.form, self.overlay = form, overlay
        self._hidden: list[str] = []  # saved maps, to be ticked again
        form.hide_map.toggled.connect(self._hide)
        form.doubt.toggled.connect(self.update)
        form.opacity.valueChanged.connect(self.update)
        overlay.canvas.layersChanged.connect(self.update)
        self.update()

    def show(self) -> None:
        self.form.hide_map.setChecked(False)
        self.form.doubt.setChecked(False)

    def uncover(self) -> None:
        """Untick the saved maps over the image."""
        self._hidden = []
        for node in self._covering():
            node.setItemVisibilityChecked(False)

    def update(self, *_: object) -> None:
        form = self.form
        gives_way = bool(self._covering()) and not form.doubt.isChecked()
        self.overlay.setVisible(not form.hide_map.isChecked() and not gives_way)
        self.overlay.setOpacity(form.opacity_share)

    def close(self) -> None:
        self.show()
        self.overlay.canvas.layersChanged.disconnect(self.update)

    def _hide(self, hides: bool) -> None:
        if hides:
            covering = [node.layerId() for node in self._covering()]
            self.uncover()
            self._hidden = covering
        else:
            for node in self._nodes_of_hidden():
                node.setItemVisibilityChecked(True)
            self._hidden = []
        self.update()

    def _nodes_of_hidden(self) -> list[QgsLayerTreeLayer]:
        nodes = QgsProject.instance().layerTreeRoot().findLayers()
        return [node for node in nodes if node.layerId() in self._hidden]

    def _covering(self) -> list[QgsLayerTreeLayer]:
        image, covering = self.form.image.currentLayer(), []
        for node in QgsProject.instance().layerTreeRoot().findLayers():
            if image is None or node.layerId() == image.id():
                break
            if node.isVisible() and is_map(node.layer()):
                covering.append(node)
        return covering
