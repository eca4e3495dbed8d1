"""The ground within reach of a click, on a grid of cells."""

from abc import ABC, abstractmethod

import numpy as np
import rasterio.features
import shapely
from affine import Affine
from scipy import ndimage

from ..geo.grid import Box

_CORE_SHARE = 0.04  # of the reach: the disc around a click that always goes with it
_STAIR_CELLS = 0.75  # a diagonal's steps stray 0.71 cells from it


class Surroundings(ABC):
    # [rows, columns, n]. Within a stand, their mean square difference is about 1.
    features: np.ndarray

    def __init__(self, point: shapely.Point, reach: int, box: Box, valid: np.ndarray) -> None:
        self.point, self.reach, self.valid = point, reach, valid
        self.cell = box.shape[0] // len(valid)
        self.to_pixels = Affine.translation(box.left, box.top) @ Affine.scale(self.cell)
        self.clicked = (int(point.y) - box.top) // self.cell, (int(point.x) - box.left) // self.cell
        rows, columns = np.indices(valid.shape) + 0.5
        self._centres = box.left + columns * self.cell, box.top + rows * self.cell
        self.distance = self.distance_from(point)

    @abstractmethod
    def stand(self, tolerance: float, free: np.ndarray) -> np.ndarray:
        """The cells of the stand under the point. It may spread only through `free` ones."""

    def distance_from(self, point: shapely.Point) -> np.ndarray:
        """In reaches."""
        x, y = self._centres
        return np.hypot(x - point.x, y - point.y) / self.reach

    def disc(self, radius: float) -> np.ndarray:
        """The valid cells within so many reaches of the point, and its own."""
        cells = self.valid & (self.distance <= radius)
        cells[self.clicked] = True
        return cells

    def unlikeness(self, features: np.ndarray) -> np.ndarray:
        return np.square(self.features - features).mean(axis=-1)

    def connected(self, cells: np.ndarray) -> np.ndarray:
        """Those that are joined to the point."""
        parts = ndimage.label((cells > 0) | self.disc(_CORE_SHARE))[0]
        return parts == parts[self.clicked]

    def resampled(self, values: np.ndarray, of: Surroundings) -> np.ndarray:
        """Values that lie on another's cells, on these."""
        columns, rows = ~of.to_pixels @ self._centres
        return ndimage.map_coordinates(values, [rows - 0.5, columns - 0.5], order=1, mode="nearest")

    def covered_by(self, shape: shapely.Geometry) -> np.ndarray:
        return shapely.contains_xy(shape, *self._centres)

    def polygon(self, cells: np.ndarray) -> shapely.Geometry:
        """In pixels."""
        traced = rasterio.features.shapes(cells.view(np.uint8), cells, transform=self.to_pixels)
        shape = shapely.union_all([shapely.geometry.shape(outline) for outline, _ in traced])
        # Where a cell is a pixel, the steps are the truth.
        return shape.simplify(_STAIR_CELLS * self.cell) if self.cell > 1 else shape
