"""Write class maps and their companion rasters, and read class maps back."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement  # nosec B405: writes only

import numpy as np
import rasterio
import rasterio.shutil
import rasterio.warp
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError
from rasterio.io import DatasetWriter

from ...errors import CallunaError
from ..grid import Box, Grid
from ..legend import Legend, rgb
from ..patch import UNKNOWN
from ..placement import grid_of
from .class_rasters import CELL_TAG, ClassRaster

CHANGE_TAG = "CALLUNA_CHANGE"  # on a map of change: what was compared
EDITED_TAG = "CALLUNA_EDITED_M2"  # all the ground whose class Tidy has changed
TIDIED_TAG = "CALLUNA_TIDIED"
UNREAD_TAG = "CALLUNA_UNREAD"  # the damaged input files that left gaps
_COUNTING_TILE = 2048  # only bounds memory
_BLOCK_SIDE = 256  # a customary GeoTIFF tile; overviews go on until the map fits in one
_DEFLATE_LEVEL = 4  # by judgement, between speed and size


@dataclass(frozen=True)
class Band:
    """What a one-band output holds."""

    description: str
    dtype: str = "float32"
    nodata: float = -1
    legend: Legend | None = None
    unit: str | None = None

    @classmethod
    def of_classes(cls, legend: Legend) -> Band:
        return cls("class", legend.dtype, legend.nodata, legend)


@contextmanager
def write_band(
    path: Path,
    band: Band,
    grid: Grid,
    final: Grid,
    tags: Mapping[str, str],
    late_tags: Callable[[], Mapping[str, str]] = dict,
) -> Iterator[Callable[[Box, np.ndarray], None]]:
    """Take boxes on `grid`, then save them on `final`, tiled and compressed, with overviews.

    `path` is a draft: scratch files go beside it. `late_tags` is asked once all is written.
    """
    scratch = path.with_name(f"cells-{path.name}")
    filled: list[Any] = []

    def write(box: Box, values: np.ndarray) -> None:
        dataset.write(values, 1, window=box.window)
        filled.append(np.count_nonzero(values != band.nodata))

    try:
        with _create(scratch, band, grid, tags) as dataset:
            yield write
            tags = {**tags, **late_tags()}
            dataset.update_tags(**tags)
        _finish(scratch, path, band, grid, final, tags)
        # GDAL does not report blocks that a full disk lost as a file was closed.
        if _count_filled(path if grid.same_pixels(final) else scratch) != sum(filled):
            raise OSError("part of it was lost")
    except (RasterioError, CPLE_BaseError) as error:
        raise OSError(str(error.__cause__ or error)) from error


def require_no_imagery(path: Path) -> None:
    """Every raster that Calluna writes has one band, so one with more is no earlier result."""
    try:
        with rasterio.open(path) as dataset:
            count = dataset.count
    except RasterioError:
        return
    if count > 1:
        raise CallunaError(
            f"{path} is an image with {count} bands, so it is left alone. Choose another name."
        )


def _count_filled(path: Path) -> int:
    with rasterio.open(path) as dataset:
        blocks = (
            dataset.read(1, window=box.window) for box in grid_of(dataset).box.tiles(_COUNTING_TILE)
        )
        return sum(int(np.count_nonzero(block != dataset.nodata)) for block in blocks)


def _finish(
    scratch: Path, path: Path, band: Band, grid: Grid, final: Grid, tags: Mapping[str, str]
) -> None:
    if not grid.same_pixels(final):
        cells, scratch = scratch, path.with_name(f"regridded-{path.name}")
        with rasterio.open(cells) as source, _create(scratch, band, final, tags) as target:
            rasterio.warp.reproject(rasterio.band(source, 1), rasterio.band(target, 1))
    rasterio.shutil.copy(
        scratch,
        path,
        driver="COG",
        compress="deflate",
        level=_DEFLATE_LEVEL,
        predictor="no" if band.legend else "yes",
        blocksize=_BLOCK_SIDE,
        overview_resampling="nearest" if band.legend else "average",
        overview_count=max(1, (max(final.height, final.width) // _BLOCK_SIDE).bit_length()),
        bigtiff="if_safer",
    )
    if band.legend:
        _write_attribute_table(Path(f"{path}.aux.xml"), band.legend)


def _create(path: Path, band: Band, grid: Grid, tags: Mapping[str, str]) -> DatasetWriter:
    dataset = rasterio.open(
        path,
        "w",
        driver="GTiff",
        count=1,
        dtype=band.dtype,
        nodata=band.nodata,
        crs=grid.crs,
        transform=grid.transform,
        height=grid.height,
        width=grid.width,
        tiled=True,
        compress="zstd",
        zstd_level=1,
        bigtiff="yes",
    )
    dataset.update_tags(**tags)
    dataset.set_band_description(1, band.description)
    if band.unit:
        dataset.set_band_unit(1, band.unit)
    if legend := band.legend:
        dataset.write_colormap(1, palette(legend))
        dataset.update_tags(1, **class_tags(legend))
    return dataset


def palette(legend: Legend) -> dict[int, tuple[int, ...]]:
    colours = {c: (*rgb(h), 255) for c, h in zip(legend.codes, legend.colours, strict=True)}
    return {legend.nodata: (0, 0, 0, 0), **colours}


def class_tags(legend: Legend) -> dict[str, str]:
    tags: dict[str, str] = {}
    for entry in legend.entries:
        names = {"CLASS": entry.name, "LATIN": entry.latin, "COMMON": entry.common}
        tags |= {f"{kind}_{entry.code}": name for kind, name in names.items() if name}
    return tags


def _write_attribute_table(path: Path, legend: Legend) -> None:
    """QGIS and ArcGIS take a raster's legend from this side file."""
    root = Element("PAMDataset")
    SubElement(root, "PAMRasterBand", band="1").append(attribute_table(legend))
    ElementTree(root).write(path, encoding="utf-8")


def attribute_table(legend: Legend) -> Element:
    table = Element("GDALRasterAttributeTable", tableType="thematic")
    # The numbers are GDAL's codes for a column's type and use.
    columns = [("Value", 0, 5), ("Class", 2, 2), ("Red", 0, 6), ("Green", 0, 7), ("Blue", 0, 8)]
    for index, column in enumerate(columns):
        definition = SubElement(table, "FieldDefn", index=str(index))
        for tag, value in zip(("Name", "Type", "Usage"), column, strict=True):
            SubElement(definition, tag).text = str(value)
    for index, title in enumerate(legend.titles):
        row = SubElement(table, "Row", index=str(index))
        for value in (legend.codes[index], title, *rgb(legend.colours[index])):
            SubElement(row, "F").text = str(value)
    return table


class ClassMap(ClassRaster):
    """A class map on disk: Calluna's own, or another tool's."""

    def __init__(
        self, path: Path, unclassified: Sequence[str] = (), *, zero_is_class: bool = True
    ) -> None:
        super().__init__(path, unclassified, zero_is_class=zero_is_class, flag="--unclassified")
        if not len(self.legend):
            self.dataset.close()
            raise CallunaError(f"{path} has no mapped cell. Classify an image with data.")
        self.cell_pixels = int(self.dataset.tags().get(CELL_TAG, 1))
        if unread := self.dataset.tags().get(UNREAD_TAG):
            self.notes.append(
                f"{path} has gaps where {unread} could not be read. Repair the input, and "
                "classify again."
            )

    @property
    def folder(self) -> Path:
        """That of the file itself, also where QGIS passed a link to it."""
        return Path((self.dataset.files or [self.path])[0]).parent

    @property
    def history(self) -> list[str]:
        """What Tidy did to it, as dated sentences."""
        return list(json.loads(self.dataset.tags().get(TIDIED_TAG, "[]")))

    def require_mapped_cells(self) -> None:
        """A legend may list classes of which the map has no cell."""
        if not set(self.pixel_counts) & set(self.names):
            raise CallunaError(f"{self.path} has no mapped cell. Classify an image with data.")

    def read_on(self, grid: Grid, box: Box) -> np.ndarray:
        """Class indexes at the middles of a box of another grid's cells."""
        if offset := self.grid.offset_of(grid):
            return self.read(box.moved(*offset))
        outline = grid.to_world(np.array([box.polygon.segmentize(max(box.shape) / 8)]))
        own = Box.around(self.grid.to_pixels(outline, grid.crs)).grown(1).clipped(self.grid.box)
        classes = np.full(box.shape, UNKNOWN, np.int16)
        if not own.empty:
            rasterio.warp.reproject(
                self.read(own),
                classes,
                src_transform=self.grid.cropped(own).transform,
                src_crs=self.grid.crs,
                dst_transform=grid.cropped(box).transform,
                dst_crs=grid.crs,
                src_nodata=UNKNOWN,
            )
        return classes
