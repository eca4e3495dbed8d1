"""LiDAR rasters as the networks need them: small holes filled, and free of the site's altitude."""

import re
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import pyproj
from scipy import ndimage

from ...runtime import progress
from ...tasks.names import fold
from ..areas import nominal_side
from ..grid import Box, Grid
from ..units import FOOT
from . import bands
from .joining import Joined
from .raster import Raster
from .relief import GROUND_REACH_METRES, LEAST_REACH_CELLS, Relief, read_relief

METRES_PER_UNIT = {"m": 1.0, "ft": FOOT.metres, "dm": 0.1, "cm": 0.01, "mm": 0.001}
# How far holes are filled, set by judgement.
HOLE_REACH = 2  # in the LiDAR's own pixels
_GROUND_HOLE_REACH = 3  # in cells of the local ground
# These bound the cost.
_MOST_HOLE_REACH = 256  # in pixels of the grid that is read
_GROUND_CELLS = 21  # across the ground's reach
_EXAMINED_CELLS = 1500  # the side of the part that is examined, in cells of a metre or more

_UNIT_SPELLINGS = {
    "ft": r"(us|international|intl?)?[ _-]?(survey)?[ _-]?(ft|foot|feet)([ _]?us)?",
    "m": r"m|met(re|er)s?",
    "dm": r"dm|decimet(re|er)s?",
    "cm": r"cm|centimet(re|er)s?",
    "mm": r"mm|millimet(re|er)s?",
}
# Band descriptions that say what a layer is. Height writes "height", "terrain" and "surface".
_HEIGHT_NAMES = r"^height$|\b(chm|ndsm|hag|canopy height|vegetation height|above ground)\b"
_SURFACE_NAMES = r"\b(dsm|dem|dtm|surface|terrain|elevation)\b"


class Lidar:
    """One LiDAR file, read on the image's grid in metres. `kind` and `unit` overrule the file."""

    def __init__(
        self, file: Path | Joined, kind: str | None = None, unit: str | None = None
    ) -> None:
        self.raster = Raster(file, is_image=False)
        self.given_kind, self.given_unit = kind, unit
        self.declared_unit = _declared_unit(self.raster)
        self.site: Grid = self.raster.grid  # the part that matters, where the file is vast
        self.convert_from(unit or self.declared_unit or "m")

    def convert_from(self, unit: str) -> None:
        self.unit, raster = unit, self.raster
        gains, offsets = bands.calibration(raster.dataset, raster.indexes)
        raster.gains, raster.offsets = (part * METRES_PER_UNIT[unit] for part in (gains, offsets))

    @cached_property
    def _overview(self) -> tuple[np.ndarray, float]:
        """Values in cells of a metre or more, and the side of those cells."""
        grid = self.raster.grid
        size = nominal_side(grid)
        step = max(1, round(1 / size))
        middle = self.site.to_world(np.array([self.site.box.polygon.centroid]))
        column, row = grid.to_pixels(middle, self.site.crs)[0].coords[0]
        side = _EXAMINED_CELLS * step
        top, left = (
            int(np.clip(centre - side / 2, 0, max(length - side, 0)))
            for centre, length in ((row, grid.height), (column, grid.width))
        )
        box = Box(top, left, top + side, left + side).clipped(grid.box)
        return _with_gaps(*self.raster.read_every(step, box)), step * size

    @cached_property
    def reliefs(self) -> list[Relief]:
        values, cell_metres = self._overview
        return [read_relief(band, cell_metres) for band in values]

    @property
    def tops(self) -> list[float]:
        return [float(np.nanmax(band, initial=0)) for band in self._overview[0]]

    def is_declared(self, band: int) -> bool:
        """Whether the user or the file says what the band holds."""
        name = _description(self.raster, band)
        return bool(self.given_kind or re.search(f"{_HEIGHT_NAMES}|{_SURFACE_NAMES}", name))

    def why_surface(self, band: int) -> str:
        """Empty where the band holds heights above ground."""
        if self.given_kind:
            return "you said so" if self.given_kind == "surface" else ""
        name = _description(self.raster, band)
        if re.search(_HEIGHT_NAMES, name):
            return ""
        if re.search(_SURFACE_NAMES, name):
            return f"its band is called '{name}'"
        return self.reliefs[band].why_surface

    @cached_property
    def relative(self) -> list[bool]:
        """Which bands are given as height above the local ground. A model may set others."""
        reasons = [self.why_surface(band) for band in range(self.raster.count)]
        path = self.raster.path
        hint = "" if self.given_kind else " --lidar-kind overrules that."
        for band, why in enumerate(reasons, 1):
            subject = f"Band {band} of {path}" if len(reasons) > 1 else str(path)
            reading = f"a surface model ({why}), so its local ground is taken off"
            progress.say(
                f"{subject} is read as {reading if why else 'heights above ground'}.{hint}"
            )
        return [bool(why) for why in reasons]

    def settle(self) -> None:
        """Decide how the file is read, before threads begin to read it."""
        if self.relative[0] and self.why_surface(0) and self.reliefs[0].has_zero_gaps:
            self.raster.zero_is_a_gap = True
            progress.say(f"The zeros in {self.raster.path} are read as missing elevations.")
        if self.unit != "m":
            progress.say(f"Converting {self.raster.path} from {self.unit} to metres.")

    def reach(self, grid: Grid) -> int:
        """How far around a box of the grid it is read."""
        step, cells = _ground_window(grid)
        return max(self._hole_reach(grid), any(self.relative) * (cells + 2) * step)

    def _hole_reach(self, grid: Grid) -> int:
        own, wanted = nominal_side(self.raster.grid), nominal_side(grid)
        return min(HOLE_REACH * max(1, round(own / wanted)), _MOST_HOLE_REACH)

    def read(self, box: Box, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
        """Return float32 values and where every band has one."""
        reach = self._hole_reach(grid)
        outer = box.grown(reach)
        values = _with_gaps(*self.raster.read(outer, grid))
        rows, columns = box.within(outer).slices
        values = np.stack([fill_holes(band, reach)[rows, columns] for band in values])
        if any(self.relative):
            values[self.relative] -= self._ground(box, grid)
        valid = np.isfinite(values).all(axis=0)
        return np.where(valid, values, np.float32(0)), valid

    def _ground(self, box: Box, grid: Grid) -> np.ndarray:
        """The local ground, by a grey opening: whatever is narrower than the reach is removed."""
        step, cells = _ground_window(grid)
        outer = box.in_cells(step).grown(cells + 1)
        coarse = _with_gaps(*self.raster.read(outer, grid.scaled(step, step)))[self.relative]
        rows, columns = box.within(outer.in_pixels(step)).slices
        at = np.meshgrid(
            (np.arange(rows.start, rows.stop) + 0.5) / step - 0.5,
            (np.arange(columns.start, columns.stop) + 0.5) / step - 0.5,
            indexing="ij",
        )
        grounds = []
        for band in coarse:
            lowest = ndimage.minimum_filter(np.nan_to_num(band, nan=np.inf), cells)
            opened = ndimage.maximum_filter(np.where(np.isinf(lowest), -np.inf, lowest), cells)
            opened[np.isinf(opened) | np.isnan(band)] = np.nan
            filled = fill_holes(opened, _GROUND_HOLE_REACH)
            grounds.append(ndimage.map_coordinates(filled, at, order=1))
        return np.stack(grounds)


def _ground_window(grid: Grid) -> tuple[int, int]:
    """The side of a cell of the local ground in pixels, and of its window in cells."""
    size = nominal_side(grid)
    step = max(1, round(GROUND_REACH_METRES / _GROUND_CELLS / size))
    return step, max(LEAST_REACH_CELLS, round(GROUND_REACH_METRES / (step * size))) | 1


def _description(raster: Raster, band: int) -> str:
    return fold(raster.dataset.descriptions[raster.indexes[band] - 1] or "").replace("_", " ")


def _declared_unit(raster: Raster) -> str | None:
    """From the first band, or from a vertical CRS."""
    stated = raster.dataset.units[0]
    if not stated and raster.dataset.crs:
        axes = pyproj.CRS(raster.dataset.crs).axis_info
        stated = next((axis.unit_name for axis in axes if axis.direction == "up"), None)
    spellings = _UNIT_SPELLINGS.items()
    return next((unit for unit, form in spellings if re.fullmatch(form, fold(stated or ""))), None)


def _with_gaps(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    return np.where(valid, values, np.float32(np.nan))


def fill_holes(band: np.ndarray, reach: int) -> np.ndarray:
    """Give each gap the mean of the values within reach. Wider gaps stay NaN."""
    known = np.isfinite(band)
    if known.all():
        return band
    size = (2 * reach + 1,) * 2
    total, count = (
        cv2.boxFilter(
            layer.astype(np.float64), -1, size, normalize=False, borderType=cv2.BORDER_CONSTANT
        )
        for layer in (np.where(known, band, 0), known)
    )
    means = np.divide(total, count, out=np.full(band.shape, np.nan), where=count > 0.5)
    return np.where(known, band, means).astype(np.float32)
