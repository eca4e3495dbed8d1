"""Read the imagery around chosen pixels: those in labels, or an even sample of the site."""

import math
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from ..geo.grid import Box
from ..geo.imagery.stack import Stack
from ..geo.patch import UNKNOWN, window_at
from ..runtime.prefetch import prefetch
from .marks import Marks, turns_of
from .sampling import Centres
from .source import MarkedPatch, MarkedReading, SiteSample, WindowSpec

# These bound only time and memory.
_VALUES_PER_READING = 12_000_000
_WIDEST_READING = 1024
_WINDOWS_ACROSS_READING = 4
_READERS = 2
_SITE_PLACES, _SITE_PAIRS = 4000, (6000, 20_000)
_MOST_SITE_SQUARES, _FEWEST_SITE_SQUARES, _SITE_VALUES = 250, 16, 60_000_000

_PAIRS_PER_BAND = 50  # a cube's noise covariance needs them; chosen on folds of NEON


def reading_side(channels: int, window: int = _WIDEST_READING) -> int:
    """Windows that are centred in one such tile are read together."""
    fitting = math.isqrt(_VALUES_PER_READING // channels)
    return min(_WIDEST_READING, _WINDOWS_ACROSS_READING * window, fitting)


def neighbourhoods(centres: Centres | Marks, side: int) -> list[np.ndarray]:
    """The indexes of the centres in each tile."""
    tiles = centres.rows // side * 2**32 + centres.columns // side
    order = np.lexsort((centres.rows, tiles))
    groups = np.split(order, np.flatnonzero(np.diff(tiles[order])) + 1)
    return [group for group in groups if len(group)]


def around(centres: Centres | Marks, size: int) -> Box:
    """The box that holds a window of `size` at each centre."""
    first = window_at(int(centres.rows.min()), int(centres.columns.min()), size)
    last = window_at(int(centres.rows.max()), int(centres.columns.max()), size)
    return Box(first.top, first.left, last.bottom, last.right)


def readings_of(
    stack: Stack,
    image: int,
    marks: Marks,
    windows: WindowSpec,
    classes: np.ndarray,
    labels: np.ndarray,
    side: int | None = None,
) -> list[MarkedReading]:
    """A reading for each tile of `side`. It leaves out the marks that have no data."""
    side = side or reading_side(stack.channels, windows.side)
    places = np.column_stack([np.full(len(marks.rows), image), marks.rows, marks.columns])
    turns = turns_of(marks, side)

    def read(chosen: np.ndarray) -> MarkedPatch:
        # On the map's own grid, a mark's features do not depend on the marks that it is read with.
        near = marks.select(chosen)
        box = around(near, windows.side).snapped(windows.step)
        patch = stack.read(box)
        rows, columns = near.rows - box.top, near.columns - box.left
        valid = patch.valid[rows, columns]
        facts = (fact[chosen[valid]] for fact in (classes, labels, places, turns))
        return MarkedPatch(patch, rows[valid], columns[valid], *facts)

    return [partial(read, chosen) for chosen in neighbourhoods(marks, side)]


def adjacent_pairs(
    pixels: np.ndarray, valid: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """[up to 2 x count, bands]: valid pixels, each followed by the one on its right."""
    rows, columns = np.nonzero(valid[:, :-1] & valid[:, 1:])
    chosen = rng.permutation(len(rows))[:count]
    rows, columns = rows[chosen].repeat(2), (columns[chosen, None] + (0, 1)).ravel()
    return pixels[:, rows, columns].T


def sample_site(
    stack: Stack, image: int, windows: WindowSpec, rng: np.random.Generator
) -> SiteSample:
    """Visit squares in an order that spreads them evenly, until enough data has been seen."""
    side = max(windows.side // 2, 32)
    # Shares are steadier with more squares than with wider margins.
    windows = replace(windows, side=min(windows.side, side))
    affordable = _SITE_VALUES // (stack.channels * (side + windows.side) ** 2)
    down, across = stack.grid.box.in_cells(side).shape
    wanted = min(int(np.clip(affordable, _FEWEST_SITE_SQUARES, _MOST_SITE_SQUARES)), down * across)
    pair_count = np.clip(_PAIRS_PER_BAND * stack.channels, *_SITE_PAIRS)
    pairs, places, kept, seen = [], [], [], 0.0
    order = stack.grid.box.spread_tiles(side, rng.random())
    with closing(prefetch(lambda box: (box, stack.read(box)), order, _READERS)) as squares:
        for box, patch in squares:
            if share := float(patch.valid.mean()):
                count = math.ceil(share * pair_count / wanted)
                pairs.append(adjacent_pairs(patch.pixels, patch.valid, count, rng))
                valid = np.argwhere(patch.valid) + box[:2]
                places.append(rng.choice(valid, math.ceil(share * _SITE_PLACES / wanted)))
                kept += [patch] * (not stack.sensor.is_cube)
                seen += share
            if seen >= wanted:
                break
    pixels, (rows, columns) = np.concatenate(pairs), np.concatenate(places).T
    unknown = np.full(len(rows), UNKNOWN)
    marks = Marks(rows, columns, unknown, turned=np.zeros(len(rows), bool))
    # Single squares have one size, and so make batches. A cube's cost is in reading the margins.
    together = reading_side(stack.channels, side) if stack.sensor.is_cube else side
    readings = readings_of(stack, image, marks, windows, unknown, unknown, together)
    return SiteSample(pixels, np.arange(len(pixels)) // 2, readings, kept)
