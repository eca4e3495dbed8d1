"""The CRS and units in GeoTIFF keys, which LAS files before version 1.4 carry."""

import struct
from dataclasses import replace

import numpy as np
import pyproj
from rasterio.errors import CRSError
from rasterio.io import MemoryFile

from .. import units
from ..units import Unit
from .stated_crs import StatedCrs, from_code, from_crs, in_unit

# The ids of the LAS records, which are those of the TIFF tags.
DIRECTORY, DOUBLES, TEXTS = 34735, 34736, 34737

_MODEL, _CITATION, _GEODETIC_CRS, _PROJECTED_CITATION = 1024, 1026, 2048, 3073
_PROJECTED_CRS, _PROJECTION, _METHOD, _LINEAR_UNIT, _LINEAR_UNIT_SIZE = 3072, 3074, 3075, 3076, 3077
_VERTICAL_CRS, _VERTICAL_CITATION, _VERTICAL_UNIT = 4096, 4097, 4099
_PROJECTED_MODEL, _GEOGRAPHIC_MODEL, _GEOCENTRIC_MODEL = 1, 2, 3
_GEOCENTRIC_WGS84 = 4978
_USER_DEFINED = 32767
# GeoTIFF 1.0 lists ellipsoids and datums here, which have no unit. EPSG has reused the numbers.
_LEGACY_VERTICAL_CODES = range(5000, 5200)


class GeoKeys:
    def __init__(self, directory: bytes, doubles: bytes, texts: bytes) -> None:
        self._doubles = np.frombuffer(doubles, "<f8", len(doubles) // 8)
        self._texts = texts.replace(b"\0", b"|")  # LAS ends a text with a null, GeoTIFF with a bar
        rows = np.frombuffer(directory, "<u2", len(directory) // 8 * 4).reshape(-1, 4).tolist()
        sizes = {0: 2**16, DOUBLES: len(self._doubles), TEXTS: len(texts) + 1}
        # Writers pad with empty keys and point past their records; GDAL would then drop all keys.
        self._entries = {
            key: (record, count if record else 1, value)
            for key, record, count, value in rows[1:]
            if key and value + count <= sizes.get(record, -1)
        }

    def _code(self, key: int) -> int:
        """0 where the key is missing, which is also GeoTIFF's code for 'undefined'."""
        record, _, value = self._entries.get(key, (0, 0, 0))
        return 0 if record else int(value)

    def _text(self, key: int) -> str:
        record, count, start = self._entries.get(key, (0, 0, 0))
        return self._texts[start : start + count].decode("latin-1") if record == TEXTS else ""

    @property
    def unknown_vertical_unit(self) -> int | None:
        code = self._code(_VERTICAL_UNIT)
        return None if code in (0, _USER_DEFINED) or units.of_code(code) else code

    def stated(self, *, may_be_degrees: bool) -> StatedCrs:
        """A key for a unit overrules the unit that a CRS's code implies."""
        if self._code(_MODEL) == _GEOCENTRIC_MODEL:
            return from_code(_GEOCENTRIC_WGS84)
        stated = self._horizontal(may_be_degrees)
        unit = self._linear_unit()
        if unit and not (may_be_degrees and stated.crs and stated.crs.is_geographic):
            stated = in_unit(stated, unit)
        return replace(stated, vertical=self._vertical_unit() or stated.vertical)

    def _horizontal(self, may_be_degrees: bool) -> StatedCrs:
        model, geodetic = self._code(_MODEL), from_code(self._code(_GEODETIC_CRS))
        coded = from_code(self._code(_PROJECTED_CRS))
        # In a projected model, the geodetic CRS is only what the projection starts from.
        is_geographic = model == _GEOGRAPHIC_MODEL or not (model or self._code(_PROJECTED_CRS))
        if may_be_degrees and is_geographic and geodetic.crs:
            return geodetic
        if coded.crs or not self._entries:
            return coded
        if geodetic.horizontal:  # a projected CRS under the wrong key
            return geodetic
        built = self._user_defined()
        citations = f"{self._text(_CITATION)} {self._text(_PROJECTED_CITATION)}"
        return built if built.crs else StatedCrs(horizontal=units.named_in(citations))

    def _user_defined(self) -> StatedCrs:
        """GDAL builds a CRS from any projection's parameters, but only for a TIFF."""
        entries = dict(self._entries)
        if self._code(_PROJECTION) or self._code(_METHOD):
            entries[_MODEL] = (0, 1, _PROJECTED_MODEL)
            entries[_PROJECTED_CRS] = (0, 1, _USER_DEFINED)
        rows = [(key, *entries[key]) for key in sorted(entries) if key < _VERTICAL_CRS]
        directory = np.array([(1, 1, 0, len(rows)), *rows], "<u2")
        try:
            with MemoryFile(_tiff(directory, self._doubles, self._texts)) as file:
                with file.open() as dataset:
                    crs = dataset.crs
                # GDAL's stand-in for an unknown projection claims metres.
                if not crs or not (crs.is_projected or crs.is_geographic):
                    return StatedCrs()
                return from_crs(pyproj.CRS.from_wkt(crs.to_wkt(version="WKT2_2019")))
        except CRSError, pyproj.exceptions.CRSError, UnicodeDecodeError:
            return StatedCrs()

    def _linear_unit(self) -> Unit | None:
        record, count, at = self._entries.get(_LINEAR_UNIT_SIZE, (0, 0, 0))
        sized = units.of_size(float(self._doubles[at])) if record == DOUBLES and count else None
        return units.of_code(self._code(_LINEAR_UNIT)) or sized

    def _vertical_unit(self) -> Unit | None:
        code = self._code(_VERTICAL_CRS)
        coded = None if code in _LEGACY_VERTICAL_CODES else from_code(code).vertical
        # Writers give a datum's code in metres, and then name the real unit beside it.
        cited = units.named_in(self._text(_VERTICAL_CITATION))
        if coded and coded.agrees_with(cited):
            cited = coded
        return units.of_code(self._code(_VERTICAL_UNIT)) or cited or coded


def _tiff(directory: np.ndarray, doubles: np.ndarray, texts: bytes) -> bytes:
    """A TIFF of one pixel that carries these keys."""
    text, short, double = 2, 3, 12  # TIFF's codes for types
    width, height, bits, strip_start, strip_size = 256, 257, 258, 273, 279
    plain = {width: 1, height: 1, bits: 8, strip_start: 1, strip_size: 1}
    tags = [(tag, short, 1, value) for tag, value in plain.items()]
    header_size, body = 8, b""
    for tag, kind, values in (
        (DIRECTORY, short, directory),
        # Padded, since TIFF keeps four bytes or fewer inside the tag itself.
        (DOUBLES, double, np.append(doubles, 0)),
        (TEXTS, text, np.frombuffer(texts + b"||||\0", np.uint8)),
    ):
        tags.append((tag, kind, values.size, header_size + len(body)))
        body += values.tobytes()
    header = struct.pack("<2sHI", b"II", 42, header_size + len(body))
    table = b"".join(struct.pack("<HHII", *tag) for tag in tags)
    return header + body + struct.pack("<H", len(tags)) + table + bytes(4)
