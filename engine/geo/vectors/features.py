"""Read vector layers and tables of points; write GeoPackages and GPX."""

import re
import sqlite3
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
import pyogrio
import pyogrio.raw
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS
from rasterio.errors import CRSError

from ...errors import CallunaError, listing
from ...io.tables import NO_VALUE, TABLE_ENDINGS, find_name, parse_number, read_table
from ...tasks.limits import MAX_FEATURES
from ...tasks.names import class_name, fold
from ..codes import TEXT_COLUMNS, from_rows
from ..heath import Entry
from . import archives, shapefiles
from .layers import Layer, choose_layers, list_layers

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

    def texts(self, field: str) -> np.ndarray:
        """The same of a field that may be missing, and where people write NA for nothing."""
        names = self.names(field) if self.find(field) is not None else [""] * len(self.ids)
        return np.array(["" if fold(name) in NO_VALUE else name for name in names], object)

    def numbers(self, field: str) -> np.ndarray:
        """NaN where there is none. A table or a KML file holds numbers as text."""
        return np.array(list(map(parse_number, self.texts(field))), float)


def _parse_crs(text: str) -> CRS:
    try:
        return CRS.from_user_input(text)
    except CRSError as error:
        raise CallunaError(f"'{text}' is not a CRS. Give a code such as EPSG:25832.") from error


def read_features(
    path: Path, field: str | None = None, layer: str | None = None, crs: str | None = None
) -> Features:
    """Read a layer. `field` helps to choose among several; `crs` overrides the file's own."""
    if path.suffix.lower() in TABLE_ENDINGS:
        features = _read_points(path, field, layer, plane_first=bool(crs))
    else:
        features = _read_vectors(path, field, layer)
    return replace(features, crs=_parse_crs(crs)) if crs else features


def _read_vectors(path: Path, field: str | None, layer: str | None) -> Features:
    with archives.opened(path) as sources:
        try:
            with warnings.catch_warnings(action="ignore"):  # about dropped Z and M values
                layers = choose_layers(path, list_layers(sources), field, layer)
                return _read_layers(path, layers, needs_fields=field is not None)
        except (DataSourceError, DataLayerError, UnicodeDecodeError) as error:
            cause = str(error)
            for source in sources:
                cause = cause.replace(str(source.file), source.member)
            raise CallunaError(
                f"Cannot read {path} as a vector layer ({cause}). Check that the file is whole, "
                "or export it as a GeoPackage."
            ) from error


def _read_layers(path: Path, layers: list[Layer], *, needs_fields: bool) -> Features:
    source, _, encoding = layers[0]
    if source.file.suffix.lower() == ".shp":
        shapefiles.require_whole(source.file, source.description, needs_fields=needs_fields)
    infos = [pyogrio.read_info(source.file, layer.name, encoding) for layer in layers]
    _require_few_enough(path, sum(info["features"] for info in infos))
    readings = (
        pyogrio.raw.read(source.file, layer.name, encoding, force_2d=True, return_fids=True)
        for layer in layers
    )
    metas, ids, blobs, columns = zip(*readings, strict=True)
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


def _read_points(
    path: Path, field: str | None, sheet: str | None, *, plane_first: bool
) -> Features:
    fields_wanted = [field] if field else []

    def is_complete(header: list[str]) -> bool:
        has_places = any(
            find_name(xs, header) and find_name(ys, header)
            for xs, ys in (_DEGREE_COLUMNS, _PLANE_COLUMNS)
        )
        return has_places and all(find_name([name], header) for name in fields_wanted)

    known = list(chain(fields_wanted, *_DEGREE_COLUMNS, *_PLANE_COLUMNS))
    table = read_table(path, known, sheet, is_complete)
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


def read_legend(path: Path) -> list[Entry]:
    """The legend that a label layer keeps beside its features; empty for any other file."""
    if path.suffix.lower() == ".zip":
        with archives.opened(path, (".gpkg",)) as (source, *others):
            return [] if others or source.file == path else read_legend(source.file)
    return own_legend(path) or []


def own_legend(path: Path) -> list[Entry] | None:
    """None unless the file is a label layer. That of a label layer may still be empty."""
    if path.suffix.lower() != ".gpkg":
        return None
    try:
        meta, _, _, columns = pyogrio.raw.read(path, "legend", read_geometry=False)
    except DataSourceError, DataLayerError:
        return None
    fields = dict(zip(meta["fields"], columns, strict=True))
    if not set(TEXT_COLUMNS) <= set(fields):
        return None
    rows = zip(*(column.tolist() for column in columns), strict=True)
    entries = from_rows(dict(zip(fields, row, strict=True)) for row in rows)
    return [
        e._replace(colour=e.colour.lower() if re.fullmatch("(?i)#[0-9a-f]{6}", e.colour) else "")
        for e in entries
    ]
