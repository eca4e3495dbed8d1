"""Pixel grids, and boxes of pixels on them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import pyproj
import shapely
from affine import Affine
from rasterio.crs import CRS
from rasterio.windows import Window

from ..errors import CallunaError

GEOD = pyproj.Geod(ellps="WGS84")
HALF_DIAGONAL = 0.71  # of a pixel, rounded up: every point is this near a pixel's centre
_GOLDEN_RATIO = (1 + 5**0.5) / 2
# These tolerances are set by judgement.
_TRUE_SCALE_TOLERANCE = 0.0025  # of a length; UTM stays within it in its own zone
_SAME_CORNER_PIXELS = 1e-3
_PIXEL_DECIMALS = 6  # kept before rounding to whole pixels, so that float error adds no row


def divide_up(amount: int, size: int) -> int:
    """How many parts of `size` it takes to hold `amount`."""
    return (amount + size - 1) // size


def round_up(amount: int, step: int) -> int:
    return divide_up(amount, step) * step


class Box(NamedTuple):
    """Rows `top` to `bottom` and columns `left` to `right`, ends excluded. May overhang a grid."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def around(cls, shapes: np.ndarray | shapely.Geometry) -> Box:
        """The smallest box that holds shapes given in pixel coordinates."""
        left, top, right, bottom = shapely.total_bounds(shapes).round(_PIXEL_DECIMALS)
        return cls(math.floor(top), math.floor(left), math.ceil(bottom), math.ceil(right))

    @classmethod
    def of_mask(cls, mask: np.ndarray) -> Box:
        rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
        return cls(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1)

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def empty(self) -> bool:
        return min(self.shape) <= 0

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @property
    def window(self) -> Window:
        return Window(self.left, self.top, self.shape[1], self.shape[0])

    @property
    def polygon(self) -> shapely.Polygon:
        return shapely.box(self.left, self.top, self.right, self.bottom)

    def grown(self, margin: int) -> Box:
        return Box(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def moved(self, down: int, across: int) -> Box:
        return Box(self.top + down, self.left + across, self.bottom + down, self.right + across)

    def within(self, outer: Box) -> Box:
        """This box, counted from the corner of `outer`."""
        return self.moved(-outer.top, -outer.left)

    def clipped(self, other: Box) -> Box:
        return Box(
            *map(max, self[:2], other[:2], strict=True), *map(min, self[2:], other[2:], strict=True)
        )

    def in_cells(self, cell: int) -> Box:
        """The cells of `cell` pixels that this box touches."""
        return Box(
            self.top // cell,
            self.left // cell,
            divide_up(self.bottom, cell),
            divide_up(self.right, cell),
        )

    def in_pixels(self, cell: int) -> Box:
        return Box(*(edge * cell for edge in self))

    def snapped(self, step: int) -> Box:
        return self.in_cells(step).in_pixels(step)

    def tiles(self, rows: int, columns: int | None = None) -> Iterator[Box]:
        """Cut along the multiples of a tile's sides, row by row."""
        columns = columns or rows
        for top in range(self.top // rows * rows, self.bottom, rows):
            for left in range(self.left // columns * columns, self.right, columns):
                yield Box(top, left, top + rows, left + columns).clipped(self)

    def spread_tiles(self, side: int, start: float = 0) -> Iterator[Box]:
        """Whole squares that cover it, in an order in which any first few are evenly spread."""
        down, across = Box(0, 0, *self.shape).in_cells(side).shape
        for square in np.argsort((np.arange(down * across) * _GOLDEN_RATIO + start) % 1):
            row, column = divmod(int(square), across)
            yield Box(row, column, row + 1, column + 1).in_pixels(side).moved(self.top, self.left)


@dataclass(frozen=True)
class Grid:
    crs: CRS | None
    transform: Affine
    height: int
    width: int

    @property
    def box(self) -> Box:
        return Box(0, 0, self.height, self.width)

    @property
    def is_plain(self) -> bool:
        """A picture with no place on the ground. QGIS puts its rows below zero, GDAL above."""
        upright = self.transform @ Affine.scale(1, -1)
        return bool(self.transform.is_identity or (self.crs is None and upright.is_identity))

    @cached_property
    def pixel_metres(self) -> tuple[float, float] | None:
        """A central pixel's width and height on the ground, whatever the CRS's units."""
        return self.planar_metres or self._geodesic_metres

    @cached_property
    def planar_metres(self) -> tuple[float, float] | None:
        """The pixel's size in the projection's metres, or None if that is not true to scale."""
        true = self._geodesic_metres
        if true is None or self.crs is None or not self.crs.is_projected:
            return None
        unit, (a, b, _, d, e, _) = self.crs.linear_units_factor[1], self.transform[:6]
        planar = unit * math.hypot(a, d), unit * math.hypot(b, e)
        return planar if np.allclose(planar, true, rtol=_TRUE_SCALE_TOLERANCE, atol=0) else None

    @cached_property
    def _geodesic_metres(self) -> tuple[float, float] | None:
        if self.crs is None or not (self.crs.is_geographic or self.crs.is_projected):
            return None
        x, y = self.width / 2, self.height / 2
        corners = self.to_world(shapely.points([(x, y), (x + 1, y), (x, y + 1)]))
        lon, lat = shapely.get_coordinates(reproject(corners, self.crs, "EPSG:4326")).T
        width, height = (GEOD.inv(lon[0], lat[0], lon[i], lat[i])[2] for i in (1, 2))
        return (width, height) if math.isfinite(width * height) else None

    def scaled(self, across: float, down: float) -> Grid:
        """The grid over the same extent whose pixels are this many times as wide and high."""
        height, width = (
            max(1, math.ceil(round(size, _PIXEL_DECIMALS)))
            for size in (self.height / down, self.width / across)
        )
        return Grid(self.crs, self.transform @ Affine.scale(across, down), height, width)

    def cropped(self, box: Box) -> Grid:
        return Grid(self.crs, self.transform @ Affine.translation(box.left, box.top), *box.shape)

    def same_pixels(self, other: Grid) -> bool:
        drift = ~self.transform @ other.transform
        corners = [(0, 0), (self.width, 0), (0, self.height)]
        return self.crs == other.crs and all(
            math.dist(drift @ c, c) < _SAME_CORNER_PIXELS for c in corners
        )

    def offset_of(self, other: Grid) -> tuple[int, int] | None:
        """The row and column at which another grid starts, if it has these very pixels."""
        if other is self:
            return 0, 0
        column, row = map(round, ~self.transform @ (other.transform.c, other.transform.f))
        part = self.cropped(other.box.moved(row, column))
        return (row, column) if part.same_pixels(other) else None

    def outline_on(self, other: Grid) -> shapely.Geometry:
        """Its extent, in the other grid's pixels."""
        return other.to_pixels(self.to_world(np.array([self.box.polygon])), self.crs)[0]

    def to_pixels(self, shapes: np.ndarray, crs: CRS | str | None) -> np.ndarray:
        """Move shapes from `crs` to this grid's (column, row) coordinates."""
        return apply_affine(reproject(shapes, crs, self.crs), ~self.transform)

    def to_world(self, shapes: np.ndarray) -> np.ndarray:
        return apply_affine(shapes, self.transform)


def apply_affine(shapes: np.ndarray, affine: Affine) -> np.ndarray:
    matrix = np.array([[affine.a, affine.d], [affine.b, affine.e]])
    return shapely.transform(shapes, lambda xy: xy @ matrix + (affine.c, affine.f))


@lru_cache
def _transformer(source: CRS | str, target: CRS | str) -> pyproj.Transformer:
    """Finding one takes some 30 ms."""
    return pyproj.Transformer.from_crs(source, target, always_xy=True)


def reproject(shapes: np.ndarray, source: CRS | str | None, target: CRS | str | None) -> np.ndarray:
    """Shapes without a CRS on either side are taken to be in the right one already."""
    if source is None or target is None or source == target:
        return shapes
    try:
        transformer = _transformer(source, target)
    except pyproj.exceptions.ProjError as error:
        raise CallunaError(
            f"The layers' CRSs cannot be converted into each other ({error}). Reproject one of "
            "them."
        ) from error
    return shapely.transform(shapes, transformer.transform, interleaved=False)
