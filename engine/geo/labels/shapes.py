"""Labelled ground, as polygons in a grid's pixel coordinates."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
import rasterio.features
import shapely
from affine import Affine

from ..grid import HALF_DIAGONAL, Box
from ..patch import UNKNOWN

# Areas in pixels, set by judgement.
SLIVER_AREA = 1e-3  # no more than this is what rounding leaves of a shape that was clipped away
_SMALL_AREA = 4  # a smaller polygon is checked for missing its pixel's centre


@dataclass(frozen=True)
class Labels:
    """No two shapes of different classes overlap. Ground outside them all is unknown."""

    shapes: np.ndarray
    classes: np.ndarray  # indexes into the legend
    origins: np.ndarray  # which drawn feature each shape came from
    independent: np.ndarray  # false where a model proposed the label, so it cannot validate one

    @classmethod
    def of(cls, shapes: np.ndarray) -> Labels:
        """Shapes without a class, such as a mask or plots."""
        return cls(
            shapes, np.zeros(len(shapes), int), np.arange(len(shapes)), np.ones(len(shapes), bool)
        )

    def __add__(self, other: Labels) -> Labels:
        columns = (field.name for field in fields(self))
        return Labels(*(np.concatenate([getattr(self, c), getattr(other, c)]) for c in columns))

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, which: np.ndarray | slice) -> Labels:
        return Labels(
            self.shapes[which], self.classes[which], self.origins[which], self.independent[which]
        )

    def reshaped(self, shapes: np.ndarray) -> Labels:
        """These labels with other outlines, less the ones of which nothing is left."""
        shapes = only_areas(shapes)
        return replace(self, shapes=shapes)[shapely.area(shapes) > SLIVER_AREA]

    @cached_property
    def tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.shapes)

    def areas(self, class_count: int) -> np.ndarray:
        """Labelled pixels of each class."""
        return np.bincount(self.classes, shapely.area(self.shapes), class_count)

    def paint_shapes(self, box: Box) -> np.ndarray:
        """For each pixel of `box`, the index of the shape over its centre, or UNKNOWN."""
        near = np.sort(self.tree.query(box.polygon))
        if not len(near):
            return np.full(box.shape, UNKNOWN, np.int32)
        return rasterio.features.rasterize(
            zip(self.shapes[near], near.tolist(), strict=True),
            box.shape,
            fill=UNKNOWN,
            transform=Affine.translation(box.left, box.top),
            dtype="int32",
        )

    def paint(self, box: Box) -> np.ndarray:
        """For each pixel of `box`, its class or UNKNOWN."""
        return np.append(self.classes, UNKNOWN).astype(np.int16)[self.paint_shapes(box)]

    def boxes(self, side: int, within: Box | None = None) -> list[Box]:
        """For each tile of `side` pixels that holds labels, the box around them."""
        tiles = list((within or Box.around(self.shapes)).tiles(side)) if len(self) else []
        boxes = []
        for tile in tiles:
            near = self.tree.query(tile.polygon, "intersects")
            if len(near):
                boxes.append(Box.around(self.shapes[near]).clipped(tile))
        return [box for box in boxes if not box.empty]


def only_areas(shapes: np.ndarray) -> np.ndarray:
    """Drop the stray lines and points that clipping leaves beside polygons."""
    mixed = shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION
    shapes = shapes.copy()
    shapes[mixed] = shapely.buffer(shapes[mixed], 0)
    return shapes


def subtract(shapes: np.ndarray, others: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Take `others[j]` out of `shapes[i]` for each column (i, j) of `pairs`, sorted by i."""
    shapes = shapes.copy()
    touched, starts = np.unique(pairs[0], return_index=True)
    for index, cutters in zip(touched, np.split(pairs[1], starts[1:]), strict=False):
        shapes[index] = shapely.difference(shapes[index], shapely.union_all(others[cutters]))
    return shapes


def without_conflicts(labels: Labels) -> Labels:
    """Ground that is claimed by two classes belongs to neither."""
    pairs = labels.tree.query(labels.shapes, "intersects")
    pairs = pairs[:, labels.classes[pairs[0]] != labels.classes[pairs[1]]]
    pairs = pairs[:, ~shapely.touches(*labels.shapes[pairs])]
    return labels.reshaped(subtract(labels.shapes, labels.shapes, pairs))


def at_least_a_pixel(shapes: np.ndarray) -> np.ndarray:
    """Turn points, lines and polygons that miss every pixel centre into the pixels under them."""
    shapes = shapes.copy()
    lines = shapely.get_dimensions(shapes) == 1
    shapes[lines] = shapely.buffer(shapes[lines], HALF_DIAGONAL)
    spots = shapely.get_coordinates(shapely.point_on_surface(shapes))
    x, y = np.floor(spots).T
    areas = shapely.area(shapes)
    misses_centre = ~shapely.contains_xy(shapes, x + 0.5, y + 0.5)
    tiny = (areas == 0) | ((areas < _SMALL_AREA) & misses_centre)
    shapes[tiny] = shapely.box(x, y, x + 1, y + 1)[tiny]
    return shapes
