"""Read several files as one raster: the bands of an image, or its tiles. GDAL does it, by a VRT."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring  # nosec B405: writes only

import numpy as np
import rasterio
import shapely
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader

from ..datasets import open_dataset
from ..grid import Box, Grid
from ..placement import grid_of
from ..vrt import add_band, add_rectangle, add_tags, new_vrt

_DOMAINS = ("", "ENVI", "IMAGERY", "IMAGE_STRUCTURE")  # with dates, wavelengths and bit depths
_NEGLIGIBLE_PIXELS = 0.5  # of area, which rounding leaves between tiles
Tags = dict[str, dict[str, str]]


class Joined(NamedTuple):
    path: Path  # of the first file, with the number of the others: only for messages
    vrt: str


def path_of(source: Path | Joined) -> Path:
    return source.path if isinstance(source, Joined) else source


def open_raster(source: Path | Joined) -> DatasetReader:
    return rasterio.open(source.vrt) if isinstance(source, Joined) else open_dataset(source)


class FileBand(NamedTuple):
    number: int
    dtype: str
    description: str
    role: ColorInterp
    nodata: str | None  # as text, since NaN does not equal itself
    scale: float
    offset: float
    unit: str | None


@dataclass(frozen=True)
class File:
    path: Path
    name: str  # what GDAL opens
    location: Path  # of the file itself, also where QGIS passed a link to it
    grid: Grid
    bands: tuple[FileBand, ...]
    tags: tuple[Tags, ...]  # the file's, and then each band's
    has_mask: bool  # or an alpha band

    @classmethod
    def read(cls, source: Path | Joined) -> File:
        path = path_of(source)
        with open_raster(source) as file:
            nodata = [None if value is None else repr(value) for value in file.nodatavals]
            names = [name or "" for name in file.descriptions]
            columns = (file.indexes, file.dtypes, names, file.colorinterp, nodata)
            bands = map(FileBand, *columns, file.scales, file.offsets, file.units, strict=True)
            tags = (
                {domain: file.tags(band, ns=domain or None) for domain in _DOMAINS}
                for band in range(file.count + 1)
            )
            location = Path(file.files[0]) if path.suffix == ".gdal" and file.files else path
            has_mask = MaskFlags.per_dataset in file.mask_flag_enums[0]
            return cls(
                path, file.name, location, grid_of(file), tuple(bands), tuple(tags), has_mask
            )

    def outline_on(self, grid: Grid) -> shapely.Geometry:
        """In that grid's pixels. Empty if it is too far away for the grid's CRS."""
        outline = self.grid.outline_on(grid)
        return outline if outline.is_valid else shapely.Polygon()


Tile = Sequence[File]  # the files that hold the bands of one piece of ground


def join(tiles: Sequence[Tile]) -> Path | Joined:
    """The tiles have the same bands and CRS. Where two have data, the later one counts."""
    files = [file for tile in tiles for file in tile]
    if len(files) == 1:
        return files[0].path
    finest = min(files, key=lambda file: abs(file.grid.transform.determinant)).grid
    outlines = [shapely.intersection_all([f.outline_on(finest) for f in tile]) for tile in tiles]
    left, top, right, bottom = shapely.total_bounds(outlines).round().astype(int).tolist()
    grid = finest.cropped(Box(top, left, bottom, right))
    covered = shapely.union_all(outlines).area
    has_gaps = grid.width * grid.height - covered > _NEGLIGIBLE_PIXELS
    overlaps = shapely.area(outlines).sum() - covered > _NEGLIGIBLE_PIXELS

    root = new_vrt(grid)
    _add_tags(root, files[0].tags[0])
    for position, first in enumerate(tiles[0]):
        for band in first.bands:
            element = _add_band(root, band, first.tags[band.number])
            for tile in tiles:
                source = _add_source(element, tile[position], str(band.number), grid, overlaps)
                if overlaps and band.role is ColorInterp.alpha:
                    SubElement(source, "NODATA").text = "0"
                elif overlaps:
                    SubElement(source, "UseMaskBand").text = "true"
    has_alpha = any(band.role is ColorInterp.alpha for band in files[0].bands)
    has_nodata = files[0].bands[0].nodata is not None
    is_masked = any(tile[0].has_mask for tile in tiles) or (has_gaps and not has_nodata)
    if is_masked and not has_alpha:
        mask = SubElement(SubElement(root, "MaskBand"), "VRTRasterBand", dataType="Byte")
        for tile in tiles:
            SubElement(_add_source(mask, tile[0], "mask,1", grid, True), "NODATA").text = "0"
    first_path = files[0].location
    name = f"{first_path.name} and {len(files) - 1} more"
    return Joined(first_path.with_name(name), tostring(root, "unicode"))


def _add_band(root: Element, band: FileBand, tags: Tags) -> Element:
    element = add_band(root, band.dtype)
    for name, value in {
        "Description": band.description,
        "ColorInterp": band.role.name,
        "NoDataValue": band.nodata,
        "Scale": repr(band.scale),
        "Offset": repr(band.offset),
        "UnitType": band.unit,
    }.items():
        if value:
            SubElement(element, name).text = value
    _add_tags(element, tags)
    return element


def _add_tags(element: Element, tags: Tags) -> None:
    for domain, own in tags.items():
        add_tags(element, own, domain)


def _add_source(band: Element, file: File, number: str, grid: Grid, is_masked: bool) -> Element:
    """A simple source is read several times as fast as one that can leave out pixels."""
    source = SubElement(band, "ComplexSource" if is_masked else "SimpleSource")
    SubElement(source, "SourceFilename").text = file.name
    SubElement(source, "SourceBand").text = number
    left, top, right, bottom = np.round(file.outline_on(grid).bounds, 3).tolist()
    sizes = (file.grid.width, file.grid.height), (right - left, bottom - top)
    if np.allclose(*sizes, rtol=0, atol=0.5):
        left, top, sizes = round(left), round(top), (sizes[0], sizes[0])
    else:
        source.set("resampling", "bilinear")
    add_rectangle(source, "SrcRect", 0, 0, *sizes[0])
    add_rectangle(source, "DstRect", left, top, *sizes[1])
    return source
