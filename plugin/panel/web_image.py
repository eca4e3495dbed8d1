"""The button Fetch, which makes an image of the web layer in view."""

from __future__ import annotations

from itertools import count
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsProcessingOutputLayerDefinition,
    QgsProject,
    QgsRasterLayer,
    QgsReferencedRectangle,
)
from qgis.gui import QgsMapCanvas
from qgis.PyQt.QtCore import QTimer

from ..open_outputs import layers_showing
from ..rasters.conversion import is_service
from .form import Form


class WebImage:
    def __init__(self, form: Form, canvas: QgsMapCanvas) -> None:
        self.form, self.canvas = form, canvas
        self._dialog: Any = None

    def layer(self) -> QgsRasterLayer | None:
        """The topmost one that is shown."""
        shown = QgsProject.instance().layerTreeRoot().checkedLayers()
        rasters = (layer for layer in shown if isinstance(layer, QgsRasterLayer))
        return next(filter(is_service, rasters), None)

    def offer(self) -> None:
        from processing import createAlgorithmDialog

        project = QgsProject.instance()
        paths = (Path(project.homePath() or Path.home(), f"image_{n}.tif") for n in count(1))
        out = next(path for path in paths if not path.exists())
        crs = self.canvas.mapSettings().destinationCrs()
        values = {
            "LAYER": self.layer(),
            "EXTENT": QgsReferencedRectangle(self.canvas.extent(), crs),
            "OUTPUT": QgsProcessingOutputLayerDefinition(str(out), project),
        }
        self._dialog = createAlgorithmDialog("calluna:fetchimage", values)
        self._dialog.algorithmFinished.connect(self._finished)
        self._dialog.show()

    def _finished(self, has_succeeded: bool, results: dict[str, str]) -> None:
        def choose() -> None:
            for image in layers_showing(QgsProject.instance(), [Path(results["OUTPUT"])]):
                self.form.image.setLayer(image)

        if has_succeeded:
            QTimer.singleShot(0, choose)  # once the dialog has added the layer
