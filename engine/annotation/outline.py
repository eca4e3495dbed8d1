"""From clicks to the outline of the stand under them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import shapely

from ..geo.areas import nominal_metres
from ..geo.imagery.stack import Stack
from ..geo.labels.files import Drawn, to_pixel_areas
from ..geo.labels.shapes import only_areas
from ..geo.patch import window_at
from ..geo.sensor import FEW_BANDS
from ..tasks.names import fold
from .growing import Colours
from .surroundings import Surroundings

if TYPE_CHECKING:
    from ..training.incremental import Learnt

# These bound the cost. A reach is in pixels, from the point to the edge of what is read.
_MOST_DEFAULT_REACH, _MOST_DEFAULT_CUBE_REACH = 240, 64
_MOST_GIVEN_REACH, _MOST_GIVEN_CUBE_REACH = 1024, 128
_KEPT_CLICKS = 12

# The rest are set by judgement.
_DEFAULT_REACH_METRES = 10
_LEAST_DEFAULT_REACH, _LEAST_GIVEN_REACH = 24, 4
_PHOTO_METRES = 0.05  # the pixel of a picture that is not georeferenced at all
_REMOVAL_SEED_SHARE = 0.04  # of the reach
_UNLIKENESS_PER_REACH = 8  # how much nearness counts, where two clicks contest some ground


class Click(NamedTuple):
    point: shapely.Point  # in pixels
    adds: bool = True


def reach_in_pixels(stack: Stack, metres: float | None) -> int:
    size = _PHOTO_METRES if stack.grid.is_plain else max(nominal_metres(stack.grid))
    is_cube = stack.channels > FEW_BANDS
    if metres:
        most = _MOST_GIVEN_CUBE_REACH if is_cube else _MOST_GIVEN_REACH
        return int(np.clip(metres / size, _LEAST_GIVEN_REACH, most))
    most = _MOST_DEFAULT_CUBE_REACH if is_cube else _MOST_DEFAULT_REACH
    return int(np.clip(_DEFAULT_REACH_METRES / size, _LEAST_DEFAULT_REACH, most))


class Outliner:
    """It works in pixels. Without a model that knows the class, it goes by colour alone."""

    def __init__(
        self, stack: Stack, reach: int, drawn: Drawn | None = None, learnt: Learnt | None = None
    ) -> None:
        self.stack, self.reach, self.learnt = stack, reach, learnt
        self._shapes, self._names = np.empty(0, object), np.empty(0, object)
        if drawn is not None:
            usable = drawn.usable
            shapes, origins = to_pixel_areas(drawn.shapes[usable], drawn.crs, stack.grid)
            self.keep_off(shapes, drawn.names[usable][origins].tolist())
        self._seen: dict[tuple[shapely.Point, str], Surroundings] = {}

    def keep_off(self, shapes: np.ndarray, names: Sequence[str]) -> None:
        """No later outline of another class will cover these."""
        self._shapes = np.append(self._shapes, shapes)
        self._names = np.append(self._names, np.array(list(map(fold, names)), object))

    def outline(
        self, clicks: Sequence[Click], name: str = "", tolerance: float = 1
    ) -> shapely.Geometry | None:
        """None if no adding click lies on data that is free of other classes' labels."""
        points = shapely.multipoints([click.point for click in clicks])
        near = shapely.dwithin(self._shapes, points, 2 * self.reach)
        # A point without a class may yet turn out to be of any.
        is_other = (self._names != fold(name)) & (self._names != "") & bool(name)
        taken = shapely.union_all(self._shapes[near & is_other])
        shape: shapely.Geometry = shapely.Polygon()
        added: list[shapely.Point] = []
        for point, adds in clicks:
            around = self._look(point, name) if self._has_data(point) else None
            if around and adds and not taken.contains(point):
                free = around.valid & (around.distance <= 1) & ~around.covered_by(taken)
                shape = shape.union(around.polygon(around.stand(tolerance, free) & around.valid))
                added.append(point)
            elif around and not adds and added:
                shape = shape.difference(_lost_to(around, shape, added))
        shape = shape.difference(taken).intersection(self.stack.grid.box.polygon)
        parts = shapely.get_parts(only_areas(np.array([shape])))
        parts = parts[shapely.area(parts) > 0]
        if not len(parts):
            return None
        held = {int(shapely.distance(parts, point).argmin()) for point in added}
        return shapely.union_all(parts[sorted(held)])

    def _look(self, point: shapely.Point, name: str) -> Surroundings:
        """A preview asks for the same clicks again and again."""
        around = self._seen.pop((point, name), None) or self._surroundings(point, name)
        self._seen = dict([*self._seen.items(), ((point, name), around)][-_KEPT_CLICKS:])
        return around

    def _has_data(self, point: shapely.Point) -> bool:
        if not self.stack.grid.box.polygon.contains(point):
            return False
        return bool(self.stack.read(window_at(int(point.y), int(point.x), 1)).valid.all())

    def _surroundings(self, point: shapely.Point, name: str) -> Surroundings:
        wanted = self.learnt.source.legend.index_of(name) if self.learnt else None
        if self.learnt is None or wanted is None:
            return Colours(self.stack, point, self.reach)
        from .scored import Scored  # torch takes seconds to load, and colours need none of it

        return Scored(self.learnt, wanted, point, self.reach)


def _lost_to(
    around: Surroundings, shape: shapely.Geometry, added: Sequence[shapely.Point]
) -> shapely.Geometry:
    """The ground that is more like a removing click, and nearer to it, than to the rest."""
    inside, seed = around.covered_by(shape), around.disc(_REMOVAL_SEED_SHARE)
    if not inside.any():
        return shapely.Polygon()
    to_click = around.unlikeness(around.features[seed].mean(axis=0))
    to_rest = around.unlikeness(np.median(around.features[inside], axis=0))
    nearest_added = np.min([around.distance_from(point) for point in added], axis=0)
    lead = to_rest - to_click + _UNLIKENESS_PER_REACH * (nearest_added - around.distance)
    # A little wider, so that no thread is left along the old edge.
    lost = around.polygon(around.connected((lead > 0) & (around.distance <= 1)))
    return lost.buffer(around.cell / 2, join_style="mitre") if around.cell > 1 else lost
