"""Style the engine's results when QGIS loads them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis.core import (
    NULL,
    Qgis,
    QgsCategorizedSymbolRenderer,
    QgsColorRampShader,
    QgsContrastEnhancement,
    QgsMapLayer,
    QgsMultiBandColorRenderer,
    QgsPalettedRasterRenderer,
    QgsRasterShader,
    QgsSingleBandPseudoColorRenderer,
    QgsVectorLayer,
)
from qgis.PyQt.QtGui import QColor

from ..engine.geo.heath import Entry
from .handover import file_of

_CHANGE_ALPHAS = {"changed": 150, "cannot tell": 70}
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
        if is_class(category.value())
    ]


def classes_of_map(layer: QgsMapLayer | None) -> list[Entry]:
    """As it is drawn. A label may have been edited, so each is named to the engine by its code."""
    if layer is None or not isinstance(renderer := layer.renderer(), QgsPalettedRasterRenderer):
        return []
    nodata = layer.dataProvider().sourceNoDataValue(1)
    return [
        Entry(f"code {one.value:.0f}", common=one.label, colour=one.color.name())
        for one in renderer.classes()
        if one.value != nodata
    ]


def is_class(value: object) -> bool:
    """Whether a category's or a field's value names one class. 0 does."""
    return value not in (None, NULL, "") and not isinstance(value, list)


def shade_score(layer: QgsMapLayer, role: str) -> None:
    """`role` is confidence or unfamiliar."""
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


def has_default_bands(layer: QgsMapLayer) -> bool:
    """Whether it shows the first three of many bands, as QGIS does when it knows no better."""
    renderer = layer.renderer()
    is_colour = isinstance(renderer, QgsMultiBandColorRenderer)
    return is_colour and layer.bandCount() > 3 and renderer.usesBands() == [1, 2, 3]


def show_bands(layer: QgsMapLayer, bands: list[dict[str, Any]]) -> None:
    """As red, green and blue, each stretched from its `low` to its `high`."""
    provider = layer.dataProvider()
    renderer = QgsMultiBandColorRenderer(provider, *(band["band"] for band in bands))
    setters = (
        renderer.setRedContrastEnhancement,
        renderer.setGreenContrastEnhancement,
        renderer.setBlueContrastEnhancement,
    )
    for band, set_stretch in zip(bands, setters):
        stretch = QgsContrastEnhancement(provider.dataType(band["band"]))
        stretch.setMinimumValue(band["low"])
        stretch.setMaximumValue(band["high"])
        stretch.setContrastEnhancementAlgorithm(
            QgsContrastEnhancement.ContrastEnhancementAlgorithm.StretchToMinimumMaximum
        )
        set_stretch(stretch)
    renderer.setOpacity(layer.renderer().opacity())
    renderer.setAlphaBand(layer.renderer().alphaBand())
    layer.setRenderer(renderer)
    layer.triggerRepaint()


def style_new(layer: QgsMapLayer, result: dict[str, Any]) -> None:
    # Processing loads a layer without the style that is saved in or beside its file.
    _, has_style = layer.loadDefaultStyle()
    role = _role(layer, result)
    if role == "map" and "classes" in result:
        _name_classes(layer, result["classes"])
        if "changed_m2" in result:
            _let_the_ground_show(layer)
    elif role in _RAMPS and not has_style:
        shade_score(layer, role)
    layer.triggerRepaint()


def _let_the_ground_show(change: QgsMapLayer) -> None:
    classes = change.renderer().classes()
    for entry in classes:
        entry.color = QColor(*entry.color.getRgb()[:3], _CHANGE_ALPHAS.get(entry.label, 0))
    change.setRenderer(QgsPalettedRasterRenderer(change.dataProvider(), 1, classes))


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
    titles = {entry["code"]: entry.get("title", entry["name"]) for entry in classes}
    if not named >= set(titles.items()):
        palette = [
            QgsPalettedRasterRenderer.Class(one["code"], QColor(one["colour"]), titles[one["code"]])
            for one in classes
        ]
        layer.setRenderer(QgsPalettedRasterRenderer(layer.dataProvider(), 1, palette))
