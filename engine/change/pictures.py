"""The report's pictures: where the change lies, and the largest patches before and after."""

from collections.abc import Callable
from functools import partial

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..geo.areas import nominal_side
from ..geo.grid import Box, Grid
from ..geo.maps.files import ClassMap
from ..geo.patch import window_at
from ..reports.page import new_figure
from .flights import Flights, read_visible

Views = Callable[[Box], list[np.ndarray]]  # of both surveys: [rows, columns, red green blue]
# These set only the look.
_SIDES = (64, 768)  # of a view, in its pixels
_SURROUNDINGS = 2.5  # times the patch's extent
_OVERVIEW_SIDE = 900
_CUT_PERCENTILES = (0.5, 99.5)


def views_of_flights(flights: Flights, box: Box) -> list[np.ndarray]:
    """With one stretch for both, so that a difference in the picture is one on the ground."""
    read = [read_visible(stack, box) for stack in (flights.first, flights.later)]
    values = np.concatenate([bands[:, valid] for bands, valid in read], axis=1)
    low, high = np.nanpercentile(values, _CUT_PERCENTILES)
    stretched = ((np.nan_to_num(bands) - low) / max(high - low, 1e-12) for bands, _ in read)
    return [
        np.where(valid, bands.clip(0, 1), 1).transpose(1, 2, 0)
        for bands, (_, valid) in zip(stretched, read, strict=True)
    ]


def views_of_maps(before: ClassMap, after: ClassMap, box: Box) -> list[np.ndarray]:
    return [mapped.legend.palette[mapped.read(box)] for mapped in (before, after)]


def patch_figure(shape: shapely.Polygon, grid: Grid, views: Views) -> Figure:
    """`shape` is in the pixels of `grid`, on which the views are read."""
    side = int(np.clip(_SURROUNDINGS * max(Box.around(shape).shape), *_SIDES))
    middle = shape.envelope.centroid if side < _SIDES[1] else shape.point_on_surface()
    box = window_at(int(middle.y), int(middle.x), side)
    figure = new_figure(3.6, 1.95)
    for axes, view, title in zip(
        figure.subplots(1, 2), views(box), ("Before", "After"), strict=True
    ):
        axes.imshow(view, extent=(box.left, box.right, box.bottom, box.top))
        axes.autoscale(False)
        axes.plot(*shape.exterior.xy, color="yellow", linewidth=0.7)
        _frame(axes, f"{title}, {side * nominal_side(grid):,.3g} m across")
    return figure


def overview_figure(change: ClassMap, largest: np.ndarray) -> Figure:
    """The map of change, with the numbers of the patches that are pictured."""
    grid = change.grid
    step = max(1, max(grid.box.shape) // _OVERVIEW_SIDE)
    shape = tuple(max(1, side // step) for side in grid.box.shape)
    states = change.dataset.read(1, out_shape=shape).astype(int) - 1
    figure = new_figure(6.4, float(np.clip(6.4 * grid.height / grid.width, 2, 6.4)))
    axes = figure.subplots()
    axes.imshow(change.legend.palette[states], extent=(0, grid.width, grid.height, 0))
    number = partial(axes.annotate, xytext=(7, 7), textcoords="offset points", weight="bold")
    for index, spot in enumerate(shapely.get_coordinates(shapely.point_on_surface(largest)), 1):
        number(str(index), spot)
    _frame(axes, f"{grid.width * nominal_side(grid):,.0f} m across")
    return figure


def _frame(axes: Axes, title: str) -> None:
    axes.set(xticks=[], yticks=[])
    axes.set_title(title, fontsize=7)
