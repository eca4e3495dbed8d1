"""Each flight, read so that it can be compared with the other."""

from functools import partial

import numpy as np

from ..geo.field import Field
from ..geo.grid import Box, Grid
from ..geo.imagery.lidar import Lidar
from ..geo.imagery.light import Light
from ..geo.imagery.raster import Raster
from ..geo.imagery.stack import Stack
from .alignment import REACH, Layers, shifted

_MARGIN = 2 * REACH  # around the grid, as its ground may lie beyond it in the later flight


class AlignedStack(Stack):
    """The later flight, on the first one's grid and in its position.

    Until `shifts` is set, it lies where its georeferencing puts it.
    """

    def __init__(self, later: Stack, grid: Grid) -> None:
        super().__init__(later.image, later.lidar)
        self.gain, self.dropped_bands, self.grid = later.gain, later.dropped_bands, grid
        self.shifts: Field | None = None
        self._wider = grid.cropped(grid.box.grown(_MARGIN))

    def _fetch(self, layer: Raster | Lidar, box: Box) -> Layers:
        read = partial(self._as_placed, layer)
        return shifted(read, self.shifts, box) if self.shifts else read(box)

    def _as_placed(self, layer: Raster | Lidar, box: Box) -> tuple[np.ndarray, np.ndarray]:
        return layer.read(box.moved(_MARGIN, _MARGIN), self._wider)


class BurntOutStack(Stack):
    """The first flight, less the highlights that a brighter later photo has lost to white."""

    def __init__(self, first: Stack, later_light: Light) -> None:
        super().__init__(first.image, first.lidar)
        self.grid, self._later_light = first.grid, later_light

    def read_image(self, box: Box) -> Layers:
        values, valid = super().read_image(box)
        white = self._later_light.corrected(np.full_like(values, np.iinfo(np.uint8).max), box)
        return np.minimum(values, white), valid
