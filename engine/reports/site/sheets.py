"""Draw the report's maps, each with a scale bar and a north arrow."""

import math
from dataclasses import dataclass

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from ...geo.areas import nominal_side
from ...geo.grid import Grid, reproject
from ...geo.legend import Legend
from ...geo.patch import UNKNOWN
from ...monitoring.units import Units

# These set only the look. Lengths are in inches.
_WIDTH, _MOST_HEIGHT, _MARGIN, _DOTS_PER_INCH = 7.0, 5.6, 0.42, 220
_CLASS_OPACITY, _VEIL = 0.62, 0.35
_ROUTE_COLOUR = "#d7191c"
_MIDDLE_GREY = 0.55
_LUMA = (0.3, 0.59, 0.11)
_MOST_NAMED_UNITS, _LONGEST_NAME = 40, 24
_SCALE_SHARE = 0.3  # of the width, at most
_HALO = [withStroke(linewidth=2.2, foreground="white")]


@dataclass(frozen=True)
class Backdrop:
    view: Grid
    photo: np.ndarray | None
    is_mapped: np.ndarray
    units: Units | None  # in the view's pixels

    def class_map(self, classes: np.ndarray, legend: Legend) -> Figure:
        """The image is grey under the classes, so that their hues stay the legend's."""
        colours = _colours(classes, legend)
        if self.photo is not None:
            grey = (self.photo @ _LUMA)[..., None]
            grey += _MIDDLE_GREY - np.nanmedian(grey)  # a dark image would dim the colours
            shaded = _CLASS_OPACITY * colours + (1 - _CLASS_OPACITY) * grey
            colours = np.where(np.isnan(shaded), colours, shaded)
            unmapped = classes == UNKNOWN
            photo = np.nan_to_num(self.photo[unmapped], nan=1)
            colours[unmapped] = photo
        return self._sheet(colours)[0]

    def image(self) -> Figure | None:
        return None if self.photo is None else self._sheet(np.nan_to_num(self.photo, nan=1))[0]

    def highlighted(self, classes: np.ndarray, legend: Legend) -> Figure:
        return self._sheet(self._over_pale_ground(classes, legend))[0]

    def walk(
        self,
        classes: np.ndarray,
        legend: Legend,
        stops: np.ndarray,
        numbers: list[str],
        *,
        is_route: bool,
    ) -> Figure:
        """`stops` are [stops, column and row] in walking order."""
        figure, axes = self._sheet(self._over_pale_ground(classes, legend))
        if is_route:
            axes.plot(
                *stops.T, color=_ROUTE_COLOUR, linewidth=1, linestyle="dashed", path_effects=_HALO
            )
        disc = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "linewidth": 0.5}
        for (x, y), number in zip(stops, numbers, strict=True):
            axes.text(x, y, number, size=6, ha="center", va="center", bbox=disc, parse_math=False)
        return figure

    def _over_pale_ground(self, classes: np.ndarray, legend: Legend) -> np.ndarray:
        ground = np.where(self.is_mapped, 0.88, 1.0)
        if self.photo is not None:
            ground = _VEIL + (1 - _VEIL) * np.nan_to_num(self.photo @ _LUMA, nan=1)
        is_shown = (classes != UNKNOWN)[..., None]
        return np.where(is_shown, _colours(classes, legend), ground[..., None])

    def _sheet(self, picture: np.ndarray) -> tuple[Figure, Axes]:
        view = self.view
        inches = min(_WIDTH / view.width, _MOST_HEIGHT / view.height)  # of a pixel
        width, height = view.width * inches, view.height * inches
        figure = Figure((_WIDTH, height + _MARGIN), dpi=_DOTS_PER_INCH)
        frame = ((_WIDTH - width) / 2, _MARGIN, width, height)
        axes = figure.add_axes(tuple(frame / np.tile(figure.get_size_inches(), 2)))
        levels = (255 * picture.clip(0, 1)).astype(np.uint8)
        axes.imshow(levels, extent=(0, view.width, view.height, 0))
        axes.autoscale(False)
        axes.set_axis_off()
        if self.units:
            _draw_units(axes, self.units, view)
        margin = figure.add_axes((0, 0, 1, _MARGIN / (height + _MARGIN)))
        margin.set(xlim=(0, _WIDTH), ylim=(0, _MARGIN))
        margin.set_axis_off()
        left = min(frame[0], _WIDTH / 4) + 0.1
        _draw_scale_bar(margin, left, nominal_side(view) / inches)
        _draw_north(margin, _WIDTH - left - 0.1, view)
        return figure, axes


def _colours(classes: np.ndarray, legend: Legend) -> np.ndarray:
    palette = legend.palette.astype(np.float32) / 255
    return np.asarray(palette[classes])


def _draw_units(axes: Axes, units: Units, view: Grid) -> None:
    rings = shapely.get_rings(shapely.get_parts(shapely.simplify(units.shapes, 0.3)))
    lines = [shapely.get_coordinates(ring) for ring in rings]
    axes.add_collection(LineCollection(lines, colors="white", linewidths=1.5))
    axes.add_collection(LineCollection(lines, colors="black", linewidths=0.6))
    if len(units.names) > _MOST_NAMED_UNITS:
        return
    parts = shapely.intersection(units.shapes, view.box.polygon)
    for name, spot in zip(units.names, shapely.point_on_surface(parts), strict=True):
        if not spot.is_empty:
            text = axes.text(spot.x, spot.y, name[:_LONGEST_NAME], parse_math=False)
            text.set(size=7, weight="bold", ha="center", path_effects=_HALO)


def round_length(most: float) -> float:
    """The longest of 1, 2 and 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(most))
    return max(factor * power for factor in (1, 2, 5) if factor * power <= most * (1 + 1e-9))


def _draw_scale_bar(margin: Axes, left: float, metres_per_inch: float) -> None:
    metres = round_length(_SCALE_SHARE * _WIDTH * metres_per_inch)
    half = metres / metres_per_inch / 2
    for start, colour in ((left, "black"), (left + half, "white")):
        margin.barh(0.29, half, 0.06, start, color=colour, edgecolor="black", linewidth=0.6)
    amount, unit = (metres / 1000, "km") if metres >= 1000 else (metres, "m")
    for step, text in enumerate(["0", f"{amount / 2:g}", f"{amount:g} {unit}"]):
        margin.text(left + step * half, 0.22, text, size=7.5, ha="center", va="top")


def north_in(view: Grid) -> np.ndarray:
    """The direction of true north at the view's middle: [right, up], of length 1."""
    middle = shapely.points([[view.width / 2, view.height / 2]])
    degrees = shapely.get_coordinates(reproject(view.to_world(middle), view.crs, "EPSG:4326"))
    further = view.to_pixels(shapely.points(degrees + np.array([0, 1e-4])), "EPSG:4326")
    direction = (shapely.get_coordinates(further) - shapely.get_coordinates(middle))[0] * (1, -1)
    return np.asarray(direction / np.linalg.norm(direction))


def _draw_north(margin: Axes, across: float, view: Grid) -> None:
    middle, reach = np.array([across, _MARGIN / 2]), 0.17 * north_in(view)
    arrow = {"arrowstyle": "-|>", "color": "black", "shrinkA": 0, "shrinkB": 0}
    margin.annotate("", tuple(middle + reach), tuple(middle - reach), arrowprops=arrow)
    margin.text(across - 0.2, _MARGIN / 2, "N", size=9, weight="bold", ha="center", va="center")
