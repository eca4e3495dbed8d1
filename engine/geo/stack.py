"""An image and its LiDAR layers, aligned on one grid."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import rasterio
import shapely

from ..errors import CallunaError
from ..limits import MAX_LIDAR_BANDS
from ..sensor import COARSE_METRES, Sensor
from . import bands
from .grid import Box
from .lidar import Lidar
from .patch import Patch
from .raster import Raster

_FEW_BANDS = 16 + MAX_LIDAR_BANDS
_DATE_TAGS = ("ACQUISITIONDATETIME", "ACQUISITION_DATE", "ACQUISITION_TIME", "FLIGHT_DATE")


class Stack:
    """Reads on `grid`, which starts as `native`: the image's, or the first LiDAR layer's."""

    def __init__(self, image: Raster | None, lidar: Sequence[Lidar]) -> None:
        self.image, self.lidar = image, lidar
        self.main = image or lidar[0].raster
        self.native = self.grid = self.main.grid
        self.gain = 1.0
        self.dropped_bands: list[int] = []
        if self.lidar_bands > MAX_LIDAR_BANDS:
            raise CallunaError(
                f"The LiDAR layers have {self.lidar_bands} bands; the limit is {MAX_LIDAR_BANDS}. "
                "Give a hyperspectral cube as the image."
            )
        for layer in lidar:
            self._require_overlap(layer.raster)

    @property
    def lidar_bands(self) -> int:
        return sum(layer.raster.count for layer in self.lidar)

    @property
    def channels(self) -> int:
        return self.lidar_bands + (self.image.count if self.image else 0)

    @property
    def files(self) -> list[str]:
        rasters = [self.main, *(layer.raster for layer in self.lidar)]
        return [file for raster in rasters for file in raster.dataset.files]

    def _require_overlap(self, raster: Raster) -> None:
        outline = raster.grid.to_world(np.array([raster.grid.box.polygon]))
        moved = self.native.to_pixels(outline, raster.grid.crs)[0]
        if not (moved.is_valid and shapely.intersection(moved, self.native.box.polygon).area > 0):
            raise CallunaError(
                f"{raster.path} does not overlap {self.main.path}. Check that both show the same "
                "site and that each has the right CRS."
            )

    def read(self, box: Box) -> Patch:
        """A pixel is valid only where every source has data."""
        layers, valid = [], np.ones(box.shape, bool)
        if self.image is not None:
            values, valid = self.image.read(box, self.grid)
            if not valid.any():
                return Patch(np.zeros((self.channels, *box.shape), self._dtype), valid)
            if self.gain != 1 or self.dropped_bands:
                values = values * np.float32(self.gain)
                values[self.dropped_bands] = np.nan
            layers.append(values)
        else:
            valid = self.main.read(box, self.grid)[1]  # hole filling must not widen the survey
        for layer in self.lidar:
            values, covered = layer.read(box, self.grid)
            layers.append(values)
            valid = valid & covered
        return Patch(layers[0] if len(layers) == 1 else np.concatenate(layers), valid)

    def pieces(self, box: Box, values: int) -> list[Box]:
        """Cut a box of many bands along the file's blocks, into parts of about so many values."""
        if self.channels <= _FEW_BANDS:
            return [box]
        rows, columns = self.main.dataset.block_shapes[0]
        rows = min(rows * -(-32 // rows), 256)
        columns = 32 if self.main.in_strips else min(columns, 256)
        columns *= max(1, values // (self.channels * rows * columns))
        return list(box.tiles(rows, columns))

    @property
    def _dtype(self) -> type[np.generic]:
        plain = not self.lidar and self.gain == 1 and not self.dropped_bands
        return self.main.dtype if plain else np.float32

    def describe(self) -> Sensor:
        image = self.image
        measured = image.probe[np.isfinite(image.probe)] if image else np.empty(0)
        lidar_probes = [band for layer in self.lidar for band in layer.raster.probe]
        pixel_size = self.native.pixel_metres
        return Sensor(
            bands=image.count if image else 0,
            lidar_bands=self.lidar_bands,
            wavelengths=image.wavelengths if image else None,
            bad_bands=bands.bad_bands(image.dataset, image.indexes) if image else (),
            pixel_size=tuple(float(f"{size:.5g}") for size in pixel_size) if pixel_size else None,
            data_type=image.dataset.dtypes[0] if image else None,
            full_scale=_full_scale(image, measured) if image else None,
            bright_level=float(np.percentile(measured, 99)) if measured.size else None,
            lidar_relative=tuple(flag for layer in self.lidar for flag in layer.relative),
            lidar_top=tuple(float(np.nanmax(band, initial=0)) for band in lidar_probes),
            coarse=not self.native.transform.is_identity
            and abs(self.native.transform.a) >= COARSE_METRES,
            flight_date=_flight_date(self.main),
        )


def _full_scale(image: Raster, measured: np.ndarray) -> float | None:
    if image.count != 3:
        return None
    if image.dataset.dtypes[0] in ("uint8", "uint16") and not image.calibrated:
        top = int(np.iinfo(image.dataset.dtypes[0]).max)
        return 255.0 if measured.size and measured.max() <= 255 else float(top)
    top = measured.max(initial=0)
    return 1.0 if top <= 1.5 else 255.0 if top <= 256 else None


def _flight_date(raster: Raster) -> str | None:
    for namespace in (None, "IMAGERY", "ENVI"):
        for key, value in raster.dataset.tags(ns=namespace).items():
            found = re.match(r"(\d{4})[-:](\d\d)[-:](\d\d)", value.strip())
            if found and key.upper() in _DATE_TAGS:
                return "-".join(found.groups())
    return None


def _cache_megabytes(raster: Raster) -> int:
    """GDAL's default grows with the machine. A file in strips needs a row of tiles held."""
    dataset, deep = raster.dataset, raster.count > _FEW_BANDS
    pixel_bytes = (dataset.count + 1) * np.dtype(dataset.dtypes[0]).itemsize
    if raster.in_strips:
        return int(np.clip((540 if deep else 2600) * dataset.width * pixel_bytes / 2**20, 96, 512))
    # A cube's thousands of small blocks are quicker to decode again than to keep track of.
    return 8 if deep and math.prod(dataset.block_shapes[0]) <= 64**2 else 96


@contextmanager
def open_stack(image: Path | None, lidar: Sequence[Path] = ()) -> Iterator[Stack]:
    if image is None and not lidar:
        raise CallunaError("There is nothing to read. Give an image, LiDAR layers, or both.")
    with ExitStack() as opened:
        raster = None
        if image is not None:
            raster = Raster(image)
            opened.callback(raster.close)
        layers = []
        for path in lidar:
            layers.append(Lidar(path))
            opened.callback(layers[-1].raster.close)
        stack = Stack(raster, layers)
        opened.enter_context(rasterio.Env(GDAL_CACHEMAX=_cache_megabytes(stack.main) * 2**20))
        yield stack
