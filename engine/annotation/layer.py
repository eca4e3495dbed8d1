"""Calluna's label layer: a GeoPackage with the tables `labels` and `legend`."""

import re
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import pyogrio
from rasterio.crs import CRS

from ..errors import CallunaError
from ..geo.colours import default_colour
from ..geo.grid import reproject
from ..geo.heath import HEATH, Entry
from ..geo.legend import make_legend
from ..geo.vectors.features import own_legend, read_legend, write_layer, writing
from ..geo.vectors.styles import Style, add_table
from ..io.outputs import exclusive, not_written, staging
from ..io.tables import read_table
from ..tasks.limits import MAX_CLASSES
from ..tasks.names import class_name, fold

LAYER = "labels"
TEXT_FIELDS = ("class", "observer", "notes", "origin")
_LEGEND_COLUMNS = (
    "id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, latin TEXT, common TEXT, colour TEXT"
)


def read_legend_table(path: Path) -> list[Entry]:
    """A user's legend: a column of class names, and maybe Latin names, common names and colours."""
    table = read_table(path, ("class", "name", "species"))

    def optional(*names: str) -> list[str]:
        return table.column(*names) if table.find(*names) else [""] * len(table.lines)

    entries = []
    for line, name, latin, common, colour in zip(
        table.lines,
        table.column("class", "name", "species"),
        optional("latin", "latin name", "scientific name"),
        optional("common", "common name"),
        optional("colour", "color"),
        strict=True,
    ):
        if colour and not re.fullmatch("#?[0-9a-fA-F]{6}", colour):
            raise CallunaError(
                f"{path}, line {line}: '{colour}' is no colour. Write it like #9b4f96."
            )
        entries.append(Entry(class_name(name), latin, common, colour and f"#{colour[-6:].lower()}"))
    return entries


def _merged(entries: Iterable[Entry]) -> list[Entry]:
    """The first entry of each name, with a colour, and with the heath legend's names if any."""
    heath = {entry.name: entry for entry in HEATH}
    found: dict[str, Entry] = {}
    for entry in entries:
        if entry.name and fold(entry.name) not in found:
            entry = heath.get(entry.name, entry) if entry == Entry(entry.name) else entry
            found[fold(entry.name)] = entry._replace(
                colour=entry.colour or default_colour(entry.name, len(found))
            )
    if len(found) > MAX_CLASSES:
        raise CallunaError(
            f"That makes {len(found):,} classes; the limit is {MAX_CLASSES}. Merge some."
        )
    return list(found.values())


def entries_of(names: Iterable[str], source: Path) -> list[Entry]:
    """The classes among `names`, spelled as training would, and styled as `source` has them."""
    styled = {fold(entry.name): entry for entry in read_legend(source)}
    legend = make_legend([name for name in names if name], source)
    return [styled.get(fold(name), Entry(name)) for name in legend.names]


def save_labels(
    path: Path,
    crs: CRS | None,
    entries: Sequence[Entry],
    shapes: np.ndarray | None = None,
    fields: Mapping[str, np.ndarray] | None = None,
) -> list[Entry]:
    """Add classes and polygons to a label layer, making it if need be, and return its legend.

    An existing file is only added to, in place: it holds the user's work and may be open in QGIS.
    """
    if path.suffix.lower() != ".gpkg":
        raise CallunaError(f"{path} must end in .gpkg: a label layer is a GeoPackage.")
    shapes, fields = np.empty(0, object) if shapes is None else shapes, fields or {}
    with exclusive(path):
        if path.exists():
            return _add_to(path, crs, entries, shapes, fields)
        with staging() as stage:
            return write_labels(stage.draft(path), crs, _merged(entries), shapes, fields)


def _add_to(
    path: Path,
    crs: CRS | None,
    entries: Sequence[Entry],
    shapes: np.ndarray,
    fields: Mapping[str, np.ndarray],
) -> list[Entry]:
    known = own_legend(path)
    if known is None:
        raise CallunaError(
            f"{path} exists and is not a label layer that Calluna made, so it is left alone. "
            "Choose another name; Import labels can copy its features."
        )
    own = pyogrio.read_info(path, LAYER)["crs"]
    legend, shapes = _merged([*known, *entries]), reproject(shapes, crs, own)
    try:
        return write_labels(path, own and CRS.from_user_input(own), legend, shapes, fields)
    except OSError as error:
        raise not_written(path, error) from error


def write_labels(
    path: Path,
    crs: CRS | None,
    legend: list[Entry],
    shapes: np.ndarray,
    fields: Mapping[str, np.ndarray],
) -> list[Entry]:
    spelled = {fold(entry.name): entry.name for entry in legend}
    columns = {
        name: np.asarray(fields.get(name, [None] * len(shapes)), object) for name in TEXT_FIELDS
    }
    columns["class"] = np.array(
        [spelled.get(fold(name or "")) for name in columns["class"]], object
    )
    columns["date"] = fields.get("date", np.full(len(shapes), "NaT", "datetime64[D]"))
    if len(shapes) or not path.exists():
        write_layer(path, LAYER, shapes, columns, crs, "MultiPolygon", append=path.exists())
    style = Style("fill", "class", legend)
    style.drop_down("class", legend)
    style.hide("fid", "origin")
    for field, expression in {
        "observer": "@user_full_name",
        "date": "to_date(now())",
        "origin": "'drawn'",
    }.items():
        style.default(field, expression)
    with writing(), closing(sqlite3.connect(path)) as database, database:
        add_table(database, "legend", _LEGEND_COLUMNS)
        database.execute("DELETE FROM legend")
        database.executemany(
            "INSERT INTO legend (name, latin, common, colour) VALUES (?, ?, ?, ?)", legend
        )
        style.store(database, LAYER)
    return legend
