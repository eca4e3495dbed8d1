"""QGIS styles saved inside a GeoPackage, so that a layer opens styled in QGIS and QField."""

import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring  # nosec B405: writes only

from ..heath import Entry, titles_of
from ..legend import rgb
from .features import writing

_DOTS_PER_LETTER = 7
_EXPRESSION = "3"  # QGIS's number for that kind of property
_CATEGORIES = "LayerConfiguration|Symbology|Labeling|Fields|Forms|AttributeTable"
# Under an outline, which would otherwise vanish on a map of the same colours.
_CASING = {"style": "no", "outline_color": "255,255,255,255", "outline_width": "1.4"}
_STYLE_COLUMNS = """id INTEGER PRIMARY KEY AUTOINCREMENT, f_table_catalog TEXT, f_table_schema TEXT,
    f_table_name TEXT, f_geometry_column TEXT, styleName TEXT, styleQML TEXT, styleSLD TEXT,
    useAsDefault BOOLEAN, description TEXT, owner TEXT, ui TEXT, update_time DATETIME"""


class Style:
    """Colours by the values of one field, and the form's widgets. `shape` is QGIS's word for the
    kind of symbol: fill, line or marker. A fill with an `outline`, solid or dash, is hollow."""

    def __init__(
        self,
        shape: str,
        field: str,
        entries: Sequence[Entry],
        size: float = 2.6,
        *,
        outline: str = "",
    ) -> None:
        self.root = Element("qgis", version="3.40.0", styleCategories=_CATEGORIES)
        renderer = SubElement(self.root, "renderer-v2", type="categorizedSymbol", attr=field)
        categories, symbols = SubElement(renderer, "categories"), SubElement(renderer, "symbols")
        # The empty value is QGIS's "all other values".
        shown = [*entries, Entry("", common="none or other", colour="#ffffff")]
        for index, (entry, label) in enumerate(zip(shown, titles_of(shown), strict=True)):
            SubElement(
                categories,
                "category",
                value=entry.name,
                label=label,
                symbol=str(index),
                render="true",
                type="string",
            )
            symbol = SubElement(symbols, "symbol", name=str(index), type=shape, alpha="1")
            colour = ",".join(map(str, rgb(entry.colour)))
            looks = {
                "fill": {
                    "color": f"{colour},130",
                    "outline_color": "255,255,255,255",
                    "outline_width": "0.4",
                },
                "line": {"line_color": f"{colour},255", "line_width": "0.15"},
                "marker": {
                    "color": f"{colour},255",
                    "outline_color": "35,35,35,255",
                    "size": str(size),
                },
            }
            hollow = {"style": "no", "outline_style": outline, "outline_width": "0.7"}
            hollow["outline_color"] = f"{colour},255"
            kind = {"class": f"Simple{shape.capitalize()}", "enabled": "1"}
            for options in [_CASING, hollow] if outline else [looks[shape]]:
                _options(SubElement(symbol, "layer", kind), options)
        self._widgets = SubElement(self.root, "fieldConfiguration")
        self._aliases = SubElement(self.root, "aliases")
        self._hidden: list[str] = []
        self._defaults = SubElement(self.root, "defaults")

    def _widget(self, field: str, kind: str) -> Element:
        widget = SubElement(SubElement(self._widgets, "field", name=field), "editWidget", type=kind)
        return SubElement(widget, "config")

    def drop_down(self, field: str, entries: Sequence[Entry]) -> None:
        config = SubElement(self._widget(field, "ValueMap"), "Option", type="Map")
        choices = SubElement(config, "Option", type="List", name="map")
        for entry, title in zip(entries, titles_of(entries), strict=True):
            _options(choices, {title: entry.name})

    def percentage(self, field: str) -> None:
        """A number from 0 to 100, which may be left empty."""
        limits = {"Min": "0", "Max": "100", "Step": "5", "Precision": "1", "AllowNull": "true"}
        _options(self._widget(field, "Range"), {**limits, "Style": "SpinBox"})

    def lock(self, *fields: str) -> None:
        editable = SubElement(self.root, "editable")
        for field in fields:
            SubElement(editable, "field", name=field, editable="0")

    def label(self, field: str) -> None:
        """Each feature goes by this field's number, on the map and in a form's list. Where
        numbers crowd, the lower ones are shown."""
        SubElement(self.root, "previewExpression").text = f'"{field}"'
        self.root.set("labelsEnabled", "1")
        settings = SubElement(SubElement(self.root, "labeling", type="simple"), "settings")
        font = {"fontSize": "9", "fontWeight": "75", "textColor": "0,0,0"}
        text = SubElement(settings, "text-style", font, fieldName=field)
        SubElement(text, "text-buffer", bufferDraw="1", bufferSize="0.7", bufferColor="255,255,255")
        defined = SubElement(SubElement(settings, "dd_properties"), "Option", type="Map")
        properties = SubElement(defined, "Option", type="Map", name="properties")
        priority = {"active": "true", "type": _EXPRESSION, "expression": f'10 / sqrt("{field}")'}
        _options(properties, priority).set("name", "Priority")

    def alias(self, field: str, title: str) -> None:
        """What forms and the attribute table call the field."""
        SubElement(self._aliases, "alias", field=field, name=title)

    def hide(self, *fields: str) -> None:
        for field in fields:
            self._widget(field, "Hidden")
        self._hidden += fields

    def lay_out_table(self, fields: Sequence[str]) -> None:
        """Last of all: leave the hidden fields out of the table, and give each alias room."""
        aliases = {alias.get("field"): alias.get("name", "") for alias in self._aliases}
        columns = SubElement(SubElement(self.root, "attributetableconfig"), "columns")
        for field in ("fid", *fields):
            width = _DOTS_PER_LETTER * (len(aliases[field]) + 2) if field in aliases else -1
            is_hidden = field == "fid" or field in self._hidden
            looks = {"hidden": str(int(is_hidden)), "width": str(width)}
            SubElement(columns, "column", looks, name=field, type="field")

    def default(self, field: str, expression: str) -> None:
        SubElement(self._defaults, "default", field=field, expression=expression, applyOnUpdate="0")

    def save(self, path: Path, layer: str) -> None:
        with writing(), closing(sqlite3.connect(path)) as database, database:
            self._store(database, layer)

    def _store(self, database: sqlite3.Connection, layer: str) -> None:
        add_table(database, "layer_styles", _STYLE_COLUMNS)
        database.execute(
            "DELETE FROM layer_styles WHERE f_table_name = ? AND styleName = 'Calluna'", [layer]
        )
        database.execute("UPDATE layer_styles SET useAsDefault = 0 WHERE f_table_name = ?", [layer])
        database.execute(
            "INSERT INTO layer_styles (f_table_catalog, f_table_schema, f_table_name, "
            "f_geometry_column, styleName, styleQML, useAsDefault) VALUES ('', '', ?, 'geom', "
            "'Calluna', ?, 1)",
            [layer, tostring(self.root, "unicode")],
        )


def add_table(database: sqlite3.Connection, name: str, columns: str) -> None:
    """A table without geometry, unless it exists. Both names are the program's own."""
    database.execute(f"CREATE TABLE IF NOT EXISTS {name} ({columns})")
    database.execute(
        "INSERT OR IGNORE INTO gpkg_contents (table_name, data_type, identifier) VALUES (?, "
        "'attributes', ?)",
        [name, name],
    )


def _options(parent: Element, values: Mapping[str, str]) -> Element:
    options = SubElement(parent, "Option", type="Map")
    for name, value in values.items():
        SubElement(options, "Option", type="QString", name=name, value=value)
    return options
