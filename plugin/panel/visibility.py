"""Which map lies over the image: the live one, a saved one, or none."""

from __future__ import annotations

from qgis.core import QgsLayerTreeLayer, QgsProject
from qgis.PyQt.QtCore import QObject

from ..choices import SCOPE, is_map
from .form import Form
from .overlay import Overlay


class Visibility(QObject):
    """The live map gives way to a saved map that is ticked, until the labels change.

    It is of the first flight, so it never lies over the later one.
    """

    def __init__(self, form: Form, overlay: Overlay) -> None:
        super().__init__(form)
        self.form, self.overlay = form, overlay
        self._hidden: list[str] = []  # saved maps, to be ticked again
        form.hide_map.toggled.connect(self._hide)
        form.doubt.toggled.connect(self.update)
        form.flip.toggled.connect(self.update)
        form.opacity.valueChanged.connect(self.update)
        overlay.canvas.layersChanged.connect(self.update)
        self.update()

    def show(self) -> None:
        self.form.hide_map.setChecked(False)
        self.form.doubt.setChecked(False)

    def store(self) -> None:
        QgsProject.instance().writeEntry(SCOPE, "hidden", self._hidden)

    def restore(self) -> None:
        """A project that was saved with its maps hidden opens with them shown."""
        self.show()
        self._hidden = QgsProject.instance().readListEntry(SCOPE, "hidden")[0]
        self._hide(False)

    def uncover(self) -> None:
        """Untick the saved maps over the image."""
        self._hidden = []
        for node in self._covering():
            node.setItemVisibilityChecked(False)

    def update(self, *_: object) -> None:
        form = self.form
        gives_way = bool(self._covering()) and not form.doubt.isChecked()
        is_hidden = form.hide_map.isChecked() or form.flip.isChecked()
        self.overlay.setVisible(not is_hidden and not gives_way)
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
        shown = self.form.later if self.form.flip.isChecked() else self.form.image
        image, covering = shown.currentLayer(), []
        for node in QgsProject.instance().layerTreeRoot().findLayers():
            if image is None or node.layerId() == image.id():
                break
            if node.isVisible() and is_map(node.layer()):
                covering.append(node)
        return covering
