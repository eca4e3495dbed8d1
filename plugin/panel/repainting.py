"""Paint over a map. The strokes lie in a layer of their own until Tidy puts them into a new map."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from qgis.core import (
    QgsCategorizedSymbolRenderer,
    QgsFillSymbol,
    QgsGeometry,
    QgsMapLayer,
    QgsProcessingException,
    QgsProject,
    QgsRendererCategory,
    QgsVectorLayer,
)

from ..loading import MADE_BY
from ..styles import classes_of_map
from . import editing
from .brush import Brush
from .results_form import ResultsForm
from .work import Attempt

_OF_MAP = "calluna/repaints"  # the strokes' property: the id of their map


class Repainting:
    def __init__(
        self, iface: Any, form: ResultsForm, attempt: Attempt, add: Callable[[QgsMapLayer], None]
    ) -> None:
        self.iface, self.form, self.add = iface, form, add
        self.canvas = iface.mapCanvas()
        self.brush = Brush(self.canvas)
        self.brush.stroked.connect(lambda stroke: attempt(partial(self._paint, stroke)))

    @property
    def is_on(self) -> bool:
        return self.canvas.mapTool() is self.brush

    @property
    def strokes(self) -> Any:
        """Those of the chosen map, or None."""
        layers, chosen = QgsProject.instance().mapLayers().values(), self.form.map.currentData()
        return next(
            (one for one in layers if chosen and one.customProperty(_OF_MAP) == chosen), None
        )

    def toggle(self) -> None:
        if self.is_on:
            self.iface.actionPan().trigger()
        else:
            self._edit()
            self.canvas.setMapTool(self.brush)
            self.canvas.setFocus()

    def put_away(self) -> None:
        self.canvas.unsetMapTool(self.brush)

    def close(self) -> None:
        self.put_away()
        self.canvas.scene().removeItem(self.brush.band)

    def _paint(self, stroke: QgsGeometry) -> None:
        if self.form.chosen is None:
            raise QgsProcessingException("Choose a map, and the class to paint with.")
        crs = self.canvas.mapSettings().destinationCrs()
        editing.paint(self._edit(), stroke, crs, self.form.chosen, "painted", covers=True)

    def _edit(self) -> QgsVectorLayer:
        layer = self.strokes
        if layer is None:
            self.add(layer := _new_strokes(self.form.map.layer))
        editing.start_editing(layer)
        self.iface.setActiveLayer(layer)  # so that Ctrl+Z undoes strokes
        return layer


def _new_strokes(map_layer: QgsMapLayer) -> QgsVectorLayer:
    options = QgsVectorLayer.LayerOptions()
    options.skipCrsValidation = True
    layer = QgsVectorLayer(
        "MultiPolygon?field=class:string", "Calluna: repainted", "memory", options
    )
    layer.setCrs(map_layer.crs())
    layer.setCustomProperty(_OF_MAP, map_layer.id())
    layer.setCustomProperty(MADE_BY, "tidy")
    categories = [
        QgsRendererCategory(
            entry.name,
            QgsFillSymbol.createSimple({"color": entry.colour, "outline_color": "white"}),
            entry.title,
        )
        for entry in classes_of_map(map_layer)
    ]
    layer.setRenderer(QgsCategorizedSymbolRenderer("class", categories))
    layer.setOpacity(0.85)
    return layer
