"""A piece of imagery in memory, and the augmented views of it."""

from dataclasses import dataclass

import cv2
import numpy as np

from .grid import Box

UNKNOWN = -1
TURNS = 8  # the flips and quarter turns of a square
# These are set by judgement.
MAX_ZOOM = 1.15  # of a view, in or out
_SHARP_VIEW_SHARE = 0.5  # of the views, which are not interpolated
_LEAST_VALID_WEIGHT = 0.99  # an interpolated pixel must come almost wholly from valid ones


@dataclass(frozen=True)
class Patch:
    pixels: np.ndarray  # [bands, rows, columns]: the image's bands, then the LiDAR's
    valid: np.ndarray  # [rows, columns]
    classes: np.ndarray | None = None  # [rows, columns], for training: a class index or UNKNOWN
    label: int = UNKNOWN  # for training: the class that this patch was drawn for

    @property
    def box(self) -> Box:
        return Box(0, 0, *self.valid.shape)

    def crop(self, box: Box) -> Patch:
        """A view of `box`, or a padded copy where it overhangs."""
        inside = box.clipped(self.box)
        rows, columns = inside.slices
        padding = [
            (inside.top - box.top, box.bottom - inside.bottom),
            (inside.left - box.left, box.right - inside.right),
        ]

        def cut(array: np.ndarray, fill: int) -> np.ndarray:
            part = array[..., rows, columns]
            if inside == box:
                return part
            return np.pad(part, [(0, 0)] * (array.ndim - 2) + padding, constant_values=fill)

        classes = None if self.classes is None else cut(self.classes, UNKNOWN)
        return Patch(cut(self.pixels, 0), cut(self.valid, 0), classes, self.label)

    def centre(self, size: int) -> Patch:
        rows, columns = self.valid.shape
        return self.crop(window_at(rows // 2, columns // 2, size))


def window_at(row: int, column: int, size: int) -> Box:
    """The window whose pixel [size // 2, size // 2] is this one."""
    top, left = row - size // 2, column - size // 2
    return Box(top, left, top + size, left + size)


def turned(array: np.ndarray, turn: int) -> np.ndarray:
    """One of the eight flips and quarter turns of the last two axes."""
    array = array[..., ::-1] if turn & 1 else array
    array = array[..., ::-1, :] if turn & 2 else array
    return array.swapaxes(-1, -2) if turn & 4 else array


def turned_places(places: np.ndarray, turn: int) -> np.ndarray:
    """Where `turned` takes places [n, 2] that are given as x and y from the array's centre."""
    places = places * (-1 if turn & 1 else 1, -1 if turn & 2 else 1)
    return places[:, [1, 0]] if turn & 4 else places


def reach_of_views(size: int) -> int:
    """The side of the patch that holds every view of `size` pixels."""
    diagonal = size * MAX_ZOOM * 2**0.5
    margin = int(np.ceil((diagonal - size) / 2)) + 2  # cubic interpolation reads two pixels further
    return size + 2 * margin


def random_view(patch: Patch, size: int, rng: np.random.Generator) -> Patch:
    """A flipped, rotated and zoomed window around the centre.

    Half the views are only flipped and turned by quarters, because interpolation softens the
    texture and the images to be mapped are sharp.
    """
    turn = int(rng.integers(TURNS))
    if rng.random() < _SHARP_VIEW_SHARE:
        patch = patch.centre(size)
    else:
        rows, columns = patch.valid.shape
        middle = ((columns - 1) / 2, (rows - 1) / 2)
        degrees = rng.uniform(0, 90)
        zoom = MAX_ZOOM ** rng.uniform(-1, 1)
        matrix = cv2.getRotationMatrix2D(middle, degrees, zoom)
        matrix[:, 2] += (size - 1) / 2 - np.array(middle)

        def warp(layer: np.ndarray, flags: int, fill: int = 0) -> np.ndarray:
            return cv2.warpAffine(layer, matrix, (size, size), flags=flags, borderValue=fill)

        patch = Patch(
            np.stack([warp(band, cv2.INTER_CUBIC) for band in patch.pixels]),
            warp(patch.valid.astype(np.float32), cv2.INTER_LINEAR) > _LEAST_VALID_WEIGHT,
            None if patch.classes is None else warp(patch.classes, cv2.INTER_NEAREST, UNKNOWN),
            patch.label,
        )
    classes = None if patch.classes is None else turned(patch.classes, turn)
    return Patch(turned(patch.pixels, turn), turned(patch.valid, turn), classes, patch.label)
