"""Style the engine's results when QGIS loads them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis.core import (
    Qgis,
    QgsCategorizedSymbolRenderer,
    QgsColorRampShader,
    QgsMapLayer,
    QgsPalettedRasterRenderer,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingLayerPostProcessorInterface,
    QgsRasterShader,
    QgsSingleBandPseudoColorRenderer,
)
from qgis.PyQt.QtGui import QColor

from ..engine.heath import Entry

_RAMPS: dict[str, list[tuple[float, str, str]]] = {
    "confidence": [
        (0, "#b2182b", "0"),
        (0.6, "#f4a582", "0.6"),
        (0.8, "#f7f7f7", "0.8"),
        (1, "#2166ac", "1"),
    ],
    "unfamiliar": [
        (0, "#f7f7f7", "0: like the labels"),
        (1, "#fee08b", "1: the limit of trust"),
        (2, "#7b3294", "2 or more"),
    ],
}

# QGIS owns each post-processor, but only this keeps its Python half alive.
_waiting: list[Styler] = []


def legend_of(layer: QgsMapLayer | None) -> list[Entry]:
    """The classes and colours that a vector layer is drawn with, if it is drawn by class."""
    renderer = layer.renderer() if layer else None
    if not isinstance(renderer, QgsCategorizedSymbolRenderer):
        return []
    return [
        Entry(
            str(category.value()), common=category.label(), colour=category.symbol().color().name()
        )
        for category in renderer.categories()
        if category.value() and not isinstance(category.value(), list)
    ]


def _style_raster(layer: QgsMapLayer, role: str, result: dict[str, Any]) -> None:
    if role == "map":
        classes = [
            QgsPalettedRasterRenderer.Class(entry["code"], QColor(entry["colour"]), entry["name"])
            for entry in result["classes"]
        ]
        layer.setRenderer(QgsPalettedRasterRenderer(layer.dataProvider(), 1, classes))
        return
    stops = _RAMPS[role]
    ramp = QgsColorRampShader(
        stops[0][0], stops[-1][0], None, Qgis.ShaderInterpolationMethod.Linear
    )
    ramp.setColorRampItemList(
        [ramp.ColorRampItem(v, QColor(colour), text) for v, colour, text in stops]
    )
    shader = QgsRasterShader()
    shader.setRasterShaderFunction(ramp)
    renderer = QgsSingleBandPseudoColorRenderer(layer.dataProvider(), 1, shader)
    renderer.setClassificationMin(stops[0][0])
    renderer.setClassificationMax(stops[-1][0])
    layer.setRenderer(renderer)


class Styler(QgsProcessingLayerPostProcessorInterface):
    def __init__(self, role: str, result: dict[str, Any]) -> None:
        super().__init__()
        self.role, self.result = role, result

    def postProcessLayer(
        self, layer: QgsMapLayer, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> None:
        _style_raster(layer, self.role, self.result)
        layer.triggerRepaint()
        _waiting.remove(self)


def _role(path: Path | None, result: dict[str, Any]) -> str | None:
    roles = (role for role in ("map", *_RAMPS) if role in result)
    return next((r for r in roles if path and Path(result[r]).resolve() == path.resolve()), None)


def style_on_load(context: QgsProcessingContext, result: dict[str, Any]) -> None:
    """Vector results carry their styles inside the GeoPackage, so only rasters need this."""
    for name in context.layersToLoadOnCompletion():
        if role := _role(Path(name), result):
            _waiting.append(Styler(role, result))
            context.layerToLoadOnCompletionDetails(name).setPostProcessor(_waiting[-1])


def restyle(layer: QgsMapLayer, path: Path | None, result: dict[str, Any]) -> None:
    """An open map keeps the user's style for as long as that names the new codes rightly."""
    if _role(path, result) == "map":
        renderer = layer.renderer()
        shown = renderer.classes() if isinstance(renderer, QgsPalettedRasterRenderer) else []
        named = {(entry.value, entry.label) for entry in shown}
        if not named >= {(entry["code"], entry["name"]) for entry in result["classes"]}:
            _style_raster(layer, "map", result)
