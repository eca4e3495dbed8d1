"""The cells of Excel and OpenDocument workbooks, as text."""

import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyogrio
import pyogrio.raw
from pyogrio.errors import DataLayerError, DataSourceError

from ..errors import CallunaError

Row = tuple[int, list[str]]  # its line number and its cells

# RuntimeError stands for a password, or for a method of compression that Python lacks.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeDecodeError)
_READABLE = (".xlsx", ".xlsm", ".ods")
ENDINGS = (*_READABLE, ".xls", ".xlsb", ".numbers")
# GDAL would take a title for the header. As open options, these do not reach every sheet.
_PLAIN_CELLS = {
    "OGR_XLSX_HEADERS": "DISABLE",
    "OGR_XLSX_FIELD_TYPES": "STRING",
    "OGR_ODS_HEADERS": "DISABLE",
    "OGR_ODS_FIELD_TYPES": "STRING",
}


def sheet_names(path: Path) -> list[str]:
    if path.suffix.lower() not in _READABLE:
        raise CallunaError(
            f"{path} is a kind of workbook that Calluna cannot read. Save it as .xlsx or CSV."
        )
    with _reading(path):
        # GDAL would take a damaged sheet to end where the damage starts.
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"{damaged} is damaged")
        return [name for name, _ in pyogrio.list_layers(path)]


def read_sheet(path: Path, name: str) -> list[Row]:
    earlier = {option: pyogrio.get_gdal_config_option(option) for option in _PLAIN_CELLS}
    pyogrio.set_gdal_config_options(_PLAIN_CELLS)
    try:
        with _reading(path):
            _, lines, _, columns = pyogrio.raw.read(path, name, return_fids=True)
    finally:
        pyogrio.set_gdal_config_options(earlier)
    rows = zip(lines.tolist(), *columns, strict=True)
    return [(line, [cell or "" for cell in cells]) for line, *cells in rows]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (DataSourceError, DataLayerError, *ZIP_ERRORS) as error:
        raise CallunaError(
            f"Cannot read {path} as a workbook ({error}). Save it again without a password, as "
            ".xlsx or CSV."
        ) from error
