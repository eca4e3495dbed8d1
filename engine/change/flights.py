"""Open two flights of one site so that they read alike, pixel for pixel."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import shapely

from ..errors import CallunaError
from ..geo.areas import require_metres
from ..geo.grid import Box, Grid
from ..geo.imagery.bands import visible_bands
from ..geo.imagery.conform import conform, is_same_size, whole_if_near
from ..geo.imagery.grouping import one_image, separate_layers
from ..geo.imagery.joining import File
from ..geo.imagery.known_ground import Comparison, KnownGround
from ..geo.imagery.relighting import match_light
from ..geo.imagery.stack import Stack, open_stack
from ..tasks.change import Change
from ..tasks.reading import Overrides
from .aligned import AlignedStack, BurntOutStack
from .alignment import LEAST_MATCHED_SHARE, REACH, Alignment, Layers, align


@dataclass(frozen=True)
class Flights:
    first: Stack
    later: AlignedStack
    alignment: Alignment
    known_ground: list[KnownGround]  # for a model of both
    light: Comparison | None

    @property
    def look_alike(self) -> bool:
        """Whether light explains how they differ, so that a model of one holds on the other."""
        return bool(self.light and self.light.explained)

    @property
    def to_compare(self) -> tuple[Stack, Stack]:
        light, are_photos = self.later.light, self.first.reads_bytes and self.later.reads_bytes
        return BurntOutStack(self.first, light) if light and are_photos else self.first, self.later

    def moved(self, shapes: np.ndarray, *, to_later: bool) -> np.ndarray:
        """Shapes in pixels, from where one flight has that ground to where the other has it."""
        sign, shifts = 1 if to_later else -1, self.alignment.shifts
        moved = shapely.transform(shapes, lambda xy: xy + sign * shifts.at(xy[:, ::-1])[::-1].T)
        return np.asarray(moved)


@contextmanager
def open_flights(job: Change) -> Iterator[Flights]:
    """Both read on the first flight's grid, with the coarser flight's pixel."""
    overrides, before, after = Overrides.of(job), one_image(job.before), one_image(job.after)
    later_file = File.read(after or job.after[0])
    coarsen = partial(_coarsen, metres=require_metres(later_file.grid, later_file.path))
    with open_stack(before, separate_layers(job.lidar), overrides, coarsen) as first:
        shared = shared_box(first.grid, later_file.grid, first.main.path, later_file.path)
        as_first = partial(conform, trained=first.sensor, overrides=overrides)
        with open_stack(after, separate_layers(job.later_lidar), overrides, as_first) as as_placed:
            later = AlignedStack(as_placed, first.grid)
            alignment = align(partial(read_visible, first), partial(read_visible, later), shared)
            if alignment.matched_share <= LEAST_MATCHED_SHARE:
                raise _not_aligned(first, later, alignment)
            later.shifts = alignment.shifts
            known = list(filter(None, [KnownGround.of(first)]))
            flights = Flights(first, later, alignment, known, match_light(later, known))
            if not flights.look_alike:
                known += filter(None, [KnownGround.of(later)])
            yield flights


def _coarsen(stack: Stack, metres: tuple[float, float]) -> None:
    """Detail that only one flight has would read as change."""
    own = require_metres(stack.native, stack.main.path)
    across, down = np.maximum(1, np.divide(metres, own)).tolist()
    if not is_same_size(across, down):
        stack.grid = stack.native.scaled(whole_if_near(across), whole_if_near(down))


def shared_box(first: Grid, later: Grid, first_path: Path, later_path: Path) -> Box:
    outline = later.outline_on(first)
    if not (outline.is_valid and outline.intersection(first.box.polygon).area >= 1):
        raise CallunaError(
            f"{later_path} does not overlap {first_path}. Check that both show the same site and "
            "that each has the right CRS."
        )
    return Box.around(outline).clipped(first.box)


def read_visible(stack: Stack, box: Box) -> Layers:
    """The bands that stand for red, green and blue."""
    shown = visible_bands(stack.main.count, stack.main.wavelengths)
    layers, valid = None, np.zeros(box.shape, bool)
    for piece in stack.pieces(box):
        bands, has_data = stack.read_image(piece)
        layers = np.zeros((len(shown), *box.shape), bands.dtype) if layers is None else layers
        where = piece.within(box).slices
        layers[:, *where], valid[where] = bands[shown], has_data
    return np.asarray(layers), valid


def _not_aligned(first: Stack, later: Stack, alignment: Alignment) -> CallunaError:
    reach = REACH * min(require_metres(first.grid, first.main.path))
    return CallunaError(
        f"{later.main.path} cannot be aligned with {first.main.path}: only "
        f"{alignment.matched_share:.0%} of their shared ground matches, so any change would be "
        f"false. They may show other ground, or lie too far apart (at most {reach:,.0f} m is "
        "sought, and less on a small site). Georeference one to the other (Layer > "
        "Georeferencer), and try again."
    )
