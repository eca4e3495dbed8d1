"""An image and its LiDAR layers, aligned on one grid."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import rasterio
import shapely
from rasterio.enums import ColorInterp

from ...errors import CallunaError
from ...runtime import progress
from ...tasks.limits import MAX_LIDAR_BANDS
from ...tasks.reading import Overrides
from ..grid import Box, round_up
from ..patch import Patch
from ..sensor import COARSE_METRES, FEW_BANDS, Sensor
from . import bands
from .band_matching import band_levels
from .joining import Joined
from .lidar import Lidar
from .light import Light
from .ranges import value_range
from .raster import Raster

_FEW_CHANNELS = FEW_BANDS + MAX_LIDAR_BANDS  # a camera with its LiDAR; more make a cube
_DATE_TAGS = ("ACQUISITIONDATETIME", "ACQUISITION_DATE", "ACQUISITION_TIME", "FLIGHT_DATE")
# The rest only bound time and memory.
VALUES_AT_ONCE = 8_000_000  # pixels times bands in one read: 32 MB as float32
_LEAST_PIECE_SIDE, _MOST_BLOCK_SIDE = 32, 256  # in pixels, when a cube is read in pieces
_SMALL_CACHE_MB, _USUAL_CACHE_MB, _LARGEST_CACHE_MB = 8, 96, 512
_CACHED_CUBE_ROWS, _CACHED_IMAGE_ROWS = 540, 2600  # of a file in strips
_SMALL_BLOCK_PIXELS = 64**2


class Stack:
    """Reads on `grid`, which starts as `native`: the image's, or the first LiDAR layer's."""

    def __init__(self, image: Raster | None, lidar: Sequence[Lidar]) -> None:
        self.image, self.lidar = image, lidar
        self.main = image or lidar[0].raster
        self.native = self.grid = self.main.grid
        self.gain = 1.0
        self.dropped_bands: list[int] = []
        self.light: Light | None = None
        if self.lidar_bands > MAX_LIDAR_BANDS:
            raise CallunaError(
                f"The LiDAR layers have {self.lidar_bands} bands; the limit is {MAX_LIDAR_BANDS}. "
                "Give a hyperspectral cube as the image."
            )
        for layer in lidar:
            self._require_overlap(layer.raster)
            layer.site = self.native

    @property
    def lidar_bands(self) -> int:
        return sum(layer.raster.count for layer in self.lidar)

    @property
    def channels(self) -> int:
        return self.lidar_bands + (self.image.count if self.image else 0)

    @property
    def rasters(self) -> list[Raster]:
        return list(filter(None, [self.image, *(layer.raster for layer in self.lidar)]))

    @property
    def names(self) -> list[str]:
        """Of its files, without their folders."""
        return [raster.file_name for raster in self.rasters]

    @property
    def files(self) -> list[str]:
        return [file for raster in self.rasters for file in raster.dataset.files]

    def _require_overlap(self, raster: Raster) -> None:
        moved = raster.grid.outline_on(self.native)
        if not (moved.is_valid and shapely.intersection(moved, self.native.box.polygon).area > 0):
            raise CallunaError(
                f"{raster.path} does not overlap {self.main.path}. Check that both show the same "
                "site and that each has the right CRS."
            )

    def read(self, box: Box) -> Patch:
        """A pixel is valid only where every source has data."""
        layers, valid = [], np.ones(box.shape, bool)
        if self.image is not None:
            values, valid = self.read_image(box)
            if not valid.any():
                return Patch(np.zeros((self.channels, *box.shape), self._dtype), valid)
            layers.append(values)
        else:
            valid = self._fetch(self.main, box)[1]  # hole filling must not widen the coverage
        for layer in self.lidar:
            values, covered = self._fetch(layer, box)
            layers.append(values)
            valid = valid & covered
        return Patch(layers[0] if len(layers) == 1 else np.concatenate(layers), valid)

    def read_image(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """The image's bands as a model reads them, and where they have data."""
        values, valid = self._fetch(self.main, box)
        if self.gain != 1 or self.dropped_bands:
            values = values * np.float32(self.gain)
            values[self.dropped_bands] = np.nan
        if self.light and valid.any():
            values = self.light.corrected(values, box)
        return values, valid

    def _fetch(self, layer: Raster | Lidar, box: Box) -> tuple[np.ndarray, np.ndarray]:
        return layer.read(box, self.grid)

    @property
    def reads_bytes(self) -> bool:
        return self.main.dtype is np.uint8 and self.gain == 1 and not self.dropped_bands

    def pieces(self, box: Box) -> list[Box]:
        """Cut a box of many bands along the file's blocks, into parts that fit in memory."""
        if self.channels <= _FEW_CHANNELS:
            return [box]
        rows, columns = self.main.dataset.block_shapes[0]
        rows = min(round_up(_LEAST_PIECE_SIDE, rows), _MOST_BLOCK_SIDE)
        columns = _LEAST_PIECE_SIDE if self.main.in_strips else min(columns, _MOST_BLOCK_SIDE)
        columns *= max(1, VALUES_AT_ONCE // (self.channels * rows * columns))
        return list(box.tiles(rows, columns))

    @property
    def _dtype(self) -> type[np.generic]:
        return np.uint8 if self.reads_bytes and not self.lidar else np.float32

    @cached_property
    def sensor(self) -> Sensor:
        reliefs = [relief for layer in self.lidar for relief in layer.reliefs]
        relative = tuple(flag for layer in self.lidar for flag in layer.relative)
        levels = (
            relief.levels_above_ground if is_relative else relief.levels
            for relief, is_relative in zip(reliefs, relative, strict=True)
        )
        sensor = Sensor(
            bands=0,
            lidar_bands=self.lidar_bands,
            pixel_size=self.pixel_size,
            lidar_relative=relative,
            lidar_top=tuple(top for layer in self.lidar for top in layer.tops),
            lidar_levels=tuple(level for pair in levels for level in pair),
            lidar_open=tuple(relief.is_open for relief in reliefs),
            coarse=not self.native.is_plain and abs(self.native.transform.a) >= COARSE_METRES,
            flight_date=self.flight_date,
        )
        return _with_image(sensor, self.image) if self.image else sensor

    @property
    def pixel_size(self) -> tuple[float, ...] | None:
        metres = self.grid.pixel_metres
        return metres and tuple(float(f"{size:.5g}") for size in metres)

    @property
    def flight_date(self) -> str | None:
        return _flight_date(self.main)


def _with_image(sensor: Sensor, image: Raster) -> Sensor:
    values, available = value_range(image), image.measured_bands
    names = dict(zip(available, bands.band_names(image.dataset, available), strict=True))
    return replace(
        sensor,
        bands=image.count,
        wavelengths=image.wavelengths,
        bad_bands=bands.bad_bands(image.dataset, image.indexes),
        band_names=tuple(names[index] for index in image.indexes),
        band_positions=tuple(map(available.index, image.indexes)),
        file_bands=len(available),
        band_levels=tuple(band_levels(image).tolist()) if image.count <= FEW_BANDS else (),
        data_type=image.dataset.dtypes[0],
        full_scale=values.white,
        dark_level=values.dark,
        bright_level=values.bright,
    )


def _flight_date(raster: Raster) -> str | None:
    for namespace in (None, "IMAGERY", "ENVI"):
        for key, value in raster.dataset.tags(ns=namespace).items():
            found = re.match(r"(\d{4})[-:](\d\d)[-:](\d\d)", value.strip())
            if found and key.upper() in _DATE_TAGS:
                return "-".join(found.groups())
    return None


def _cache_megabytes(raster: Raster) -> int:
    """A size for GDAL's block cache, whose default grows with the machine's memory."""
    dataset, is_cube = raster.dataset, raster.count > _FEW_CHANNELS
    pixel_bytes = (dataset.count + 1) * np.dtype(dataset.dtypes[0]).itemsize
    if raster.in_strips:
        # Each tile in a row of tiles reads the same strips, so those must stay in the cache.
        rows = _CACHED_CUBE_ROWS if is_cube else _CACHED_IMAGE_ROWS
        megabytes = rows * dataset.width * pixel_bytes / 2**20
        return int(np.clip(megabytes, _USUAL_CACHE_MB, _LARGEST_CACHE_MB))
    # A cube's thousands of small blocks are quicker to decode again than to keep track of.
    has_small_blocks = math.prod(dataset.block_shapes[0]) <= _SMALL_BLOCK_PIXELS
    return _SMALL_CACHE_MB if is_cube and has_small_blocks else _USUAL_CACHE_MB


@contextmanager
def open_stack(
    image: Path | Joined | None,
    lidar: Sequence[Path | Joined] = (),
    overrides: Overrides = Overrides(),  # noqa: B008
    prepare: Callable[[Stack], None] | None = None,
) -> Iterator[Stack]:
    """`prepare` may change how the layers are read, as a model needs them."""
    if image is None and not lidar:
        raise CallunaError("There is nothing to read. Give an image, LiDAR layers, or both.")
    with ExitStack() as opened:
        raster = None
        if image is not None:
            raster = Raster(image, chosen_bands=overrides.bands, nodata=overrides.nodata)
            opened.callback(raster.close)
        layers = []
        for path in lidar:
            layers.append(Lidar(path, overrides.lidar_kind, overrides.lidar_unit))
            opened.callback(layers[-1].raster.close)
        stack = Stack(raster, layers)
        opened.enter_context(rasterio.Env(GDAL_CACHEMAX=_cache_megabytes(stack.main) * 2**20))
        if prepare:
            prepare(stack)
        for layer in layers:
            layer.settle()
        if raster:
            _say_alpha(raster)
        try:
            yield stack
        finally:  # a border is known only once it was met, and may explain an error
            if raster and not (raster.damage and raster.damage.has_unread):  # that looks like one
                _say_borders(raster)


def _say_alpha(image: Raster) -> None:
    roles = image.dataset.colorinterp
    tagged = [index for index in image.indexes if roles[index - 1] is ColorInterp.alpha]
    if tagged:
        progress.say(f"Band {tagged[0]} of {image.path} is tagged as alpha, but is read as data.")
    elif image.alpha and not image.alpha.is_declared:
        progress.say(
            f"Band {image.alpha.band} of {image.path} only marks where there is data, so it is "
            "read as alpha. List it in --bands to keep it."
        )


def _say_borders(image: Raster) -> None:
    for border in image.borders:
        if border.found and border.fill != image.dataset.nodata:
            progress.say(
                f"{image.path} has a {'white' if border.fill else 'black'} border that it does "
                "not declare, which is read as missing. --nodata none keeps it."
            )
