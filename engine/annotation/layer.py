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
from ..geo.codes import keeping_used_codes, with_codes
from ..geo.colours import with_colours
from ..geo.grid import reproject
from ..geo.heath import HEATH, Entry
from ..geo.legend import make_legend
from ..geo.vectors.features import own_legend, read_legend, write_layer, writing
from ..geo.vectors.styles import Style, add_table
from ..io.outputs import exclusive, not_written, staging
from ..io.tables import TABLE_ENDINGS, read_table
from ..tasks.limits import MAX_CLASS_CODE, MAX_CLASSES
from ..tasks.names import class_name, fold

LAYER = "labels"
TEXT_FIELDS = ("class", "observer", "notes", "origin")
_LEGEND_COLUMNS = (
    "id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, latin TEXT, common TEXT, colour TEXT, "
    "code INTEGER"
)


def read_legend_table(path: Path) -> list[Entry]:
    """A user's legend: a column of class names, and maybe other names, colours and codes."""
    table = read_table(path, ("class", "name", "species"))

    def optional(*names: str) -> list[str]:
        return table.column(*names) if table.find(*names) else [""] * len(table.lines)

    entries = []
    for line, name, latin, common, colour, code in zip(
        table.lines,
        table.column("class", "name", "species"),
        optional("latin", "latin name", "scientific name"),
        optional("common", "common name"),
        optional("colour", "color"),
        map(class_name, optional("code")),
        strict=True,
    ):
        if colour and not re.fullmatch("#?[0-9a-fA-F]{6}", colour):
            raise CallunaError(
                f"{path}, line {line}: '{colour}' is no colour. Write it like #9b4f96."
            )
        colour = colour and f"#{colour[-6:].lower()}"
        # Species lists often have a column of letter codes, which no map can store.
        number = int(code) if code.isdecimal() and int(code) <= MAX_CLASS_CODE else -1
        entries.append(Entry(class_name(name), latin, common, colour, number))
    return entries


def read_names(path: Path) -> list[Entry]:
    """The common and Latin names and the colours in a label layer, or in a table of classes."""
    is_table = path.suffix.lower() in TABLE_ENDINGS
    entries = read_legend_table(path) if is_table else read_legend(path)
    if not any(entry.common or entry.latin or entry.colour for entry in entries):
        raise CallunaError(
            f"{path} has no names or colours for the classes. Give a label layer, or a table "
            "with the column 'class' and any of 'common', 'latin' and 'colour'."
        )
    return entries


def _merged(entries: Iterable[Entry]) -> list[Entry]:
    """The first entry of each name, with a colour, and with the heath legend's names if any."""
    heath = {entry.name: entry for entry in HEATH}
    found: dict[str, Entry] = {}
    for entry in entries:
        if entry.name and fold(entry.name) not in found:
            if entry == Entry(entry.name, code=entry.code):
                entry = heath.get(entry.name, entry)._replace(code=entry.code)
            found[fold(entry.name)] = entry
    if len(found) > MAX_CLASSES:
        raise CallunaError(
            f"That makes {len(found):,} classes; the limit is {MAX_CLASSES}. Merge some."
        )
    colours = with_colours({entry.name: entry.colour for entry in found.values()})
    return [entry._replace(colour=colours[entry.name]) for entry in found.values()]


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
    # A new class may not take its code along from another layer: a deleted one may have had it.
    new = [entry._replace(code=-1) for entry in entries]
    legend = keeping_used_codes(_merged([*known, *new]), known)
    shapes = reproject(shapes, crs, own)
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
    rows = with_codes(legend)
    legend = [entry for entry in rows if entry.name]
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
    write_legend(path, rows)
    style.save(path, LAYER)
    return legend


def write_legend(path: Path, entries: Sequence[Entry]) -> None:
    with writing(), closing(sqlite3.connect(path)) as database, database:
        add_table(database, "legend", _LEGEND_COLUMNS)
        if "code" not in [column[1] for column in database.execute("PRAGMA table_info(legend)")]:
            database.execute("ALTER TABLE legend ADD COLUMN code INTEGER")
        database.execute("DELETE FROM legend")
        database.executemany(
            "INSERT INTO legend (name, latin, common, colour, code) VALUES (?, ?, ?, ?, ?)", entries
        )
