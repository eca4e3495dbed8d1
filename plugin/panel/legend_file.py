"""Keep the table `legend` of a label layer's file in step with the layer's classes."""

from __future__ import annotations

from qgis.core import QgsFeature, QgsProcessingException, QgsProviderRegistry, QgsVectorLayer

from ...engine.geo.heath import HEATH, Entry
from ..handover import file_of
from ..styles import legend_of
from .editing import text_of


def store_legend(layer: QgsVectorLayer) -> None:
    """Write the classes into the file, if it is one of Calluna's label layers."""
    file = file_of(layer)
    name = QgsProviderRegistry.instance().decodeUri("ogr", layer.source()).get("layerName")
    if not (file and file.suffix.lower() == ".gpkg" and text_of(name) in ("", "labels")):
        return
    table = QgsVectorLayer(f"{file}|layername=legend")
    if not table.isValid() or not set(Entry._fields) <= set(table.fields().names()):
        return
    stored = [Entry(*(text_of(row[key]) for key in Entry._fields)) for row in table.getFeatures()]
    by_name = {entry.name: entry for entry in (*HEATH, *stored)}
    shown = [
        by_name.get(entry.name, Entry(entry.name))._replace(colour=entry.colour)
        for entry in legend_of(layer)
    ]
    if shown == stored:
        return
    table.startEditing()
    table.deleteFeatures(table.allFeatureIds())
    for entry in shown:
        row = QgsFeature(table.fields())
        for key, value in entry._asdict().items():
            row[key] = value
        table.addFeature(row)
    failure = "" if table.commitChanges() else " ".join(table.commitErrors())
    if failure := failure or layer.saveStyleToDatabase("Calluna", "", True, ""):
        raise QgsProcessingException(f"The classes could not be saved in {file}. {failure}")
