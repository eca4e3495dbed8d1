"""Keep the table `legend` of a label layer's file in step with the layer's classes."""

from __future__ import annotations

from qgis.core import QgsFeature, QgsField, QgsProcessingException, QgsVectorLayer
from qgis.PyQt.QtCore import QMetaType

from ...engine.geo.heath import HEATH
from ..handover import file_of
from ..legends import RENAMED, coded_as, entries_in, legend_table, with_names


def store_legend(layer: QgsVectorLayer) -> None:
    """Write the classes into the file, if it is one of Calluna's label layers."""
    table = legend_table(layer)
    if table is None:
        return
    stored = entries_in(table)
    shown = [with_names(entry, [*stored, *HEATH]) for entry in coded_as(layer, stored)]
    if shown == stored:
        return
    if table.fields().lookupField("code") < 0:  # format 1
        table.dataProvider().addAttributes([QgsField("code", QMetaType.Type.Int)])
        table.updateFields()
    table.startEditing()
    table.deleteFeatures(table.allFeatureIds())
    for entry in shown:
        row = QgsFeature(table.fields())
        for key, value in entry._asdict().items():
            row[key] = value
        table.addFeature(row)
    failure = "" if table.commitChanges() else " ".join(table.commitErrors())
    if not failure:
        layer.setProperty(RENAMED, None)
    if failure := failure or layer.saveStyleToDatabase("Calluna", "", True, ""):
        raise QgsProcessingException(
            f"The classes could not be saved in {file_of(layer)}. {failure}"
        )
