"""One raster file, read in windows on any grid, with every kind of missing data as one mask."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from threading import Lock

import numpy as np
import shapely
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader
from rasterio.vrt import WarpedVRT

from ...errors import CallunaError
from ...runtime.prefetch import Readers
from ...tasks.limits import MAX_BANDS
from ...tasks.names import SOURCE_NAME
from ..datasets import is_lossy, probe_boxes, reading
from ..grid import Box, Grid
from ..placement import grid_of
from . import bands
from .alpha import find_alpha
from .border import Border
from .damage import Damage
from .joining import Joined, open_raster, path_of
from .sources import Sources
from .warping import touched_by, warp

# No sensor measures beyond these, so they mark a gap whether or not the file says so.
_LOWEST_MEASURED, _HIGHEST_MEASURED = -9998, 1e30
_PHOTO_BANDS = 4  # with more, no ground is exactly black in all of them
_FEWEST_PROBES, _MOST_PROBES = 16, 100
_VALUES_PER_PROBE = 20_000
_PROBED_BYTES = 50_000_000  # of the blocks that must be decoded for them


class Raster:
    """Values come as uint8 where the file has plain bytes, and otherwise as float32.

    A float value is NaN where one band lacks data at a pixel that others cover. `chosen_bands`
    (numbered from 1) and `nodata` overrule the file; a `nodata` of NaN stands for none.
    """

    def __init__(
        self,
        file: Path | Joined,
        *,
        is_image: bool = True,
        chosen_bands: Sequence[int] = (),
        nodata: float | None = None,
    ) -> None:
        self._file = file
        self.path = path = path_of(file)
        self.dataset = dataset = open_raster(self._file)
        _require_measurements(path, dataset, chosen_bands)
        self.file_name = _file_name(path, dataset)
        self.grid = grid_of(dataset)
        self.sources = Sources(dataset)  # now, before other threads borrow the dataset
        self._is_image = is_image
        self._stored_dtype = np.result_type(*set(dataset.dtypes))
        self._is_virtual = dataset.driver == "VRT"
        self._is_lossy = is_lossy(dataset)
        self._given_nodata = nodata
        self.damage: Damage | None = None  # given one, what cannot be read counts as missing
        self.zero_is_a_gap = False  # for elevations, whose reader decides this
        flags = dataset.mask_flag_enums[0]
        self._has_mask = MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags
        alpha = find_alpha(dataset)
        self.alpha = alpha if alpha and (is_image or alpha.is_declared) else None
        # A dataset serves one thread at a time, so each reader borrows its own. Readers of a file
        # in strips take turns instead, as they would all decode the same ones.
        self._idle: dict[Grid | None, list[DatasetReader]] = defaultdict(list, {None: [dataset]})
        self._turn = Lock() if self.in_strips else nullcontext()
        self._readers = Readers()
        self._opened = ExitStack()
        self._opened.callback(dataset.close)
        self.indexes: list[int] = []
        self.use_bands(chosen_bands or bands.in_colour_order(dataset, self.measured_bands))

    def use_bands(self, indexes: Sequence[int]) -> None:
        """Read these bands, in this order. One that was taken for alpha is data from now on."""
        if list(indexes) == self.indexes:
            return
        self.indexes = list(indexes)
        if self.alpha and self.alpha.band in indexes:
            self.alpha = None
        self.gains, self.offsets = bands.calibration(self.dataset, indexes)
        declared = [self.dataset.nodatavals[index - 1] for index in indexes]
        given = None if self._given_nodata is None else [self._given_nodata] * len(indexes)
        self._nodata = np.array(given or declared, float)  # NaN where a band has none
        self.borders = self._possible_borders()
        vars(self).pop("probe", None)

    def close(self) -> None:
        """Waits for threads that read ahead: GDAL crashes if a file is closed under them."""
        self._readers.close()
        self._opened.close()

    @property
    def measured_bands(self) -> list[int]:
        """All but alpha, in the file's order."""
        return [i for i in self.dataset.indexes if not (self.alpha and i == self.alpha.band)]

    @property
    def in_strips(self) -> bool:
        return bool(self.dataset.block_shapes[0][1] >= self.dataset.width)

    @property
    def count(self) -> int:
        return len(self.indexes)

    @property
    def wavelengths(self) -> tuple[float, ...] | None:
        return bands.wavelengths_nm(self.dataset, self.indexes)

    @property
    def calibrated(self) -> bool:
        return bool((self.gains != 1).any() or self.offsets.any())

    @property
    def dtype(self) -> type[np.generic]:
        plain_bytes = self._stored_dtype == np.uint8 and not self.calibrated
        return np.uint8 if plain_bytes and self._is_image else np.float32

    @cached_property
    def probe(self) -> np.ndarray:
        """Valid values [bands, n] from all over the raster, to tell the range. May be empty."""
        block_bytes = math.prod(self.dataset.block_shapes[0]) * self._stored_dtype.itemsize
        affordable = _PROBED_BYTES // (block_bytes * self.count * (32 if self.in_strips else 1))
        wanted = int(np.clip(affordable, _FEWEST_PROBES, _MOST_PROBES))
        found = list(islice(self._values_in(probe_boxes(self.dataset)), wanted))
        if not found:  # a few plots in a vast extent can lie between all the probes
            side = max(32, math.isqrt(1_000_000 // self.count))
            found = list(islice(self._values_in(self.grid.box.tiles(side)), _FEWEST_PROBES))
        return np.concatenate([np.empty((self.count, 0), self.dtype), *found], axis=1)

    def _values_in(self, boxes: Iterator[Box]) -> Iterator[np.ndarray]:
        for values, valid in map(self.read, boxes):
            if valid.any():
                every = 1 + int(valid.sum()) * self.count // _VALUES_PER_PROBE
                yield values[:, valid][:, ::every]

    def read(self, box: Box, grid: Grid | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return values [bands, rows, columns], zero where not valid, and the valid mask."""
        inside = box.clipped((grid or self.grid).box)
        if grid and not inside.empty and (offset := self.grid.offset_of(grid)):
            return _padded(*self.read(inside.moved(*offset)), inside, box)
        if not inside.empty:
            stored, valid = self._stored(inside, grid)
            if valid.any():
                valid &= ~self._undeclared_gaps(stored, valid, inside, grid)
                return _padded(*self._measured(stored, valid), inside, box)
        return np.zeros((self.count, *box.shape), self.dtype), np.zeros(box.shape, bool)

    def outline_of(self, box: Box, grid: Grid) -> shapely.Geometry:
        """A box of any grid, in this raster's pixels."""
        return box.polygon if grid is self.grid else grid.cropped(box).outline_on(self.grid)

    def read_every(self, step: int, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """The same for every `step`th pixel of a box inside the raster, borders included."""
        rows, columns = (max(1, size // step) for size in box.shape)
        return self._measured(*self._stored(box, None, (rows, columns)))

    def _stored(
        self, box: Box, grid: Grid | None, shape: tuple[int, int] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The numbers in the file, and where its alpha band and mask show them."""
        try:
            return self._read_stored(box, grid, shape or box.shape)
        except CallunaError:
            if self.damage is None:
                raise
        stored = np.zeros((self.count, *box.shape), self._stored_dtype)
        shown, on = np.zeros(box.shape, bool), grid or self.grid

        def read(part: Box) -> tuple[np.ndarray, np.ndarray]:
            return self._read_stored(part, grid, part.shape)

        def files_in(part: Box) -> list[str]:
            return self.sources.files_in(self.outline_of(part, on)) or [str(self.path)]

        self.damage.salvage(read, files_in, box, on, into=(stored, shown))
        if shape is None:
            return stored, shown
        sizes = zip(box.shape, shape, strict=True)
        rows, columns = (np.arange(wanted) * size // wanted for size, wanted in sizes)
        return stored.take(rows, axis=1).take(columns, axis=2), shown.take(rows, 0).take(columns, 1)

    def _read_stored(
        self, box: Box, grid: Grid | None, shape: tuple[int, int]
    ) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(self._file, Path) and self._is_virtual:  # joined files have been opened
            self.sources.require_open(self.outline_of(box, grid or self.grid))
        part = {"window": box.window, "out_shape": shape}
        with (
            self._readers.admitted(),
            self._turn,
            reading(self.path),
            self._borrowed(grid) as source,
        ):
            shown = np.ones(shape, bool)
            if self.alpha:
                faintest = self.alpha.opaque / 2 if self._is_lossy else 0
                shown &= source.read(self.alpha.band, **part) > faintest
            elif source.count > self.dataset.count:
                shown &= source.read(source.count, **part) > 0
            if self._has_mask and not isinstance(source, WarpedVRT):
                shown &= source.read_masks(1, **part) > 0
            if not shown.any():
                return np.zeros((self.count, *shape), self._stored_dtype), shown
            return source.read(self.indexes, out_dtype=self._stored_dtype, **part), shown

    def _measured(self, stored: np.ndarray, valid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Gaps are found before the values are widened to float32: a cube makes each pass costly.
        gaps = self._gaps(stored)
        valid &= ~self._blank(stored, gaps)
        if not valid.all():
            np.copyto(stored, 0, where=~valid)
        values = stored.astype(self.dtype, copy=False)
        if self.calibrated:
            values *= self.gains[:, None, None]
            values += self.offsets[:, None, None] * valid
        if gaps is not None and (gaps.any(axis=0) & valid).any():
            values[gaps & valid] = np.nan
        return values, valid

    @property
    def _nodata_is_a_value_too(self) -> bool:
        """In a photo, 0 or 255 in one band is just a dark or bright pixel."""
        return self._is_image and (not self._nodata.any() or self._stored_dtype.kind == "u")

    def _is_nodata(self, stored: np.ndarray) -> np.ndarray:
        # As Python numbers, these are compared in the file's own precision.
        values = [int(v) if v.is_integer() else v for v in self._nodata.tolist()]
        return np.stack([band == value for band, value in zip(stored, values, strict=False)])

    def _gaps(self, stored: np.ndarray) -> np.ndarray | None:
        """Which single values are missing; None if the type of the file allows none."""
        gaps = None
        if stored.dtype.kind == "f":
            gaps = ~((stored > _LOWEST_MEASURED) & (stored < _HIGHEST_MEASURED))
        elif stored.dtype.kind == "i":
            gaps = stored <= _LOWEST_MEASURED
        in_range = (self._nodata > _LOWEST_MEASURED) & (self._nodata < _HIGHEST_MEASURED)
        if self._nodata_is_a_value_too or not in_range.any():
            return gaps
        return self._is_nodata(stored) if gaps is None else gaps | self._is_nodata(stored)

    def _blank(self, stored: np.ndarray, gaps: np.ndarray | None) -> np.ndarray:
        """The pixels at which no band has data."""
        blank = np.zeros(stored.shape[1:], bool)
        if gaps is not None:
            blank |= gaps.all(axis=0)
        if self._nodata_is_a_value_too and self._is_nodata(stored[:1]).any():
            blank |= self._is_nodata(stored).all(axis=0)
        return blank

    def _possible_borders(self) -> list[Border]:
        if not self._is_image or self._given_nodata is not None:
            return []
        is_float = self._stored_dtype.kind == "f"
        top = 1.0 if is_float else float(np.iinfo(self._stored_dtype).max)
        fills = {0.0: top, top: top, 255.0: 255.0}  # with the white that goes with each
        if self.count > _PHOTO_BANDS:
            del fills[0.0]
        elif self.count < 3:  # a flat area of one band may well be a measurement
            fills = {fill: white for fill, white in fills.items() if fill in (0, top) and top > 1}
        has_nodata = not np.isnan(self._nodata).all()
        holes = not (self.alpha or self._has_mask or has_nodata) and self.count >= 3
        return [
            Border(self._with_fills, self.grid.box, fill, white, lossy=self._is_lossy, holes=holes)
            for fill, white in fills.items()
            # Nodata needs no search, except for its blurred rim.
            if fill != self._nodata[0] or white == 255
        ]

    def _with_fills(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """The stored numbers, and where they are present or have a border's colour."""
        inside = box.clipped(self.grid.box)
        stored, present = self._stored(inside, None)
        if self._nodata[0] not in (0, 255):
            present &= ~self._blank(stored, self._gaps(stored))
        return _padded(stored, present, inside, box)

    def _undeclared_gaps(
        self, stored: np.ndarray, valid: np.ndarray, box: Box, grid: Grid | None
    ) -> np.ndarray:
        gaps = np.zeros(box.shape, bool)
        is_deep = self._is_image and self.count > _PHOTO_BANDS and self._given_nodata is None
        if is_deep and (black := stored[0] == 0).any():
            gaps = black & ~stored.any(axis=0)
        # The warper leaves nodata where the file has it, so a border shows on any grid.
        masks = [border.mask for border in self.borders if border.may_be_in(stored, valid)]
        if self.zero_is_a_gap:
            masks.append(lambda box: self._stored(box, None)[0][0] == 0)
        for mask in masks:
            gaps |= mask(box) if grid is None else touched_by(mask, self.grid, grid.cropped(box))
        return gaps

    @contextmanager
    def _borrowed(self, grid: Grid | None) -> Iterator[DatasetReader]:
        """The file as it reads on `grid`, for this thread alone."""
        idle = self._idle[grid]
        try:
            source = idle.pop()
        except IndexError:
            source = open_raster(self._file)
            self._opened.callback(source.close)
            if grid is not None:
                nodata = self._nodata_for_warping(source)
                source = warp(
                    source,
                    self.grid,
                    grid,
                    nodata=nodata,
                    alpha=self.alpha,
                    is_image=self._is_image,
                )
                self._opened.callback(source.close)
        try:
            yield source
        finally:
            idle.append(source)

    def _nodata_for_warping(self, source: DatasetReader) -> float | None:
        """The value that marks gaps, declared or not, which the warper must not blend in."""
        if not np.isnan(self._nodata[0]):
            return float(self._nodata[0])
        if source.nodata is not None and np.isnan(source.nodata):
            return math.nan
        is_signed = self._stored_dtype.kind != "u" and self._stored_dtype.itemsize > 1
        if not is_signed or self.alpha or self._has_mask:
            return None
        size = tuple(min(side, 1024) for side in source.shape)
        lowest = 0.0
        with suppress(CallunaError), reading(self.path):  # damage is dealt with where it is mapped
            lowest = float(np.nan_to_num(source.read(1, out_shape=size)).min())
        return lowest if lowest <= _LOWEST_MEASURED else -9999


def _file_name(path: Path, dataset: DatasetReader) -> str:
    """That of the file itself, also where QGIS passed a link to it or a copy of it."""
    if original := dataset.tags().get(SOURCE_NAME):
        return str(original)
    is_link = path.suffix == ".gdal" and dataset.files
    return Path(dataset.files[0] if is_link else path).name


def _require_measurements(path: Path, dataset: DatasetReader, chosen: Sequence[int]) -> None:
    if dataset.count > MAX_BANDS:
        raise CallunaError(
            f"{path} has {dataset.count:,} bands; the limit is {MAX_BANDS:,}. Export a subset."
        )
    if ColorInterp.palette in dataset.colorinterp:
        raise CallunaError(
            f"{path} holds palette numbers, not measurements. If it is a picture, expand it "
            "to RGB (Raster > Conversion > PCT to RGB)."
        )
    if max(chosen, default=0) > dataset.count:
        raise CallunaError(
            f"{path} has {dataset.count} bands, but --bands names band {max(chosen)}. Count from 1."
        )


def _padded(
    values: np.ndarray, valid: np.ndarray, inside: Box, box: Box
) -> tuple[np.ndarray, np.ndarray]:
    """What was read of `inside`, with no data in the rest of `box`."""
    if inside == box:
        return values, valid
    all_values = np.zeros((len(values), *box.shape), values.dtype)
    all_valid = np.zeros(box.shape, bool)
    rows, columns = inside.within(box).slices
    all_values[:, rows, columns], all_valid[rows, columns] = values, valid
    return all_values, all_valid
