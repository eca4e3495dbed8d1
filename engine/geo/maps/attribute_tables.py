"""Class names and colours from a raster attribute table, in GDAL's XML or ArcGIS's .vat.dbf."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from xml.etree.ElementTree import Element  # nosec B405: only a type here

import pyogrio.raw
from pyogrio.errors import DataLayerError, DataSourceError

from ...io.tables import find_name, parse_number
from ...tasks.limits import MAX_CLASSES
from ..heath import Entry
from ..legend import hex_colour
from .legend_files import as_text, unreadable

_GDAL_STRING = "2"
# Tried in this order where no column is marked as the name.
_NAME_COLUMNS = (
    "class_name",
    "class_names",
    "classname",
    "class",
    "name",
    "label",
    "category",
    "description",
)


class Usage(IntEnum):
    """GDAL's codes for what a column holds."""

    NAME = 2
    MIN = 3
    MAX = 4
    VALUE = 5
    RED = 6
    GREEN = 7
    BLUE = 8


@dataclass(frozen=True)
class AttributeTable:
    columns: dict[str, list[str]]
    text_columns: list[str]
    usages: dict[int, str]  # the column that is marked with each usage
    first_code: float = 0  # without a column of codes, the rows are counted from this
    code_step: float = 1

    @classmethod
    def from_xml(cls, table: Element) -> AttributeTable:
        rows = [[cell.text or "" for cell in row] for row in table.iter("Row")]
        columns, text_columns = {}, []
        usages: dict[int, str] = {}
        for at, definition in enumerate(table.iter("FieldDefn")):
            name = definition.findtext("Name", "")
            columns[name] = [row[at] if at < len(row) else "" for row in rows]
            usages.setdefault(int(_number(definition.findtext("Usage"), 0)), name)
            if definition.findtext("Type") == _GDAL_STRING:
                text_columns.append(name)
        first_code, code_step = _number(table.get("Row0Min"), 0), _number(table.get("BinSize"), 1)
        return cls(columns, text_columns, usages, first_code, code_step)

    @classmethod
    def from_dbf(cls, path: str) -> AttributeTable:
        try:
            meta, _, _, values = pyogrio.raw.read(path, read_geometry=False)
        except (DataSourceError, DataLayerError, UnicodeError) as error:
            raise unreadable(path, error) from error
        fields = dict(zip(meta["fields"], values, strict=True))
        columns = {name: list(map(_dbf_text, cells.tolist())) for name, cells in fields.items()}
        return cls(columns, [name for name, cells in fields.items() if cells.dtype == object], {})

    @property
    def name_column(self) -> str | None:
        """None for a mere histogram."""
        filled = [name for name in self.text_columns if any(self.columns[name])]
        if self.usages.get(Usage.NAME) in filled:
            return self.usages[Usage.NAME]
        return find_name([*_NAME_COLUMNS, *filled], filled)

    def entries(self) -> dict[int, Entry]:
        if self.name_column is None:
            return {}
        names = self.columns[self.name_column]
        counted = [self.first_code + row * self.code_step for row in range(len(names))]
        codes = self._numbers(Usage.VALUE, "value")
        lows = codes or self._numbers(Usage.MIN) or counted
        highs = codes or self._numbers(Usage.MAX) or lows
        colours = self._colours() or [""] * len(names)
        entries: dict[int, Entry] = {}
        for name, low, high, colour in zip(names, lows, highs, colours, strict=True):
            if name.strip() and high - low < MAX_CLASSES:
                for code in range(math.ceil(low), math.floor(high) + 1):
                    entries.setdefault(code, Entry(name, colour=colour))
        return entries

    def _numbers(self, usage: Usage, *spellings: str) -> list[float]:
        column = self.usages.get(usage) or find_name(spellings, list(self.columns))
        return [_number(cell, math.nan) for cell in self.columns[column]] if column else []

    def _colours(self) -> Sequence[str]:
        usages = (Usage.RED, Usage.GREEN, Usage.BLUE)
        channels = [self._numbers(usage, usage.name, usage.name[0]) for usage in usages]
        levels = {level for channel in channels for level in channel if math.isfinite(level)}
        if not all(channels) or levels <= {0, 1}:  # GDAL may have cut fractions down to these
            return []
        scale = 255 if max(levels) <= 1 else 1
        return [hex_colour([scale * level for level in rgb]) for rgb in zip(*channels, strict=True)]


def _number(text: str | None, default: float) -> float:
    number = parse_number(text or "")
    return number if number is not None and math.isfinite(number) else default


def _dbf_text(cell: object) -> str:
    """A table that does not state its encoding is read as Latin-1, whatever it holds."""
    text = "" if cell is None else str(cell)
    try:
        return as_text(text.encode("latin-1"))
    except UnicodeEncodeError:
        return text
