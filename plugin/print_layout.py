"""An A4 print layout of a map over its image, which the user can edit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import chain, count

from qgis.core import (
    Qgis,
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
    QgsPrintLayout,
    QgsProject,
    QgsTextFormat,
)

from .styles import classes_of_map

# Left, top, width and height on the page, in millimetres.
_TITLE, _FRAME, _CREDIT = (15, 12, 180, 12), (15, 26, 180, 180), (15, 282, 180, 8)
_SCALE_BAR, _NORTH, _LEGEND = (15, 208, 80, 12), (183, 208, 12, 14), (15, 224, 180, 56)
_MOST_IN_A_COLUMN = 7


def add_print_layout(
    title: str, map_layer: QgsMapLayer, layers: Sequence[QgsMapLayer]
) -> QgsPrintLayout:
    """`layers` are from the top down, and hold the map."""
    project = QgsProject.instance()
    layout = QgsPrintLayout(project)
    layout.initializeDefaults()
    layout.pageCollection().page(0).setPageSize("A4", QgsLayoutItemPage.Orientation.Portrait)
    names = chain(["Calluna map"], (f"Calluna map {number}" for number in count(2)))
    layout.setName(next(n for n in names if project.layoutManager().layoutByName(n) is None))
    frame = QgsLayoutItemMap(layout)
    _place(frame, _FRAME)
    frame.setCrs(map_layer.crs())
    frame.zoomToExtent(map_layer.extent())
    frame.setLayers(list(layers))
    frame.setKeepLayerSet(True)
    frame.setFrameEnabled(True)
    _add_text(layout, title, _TITLE, 18)
    _add_text(
        layout, f"Mapped with Calluna. {map_layer.crs().userFriendlyIdentifier()}", _CREDIT, 8
    )
    _add_scale_bar(frame)
    north = QgsLayoutItemPicture(layout)
    north.setPicturePath(":/images/north_arrows/layout_default_north_arrow.svg")
    north.setLinkedMap(frame)
    north.setNorthMode(QgsLayoutItemPicture.NorthMode.TrueNorth)
    _place(north, _NORTH)
    _add_legend(frame, map_layer)
    project.layoutManager().addLayout(layout)
    return layout


def _place(item: QgsLayoutItem, box: tuple[int, int, int, int]) -> None:
    item.layout().addLayoutItem(item)
    item.attemptMove(QgsLayoutPoint(*box[:2]))
    item.attemptResize(QgsLayoutSize(*box[2:]))


def _add_text(layout: QgsPrintLayout, text: str, box: tuple[int, int, int, int], size: int) -> None:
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
    _place(bar, _SCALE_BAR)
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
    _place(legend, _LEGEND)
