"""The Toolbox's dialog for a task that takes classes of a map, with a menu to pick them from."""

from __future__ import annotations

import csv
import io
from functools import partial
from typing import Any

from processing.gui.AlgorithmDialog import AlgorithmDialog
from qgis.core import QgsApplication, QgsProcessingParameters
from qgis.PyQt.QtGui import QCursor
from qgis.PyQt.QtWidgets import QLineEdit, QMenu

from .styles import classes_of_map


def dialog_with_pickers(algorithm: Any, keys: list[str], parent: Any) -> AlgorithmDialog:
    """The usual dialog, with a button at the end of each of these lines of text."""
    dialog = AlgorithmDialog(algorithm, False, parent)
    wrappers = dialog.mainWidget().wrappers
    for key in keys:
        line = wrappers[key].wrappedWidget()
        line.setPlaceholderText("Pick from the list at the right, or type")
        icon = QgsApplication.getThemeIcon("/mActionAddLegend.svg")
        button = line.addAction(icon, QLineEdit.ActionPosition.TrailingPosition)
        button.setToolTip("Pick from the map's classes")
        button.triggered.connect(lambda _, line=line: _offer(line, _chosen_map(dialog)))
    return dialog


def _chosen_map(dialog: AlgorithmDialog) -> Any:
    wrapper = dialog.mainWidget().wrappers["MAP"]
    definition, context = wrapper.parameterDefinition(), dialog.processingContext()
    return QgsProcessingParameters.parameterAsRasterLayer(
        definition, wrapper.parameterValue(), context
    )


def _offer(line: QLineEdit, map_layer: Any) -> None:
    menu = QMenu(line)
    for entry in classes_of_map(map_layer):
        action = menu.addAction(entry.title.replace("&", "&&"))
        action.setCheckable(True)
        action.setChecked(entry.title in _listed(line))
        action.toggled.connect(partial(_toggle, line, entry.title))
    if menu.isEmpty():
        menu.addAction("This map is not drawn by class. Type the names.").setEnabled(False)
    menu.popup(QCursor.pos())


def _listed(line: QLineEdit) -> list[str]:
    return next(csv.reader([line.text()], skipinitialspace=True), [])


def _toggle(line: QLineEdit, title: str, is_on: bool) -> None:
    others, text = [name for name in _listed(line) if name != title], io.StringIO()
    csv.writer(text).writerow([*others, title] if is_on else others)
    line.setText(text.getvalue().strip())
