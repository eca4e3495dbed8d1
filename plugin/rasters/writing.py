"""What is common to writing GeoTIFFs with QGIS's GDAL."""

from __future__ import annotations

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from osgeo import gdal

from ...engine.errors import CallunaError

GEOTIFF_OPTIONS = [
    "TILED=YES",
    "COMPRESS=DEFLATE",
    "ZLEVEL=1",
    "BIGTIFF=IF_SAFER",
    "NUM_THREADS=ALL_CPUS",
]


@contextmanager
def gdal_errors(failure: str) -> Iterator[None]:
    """Whether GDAL raises is up to all plugins together. If it does not, it gives None."""
    gdal.ErrorReset()
    try:
        yield
    except (RuntimeError, AttributeError) as error:
        raise CallunaError(f"{failure}: {gdal.GetLastErrorMsg() or error}") from None
    if gdal.GetLastErrorType() >= gdal.CE_Failure:
        raise CallunaError(f"{failure}: {gdal.GetLastErrorMsg()}")


@contextmanager
def draft_folder(beside: Path) -> Iterator[Path]:
    """A folder, as a GeoTIFF may have side files. What is left in it is removed."""
    folder = beside.with_name(f".{beside.name}.{secrets.token_hex(4)}.partial")
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def require_room(folder: Path, size: int) -> None:
    free = shutil.disk_usage(folder).free
    if size > free:
        raise CallunaError(
            f"The image may take {size / 1e9:.1f} GB, and {folder} has {free / 1e9:.1f} GB free. "
            "Make room, or save a smaller part of the layer."
        )
