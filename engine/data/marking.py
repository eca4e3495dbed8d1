"""Read the imagery around chosen pixels: those in labels, or an even sample of the site."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from ..geo.grid import Box
from ..geo.imagery.stack import Stack
from ..geo.patch import UNKNOWN, window_at
from .sampling import Centres
from .source import MarkedPatch, SiteSample

# These bound only time and memory.
_VALUES_PER_READING = 12_000_000
_WIDEST_READING = 1024
_WINDOWS_ACROSS_READING = 4
_SITE_PLACES, _SITE_PAIRS = 4000, 6000
_MOST_SITE_SQUARES, _FEWEST_SITE_SQUARES, _SITE_VALUES = 250, 16, 60_000_000

_GOLDEN_RATIO = (1 + 5**0.5) / 2


def neighbourhoods(centres: Centres, channels: int, window: int = _WIDEST_READING) -> list[Centres]:
    """Group centres by tile, so that windows which overlap are read once."""
    fitting = math.isqrt(_VALUES_PER_READING // channels)
    side = min(_WIDEST_READING, _WINDOWS_ACROSS_READING * window, fitting)
    tiles = centres.rows // side * 2**32 + centres.columns // side
    order = np.lexsort((centres.rows, tiles))
    groups = np.split(order, np.flatnonzero(np.diff(tiles[order])) + 1)
    return [Centres(*(column[group] for column in centres)) for group in groups if len(group)]


def around(centres: Centres, size: int) -> Box:
    """The box that holds a window of `size` at each centre."""
    first = window_at(int(centres.rows.min()), int(centres.columns.min()), size)
    last = window_at(int(centres.rows.max()), int(centres.columns.max()), size)
    return Box(first.top, first.left, last.bottom, last.right)


def read_marked(
    stack: Stack, image: int, centres: Centres, size: int, classes: np.ndarray, labels: np.ndarray
) -> MarkedPatch:
    """Centres without data are left out."""
    box = around(centres, size)
    patch = stack.read(box)
    rows, columns = centres.rows - box.top, centres.columns - box.left
    places = np.column_stack([np.full(len(rows), image), centres.rows, centres.columns])
    valid = patch.valid[rows, columns]
    return MarkedPatch(patch, *(part[valid] for part in (rows, columns, classes, labels, places)))


def adjacent_pairs(
    pixels: np.ndarray, valid: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """[up to 2 x count, bands]: valid pixels, each followed by the one on its right."""
    rows, columns = np.nonzero(valid[:, :-1] & valid[:, 1:])
    chosen = rng.permutation(len(rows))[:count]
    rows, columns = rows[chosen].repeat(2), (columns[chosen, None] + (0, 1)).ravel()
    return pixels[:, rows, columns].T


def sample_site(stack: Stack, image: int, window: int, rng: np.random.Generator) -> SiteSample:
    """Visit squares in an order that spreads them evenly, until enough data has been seen."""
    side = max(window // 2, 32)
    window = min(window, side)  # shares are steadier with more squares than with wider margins
    affordable = _SITE_VALUES // (stack.channels * (side + window) ** 2)
    down, across = stack.grid.box.in_cells(side).shape
    wanted = min(int(np.clip(affordable, _FEWEST_SITE_SQUARES, _MOST_SITE_SQUARES)), down * across)
    pairs, places, seen = [], [], 0.0
    for square in np.argsort((np.arange(down * across) * _GOLDEN_RATIO + rng.random()) % 1):
        row, column = divmod(int(square), across)
        box = Box(row, column, row + 1, column + 1).in_pixels(side)
        patch = stack.read(box)
        share = float(patch.valid.mean())
        if share:
            count = math.ceil(share * _SITE_PAIRS / wanted)
            pairs.append(adjacent_pairs(patch.pixels, patch.valid, count, rng))
            valid = np.argwhere(patch.valid) + box[:2]
            places.append(rng.choice(valid, math.ceil(share * _SITE_PLACES / wanted)))
            seen += share
        if seen >= wanted:
            break
    pixels, (rows, columns) = np.concatenate(pairs), np.concatenate(places).T
    centres = Centres(rows, columns, np.full(len(rows), UNKNOWN))
    readings = [
        partial(read_marked, stack, image, near, window, near.owners, near.owners)
        for near in neighbourhoods(centres, stack.channels, side)
    ]
    return SiteSample(pixels, np.arange(len(pixels)) // 2, list(readings))
