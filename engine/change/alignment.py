"""Find how far the ground of a later flight lies from where the first flight has it.

Windows of local contrast are correlated, from a few coarse ones to many fine ones. A window that
shows no clear peak, as where the ground has changed, is pooled with ever more of its neighbours.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from ..geo.field import Field
from ..geo.grid import Box
from ..geo.patch import window_at
from ..runtime import progress
from ..runtime.prefetch import prefetch

Layers = tuple[np.ndarray, np.ndarray]  # [layers, rows, columns], and where they have data
Reader = Callable[[Box], Layers]


class _Level(NamedTuple):
    scale: int  # pixels across one sample
    reach: int  # in samples: how far the peak is sought
    most_windows: int  # bounds the cost


# Chosen on the sugar beet and oak pairs, and on later flights of the densely labelled sites.
_LEVELS = (_Level(16, 48, 6), _Level(4, 20, 48), _Level(1, 12, 1600))
_WINDOW, _LEAST_WINDOW, _SPACING = 128, 40, 80  # in samples
_SURROUNDINGS = 13  # in samples: contrast is measured against a square of this side
_CLEAR_PEAK = 5.0  # standard deviations of the correlation at other shifts; noise reaches 3.5
_PEAK_RADIUS = 4
_POOLINGS = (0, 0.8, 1.6)  # standard deviations of the pooling, in windows
_LEAST_COVER = 0.1
_CHECKED_WINDOWS = 200
_READERS = 2

LEAST_MATCHED_SHARE = 0.3  # fewer windows may match by chance
REACH = _LEVELS[0].scale * _LEVELS[0].reach  # in pixels: the greatest shift that is sought


class Alignment(NamedTuple):
    shifts: Field  # down and across in pixels, from the first flight's ground to the later one's
    found: np.ndarray  # [n, 2]: the same at the windows that matched
    matched_share: float  # of the windows in which both flights have data
    remaining: np.ndarray  # in pixels, at clear windows that played no part in the fit


def shifted(read: Reader, shifts: Field, box: Box) -> Layers:
    """What lies at each pixel plus its shift. Whole pixels are moved, so no texture is blurred."""
    down, across = np.rint(shifts.over(box))
    top, left, bottom, right = (int(f(axis)) for f in (np.min, np.max) for axis in (down, across))
    layers, valid = read(
        Box(box.top + top, box.left + left, box.bottom + bottom, box.right + right)
    )
    if (top, left) == (bottom, right):
        return layers, valid
    down += np.arange(box.shape[0], dtype=np.float32)[:, None] - top
    across += np.arange(box.shape[1], dtype=np.float32) - left
    places = cv2.convertMaps(across, down, cv2.CV_16SC2, nninterpolation=True)[0]

    def moved(layer: np.ndarray) -> np.ndarray:
        return cv2.remap(layer, places, None, cv2.INTER_NEAREST)

    return np.stack([moved(layer) for layer in layers]), moved(valid.view(np.uint8)).view(bool)


def align(first: Reader, later: Reader, box: Box) -> Alignment:
    """Both read on the first flight's grid. `box` is the part that they share."""
    shifts = Field.of_zeros(2, box, max(box.shape), 1)
    for turn, level in enumerate(_LEVELS):
        if level.scale == 1 or min(box.shape) >= _LEAST_WINDOW * level.scale:
            with progress.span(turn / 4, (turn + 1) / 4):
                shifts, matched, has_data = _refine(first, later, shifts, level)
    between = Field.of_zeros(2, box, _WINDOW, _CHECKED_WINDOWS).nodes.reshape(-1, 2) + _WINDOW // 4
    with progress.span(3 / 4, 1):
        offsets, is_clear = _peaks(_correlations(first, later, shifts, between, _LEVELS[-1]))
    return Alignment(
        shifts=shifts,
        found=shifts.values[:, matched].T,
        matched_share=float(matched.sum() / max(1, has_data.sum())),
        remaining=np.hypot(*offsets[is_clear].T),
    )


def _refine(
    first: Reader, later: Reader, shifts: Field, level: _Level
) -> tuple[Field, np.ndarray, np.ndarray]:
    """The better shifts, and which of their nodes matched and which have data."""
    finer = Field.of_zeros(2, shifts.box, _SPACING * level.scale, level.most_windows)
    nodes, shape = finer.nodes, finer.values.shape[1:]
    surfaces = _correlations(first, later, shifts, nodes.reshape(-1, 2), level)
    has_data = surfaces.any(axis=(1, 2)).reshape(shape)
    lattice = surfaces.reshape(*shape, *surfaces.shape[1:])
    offsets, matched = np.zeros((*shape, 2)), np.zeros(shape, bool)
    for sigma in _POOLINGS:
        pooled = ndimage.gaussian_filter(lattice, sigma, mode="constant", axes=(0, 1))
        found, is_clear = _peaks(pooled.reshape(surfaces.shape))
        is_new = is_clear.reshape(shape) & has_data & ~matched
        offsets[is_new] = found.reshape(offsets.shape)[is_new]
        matched |= is_new
    if matched.sum() <= LEAST_MATCHED_SHARE * has_data.sum():
        return replace(finer, values=shifts.at(nodes)), matched, has_data
    values = shifts.at(nodes) + level.scale * np.moveaxis(offsets, -1, 0)
    nearest = ndimage.distance_transform_edt(~matched, return_indices=True)[1]
    # The median drops a lone window that followed a shadow or a car.
    values = ndimage.median_filter(values[:, *nearest], (1, 3, 3), mode="nearest")
    return replace(finer, values=values.astype(np.float32)), matched, has_data


def _correlations(
    first: Reader, later: Reader, shifts: Field, centres: np.ndarray, level: _Level
) -> np.ndarray:
    """[windows, down, across], around the shifts so far. Zero where a flight lacks data."""
    scale, reach = level.scale, level.reach

    def correlate(centre: np.ndarray) -> np.ndarray:
        window = window_at(int(centre[0]), int(centre[1]), _WINDOW * scale)
        own = _contrast(*first(window), scale)
        if own is not None:
            down, across = np.rint(shift := shifts.at(centre)).astype(int).tolist()
            other = _contrast(*later(window.grown(reach * scale).moved(down, across)), scale)
            if other is not None:
                surface = cv2.matchTemplate(other, own, cv2.TM_CCORR)
                # The window was moved by whole pixels, and the surface moves by the rest.
                return ndimage.shift(
                    surface, ((down, across) - shift) / scale, order=1, mode="nearest"
                )
        return np.zeros((2 * reach + 1,) * 2, np.float32)

    surfaces = prefetch(correlate, centres, _READERS)
    return np.array(list(progress.track(surfaces, "Aligning the flights", len(centres))))


def _contrast(layers: np.ndarray, valid: np.ndarray, scale: int) -> np.ndarray | None:
    """Brightness against its surroundings, in units of their variation. Light leaves it alone."""
    if np.count_nonzero(valid) < _LEAST_COVER * (_LEAST_WINDOW * scale) ** 2:
        return None

    def sampled(layer: np.ndarray) -> np.ndarray:
        reduced = cv2.resize(layer, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)
        return np.nan_to_num(reduced.astype(np.float32))

    def blurred(layer: np.ndarray) -> np.ndarray:
        return cv2.blur(layer, (_SURROUNDINGS, _SURROUNDINGS))

    whole = (sampled(valid.view(np.uint8) * np.uint8(255)) == 255).astype(np.float32)
    grey, weights = sum(map(sampled, layers)) * whole, blurred(whole) + 1e-6
    detail = (grey - blurred(grey) / weights) * whole
    variance = blurred(detail**2) / weights
    return np.asarray(detail / np.sqrt(variance + variance.mean() / 4 + 1e-20))


def _peaks(surfaces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each peaks, in samples from its middle, and whether that peak is clear."""
    count, side = surfaces.shape[:2]
    each = np.arange(count)
    rows, columns = np.divmod(surfaces.reshape(count, -1).argmax(axis=1), side)
    is_inside = (np.minimum(rows, columns) > 0) & (np.maximum(rows, columns) < side - 1)
    rows, columns = rows.clip(1, side - 2), columns.clip(1, side - 2)
    down, across = np.indices((side, side))
    is_far = np.hypot(down - rows[:, None, None], across - columns[:, None, None]) > _PEAK_RADIUS
    noise = np.sqrt(np.mean(surfaces**2, axis=(1, 2), where=is_far))
    peak = surfaces[each, rows, columns]

    def vertex(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Of the parabola through the peak and its two neighbours."""
        return np.asarray((after - before) / (2 * (2 * peak - before - after)).clip(min=1e-12))

    offsets = np.column_stack(
        [
            rows + vertex(surfaces[each, rows - 1, columns], surfaces[each, rows + 1, columns]),
            columns + vertex(surfaces[each, rows, columns - 1], surfaces[each, rows, columns + 1]),
        ]
    )
    return offsets - side // 2, is_inside & (peak > _CLEAR_PEAK * noise)
