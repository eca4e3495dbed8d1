"""One raster file, read in windows on any grid, with every kind of missing data as one mask."""

from __future__ import annotations

import math
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path, PureWindowsPath
from threading import Lock

import cv2
import numpy as np
import rasterio
import rasterio.shutil
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader, MemoryFile
from rasterio.vrt import WarpedVRT

from ..errors import CallunaError, listing
from ..limits import MAX_BANDS
from . import bands
from .grid import Box, Grid

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)

_ENVI_ENDINGS = ("", ".img", ".dat", ".bsq", ".bil", ".bip", ".raw", ".bin", ".envi")
# The warper needs some CRS even where both sides have none.
_STAND_IN_CRS = CRS.from_epsg(3857)
# No sensor measures this low, so it marks a gap whether or not the file says so.
_LOWEST_MEASURED = -9998


def open_dataset(path: Path) -> DatasetReader:
    """Open a raster, given its data file, its ENVI header, or a .gdal file with GDAL's name for it.

    The last is how QGIS passes a layer in an archive, or one whose CRS or nodata the user set.
    """
    if path.suffix.lower() == ".hdr":
        beside = (Path(f"{path.with_suffix('')}{ending}") for ending in _ENVI_ENDINGS)
        data = next((file for file in beside if file.is_file()), None)
        if data is None:
            raise CallunaError(f"{path} has no data file beside it. Keep the two in one folder.")
        path = data
    try:
        dataset = rasterio.open(_linked_name(path) if path.suffix == ".gdal" else path)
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
    if dataset.driver == "ENVI" and path.suffix != ".gdal":
        _require_whole_cube(path, dataset)
    return dataset


def _linked_name(link: Path) -> str:
    """In a saved job the linked file may have moved into the job's folder, or beside it."""
    name = link.read_text("utf-8")
    found = re.fullmatch(r"vrt://(.*)(\?.*)", name, re.DOTALL)
    if found and not Path(found[1]).exists():
        for folder in (link.parent, link.parent.parent):
            if (moved := folder / PureWindowsPath(found[1]).name).exists():
                return f"vrt://{moved}{found[2]}"
    return name


def _require_whole_cube(path: Path, dataset: DatasetReader) -> None:
    """GDAL reads the missing end of an ENVI file as zeros."""
    needed = dataset.count * math.prod(dataset.shape) * np.dtype(dataset.dtypes[0]).itemsize
    if path.stat().st_size < needed and "file_compression" not in dataset.tags(ns="ENVI"):
        raise CallunaError(
            f"{path} is cut off: it has {path.stat().st_size:,} of {needed:,} bytes. Copy it again."
        )


def grid_of(dataset: DatasetReader) -> Grid:
    crs = dataset.crs  # a local one says no more than none does
    return Grid(
        crs if crs and (crs.is_geographic or crs.is_projected) else None,
        dataset.transform,
        dataset.height,
        dataset.width,
    )


def read_grid(path: Path) -> Grid:
    with open_dataset(path) as dataset:
        return grid_of(dataset)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except RasterioError as error:
        raise CallunaError(
            f"Cannot read part of {path} ({error.__cause__ or error}). The file is damaged or "
            "cut off: copy or export it again."
        ) from error


def _without_specks(filled: np.ndarray) -> np.ndarray:
    """A black or white border is no data, but specks of shadow and glare are."""
    square = np.ones((7, 7), np.uint8)
    return np.asarray(cv2.morphologyEx(filled.view(np.uint8), cv2.MORPH_OPEN, square) > 0)


class Raster:
    """Values come as uint8 where the file has plain bytes, and otherwise as float32.

    A float value is NaN where one band lacks data at a pixel that others cover.
    """

    def __init__(self, path: Path, *, is_image: bool = True) -> None:
        self.path = path
        self.dataset = dataset = open_dataset(path)
        if dataset.count > MAX_BANDS:
            raise CallunaError(
                f"{path} has {dataset.count:,} bands; the limit is {MAX_BANDS:,}. Export a subset."
            )
        if ColorInterp.palette in dataset.colorinterp:
            raise CallunaError(
                f"{path} holds palette numbers, not measurements. If it is a picture, expand it "
                "to RGB (Raster > Conversion > PCT to RGB)."
            )
        self.grid = grid_of(dataset)
        self._is_image = is_image
        self._alpha = self._find_alpha()
        self._has_mask = MaskFlags.per_dataset in dataset.mask_flag_enums[0] and (
            MaskFlags.alpha not in dataset.mask_flag_enums[0]
        )
        self.indexes = bands.in_colour_order(
            dataset, [index for index in dataset.indexes if index != self._alpha]
        )
        self.gains, self.offsets = bands.calibration(dataset, self.indexes)
        # A dataset serves one thread at a time, so each reader borrows its own. Readers of a file
        # in strips take turns instead, as they would all decode the same ones.
        self._idle: dict[Grid | None, list[DatasetReader]] = defaultdict(list, {None: [dataset]})
        self._turn = Lock() if self.in_strips else nullcontext()
        self._opened = ExitStack()
        self._opened.callback(dataset.close)

    def close(self) -> None:
        self._opened.close()

    @property
    def in_strips(self) -> bool:
        return bool(self.dataset.block_shapes[0][1] >= self.dataset.width)

    @property
    def count(self) -> int:
        return len(self.indexes)

    @cached_property
    def wavelengths(self) -> tuple[float, ...] | None:
        return bands.wavelengths_nm(self.dataset, self.indexes)

    @cached_property
    def calibrated(self) -> bool:
        return bool((self.gains != 1).any() or self.offsets.any())

    @cached_property
    def dtype(self) -> type[np.generic]:
        plain_bytes = set(self.dataset.dtypes) == {"uint8"} and not self.calibrated
        return np.uint8 if plain_bytes and self._is_image else np.float32

    def _find_alpha(self) -> int | None:
        """GDAL calls any fourth byte band alpha, so check that it is not near infrared."""
        if ColorInterp.alpha not in self.dataset.colorinterp:
            return None
        index = int(self.dataset.colorinterp.index(ColorInterp.alpha)) + 1
        with reading(self.path):
            values = np.concatenate(
                [self.dataset.read(index, window=box.window).ravel() for box in self._probes(4)]
            )
        shown = values[values > 0]
        return None if shown.size and (shown < shown.max()).mean() > 0.5 else index

    def _probes(self, across: int) -> list[Box]:
        """Small boxes spread over the raster, in an order that spreads any first few too."""
        rows, columns = (
            np.unique(np.linspace(0, max(size - 32, 0), across + 2, dtype=int)[1:-1]).tolist()
            for size in self.dataset.shape
        )
        boxes = [Box(r, c, r + 32, c + 32).clipped(self.grid.box) for r in rows for c in columns]
        return [boxes[at] for at in np.random.default_rng(0).permutation(len(boxes))]

    @cached_property
    def probe(self) -> np.ndarray:
        """Valid values [bands, n] from a few places, to tell the range. May be empty."""
        found = [np.empty((self.count, 0), self.dtype)]
        for box in self._probes(24):
            values, valid = self.read(box)
            if valid.any():
                found.append(values[:, valid])
            if len(found) > (16 if self._is_image else 200):
                break
        return np.concatenate(found, axis=1)

    def read(self, box: Box, grid: Grid | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return values [bands, rows, columns], zero where not valid, and the valid mask."""
        inside = box.clipped((grid or self.grid).box)
        found = None if inside.empty else self._read_inside(inside, grid)
        if found is not None and inside == box:
            return found
        values, valid = np.zeros((self.count, *box.shape), self.dtype), np.zeros(box.shape, bool)
        if found is not None:
            rows, columns = inside.within(box).slices
            values[:, rows, columns], valid[rows, columns] = found
        return values, valid

    def _read_inside(self, box: Box, grid: Grid | None) -> tuple[np.ndarray, np.ndarray] | None:
        with self._turn, reading(self.path), self._borrowed(grid) as source:
            if self._alpha is not None:
                valid = source.read(self._alpha, window=box.window) > 0
            elif self._has_mask and not isinstance(source, WarpedVRT):
                valid = source.read_masks(1, window=box.window) > 0
            elif source.count > self.dataset.count:
                valid = source.read(source.count, window=box.window) > 0
            else:
                valid = np.ones(box.shape, bool)
            if not valid.any():
                return None
            stored = source.read(self.indexes, window=box.window, out_dtype=self._stored_dtype)
        # Gaps are found before the values are widened to float32: a cube makes each pass costly.
        gaps = self._gaps(stored)
        valid &= ~self._blank(stored)
        if gaps is not None:
            valid &= ~gaps.all(axis=0)
        if not valid.all():
            np.copyto(stored, 0, where=~valid)
        values = stored.astype(self.dtype, copy=False)
        if self.calibrated:
            values *= self.gains[:, None, None]
            values += self.offsets[:, None, None] * valid
        if gaps is not None and (gaps.any(axis=0) & valid).any():
            values[gaps & valid] = np.nan
        return values, valid

    @cached_property
    def _stored_dtype(self) -> np.dtype:
        return np.result_type(*set(self.dataset.dtypes))

    @cached_property
    def _nodata_is_a_value_too(self) -> bool:
        """In a photo, 0 or 255 in one band is just a dark or bright pixel."""
        return self._is_image and (self.dataset.nodata == 0 or self._stored_dtype.kind == "u")

    def _blank(self, stored: np.ndarray) -> np.ndarray:
        """The pixels at which every band has the fill value of a photo."""
        nodata = self.dataset.nodata
        if nodata is not None:
            fills = [nodata] if self._nodata_is_a_value_too else []
        elif self._is_image and self.count >= 3 and not self._declares_gaps:
            fills = [0, np.iinfo(stored.dtype).max] if stored.dtype.kind == "u" else [0]
        else:
            fills = []
        blank = np.zeros(stored.shape[1:], bool)
        for fill in fills:
            if (filled := stored[0] == fill).any():
                filled &= (stored == fill).all(axis=0)
                if nodata is None and (fill or self.dtype is np.uint8):
                    filled = _without_specks(filled)
                blank |= filled
        return blank

    def _gaps(self, stored: np.ndarray) -> np.ndarray | None:
        """Which single values are missing; None if the type of the file allows none."""
        gaps = None
        if stored.dtype.kind == "f":
            gaps = ~((stored > _LOWEST_MEASURED) & (stored < 1e30))
        elif stored.dtype.kind == "i":
            gaps = stored <= _LOWEST_MEASURED
        nodata = self.dataset.nodata
        if nodata is None or self._nodata_is_a_value_too or not _LOWEST_MEASURED < nodata < 1e30:
            return gaps
        return (stored == nodata) if gaps is None else gaps | (stored == nodata)

    @property
    def _declares_gaps(self) -> bool:
        return self._alpha is not None or self._has_mask

    @contextmanager
    def _borrowed(self, grid: Grid | None) -> Iterator[DatasetReader]:
        """The file as it reads on `grid`, for this thread alone."""
        idle = self._idle[None if grid is self.grid else grid]
        try:
            source = idle.pop()
        except IndexError:
            source = open_dataset(self.path)
            self._opened.callback(source.close)
            if grid is not None and not self.grid.same_pixels(grid):
                source = self._warp(source, grid)
                self._opened.callback(source.close)
        try:
            yield source
        finally:
            idle.append(source)

    def _undeclared_gap(self, source: DatasetReader) -> float | None:
        """The value that marks gaps, which the warper must know so as not to blend it in."""
        if self._stored_dtype.kind == "u" or self._stored_dtype.itemsize == 1:
            return None
        size = tuple(min(side, 1024) for side in self.dataset.shape)
        with reading(self.path):
            lowest = float(np.nan_to_num(source.read(1, out_shape=size)).min())
        return lowest if lowest <= _LOWEST_MEASURED else -9999

    def _warp(self, source: DatasetReader, grid: Grid) -> WarpedVRT:
        own, wanted = self.grid.pixel_metres, grid.pixel_metres
        if own and wanted:
            shrink = math.sqrt(math.prod(wanted) / math.prod(own))
        else:
            shrink = math.sqrt(abs(grid.transform.determinant / self.grid.transform.determinant))
        nodata = self.dataset.nodata
        if nodata is None and self.dtype is np.float32 and not self._declares_gaps:
            nodata = self._undeclared_gap(source)
        if self._alpha is None and ColorInterp.alpha in source.colorinterp:
            # The warper would weight every band by the near infrared that is tagged as alpha.
            with MemoryFile(ext=".vrt") as plain:
                rasterio.shutil.copy(source, plain.name, driver="VRT")
                source = rasterio.open(
                    plain.read().decode().replace("<ColorInterp>Alpha</ColorInterp>", "")
                )
        return WarpedVRT(
            source,
            src_crs=self.grid.crs or grid.crs or _STAND_IN_CRS,
            crs=grid.crs or self.grid.crs or _STAND_IN_CRS,
            transform=grid.transform,
            width=grid.width,
            height=grid.height,
            src_nodata=nodata,
            nodata=nodata,
            # Cubic keeps a photo's texture; heights must not overshoot at a crown's edge.
            resampling=Resampling.average
            if shrink > 1.5
            else (Resampling.cubic if self._is_image else Resampling.bilinear),
            add_alpha=self._alpha is None,
            tolerance=0.01,
            UNIFIED_SRC_NODATA="YES" if self._is_image else "NO",
            # Left to itself the warper takes these from each window, which makes seams.
            XSCALE=1 / shrink,
            YSCALE=1 / shrink,
        )
