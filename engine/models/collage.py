"""Collages of pure training windows, from which a network learns where boundaries lie."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ..geo.grid import Box
from ..geo.patch import UNKNOWN


class Swatch(NamedTuple):
    """A training window. All but the photo have one value for each cell."""

    photo: np.ndarray  # [rows, columns, 3] uint8
    bands: np.ndarray  # [cell rows, cell columns, bands]
    cover: np.ndarray  # the share of each cell that has data
    classes: np.ndarray
    pure: Box  # cells around the centre that are all of its class


def pure_box(is_class: np.ndarray) -> Box:
    """Grow a box from the centre, a side at a time, while it stays inside the class."""
    rows, columns = is_class.shape
    edges = [rows // 2, columns // 2, rows // 2 + 1, columns // 2 + 1]
    padded = np.pad(is_class, 1)
    growing = [0, 1, 2, 3]
    while growing:
        for side in list(growing):
            trial = edges.copy()
            trial[side] += 1 if side > 1 else -1
            if padded[Box(*trial).moved(1, 1).slices].all():
                edges = trial
            else:
                growing.remove(side)
    return Box(*edges)


def padded(swatch: Swatch, cells: int, fill: np.ndarray) -> Swatch:
    """The window as it is, with its real surroundings, on a canvas of `cells`."""
    margin = (cells - len(swatch.cover)) // 2
    cell = len(swatch.photo) // len(swatch.cover)
    return swatch._replace(
        photo=cv2.copyMakeBorder(
            swatch.photo, *(margin * cell,) * 4, cv2.BORDER_CONSTANT, value=fill.tolist()
        ),
        bands=np.pad(swatch.bands, [(margin, margin)] * 2 + [(0, 0)]),
        cover=np.pad(swatch.cover, margin),
        classes=np.pad(swatch.classes, margin, constant_values=UNKNOWN),
    )


def collage(
    swatches: Sequence[Swatch], cells: int, stand: float, rng: np.random.Generator
) -> Swatch:
    """Fill a canvas with rounded stands about `stand` cells wide, each from one swatch."""
    cell = len(swatches[0].photo) // len(swatches[0].cover)
    knots = max(2, round(cells / stand) + 1)
    fields = rng.standard_normal((knots, knots, len(swatches)), np.float32)
    owners = cv2.resize(fields, (cells * cell // 2,) * 2, interpolation=cv2.INTER_CUBIC).argmax(
        axis=2
    )
    owners = cv2.resize(
        owners.astype(np.uint8), (cells * cell,) * 2, interpolation=cv2.INTER_NEAREST
    )
    photo = np.empty((cells * cell, cells * cell, 3), np.uint8)
    bands = np.zeros((cells, cells, swatches[0].bands.shape[-1]), np.float32)
    classes = np.full((cells, cells), UNKNOWN, np.int16)
    for index, swatch in enumerate(swatches):
        owned = (owners == index).astype(np.uint8)
        share = cv2.resize(owned.astype(np.float32), (cells, cells), interpolation=cv2.INTER_AREA)
        shift = rng.integers(0, cells, 2)
        cv2.copyTo(
            _mirrored(swatch.photo, swatch.pure.in_pixels(cell), cells * cell, shift * cell),
            owned,
            photo,
        )
        bands += share[..., None] * _mirrored(swatch.bands, swatch.pure, cells, shift)
        classes[share > 0.5] = swatch.classes[swatch.pure.top, swatch.pure.left]
    return Swatch(photo, bands, np.ones((cells, cells), np.float32), classes, swatches[0].pure)


def _mirrored(layer: np.ndarray, box: Box, side: int, shift: np.ndarray) -> np.ndarray:
    """The box, mirrored about its edges until it fills a square of `side`."""
    part = layer[box.slices]
    for axis, size in enumerate(box.shape):
        places = (np.arange(side) + shift[axis]) % (2 * size)
        part = part.take(np.minimum(places, 2 * size - 1 - places), axis)
    return part
