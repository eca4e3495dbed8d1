"""The part of an image that is to be mapped."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely

from ..errors import CallunaError
from ..geo.grid import Box, Grid, apply_affine
from ..geo.labels.files import to_pixel_areas
from ..geo.labels.shapes import Labels
from ..geo.vectors.features import read_features


@dataclass(frozen=True)
class Region:
    cells: Box
    cell: int
    mask: Labels | None = None  # in cells

    def boxes(self, side: int) -> list[Box]:
        """The pixels to score, in tiles."""
        if self.mask is None:
            return list(self.cells.in_pixels(self.cell).tiles(side))
        return [box.in_pixels(self.cell) for box in self.mask.boxes(side // self.cell, self.cells)]

    def part(self, pixels: Box) -> Region:
        return replace(self, cells=self.cells.clipped(pixels.in_cells(self.cell)))

    def covers(self, cells: Box) -> np.ndarray | bool:
        return self.mask is None or self.mask.paint_shapes(cells) >= 0


def choose_region(
    grid: Grid, cell: int, extent: str | None, mask: Path | None, image: Path
) -> Region:
    """Cells keep the place that they have in a map of the whole image."""
    cell_grid = grid.scaled(cell, cell)
    cells, masking = cell_grid.box, None
    if extent:
        outline = apply_affine(np.array([_parse_extent(extent)]), ~cell_grid.transform)
        cells = cells.clipped(Box.around(outline))
    if mask:
        features = read_features(mask)
        polygons = features.shapes[shapely.get_dimensions(features.shapes) == 2]
        shapes, _ = to_pixel_areas(polygons, features.crs, cell_grid)
        if not len(shapes):
            raise CallunaError(f"No polygon of {mask} overlaps {image}. Check the CRS of both.")
        masking = Labels.of(shapes)
        cells = cells.clipped(Box.around(shapes))
    if cells.empty:
        raise CallunaError(
            f"The extent {extent} misses {mask or image}. Give it in the CRS of {image}."
        )
    return Region(cells, cell, masking)


def on_image_pixels(cells: Grid, image: Grid) -> tuple[Grid, int]:
    """The grid of the saved map, whose cell is a whole number of the image's pixels."""
    to_image = ~image.transform @ cells.transform
    pixels = max(1, math.floor(min(to_image.a, to_image.e) + 1e-6))
    (left, top), (right, bottom) = to_image @ (0, 0), to_image @ (cells.width, cells.height)
    box = Box.around(Box(top, left, bottom, right).polygon).clipped(image.box)
    return image.scaled(pixels, pixels).cropped(box.in_cells(pixels)), pixels


def _parse_extent(text: str) -> shapely.Polygon:
    try:
        left, bottom, right, top = map(float, text.replace(",", " ").split())
        if left < right and bottom < top and math.isfinite(left + bottom + right + top):
            return shapely.box(left, bottom, right, top)
    except ValueError:
        pass
    raise CallunaError(f"'{text}' is not an extent. Give four numbers: xmin,ymin,xmax,ymax.")
