"""How much of each class lies in each polygon, counting parts of cells exactly."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import shapely
from exactextract import exact_extract
from exactextract.raster import NumPyRasterSource

from ..geo.areas import row_areas, square_metres
from ..geo.grid import Box, Grid
from ..geo.labels.shapes import Labels, only_areas
from ..geo.maps.files import ClassMap
from ..geo.patch import UNKNOWN
from ..runtime import progress

TILE = 1024


def open_map(path: Path, unclassified: Sequence[str]) -> ClassMap:
    """Open a map, and tell the user what was decided about its codes."""
    mapped = ClassMap(path, unclassified)
    for note in mapped.notes:
        progress.warn(note)
    return mapped


def class_areas_by_tile(mapped: ClassMap) -> tuple[list[Box], np.ndarray]:
    """The map's tiles, and the square metres of each class in each."""
    boxes, areas = list(mapped.grid.box.tiles(TILE)), []
    for box in progress.track(boxes, "Measuring the classes", len(boxes)):
        areas.append(_summed(mapped.read(box), box, mapped.grid, len(mapped.legend)))
    return boxes, np.array(areas)


def _summed(values: np.ndarray, box: Box, grid: Grid, count: int) -> np.ndarray:
    """The square metres of each value from 0 on."""
    weights = row_areas(box, grid).repeat(box.shape[1])
    return np.bincount(values.ravel() + 1, weights, count + 1)[1:]


def class_areas_in(
    shapes: np.ndarray,
    mapped: ClassMap,
    kind_of: Callable[[Box], np.ndarray] | None = None,
    kinds: int = 2,
) -> np.ndarray:
    """Square metres [shapes, kinds, classes], for shapes in cell coordinates.

    `kind_of` numbers each cell's kind from 0, such as whether it is unfamiliar.
    """
    count = len(mapped.legend)
    areas = np.zeros((len(shapes), kinds * count))
    on_map = Labels.of(shapes).reshaped(shapely.intersection(shapes, mapped.grid.box.polygon))
    boxes = on_map.boxes(TILE)
    for box in progress.track(boxes, "Measuring", len(boxes)):
        values = mapped.read(box).astype(np.int32)
        if kind_of:
            values += count * (values != UNKNOWN) * kind_of(box)
        near = on_map[on_map.tree.query(box.polygon)]
        near = near.reshaped(only_areas(shapely.intersection(near.shapes, box.polygon)))
        fills_box = shapely.area(near.shapes) == box.polygon.area
        if fills_box.any():  # counting is ten times as quick as measuring
            areas[near.origins[fills_box]] += _summed(values, box, mapped.grid, kinds * count)
            near = near[~fills_box]
        if not len(near):
            continue
        # Rows run down, and exactextract's y runs up.
        cells = NumPyRasterSource(
            values[::-1].copy(), box.left, box.top, box.right, box.bottom, nodata=UNKNOWN
        )
        features = [
            {"type": "Feature", "geometry": shapely.geometry.mapping(shape)}
            for shape in near.shapes
        ]
        cell_areas = square_metres(near.shapes, mapped.grid) / shapely.area(near.shapes)
        found = exact_extract(cells, features, ["unique", "frac", "count"])
        for unit, cell_area, feature in zip(near.origins, cell_areas, found, strict=True):
            shares = feature["properties"]
            areas[unit, shares["unique"].astype(int)] += (
                shares["frac"] * shares["count"] * cell_area
            )
    return areas.reshape(len(shapes), kinds, count)
