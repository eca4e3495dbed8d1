"""Areas and distances in metres, in any CRS."""

import math
from pathlib import Path

import numpy as np
import shapely

from ..errors import CallunaError
from .grid import GEOD, Box, Grid, reproject

METRES_PER_DEGREE = 111_320
_FINEST_PIXEL_METRES = 1e-4  # no camera's pixel is smaller, so a smaller one is in degrees


def require_metres(grid: Grid, path: Path) -> tuple[float, float]:
    """The pixel's width and height in metres."""
    if grid.pixel_metres is None:
        raise CallunaError(f"{path} has no CRS, so metres cannot be found. Assign its CRS first.")
    return grid.pixel_metres


def nominal_metres(grid: Grid) -> tuple[float, float]:
    """The pixel's width and height in metres, guessed from the grid's units if it has no CRS."""
    a, b, _, d, e, _ = grid.transform[:6]
    unit = METRES_PER_DEGREE if math.hypot(a, d) < _FINEST_PIXEL_METRES else 1
    return grid.pixel_metres or (unit * math.hypot(a, d), unit * math.hypot(b, e))


def nominal_side(grid: Grid) -> float:
    return math.sqrt(math.prod(nominal_metres(grid)))


def square_metres(shapes: np.ndarray, grid: Grid) -> np.ndarray:
    """The ground area of each shape, given in the grid's pixel coordinates."""
    pixels = shapely.area(shapes)
    if grid.planar_metres:
        return pixels * math.prod(grid.planar_metres)
    areas = np.zeros(len(shapes))
    filled = np.flatnonzero(pixels > 0)
    lonlat = reproject(grid.to_world(shapes[filled]), grid.crs, "EPSG:4326")
    areas[filled] = [GEOD.geometry_area_perimeter(s)[0] for s in shapely.orient_polygons(lonlat)]
    return areas


def row_areas(box: Box, grid: Grid) -> np.ndarray:
    """The area of a cell in each row of a tile: in degrees, it changes from row to row."""
    rows, column = np.arange(box.top, box.bottom), (box.left + box.right) // 2
    return square_metres(shapely.box(column, rows, column + 1, rows + 1), grid)


def discs(
    points: np.ndarray, radius: float | np.ndarray, pixel_metres: tuple[float, float]
) -> np.ndarray:
    """Circles on the ground, with the area of a true circle, around points in pixel coordinates."""
    corners = 64
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    widening = math.sqrt(2 * math.pi / corners / math.sin(2 * math.pi / corners))
    ring = widening * np.column_stack([np.cos(angles), np.sin(angles)]) / pixel_metres
    return shapely.polygons(
        shapely.get_coordinates(points)[:, None] + np.reshape(radius, (-1, 1, 1)) * ring
    )
