"""Open raster files, and turn GDAL's failures into messages."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path, PureWindowsPath

import numpy as np
import rasterio
from rasterio.crs import CRS
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from ..errors import CallunaError, listing
from ..tasks.names import SOURCE_CODEC
from . import envi
from .grid import Box, Grid
from .placement import grid_of

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)

_PROBE_SIDE = 32
_PROBES_ACROSS = 32


def open_dataset(path: Path) -> DatasetReader:
    """Open a raster, given its data file, its ENVI header, or a .gdal file with GDAL's name for it.

    The last is how QGIS passes a layer in an archive, or one whose CRS or nodata the user set.
    """
    if path.suffix.lower() == ".hdr":
        path = envi.data_file(path)
    try:
        dataset = _open_link(path) if path.suffix == ".gdal" else rasterio.open(path)
    except RasterioError as error:
        raise CallunaError(
            f"Cannot open {path} as a raster ({error}). Check that the file is whole, or export "
            "it as a GeoTIFF."
        ) from error
    if dataset.count == 0:
        raise CallunaError(
            f"{path} holds several rasters ({listing(dataset.subdatasets, 3)}). Export the one "
            "you want as a GeoTIFF or VRT."
        )
    if dataset.driver == "ENVI":
        envi.require_whole(dataset)
    return dataset


def _open_link(link: Path) -> DatasetReader:
    name = link.read_text("utf-8")
    found = re.fullmatch(r"vrt://(.*)(\?.*)", name, re.DOTALL)
    if not found:
        return rasterio.open(name)
    # In a saved job the linked file may have moved into the job's folder, or beside it.
    moved = (folder / PureWindowsPath(found[1]).name for folder in link.parents[:2])
    file = next((str(path) for path in (Path(found[1]), *moved) if path.exists()), found[1])
    # GDAL's view lives in memory, and lacks the metadata that has scales, wavelengths and dates.
    view = rasterio.open(f"vrt://{file}{found[2]}", "r+")
    with rasterio.open(file) as source:
        if source.driver == "ENVI":
            envi.require_whole(source)
        for domain, band in product(("ENVI", "IMAGERY"), range(source.count + 1)):
            view.update_tags(band, ns=domain, **source.tags(band, ns=domain))
    return view


def read_grid(path: Path) -> Grid:
    with open_dataset(path) as dataset:
        return grid_of(dataset)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except RasterioError as error:
        # GDAL keeps its last error, which rasterio would raise again from an unrelated call.
        CRS.from_epsg(4326)  # this clears it
        raise CallunaError(
            f"Cannot read part of {path} ({error.__cause__ or error}). The file is damaged or "
            "cut off: copy or export it again."
        ) from error


def is_lossy(dataset: DatasetReader) -> bool:
    codec = f"{dataset.driver} {dataset.tags(ns='IMAGE_STRUCTURE').get('COMPRESSION', '')}"
    return bool(re.search("JPEG|JP2|WEBP|JXL|ECW|MrSID", dataset.tags().get(SOURCE_CODEC, codec)))


def probe_boxes(dataset: DatasetReader) -> Iterator[Box]:
    """Small boxes all over the raster, in a random order so that any first few are spread too.

    They cover a raster of up to 1,024 pixels a side.
    """
    whole = Box(0, 0, *dataset.shape)
    corners = []
    for size in dataset.shape:
        starts = np.arange(0, size, _PROBE_SIDE)
        chosen = np.linspace(0, len(starts) - 1, min(len(starts), _PROBES_ACROSS)).round()
        corners.append(starts[chosen.astype(int)].tolist())
    rows, columns = corners
    for index in np.random.default_rng(0).permutation(len(rows) * len(columns)).tolist():
        top, left = rows[index // len(columns)], columns[index % len(columns)]
        yield Box(top, left, top + _PROBE_SIDE, left + _PROBE_SIDE).clipped(whole)
