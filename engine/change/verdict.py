"""Tell change from the differences that any two flights have.

Two flights never score alike, even where nothing happened. How they differ is measured where the
class stayed, over the whole site, and a change must stand out from that.
"""

from collections.abc import Iterable, Iterator, Sequence
from compression import zstd
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.format import read_array, write_array

from ..geo.grid import Box
from ..geo.patch import UNKNOWN
from ..runtime import progress
from .maps import Verdict
from .scores import MOVE_UNIT, PairScores

# Chosen on the tuning seeds of the later flights, and on the sugar beet and oak pairs. Lengths are
# in the pixels that the model reads.
_NOISE_QUANTILE, _TIMES_NOISE = 0.9, 3
_LEAST_STRENGTH = 2.0 / MOVE_UNIT
_BESIDE_CHANGE = 0.8  # the share of the bar that will do near a cell that has passed it
_MISFIT_RADIUS = 4  # a move that no such disc fits in is an edge that lies a little off
_GLOW = 12  # how far the features of a changed patch reach into the ground around it
_SAMPLED_VALUES = 2_000_000  # bounds memory


class Noise(NamedTuple):
    bias: np.ndarray  # [class moved, class of the ground]: the mean move
    usual: float  # the median strength, once that is taken off
    bar: float  # the strength that a change must pass


def judge(
    tiles: Iterable[tuple[Box, Box, PairScores]],
    cell_count: int,
    cell: int,
    doubtful: Sequence[int],
    scratch: Path,
) -> Iterator[tuple[Box, Verdict]]:
    """The scores wait on disk until all are known. `cell` is in the model's pixels.

    The `doubtful` classes are never called the same.
    """
    boxes, samples = [], []
    with TemporaryFile(dir=scratch) as kept:
        with progress.span(0, 0.9), zstd.open(kept, "wb", level=1) as file:
            for cells, around, scores in tiles:
                for layer in scores:
                    write_array(file, layer)
                boxes.append((cells, around))
                samples.append(_stayed(scores, cells.within(around), cell_count))
        if not boxes:
            return
        noise = _noise(*(np.concatenate(part, axis=-1) for part in zip(*samples, strict=True)))
        kept.seek(0)
        with progress.span(0.9, 1), zstd.open(kept) as file:
            for cells, around in progress.track(boxes, "Finding the change", len(boxes)):
                scores = PairScores(*(read_array(file) for _ in PairScores._fields))
                inner = cells.within(around).slices
                yield (
                    cells,
                    Verdict(*(layer[inner] for layer in _decide(scores, noise, cell, doubtful))),
                )


def _stayed(scores: PairScores, inner: Box, cell_count: int) -> tuple[np.ndarray, np.ndarray]:
    """The classes and the moves of an even sample of the cells that kept their class."""
    step = 1 + int((cell_count * len(scores.moves) / _SAMPLED_VALUES) ** 0.5)
    some = slice(inner.top, inner.bottom, step), slice(inner.left, inner.right, step)
    stayed = (scores.was[some] == scores.became[some]) & (scores.after[some] != UNKNOWN)
    return scores.was[some][stayed], scores.moves[:, *some][:, stayed]


def _noise(classes: np.ndarray, moves: np.ndarray) -> Noise:
    counts = np.bincount(classes, minlength=len(moves)).clip(min=1)
    bias = np.array([np.bincount(classes, own, len(moves)) / counts for own in moves], np.float32)
    expected = bias[:, classes]
    unexpected = moves - expected
    strengths = np.ptp(unexpected, axis=0) if len(classes) else np.zeros(1)
    usual, high = np.quantile(strengths, (0.5, _NOISE_QUANTILE)).tolist()
    return Noise(bias, usual, max(_LEAST_STRENGTH, _TIMES_NOISE * high))


def _decide(scores: PairScores, noise: Noise, cell: int, doubtful: Sequence[int]) -> Verdict:
    before, after, is_strange, was, became, _ = scores
    is_shared = after != UNKNOWN
    moves = scores.moves - noise.bias[:, was]
    strength = np.ptp(moves, axis=0) * is_shared
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (_side(_MISFIT_RADIUS, cell),) * 2)
    wide = cv2.morphologyEx(strength, cv2.MORPH_OPEN, disc)
    glow, is_doubtful = np.ones((_side(_GLOW, cell),) * 2, np.uint8), np.isin(before, doubtful)
    # A class's new look shows in the scores along its edge too.
    on_its_edge = cv2.morphologyEx(is_doubtful.view(np.uint8), cv2.MORPH_GRADIENT, glow).view(bool)
    peak = cv2.dilate(wide, glow)
    is_core = wide > np.maximum(peak / 2, _BESIDE_CHANGE * noise.bar)
    is_changed = is_shared & (peak > noise.bar) & is_core & ~on_its_edge
    # A near tie that fell the other way, though the scores moved no more than usual.
    after = np.where(is_shared & (strength <= noise.usual), before, after)
    before = before.copy()
    classes = _from_and_to(was[is_changed], became[is_changed], moves[:, is_changed])
    before[is_changed], after[is_changed] = classes
    return Verdict(before, after, is_changed, is_strange | is_doubtful)


def _from_and_to(
    was: np.ndarray, became: np.ndarray, moves: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where one class leads on both flights, it is wrong on one, and the moves tell which."""
    fell, rose, leads_twice = moves.argmin(axis=0), moves.argmax(axis=0), was == became
    was = np.where(leads_twice & (rose == became), fell, was)
    return was, np.where(leads_twice, rose, became)


def _side(radius: int, cell: int) -> int:
    return 2 * (radius // cell) + 1
