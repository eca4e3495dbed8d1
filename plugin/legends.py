"""A label layer's classes as QGIS shows them, with the codes that its file fixes."""

from __future__ import annotations

import re

from qgis.core import QgsMapLayer, QgsProviderRegistry, QgsVectorLayer

from ..engine.geo.codes import TEXT_COLUMNS, from_rows, keeping_used_codes
from ..engine.geo.heath import Entry
from ..engine.tasks.names import class_key
from .handover import file_of
from .styles import is_class, legend_of

# A layer's Qt property: for each class that was renamed since the last save, its new name.
RENAMED = "calluna_renamed"


def legend_table(layer: QgsMapLayer | None) -> QgsVectorLayer | None:
    """None unless it is one of Calluna's label layers."""
    file = file_of(layer)
    if layer is None or file is None or file.suffix.lower() != ".gpkg":
        return None
    name = QgsProviderRegistry.instance().decodeUri("ogr", layer.source()).get("layerName")
    if name and name != "labels":
        return None
    table = QgsVectorLayer(f"{file}|layername=legend")
    return table if table.isValid() and set(TEXT_COLUMNS) <= set(table.fields().names()) else None


def entries_in(table: QgsVectorLayer) -> list[Entry]:
    rows = (row.attributeMap().items() for row in table.getFeatures())
    return from_rows({key: value if is_class(value) else "" for key, value in row} for row in rows)


def coded_as(layer: QgsMapLayer, stored: list[Entry]) -> list[Entry]:
    """The classes that are shown. Each keeps its stored code, also under a new name."""
    renamed = layer.property(RENAMED) or {}
    in_order = sorted(stored, key=lambda entry: class_key(entry.name) in renamed)
    codes = {renamed.get(class_key(e.name), class_key(e.name)): e.code for e in in_order}
    shown = [e._replace(code=codes.get(class_key(e.name), -1)) for e in legend_of(layer)]
    return keeping_used_codes(shown, stored)


def legend_for_engine(layer: QgsMapLayer | None) -> list[Entry]:
    """The stored classes follow, as a style need not show every class."""
    table = legend_table(layer)
    stored = [] if table is None else entries_in(table)
    shown = coded_as(layer, stored) if table is not None and legend_of(layer) else legend_of(layer)
    return [*(with_names(entry, stored) for entry in shown), *stored]


def with_names(shown: Entry, stored: list[Entry]) -> Entry:
    """A category's label is the class's common name, unless it was made from the stored names."""
    own = next((e for e in stored if class_key(e.name) == class_key(shown.name)), Entry(""))
    label = shown.common
    is_plain = class_key(label) in ("", class_key(shown.name))
    if is_plain or ((own.common or own.latin) and own.common in label and own.latin in label):
        return shown._replace(latin=own.latin, common=own.common)
    # A label that is written like a title, as "Heather (Calluna vulgaris)", gives both.
    both = re.fullmatch(r"(.+) \(([A-Z][a-z]+(?: [^()]+)?)\)", label)
    return shown._replace(common=both[1], latin=both[2]) if both else shown
