"""The kinds of widgets that the panel's forms are made of."""

from __future__ import annotations

from qgis.core import Qgis
from qgis.gui import QgsMapLayerComboBox
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtGui import QColor, QIcon, QPixmap
from qgis.PyQt.QtWidgets import QHBoxLayout, QLabel, QProgressBar, QPushButton, QSlider, QWidget

SLIDER_STEPS = 20
_STRETCHED = (QgsMapLayerComboBox, QProgressBar, QSlider)


def push_button(text: str, tip: str, *, checkable: bool = False) -> QPushButton:
    button = QPushButton(text)
    button.setToolTip(tip)
    button.setCheckable(checkable)
    button.setMinimumWidth(button.fontMetrics().horizontalAdvance(f"{text}MM"))
    return button


def row_of(*widgets: QWidget) -> QHBoxLayout:
    row = QHBoxLayout()
    for widget in widgets:
        row.addWidget(widget, 1 if isinstance(widget, _STRETCHED) else 0)
    return row


def layer_box(kind: Qgis.LayerFilter) -> QgsMapLayerComboBox:
    box = QgsMapLayerComboBox()
    box.setFilters(kind)
    box.setExcludedProviders(["wms", "wcs", "arcgismapserver"])
    box.setMinimumContentsLength(8)
    box.setSizeAdjustPolicy(box.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    return box


def raster_or_none() -> QgsMapLayerComboBox:
    box = layer_box(Qgis.LayerFilter.RasterLayer)
    box.setAllowEmptyLayer(True, "none")
    box.setCurrentIndex(0)
    return box


def slider_of(tip: str) -> QSlider:
    slider = QSlider(Qt.Orientation.Horizontal)
    slider.setToolTip(tip)
    slider.setRange(0, SLIDER_STEPS)
    slider.setValue(SLIDER_STEPS // 2)
    slider.setPageStep(2)
    return slider


def text_area(lines: int) -> QLabel:
    label = QLabel()
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setAlignment(Qt.AlignmentFlag.AlignTop)
    label.setMinimumWidth(1)  # or a long path would widen the panel
    # Room is kept, so that no button moves from under the mouse.
    label.setMinimumHeight(lines * label.fontMetrics().lineSpacing())
    return label


def swatch(colour: str) -> QIcon:
    square = QPixmap(12, 12)
    square.fill(QColor(colour))
    return QIcon(square)
