"""An A4 print layout of a map over its image, which the user can edit."""

from __future__ import annotations

import math
from datetime import date
from itertools import chain, count
from typing import Any

from qgis.core import (
    Qgis,
    QgsFillSymbol,
    QgsLayoutItem,
    QgsLayoutItemLabel,
    QgsLayoutItemLegend,
    QgsLayoutItemMap,
    QgsLayoutItemPage,
    QgsLayoutItemPicture,
    QgsLayoutItemScaleBar,
    QgsLayoutPoint,
    QgsLayoutSize,
    QgsMapLayer,
    QgsMapLayerLegendUtils,
    QgsMapLayerStyle,
    QgsPrintLayout,
    QgsProject,
    QgsSingleSymbolRenderer,
    QgsTextFormat,
)

from .styles import classes_of_map

# In millimetres. Boxes are left, top, width and height; the last three are counted from the frame.
_TITLE, _FRAME, _CREDIT = (15, 12, 180, 12), (15, 26, 180, 180), (15, 282, 180, 8)
_SCALE_BAR, _NORTH, _LEGEND = (15, 2, 80, 12), (183, 2, 12, 14), (15, 18, 180, 56)
_MOST_IN_A_COLUMN = 7
_MOST_OPACITY = 0.6  # so that the image shows through
Box = tuple[float, float, float, float]


def add_print_layout(title: str, map_layer: Any, image: Any, units: Any) -> QgsPrintLayout:
    """The image and the units may be None."""
    project = QgsProject.instance()
    layout = QgsPrintLayout(project)
    layout.initializeDefaults()
    layout.pageCollection().page(0).setPageSize("A4", QgsLayoutItemPage.Orientation.Portrait)
    names = chain(["Calluna map"], (f"Calluna map {number}" for number in count(2)))
    layout.setName(next(n for n in names if project.layoutManager().layoutByName(n) is None))
    frame = QgsLayoutItemMap(layout)
    extent = map_layer.extent()
    _place(frame, (*_FRAME[:3], min(_FRAME[3], _FRAME[2] * extent.height() / extent.width())))
    frame.setCrs(map_layer.crs())
    frame.zoomToExtent(extent)
    frame.setLayers([layer for layer in (units, map_layer, image) if layer is not None])
    frame.setKeepLayerStyles(True)
    frame.setLayerStyleOverrides(_styles(map_layer, image, units))
    frame.setKeepLayerSet(True)
    frame.setFrameEnabled(True)
    _add_text(layout, title, _TITLE, 18)
    _add_text(
        layout,
        f"Made with Calluna on {date.today()}. {map_layer.crs().userFriendlyIdentifier()}",
        _CREDIT,
        8,
    )
    _add_scale_bar(frame)
    north = QgsLayoutItemPicture(layout)
    north.setPicturePath(":/images/north_arrows/layout_default_north_arrow.svg")
    north.setLinkedMap(frame)
    north.setNorthMode(QgsLayoutItemPicture.NorthMode.TrueNorth)
    _place(north, _below(frame, _NORTH))
    _add_legend(frame, map_layer)
    project.layoutManager().addLayout(layout)
    return layout


def _styles(map_layer: Any, image: Any, units: Any) -> dict[str, str]:
    """For this layout alone, by the layers' ids: the units hollow, and the map translucent."""
    copies = {}
    if image is not None and map_layer.opacity() > _MOST_OPACITY:
        copies[map_layer.id()] = map_layer.clone()
        copies[map_layer.id()].setOpacity(_MOST_OPACITY)
    if units is not None:
        hollow = QgsFillSymbol.createSimple({"style": "no", "outline_width": "0.4"})
        copies[units.id()] = units.clone()
        copies[units.id()].setRenderer(QgsSingleSymbolRenderer(hollow))
    styles = {id: QgsMapLayerStyle() for id in copies}
    for id, style in styles.items():
        style.readFromLayer(copies[id])
    return {id: style.xmlData() for id, style in styles.items()}


def _below(frame: QgsLayoutItemMap, box: Box) -> Box:
    left, top, width, height = box
    return left, _FRAME[1] + frame.sizeWithUnits().height() + top, width, height


def _place(item: QgsLayoutItem, box: Box) -> None:
    item.layout().addLayoutItem(item)
    item.attemptMove(QgsLayoutPoint(*box[:2]))
    item.attemptResize(QgsLayoutSize(*box[2:]))


def _add_text(layout: QgsPrintLayout, text: str, box: Box, size: int) -> None:
    label, looks = QgsLayoutItemLabel(layout), QgsTextFormat()
    looks.setSize(size)
    label.setTextFormat(looks)
    label.setText(text.replace("[%", "[ %"))  # QGIS would run it as an expression
    _place(label, box)


def _add_scale_bar(frame: QgsLayoutItemMap) -> None:
    bar = QgsLayoutItemScaleBar(frame.layout())
    bar.setLinkedMap(frame)
    bar.applyDefaultSettings()
    bar.setUnits(Qgis.DistanceUnit.Meters)
    bar.applyDefaultSize(bar.guessUnits() if not frame.crs().isGeographic() else bar.units())
    _place(bar, _below(frame, _SCALE_BAR))
    bar.resizeToMinimumWidth()


def _add_legend(frame: QgsLayoutItemMap, map_layer: QgsMapLayer) -> None:
    """Of the classes alone, without the layer's name and its band's."""
    legend = QgsLayoutItemLegend(frame.layout())
    legend.setLinkedMap(frame)
    legend.setAutoUpdateModel(False)
    model = legend.model()
    model.rootGroup().clear()
    node = model.rootGroup().addLayer(map_layer)
    # The name of this style's constant differs between versions of QGIS.
    node.setCustomProperty("legend/title-style", "hidden")
    rows, classes = model.layerOriginalLegendNodes(node), len(classes_of_map(map_layer))
    QgsMapLayerLegendUtils.setLegendNodeOrder(node, list(range(len(rows)))[-classes:])
    model.refreshLayerLegend(node)
    legend.setColumnCount(math.ceil(classes / _MOST_IN_A_COLUMN))
    legend.setSplitLayer(True)
    _place(legend, _below(frame, _LEGEND))
