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
    QgsRasterShader,
    QgsSingleBandPseudoColorRenderer,
    QgsVectorLayer,
)
from qgis.PyQt.QtGui import QColor

from ..engine.geo.heath import Entry
from .handover import file_of

_RAMPS: dict[str, list[tuple[float, str, str]]] = {
    "confidence": [
        (0, "#b2182b", "0"),
        (0.6, "#f4a582", "0.6"),
        (0.8, "#f7f7f7", "0.8"),
        (1, "#2166ac", "1"),
    ],
    "unfamiliar": [
        (0, "#f7f7f7", "0: like the labels"),
        (0.99, "#d9d9d9", "0.99"),
        (1, "#f46d43", "1: the limit of trust"),
        (2, "#7b3294", "2 or more"),
    ],
}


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


def style_new(layer: QgsMapLayer, result: dict[str, Any]) -> None:
    # Processing loads a layer without the style that is saved in or beside its file.
    _, has_style = layer.loadDefaultStyle()
    role = _role(layer, result)
    if role == "map" and "classes" in result:
        _name_classes(layer, result["classes"])
    elif role in _RAMPS and not has_style:
        _shade(layer, _RAMPS[role])
    layer.triggerRepaint()


def restyle(layer: QgsMapLayer, result: dict[str, Any]) -> None:
    """An open layer keeps the user's style for as long as that names all its classes."""
    if _role(layer, result) == "map":
        _name_classes(layer, result["classes"])
    elif isinstance(layer, QgsVectorLayer) and _lacks_saved_classes(layer):
        layer.loadDefaultStyle()


def _role(layer: QgsMapLayer, result: dict[str, Any]) -> str | None:
    path, roles = file_of(layer), (role for role in ("map", *_RAMPS) if role in result)
    return next((r for r in roles if path and Path(result[r]).resolve() == path.resolve()), None)


def _lacks_saved_classes(layer: QgsVectorLayer) -> bool:
    saved = QgsVectorLayer(layer.source())
    shown_names, saved_names = ({entry.name for entry in legend_of(one)} for one in (layer, saved))
    if not shown_names or saved_names <= shown_names:
        return False
    return bool(layer.renderer().classAttribute() == saved.renderer().classAttribute())


def _name_classes(layer: QgsMapLayer, classes: list[dict[str, Any]]) -> None:
    renderer = layer.renderer()
    shown = renderer.classes() if isinstance(renderer, QgsPalettedRasterRenderer) else []
    named = {(entry.value, entry.label) for entry in shown}
    if not named >= {(entry["code"], entry["name"]) for entry in classes}:
        palette = [
            QgsPalettedRasterRenderer.Class(entry["code"], QColor(entry["colour"]), entry["name"])
            for entry in classes
        ]
        layer.setRenderer(QgsPalettedRasterRenderer(layer.dataProvider(), 1, palette))


def _shade(layer: QgsMapLayer, stops: list[tuple[float, str, str]]) -> None:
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
