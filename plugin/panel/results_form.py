"""The widgets of the panel's second tab, which goes on from a finished map."""

from __future__ import annotations

from qgis.core import Qgis, QgsMapLayer, QgsVectorLayer
from qgis.gui import QgsFieldComboBox
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtWidgets import (
    QFormLayout,
    QListWidget,
    QListWidgetItem,
    QSpinBox,
    QVBoxLayout,
    QWidget,
)

from ...engine.geo.heath import Entry
from ..choices import is_class_map, is_of_change, is_result
from .layer_choice import LayerChoice
from .legend import KEYS
from .widgets import push_button, row_of, swatch

_NAME = Qt.ItemDataRole.UserRole
_USUAL_PATCHES = 50  # by judgement, a day's walk


def _has_fields(layer: QgsMapLayer, *names: str) -> bool:
    is_vector = isinstance(layer, QgsVectorLayer)
    return is_vector and all(layer.fields().lookupField(name) >= 0 for name in names)


def _is_units(layer: QgsMapLayer) -> bool:
    is_polygons = _has_fields(layer) and layer.geometryType() == Qgis.GeometryType.Polygon
    return is_polygons and not is_result(layer)


def _count(tip: str, suffix: str, none: str, value: int) -> QSpinBox:
    box = QSpinBox()
    box.setToolTip(tip)
    # Or it would get the focus from a button that is greyed out, and swallow the classes' keys.
    box.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
    box.setRange(0, 10_000)
    box.setSingleStep(10)
    box.setSuffix(suffix)
    box.setSpecialValueText(none)
    box.setValue(value)
    return box


class ResultsForm(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.map = LayerChoice(
            is_class_map, optional=False, takes_new=lambda layer: not is_of_change(layer)
        )
        self.units = LayerChoice(_is_units, optional=True, takes_new=lambda _: False)
        self.points = LayerChoice(
            lambda layer: _has_fields(layer, "stratum_m2", "class"),
            optional=True,
            takes_new=lambda _: True,
        )
        self.work = LayerChoice(
            lambda layer: _has_fields(layer, "patch", "class"),
            optional=True,
            takes_new=lambda _: True,
        )
        self.choices = {name: getattr(self, name) for name in ("map", "units", "points", "work")}
        self.unit_name = QgsFieldComboBox()
        self.classes = QListWidget()
        self.paint = push_button("Repaint", "Paint the chosen class over the map", checkable=True)
        self.apply = push_button("Apply", "Save the repainted map as a new one")
        self.tidy = push_button("Tidy…", "Merge classes, remove small patches, or export polygons")
        self.cover = push_button("Cover", "Give each class's area in each unit")
        self.plots = _count("How many check points to draw", " points", "Usual number", 0)
        self.sample = push_button("Draw points", "Draw random check points on the map")
        self.check = push_button(
            "Check on screen", "Step through the check points, one key for each", checkable=True
        )
        self.assess = push_button("Assess", "Estimate accuracy and areas from the check points")
        self.most = _count("The most patches to list", " patches", "All patches", _USUAL_PATCHES)
        self.patches = push_button("Work list", "List the chosen class's patches for a crew")
        self.answers = push_button("Answers to labels", "Add what the crew found to the labels")
        self.report = push_button("Site report", "Write and open the page to hand in")
        self.print_layout = push_button(
            "Print layout", "Open the map in a layout that you can edit"
        )
        self._listed: list[Entry] = []
        self._lay_out()

    def _lay_out(self) -> None:
        column, sources, points, work = QVBoxLayout(self), *(QFormLayout() for _ in range(3))
        sources.addRow("Map", self.map)
        sources.addRow("Units", self.units)
        sources.addRow("Named by", self.unit_name)
        points.addRow("Check points", self.points)
        work.addRow("Work list", self.work)
        column.addLayout(sources)
        column.addWidget(self.classes, 1)
        column.addLayout(row_of(self.paint, self.apply, self.tidy, self.cover))
        column.addLayout(row_of(self.plots, self.sample))
        column.addLayout(points)
        column.addLayout(row_of(self.check, self.assess))
        column.addLayout(row_of(self.most, self.patches))
        column.addLayout(work)
        column.addWidget(self.answers)
        column.addLayout(row_of(self.report, self.print_layout))

    @property
    def chosen(self) -> str | None:
        item = self.classes.currentItem()
        return item.data(_NAME) if item else None

    def choose(self, position: int) -> bool:
        if position < self.classes.count():
            self.classes.setCurrentRow(position)
        return bool(position < self.classes.count())

    def list_classes(self, entries: list[Entry]) -> None:
        if entries == self._listed:
            return
        chosen, self._listed = self.chosen, entries
        self.classes.clear()
        for position, entry in enumerate(entries):
            key = KEYS[position] if position < len(KEYS) else " "
            item = QListWidgetItem(swatch(entry.colour), f"{key}  {entry.title}", self.classes)
            item.setData(_NAME, entry.name)
            if position == 0 or entry.name == chosen:
                self.classes.setCurrentItem(item)
