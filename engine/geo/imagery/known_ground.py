"""How the training flight looked, square by square, and how another image of that ground differs.

Each square is compared with itself, so the result does not depend on which classes an image holds.
"""

import base64
import math
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
import shapely
from rasterio.crs import CRS
from scipy.spatial import KDTree

from ...runtime.prefetch import prefetch
from ..field import Field
from ..grid import Box, round_up
from .light import Light
from .stack import Stack

# These bound the cost.
_SQUARES, _SIDES = 400, (8, 256)
_CUBE_SQUARES, _CUBE_SIDES = 36, (8, 32)
_MOST_VISITS = 2000  # after so many squares of a mostly empty image, a cube's number will do
_READERS = 2
# The rest are set by judgement. Differences between levels are natural logs, so about shares.
_QUANTILES = (0.15, 0.5, 0.85)
_BLOCK = 4  # levels are of means over this many pixels across, which blur and noise hardly move
_LEAST_COVER, _SAME_COVER = 0.2, 0.15
_FEWEST_SQUARES, _GLANCED_SQUARES = 4, 16
_SAME_LEVEL, _EXPLAINED_LEVEL, _LIKE_LEVEL = 0.02, 0.06, 0.12
_SAME_SHARE = 0.25  # if this much of the ground looks as it did, the rest has really changed
_LIKE_SHARE = 0.5  # other light must explain this much of the ground
_LEAST_CORRELATION = 0.3  # between the two patterns of light and dark
_FITTING_ROUNDS = 3
_SHADING_SQUARES = 12


class Look(NamedTuple):
    """Of one square, or of several along a first axis."""

    levels: np.ndarray  # [bands, quantiles]
    detail: np.ndarray  # the contrast between neighbouring pixels, as a share of the brightness
    cover: np.ndarray  # the share that has data


@dataclass(frozen=True)
class KnownGround:
    crs: CRS
    centres: np.ndarray  # [squares, 2]: x and y
    side: int  # in the model's pixels
    looks: Look

    @classmethod
    def of(cls, stack: Stack) -> KnownGround | None:
        """None for imagery that has no place on the ground."""
        if stack.image is None or stack.grid.crs is None:
            return None
        count, sides = (_CUBE_SQUARES, _CUBE_SIDES) if stack.sensor.is_cube else (_SQUARES, _SIDES)
        filling = math.sqrt(math.prod(stack.grid.box.shape) / count)
        side = round_up(int(np.clip(filling, *sides)), _BLOCK)
        seen = []
        with closing(_looks(stack, stack.grid.box.spread_tiles(side))) as looks:
            for visits, (box, look) in enumerate(looks):
                seen += [(box, look)] if look else []
                if len(seen) >= (count if visits < _MOST_VISITS else _CUBE_SQUARES):
                    break
        if len(seen) < _FEWEST_SQUARES:
            return None
        middles = shapely.centroid([box.polygon for box, _ in seen])
        centres = shapely.get_coordinates(stack.grid.to_world(middles))
        return cls(stack.grid.crs, centres, side, _stacked([look for _, look in seen]))

    def to_dict(self) -> dict[str, Any]:
        arrays = {"centres": self.centres, **self.looks._asdict()}
        packed = {
            name: base64.b64encode(values.astype(_stored_type(name)).tobytes()).decode()
            for name, values in arrays.items()
        }
        return {"crs": self.crs.to_wkt(), "side": self.side, **packed}

    @classmethod
    def from_dict(cls, stored: dict[str, Any], bands: int) -> KnownGround:
        centres, levels, detail, cover = (
            np.frombuffer(base64.b64decode(stored[name]), _stored_type(name))
            for name in ("centres", *Look._fields)
        )
        count, side = len(cover), int(stored["side"])
        if count > _SQUARES or not _SIDES[0] <= side <= _SIDES[1]:
            raise ValueError("its known ground is out of range")
        looks = Look(levels.reshape(count, bands, len(_QUANTILES)), detail.reshape(count), cover)
        return cls(CRS.from_wkt(stored["crs"]), centres.reshape(count, 2), side, looks)

    def compare(self, stack: Stack) -> Comparison | None:
        """None if the stack, which must read as the model's imagery did, shows too little of it."""
        if stack.grid.crs is None:
            return None
        middles = stack.grid.to_pixels(shapely.points(self.centres), self.crs)
        near = np.flatnonzero(shapely.intersects(middles, stack.grid.box.polygon))
        corners = (shapely.get_coordinates(middles[near]) - self.side / 2).round().astype(int)
        boxes = [Box(0, 0, self.side, self.side).moved(top, left) for left, top in corners.tolist()]
        known, found, places = [], [], []
        with closing(_looks(stack, boxes)) as looks:
            for index, (box, look) in zip(near, looks, strict=True):
                if look and abs(look.cover - self.looks.cover[index]) < _SAME_COVER:
                    known.append(Look(*(column[index] for column in self.looks)))
                    found.append(look)
                    places.append((box.top + self.side // 2, box.left + self.side // 2))
                    if len(found) == _GLANCED_SQUARES and _are_equal(known, found):
                        break  # the training flight itself
        if len(found) < _FEWEST_SQUARES:
            return None
        return _compare(
            _stacked(known), _stacked(found), np.array(places), is_photo=stack.reads_bytes
        )


class Comparison(NamedTuple):
    light: Light | None  # None where there is nothing to correct, or no correction that fits
    explained: bool  # whether the image, so corrected, looks as the training flight did
    ratios: np.ndarray  # of each band's typical level to the training flight's
    sharpness: float  # the same for the fine detail
    misfit: float  # the median difference that remains


def _compare(known: Look, found: Look, places: np.ndarray, *, is_photo: bool) -> Comparison | None:
    usable = (known.levels > 0) & (found.levels > 0)  # so no gaps either
    # A band that is empty, or is mostly noise around zero, is left as it is.
    bands = usable.all(axis=2).mean(axis=0) > _LIKE_SHARE
    squares = usable[:, bands].all(axis=(1, 2))
    if not bands.any() or squares.sum() < _FEWEST_SQUARES:
        return None
    wanted, levels = known.levels[squares][:, bands], found.levels[squares][:, bands]
    ratios = np.median(levels / wanted, axis=(0, 2))
    sharpness = float(np.median((found.detail + 1e-6) / (known.detail + 1e-6)))
    as_it_is = _misfits(levels, wanted)
    if np.mean(as_it_is < _SAME_LEVEL) >= _SAME_SHARE:
        return Comparison(None, True, ratios, sharpness, float(np.median(as_it_is)))
    fitting = np.ones(len(levels), bool)
    for _ in range(_FITTING_ROUNDS):
        light = Light.between(levels[fitting], wanted[fitting], is_photo=is_photo)
        curved = light.curves(levels.swapaxes(0, 1)).swapaxes(0, 1)
        misfits = _misfits(curved, wanted)
        fitting = misfits <= max(_LIKE_LEVEL, np.median(misfits))
    is_like = np.mean(misfits < _LIKE_LEVEL) >= _LIKE_SHARE
    if not (is_like and _correlation(levels, wanted) >= _LEAST_CORRELATION):
        misfit = float(np.median(as_it_is))
        return Comparison(None, misfit < _EXPLAINED_LEVEL, ratios, sharpness, misfit)
    gains = np.ones(len(bands))
    gains[bands] = light.gains
    shades = np.log(wanted / curved).mean(axis=(1, 2))
    shading = _shading(places[squares][fitting], shades[fitting])
    corrected = Light(gains, light.gamma, shading)
    misfits = _misfits(curved * shading.at(places[squares])[0, :, None, None], wanted)
    sharpness *= light.gamma
    misfit = float(np.median(misfits))
    return Comparison(corrected, misfit < _EXPLAINED_LEVEL, ratios, sharpness, misfit)


def _shading(places: np.ndarray, shades: np.ndarray) -> Field:
    """The median of the nearest squares, so that no single stand sets its own light."""
    box = Box(*places.min(axis=0).tolist(), *(places.max(axis=0) + 1).tolist())
    nodes = Field.of_zeros(1, box, _SIDES[0], _SQUARES).nodes
    nearest = KDTree(places).query(nodes, min(_SHADING_SQUARES, len(places)))[1]
    medians = np.median(shades[nearest.reshape(*nodes.shape[:2], -1)], axis=-1)
    return Field(np.exp(medians, dtype=np.float32)[None], box)


def _misfits(levels: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(np.square(np.log(levels / wanted)).mean(axis=(1, 2))))


def _correlation(levels: np.ndarray, wanted: np.ndarray) -> float:
    """Of how the squares differ from each other. It shows that they are the same ground."""
    one, other = (logs - logs.mean(axis=0) for logs in (np.log(levels), np.log(wanted)))
    return float((one * other).sum() / (np.linalg.norm(one) * np.linalg.norm(other) + 1e-12))


def _looks(stack: Stack, boxes: Iterable[Box]) -> Generator[tuple[Box, Look | None]]:
    return prefetch(lambda box: (box, _look(*stack.read_image(box))), boxes, _READERS)


def _look(bands: np.ndarray, valid: np.ndarray) -> Look | None:
    if valid.mean() < _LEAST_COVER:
        return None

    def in_blocks(layers: np.ndarray) -> np.ndarray:
        """All layers in one call, stacked as one tall picture."""
        tall = layers.reshape(-1, layers.shape[-1]).astype(np.float32)
        means = cv2.resize(tall, None, fx=1 / _BLOCK, fy=1 / _BLOCK, interpolation=cv2.INTER_AREA)
        return means.reshape(len(layers), -1)

    is_whole = in_blocks(valid[None])[0] == 1
    if not is_whole.any():
        return None
    means = np.sort(in_blocks(bands)[:, is_whole], axis=1)
    levels = means[:, (np.array(_QUANTILES) * means.shape[1]).astype(int)]
    grey, shown = np.nan_to_num(bands[:, ::_BLOCK]).mean(axis=0, dtype=np.float32), valid[::_BLOCK]
    steps = np.abs(np.diff(grey))[shown[:, 1:] & shown[:, :-1]]
    detail = steps.mean() / (np.abs(grey[shown]).mean() + 1e-12)
    return Look(levels, np.float32(detail), np.float32(valid.mean()))


def _stacked(looks: Sequence[Look]) -> Look:
    return Look(*map(np.array, zip(*looks, strict=True)))


def _are_equal(known: Sequence[Look], found: Sequence[Look]) -> bool:
    return np.allclose(_stacked(known).levels, _stacked(found).levels, equal_nan=True)


def _stored_type(name: str) -> str:
    return "<f8" if name == "centres" else "<f4"
