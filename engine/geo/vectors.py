"""Read vector layers and tables of points; write GeoPackages and GPX."""

from __future__ import annotations

import re
import sqlite3
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import pyogrio.raw
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS
from rasterio.errors import CRSError

from ..errors import CallunaError, listing
from ..heath import Entry
from ..legend import class_name
from ..limits import MAX_FEATURES
from ..tables import find_name, read_table
from . import shapefiles
from .grid import reproject

_DEGREE_COLUMNS = (("longitude", "lon", "long", "lng"), ("latitude", "lat"))
_PLANE_COLUMNS = (("x", "easting", "east"), ("y", "northing", "north"))


@dataclass(frozen=True)
class Features:
    path: Path
    shapes: np.ndarray  # None where a feature has no geometry
    ids: np.ndarray  # feature ids, or line numbers in a table
    fields: dict[str, np.ndarray]
    crs: CRS | None

    def find(self, name: str) -> np.ndarray | None:
        found = find_name([name], list(self.fields))
        return None if found is None else self.fields[found]

    def field(self, name: str) -> np.ndarray:
        values = self.find(name)
        if values is None:
            raise CallunaError(
                f"{self.path} has no field '{name}'. Choose one of {listing(self.fields)}."
            )
        return values

    def names(self, field: str) -> np.ndarray:
        """A field's values as names, empty where there is none."""
        return np.array([class_name(value) for value in self.field(field).tolist()], object)


def _parse_crs(text: str) -> CRS:
    try:
        return CRS.from_user_input(text)
    except CRSError as error:
        raise CallunaError(f"'{text}' is not a CRS. Give a code such as EPSG:25832.") from error


def read_features(
    path: Path, field: str | None = None, layer: str | None = None, crs: str | None = None
) -> Features:
    """Read a layer. `field` helps to choose among several; `crs` overrides the file's own."""
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        features = _read_points(path, field, plane_first=bool(crs))
    else:
        try:
            with warnings.catch_warnings(action="ignore"):  # about dropped Z and M values
                features = _read_layers(path, _choose_layers(path, field, layer))
        except (DataSourceError, DataLayerError) as error:
            raise CallunaError(
                f"Cannot read {path} as a vector layer ({error}). Check that the file is whole, "
                "or export it as a GeoPackage."
            ) from error
    return replace(features, crs=_parse_crs(crs)) if crs else features


def _choose_layers(path: Path, field: str | None, layer: str | None) -> list[str]:
    names = [name for name, geometry in pyogrio.list_layers(path) if geometry]
    if layer is not None:
        found = find_name([layer], names)
        if found is None:
            raise CallunaError(f"{path} has no layer '{layer}'. Choose one of {listing(names)}.")
        return [found]
    if not names:
        raise CallunaError(f"{path} has no layer with geometry. Give polygons or points.")
    if len(names) > 1 and field is not None:
        infos = {name: pyogrio.read_info(path, name) for name in names}
        names = [n for n in names if find_name([field], list(infos[n]["fields"]))] or names
    # A KML file's layers are only its folders.
    if len(names) > 1 and path.suffix.lower() not in (".kml", ".kmz"):
        raise CallunaError(
            f"{path} has several layers: {listing(names)}. Choose one in QGIS, or with --layer. "
            "On the command line, a mask needs a file of its own."
        )
    return names


def _read_layers(path: Path, layers: list[str]) -> Features:
    _require_few_enough(path, sum(pyogrio.read_info(path, name)["features"] for name in layers))
    options: dict[str, Any] = {"force_2d": True, "return_fids": True}
    if path.suffix.lower() == ".shp":
        shapefiles.require_whole(path)
        options["encoding"] = shapefiles.unstated_encoding(path)
    metas, ids, blobs, columns = zip(
        *(pyogrio.raw.read(path, name, **options) for name in layers),
        strict=True,
    )
    tables = [dict(zip(m["fields"], c, strict=True)) for m, c in zip(metas, columns, strict=True)]
    shared = [name for name in tables[0] if all(name in table for table in tables)]
    shapes = shapely.from_wkb(np.concatenate(blobs), on_invalid="fix")
    _require_few_enough(path, len(shapes))
    return Features(
        path,
        shapes,
        np.concatenate(ids),
        {name: np.concatenate([table[name] for table in tables]) for name in shared},
        _stated_crs(metas[0]["crs"], shapes),
    )


def _stated_crs(text: str | None, shapes: np.ndarray) -> CRS | None:
    """None where the file's CRS is a placeholder, or claims degrees for metres as GeoJSON can."""
    crs = CRS.from_user_input(text) if text else None
    if crs is None or "undefined" in crs.to_wkt()[:50].lower():
        return None
    if crs.is_geographic and np.abs(shapely.get_coordinates(shapes)).max(initial=0) > 360:
        return None
    return crs if crs.is_geographic or crs.is_projected else None


def _read_points(path: Path, field: str | None, *, plane_first: bool) -> Features:
    table = read_table(path, [*([field] if field else []), *_DEGREE_COLUMNS[0], *_PLANE_COLUMNS[0]])
    _require_few_enough(path, len(table.lines))
    # Of a table with both, a CRS that the user gives describes x and y.
    pairs = [(_DEGREE_COLUMNS, CRS.from_epsg(4326)), (_PLANE_COLUMNS, None)]
    for (xs, ys), crs in reversed(pairs) if plane_first else pairs:
        x, y = table.find(*xs), table.find(*ys)
        if x and y:
            places = np.column_stack([table.numbers(x), table.numbers(y)])
            points = shapely.points(places)
            points[np.isnan(places).any(axis=1)] = None
            fields = {name: np.array(cells, object) for name, cells in table.columns.items()}
            return Features(path, points, np.array(table.lines), fields, crs)
    raise CallunaError(
        f"{path} has no coordinates: its columns are {listing(table.columns)}. Name two of them "
        "x and y, or longitude and latitude."
    )


def _require_few_enough(path: Path, count: int) -> None:
    if count > MAX_FEATURES:
        raise CallunaError(
            f"{path} has {count:,} features; the limit is {MAX_FEATURES:,}. Use a subset."
        )


def require_replaceable(
    path: Path, layer: str, is_worked_on: Callable[[Features], bool] = lambda _: False
) -> None:
    """A GeoPackage is replaced whole, so it may hold only an untouched result of the same task."""
    try:
        layers = set(pyogrio.list_layers(path)[:, 0]) - {"legend", "layer_styles"}
    except DataSourceError:
        return
    if layers != {layer}:
        held = f"other layers ({listing(sorted(layers - {layer}))})"
    elif is_worked_on(read_features(path, layer=layer)):
        held = "labels or field work"
    else:
        return
    raise CallunaError(f"{path} holds {held}, so it is left alone. Choose another name.")


@contextmanager
def writing() -> Iterator[None]:
    """A full disk is an OSError, whichever library meets it."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about a missing CRS
            yield
    except (DataSourceError, DataLayerError, sqlite3.Error) as error:
        raise OSError(str(error)[-200:]) from error


def write_layer(
    path: Path,
    layer: str,
    shapes: np.ndarray,
    fields: Mapping[str, np.ndarray],
    crs: CRS | None,
    geometry_type: str,
    *,
    append: bool = False,
) -> None:
    """Add a layer to a GeoPackage, in a version that older GDALs open without a warning."""
    with writing():
        pyogrio.raw.write(
            str(path),
            shapely.to_wkb(shapes),
            [v.astype(object) if v.dtype.kind == "U" else v for v in fields.values()],
            list(fields),
            layer=layer,
            driver="GPKG",
            geometry_type=geometry_type,
            crs=crs.to_wkt() if crs else None,
            promote_to_multi=geometry_type.startswith("Multi"),
            append=append,
            dataset_options={"VERSION": "1.3"},
        )


@writing()
def write_gpx(path: Path, points: np.ndarray, crs: CRS | None, notes: Sequence[str]) -> None:
    """Waypoints named by their number from 1."""
    numbers = [str(number) for number in range(1, len(points) + 1)]
    pyogrio.raw.write(
        str(path),
        shapely.to_wkb(reproject(points, crs, "EPSG:4326")),
        [np.array(numbers, object), np.array(notes, object)],
        ["name", "desc"],
        layer="waypoints",
        driver="GPX",
        geometry_type="Point",
        crs="EPSG:4326",
    )


def read_legend(path: Path) -> list[Entry]:
    """The legend that a label layer keeps beside its features; empty for any other file."""
    if path.suffix.lower() != ".gpkg":
        return []
    try:
        meta, _, _, columns = pyogrio.raw.read(path, "legend", read_geometry=False)
    except (DataSourceError, DataLayerError):
        return []
    fields = dict(zip(meta["fields"], columns, strict=True))
    if not set(Entry._fields) <= set(fields):
        return []
    rows = zip(*(fields[name] for name in Entry._fields), strict=True)
    entries = [Entry(*(str(value or "") for value in row)) for row in rows]
    return [
        e._replace(colour=e.colour.lower() if re.fullmatch("(?i)#[0-9a-f]{6}", e.colour) else "")
        for e in entries
    ]
