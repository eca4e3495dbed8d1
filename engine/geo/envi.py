"""What GDAL leaves open about an ENVI file: where a header's data is, and whether it is whole."""

import math
from pathlib import Path

import numpy as np
import rasterio
from rasterio.errors import RasterioError
from rasterio.io import DatasetReader

from ..errors import CallunaError, listing

# Other files may share a header's name, such as a log or statistics. These endings go first.
_DATA_ENDINGS = ("", ".img", ".dat", ".bsq", ".bil", ".bip", ".raw", ".bin", ".envi", ".hyspex")


def data_file(header: Path) -> Path:
    """The header's name less `.hdr`, with any ending or none."""
    name = header.stem.casefold()
    beside = [
        file
        for file in sorted(header.parent.iterdir())
        if name in (file.name.casefold(), file.stem.casefold())
        and file.suffix.lower() != ".hdr"
        and file.is_file()
    ]
    usual = [file for file in beside if file.name[len(name) :].lower() in _DATA_ENDINGS]
    found = usual if len(usual) == 1 else [file for file in beside if _fills_its_header(file)]
    if len(found) > 1:
        raise CallunaError(
            f"{header} fits several data files ({listing(file.name for file in found)}). Give the "
            "one that you mean instead of the header."
        )
    if not (found or usual):
        raise CallunaError(
            f"{header} has no whole data file beside it. Keep the two in one folder, under one "
            "name."
        )
    return (found or usual)[0]


def _fills_its_header(path: Path) -> bool:
    try:
        with rasterio.open(path) as dataset:
            has_header = any(file.lower().endswith(".hdr") for file in dataset.files)
            return has_header and path.stat().st_size >= _least_size(dataset)
    except RasterioError:
        return False


def _least_size(dataset: DatasetReader) -> int:
    header = {key.lower(): value.strip() for key, value in dataset.tags(ns="ENVI").items()}
    if header.get("file_compression", "0") != "0":
        return 0
    offset = header.get("header_offset", "")
    values = dataset.count * math.prod(dataset.shape)
    return (int(offset) if offset.isdigit() else 0) + values * np.dtype(dataset.dtypes[0]).itemsize


def require_whole(dataset: DatasetReader) -> None:
    """GDAL reads the missing end of an ENVI file as zeros."""
    path, needed = Path(dataset.files[0]), _least_size(dataset)
    if path.is_file() and path.stat().st_size < needed:  # one inside an archive is no file
        raise CallunaError(
            f"{path} is cut off: it has {path.stat().st_size:,} of {needed:,} bytes. Copy it again."
        )
