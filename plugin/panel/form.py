"""The panel's widgets and their layout."""

from __future__ import annotations

from typing import Any

from qgis.core import Qgis
from qgis.gui import QgsFieldComboBox
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtWidgets import (
    QFormLayout,
    QHeaderView,
    QLabel,
    QProgressBar,
    QScrollArea,
    QTabWidget,
    QTreeWidget,
    QTreeWidgetItem,
    QVBoxLayout,
    QWidget,
)

from ...engine.geo.heath import Entry
from ...engine.tasks.labelling import TOLERANCES
from ...engine.tasks.names import class_key
from ..choices import Choices, class_field
from .legend import KEYS
from .results_form import ResultsForm
from .snapshot import Total
from .widgets import (
    SLIDER_STEPS,
    layer_box,
    push_button,
    raster_or_none,
    row_of,
    slider_of,
    swatch,
    text_area,
)

_NAME = Qt.ItemDataRole.UserRole


class _ClassTree(QTreeWidget):
    def __init__(self) -> None:
        super().__init__()
        self.setHeaderLabels(["Key", "Class", "Labels", "m²", "Score"])
        self.headerItem().setToolTip(
            4,
            "The class's F1 score on held-out labels, in percent. In brackets, it rests on fewer "
            "than three separate stands, and says little.",
        )
        self.setRootIsDecorated(False)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        header = self.header()
        header.setStretchLastSection(False)
        header.setMinimumSectionSize(0)
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setSectionResizeMode(1, QHeaderView.ResizeMode.Stretch)


class Form(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.image = layer_box(Qgis.LayerFilter.RasterLayer)
        self.fetch = push_button("Fetch…", "Save the web layer's part in view as an image")
        self.lidar, self.later, self.later_lidar = (raster_or_none() for _ in range(3))
        self.labels = layer_box(Qgis.LayerFilter.PolygonLayer)
        self.new = push_button("New…", "Create a label layer for this image")
        self.field, self.field_title = QgsFieldComboBox(), QLabel("Class field")
        self.field.setAllowEmptyFieldName(True)
        self.classes = _ClassTree()
        self.add_class = push_button("Add class…", "Add a class to the legend")
        self.edit_class = push_button("Edit class", "Rename, merge, recolour, move or delete it")
        self.undo = push_button("Undo", "Take back the last change to the labels or the classes")
        self.save = push_button("Save", "Save the labels and the classes")
        self.draw = push_button("Draw", "Click the corners of a polygon", checkable=True)
        self.brush = push_button("Brush", "Paint with the chosen class", checkable=True)
        self.eraser = push_button("Eraser", "Wipe out labels of any class", checkable=True)
        self.outline = push_button("Outline", "Click in a stand for its outline", checkable=True)
        self.label_tools = (self.draw, self.brush, self.eraser, self.outline)
        self.tolerance = slider_of("How far an outline spreads")
        self.live = push_button("Live map", "Map the view after each label", checkable=True)
        self.live.setChecked(True)
        self.hide_map = push_button("Hide (H)", "Hide the map, to judge the ground", checkable=True)
        self.doubt = push_button(
            "Unsure (U)", "Show where the model is unsure or the ground unfamiliar", checkable=True
        )
        self.opacity = slider_of("The live map's opacity")
        self.accuracy = text_area(lines=3)
        self.suggest = push_button(
            "Suggest", "Step through the places where a label teaches the most"
        )
        self.check = push_button("Check", "Step through the problems in the labels, and fix them")
        self.map_site = push_button(
            "Map the site",
            "Map the whole image, and save map, model and report in a new folder beside the labels",
        )
        self.report = push_button("Report", "Open the accuracy report of the last training")
        self.later_lidar_title = QLabel("Later height")
        self.map_later = push_button("Map it", "Map the later flight with the first one's model")
        self.change = push_button("Change", "Find what has changed between the two flights")
        self.flip = push_button("Flip (F)", "Show the later flight, or the first", checkable=True)
        self.change_report = push_button(
            "Its report", "Open the report of the last change that was found"
        )
        self.progress = QProgressBar()
        self.cancel = push_button("Cancel", "Stop the work")
        policy = self.cancel.sizePolicy()
        policy.setRetainSizeWhenHidden(True)
        self.cancel.setSizePolicy(policy)
        self.status = text_area(lines=5)
        self.results, self.tabs = ResultsForm(), QTabWidget()
        self._lay_out()

    def _lay_out(self) -> None:
        sources = QFormLayout()
        sources.addRow("Image", row_of(self.image, self.fetch))
        sources.addRow("Height", self.lidar)
        sources.addRow("Labels", row_of(self.labels, self.new))
        sources.addRow(self.field_title, self.field)
        labelling = QWidget()
        column = QVBoxLayout(labelling)
        column.addLayout(sources)
        column.addWidget(self.classes, 1)
        column.addLayout(row_of(self.add_class, self.edit_class, self.undo, self.save))
        column.addLayout(row_of(*self.label_tools))
        column.addLayout(row_of(self.live, self.hide_map, self.doubt))
        column.addLayout(
            row_of(QLabel("Opacity"), self.opacity, QLabel("Tolerance"), self.tolerance)
        )
        column.addWidget(self.accuracy)
        column.addLayout(row_of(self.suggest, self.check, self.map_site, self.report))
        later = QFormLayout()
        later.addRow("Later flight", self.later)
        later.addRow(self.later_lidar_title, self.later_lidar)
        column.addLayout(later)
        column.addLayout(row_of(self.map_later, self.change, self.flip, self.change_report))
        self.tabs.setDocumentMode(True)
        for page, title in ((labelling, "Label and map"), (self.results, "Results")):
            page.layout().setContentsMargins(0, 4, 0, 0)
            self.tabs.addTab(page, title)
        whole = QVBoxLayout(self)
        whole.addWidget(self.tabs, 1)
        whole.addLayout(row_of(self.progress, self.cancel))
        whole.addWidget(self.status)

    @property
    def shows_results(self) -> bool:
        return self.tabs.currentWidget() is self.results

    def offer_later_flight(self, *, can_run: bool, has_report: bool) -> None:
        has_later = self.later.currentLayer() is not None
        for widget in (self.later_lidar, self.later_lidar_title):
            widget.setVisible(has_later and self.lidar.currentLayer() is not None)
        for button in (self.map_later, self.change):
            button.setEnabled(has_later and can_run)
        self.flip.setEnabled(has_later)
        self.change_report.setEnabled(has_report)

    def in_scroll_area(self) -> QScrollArea:
        """So that the panel fits a laptop's screen."""
        area = QScrollArea()
        area.setWidget(self)
        area.setWidgetResizable(True)
        area.setFrameShape(QScrollArea.Shape.NoFrame)
        scroll_bar = area.verticalScrollBar().sizeHint().width()
        area.setMinimumWidth(self.minimumSizeHint().width() + scroll_bar)
        return area

    @property
    def next_step(self) -> str:
        if self.image.currentLayer() is None:
            return "Add an image. For a web layer, zoom to the site and press Fetch…"
        if self.layer is not None:
            return "Pick a class with its number key, and label a few stands of it."
        if self.labels.currentLayer() is not None:
            return "Choose the field that holds the classes, or press New… for a label layer."
        return "Press New… for a label layer."

    @property
    def layer(self) -> Any:
        """The chosen label layer, if it has a class field."""
        layer = self.labels.currentLayer()
        return layer if layer is not None and layer.isValid() and class_field(layer) else None

    def choices(self) -> Choices:
        return Choices(self.image.currentLayer(), self.lidar.currentLayer(), self.layer)

    @property
    def tolerance_factor(self) -> float:
        least, most = TOLERANCES
        return float(least * (most / least) ** (self.tolerance.value() / SLIDER_STEPS))

    @property
    def opacity_share(self) -> float:
        return float(self.opacity.value() / SLIDER_STEPS)

    @property
    def chosen(self) -> str | None:
        item = self.classes.currentItem()
        return item.data(0, _NAME) if item else None

    def choose(self, position: int) -> bool:
        item = self.classes.topLevelItem(position)
        if item is not None:
            self.classes.setCurrentItem(item)
        return item is not None

    def list_classes(
        self,
        entries: list[Entry],
        totals: dict[str, Total],
        scores: dict[str, str],
        chosen: str | None,
    ) -> None:
        """`totals` and `scores` are by `class_key`."""
        scrolled = self.classes.verticalScrollBar().value()
        self.classes.clear()
        for position, entry in enumerate(entries):
            _, labels, area = totals.get(class_key(entry.name), Total())
            item = QTreeWidgetItem(
                [
                    KEYS[position] if position < len(KEYS) else "",
                    entry.common or entry.name,
                    f"{labels:,}",
                    f"{area:,.1f}" if area < 100 else f"{area:,.0f}",
                    scores.get(class_key(entry.name), ""),
                ]
            )
            item.setIcon(1, swatch(entry.colour))
            item.setData(0, _NAME, entry.name)
            for number in (2, 3, 4):
                item.setTextAlignment(
                    number, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
                )
            self.classes.addTopLevelItem(item)
            if position == 0 or entry.name == chosen:
                self.classes.setCurrentItem(item)
        self.classes.verticalScrollBar().setValue(scrolled)
