"""Find the black or white border that a mosaic does not declare as missing.

Glare and deep shadow have the same colours. What sets a border apart is that it reaches the
outside, and that can lie far from the window being read. So the raster is labelled block by block,
only where that colour turns up, and each connected area is followed until it is decided.
"""

import heapq
from collections.abc import Callable, Iterator
from functools import lru_cache
from threading import Lock
from typing import NamedTuple

import cv2
import numpy as np

from ..grid import Box

_BLOCK = 256
_CACHED_BLOCKS = 128
_LEAST_CONTACT = 16  # pixels along the outside; a speck of shadow at the edge has fewer
_LEAST_HOLE = 32 * 32  # a black area this large, and wholly flat, is a hole in the mosaic
# These are shares of the range from black to white.
_LOSSY_NOISE = 0.008
_BLURRED = 0.15  # JPEG at quality 75 lifts black beside bright ground by up to about this
_SHARP = 0.25  # glare fades into bright ground, while a border is cut off against any
_BLUR_REACH = 16  # the side of a JPEG block with halved colour

Reader = Callable[[Box], tuple[np.ndarray, np.ndarray]]  # stored values, and where none is missing
Area = tuple[Box, int]  # a block, and a label in it


class _Block(NamedTuple):
    labels: np.ndarray  # 0 where the pixel has another colour
    evidence: np.ndarray  # [labels, 3]: pixels, pixels beside the outside, pixels cut off sharply
    at_edge: np.ndarray  # [labels]: whether it may go on in the next block


class Border:
    """`fill` is its value in every band, and `white` the top of the image's range."""

    def __init__(
        self, read: Reader, extent: Box, fill: float, white: float, *, lossy: bool, holes: bool
    ) -> None:
        self.read, self.extent, self.fill, self.white = read, extent, fill, white
        self.lossy, self.holes = lossy, holes and fill == 0
        self.noise = _LOSSY_NOISE * white if lossy else 0
        self.found = False
        self._verdicts: dict[Area, bool] = {}
        self._without_border: set[Box] = set()
        self._block = lru_cache(_CACHED_BLOCKS)(self._label)
        self._lock = Lock()

    def may_be_in(self, stored: np.ndarray, valid: np.ndarray) -> bool:
        """A quick test of a window. A border leaves it, or meets missing data inside it."""
        way_out = ~valid
        if way_out.any():
            way_out = _dilated(way_out, 1) & valid
        way_out[[0, -1]], way_out[:, [0, -1]] = valid[[0, -1]], valid[:, [0, -1]]
        places = np.flatnonzero(way_out)
        if self._has_colour(stored.reshape(len(stored), -1)[:, places], valid.flat[places]).any():
            return True
        return self.holes and int(self._has_colour(stored, valid).sum()) >= _LEAST_HOLE

    def _has_colour(self, stored: np.ndarray, among: np.ndarray) -> np.ndarray:
        low, high = self.fill - self.noise, self.fill + self.noise
        if stored.dtype.kind != "f":  # or each comparison would widen the values
            low, high = int(np.ceil(low)), int(high)
        matches = among
        for band in stored:
            matches = matches & (band >= low) & (band <= high)
            if not matches.any():
                break
        return matches

    def mask(self, box: Box) -> np.ndarray:
        """The border in `box`, with the rim that compression blurred."""
        outer = box.grown(2 * _BLUR_REACH).clipped(self.extent)
        border = np.zeros(outer.shape, bool)
        with self._lock:
            for block in self._blocks(outer):
                if (mask := self._border_in(block)) is not None:
                    part = block.clipped(outer)
                    border[part.within(outer).slices] = mask[part.within(block).slices]
        if border.any() and not border.all() and self.white == 255:
            border = self._with_blurred_rim(border, outer)
        return border[box.within(outer).slices]

    def _blocks(self, box: Box) -> Iterator[Box]:
        return box.snapped(_BLOCK).clipped(self.extent).tiles(_BLOCK)

    def _border_in(self, block: Box) -> np.ndarray | None:
        if block in self._without_border:
            return None
        labels, evidence, at_edge = self._block(block)
        is_border = self._suffices(evidence.T)
        for label in np.flatnonzero(at_edge & ~is_border).tolist():
            is_border[label] = self._decide((block, label))
        if not is_border.any():
            self._without_border.add(block)
            return None
        self.found = True
        mask: np.ndarray = is_border[labels]
        return mask

    def _suffices(self, evidence: np.ndarray) -> np.ndarray:
        """More evidence never undoes this, so the order of the search does not matter."""
        size, contact, sharp = evidence
        is_cut_off = (sharp >= _LEAST_CONTACT) | (self.fill == 0)
        is_hole = (size >= _LEAST_HOLE) & self.holes
        return np.asarray((contact >= _LEAST_CONTACT) & is_cut_off | is_hole)

    def _decide(self, start: Area) -> bool:
        """Follow the area from block to block, towards the raster's edge first."""
        seen, waiting = {start}, [(0, start)]
        evidence, verdict = np.zeros(3, int), False
        while waiting and not verdict:
            _, area = heapq.heappop(waiting)
            if area in self._verdicts:
                verdict = self._verdicts[area]
                break
            block, label = area
            evidence += self._block(block).evidence[label]
            verdict = bool(self._suffices(evidence))
            for other in set() if verdict else set(self._continuations(area)) - seen:
                seen.add(other)
                heapq.heappush(waiting, (self._depth(other[0]), other))
        self._verdicts.update(dict.fromkeys(seen, verdict))
        return verdict

    def _depth(self, block: Box) -> int:
        return min(abs(edge - limit) for edge, limit in zip(block, self.extent, strict=True))

    def _continuations(self, area: Area) -> Iterator[Area]:
        block, label = area
        labels = self._block(block).labels
        for down, across, own, facing in (
            (-1, 0, np.s_[0], np.s_[-1]),
            (1, 0, np.s_[-1], np.s_[0]),
            (0, -1, np.s_[:, 0], np.s_[:, -1]),
            (0, 1, np.s_[:, -1], np.s_[:, 0]),
        ):
            beside = block.snapped(_BLOCK).moved(down * _BLOCK, across * _BLOCK)
            beside, touching = beside.clipped(self.extent), labels[own] == label
            if not beside.empty and touching.any():
                others = np.unique(self._block(beside).labels[facing][touching])
                yield from ((beside, other) for other in others.tolist() if other)

    def _label(self, block: Box) -> _Block:
        reach = _BLUR_REACH // 2 if self.lossy else 1
        outer = block.grown(reach)
        inside = block.within(outer).slices
        stored, present = self.read(outer)
        filled = self._has_colour(stored, present)[inside]
        if not filled.any():
            return _Block(np.zeros(block.shape, np.uint8), np.zeros((1, 3), int), np.zeros(1, bool))
        count, found = cv2.connectedComponents(filled.view(np.uint8), connectivity=4)
        labels = np.asarray(found, np.uint16)
        outside = ~present
        if self.lossy and self.fill:  # too blurred to tell a border from glare beside a mask
            outside = np.ones(outer.shape, bool)
            outside[outer.clipped(self.extent).within(outer).slices] = False
        sharp = _dilated(present & (self._distance(stored) > _SHARP), reach)[inside]
        marks = (filled, _dilated(outside, 1)[inside], sharp)
        evidence = np.column_stack([np.bincount(labels[mark], minlength=count) for mark in marks])
        for row in (self.extent.top, self.extent.bottom - 1):
            for column in (self.extent.left, self.extent.right - 1):
                if block.top <= row < block.bottom and block.left <= column < block.right:
                    # A corner of the raster needs no sharp edge: the border may be blurred.
                    evidence[labels[row - block.top, column - block.left], 2] += _LEAST_CONTACT
        at_edge = np.zeros(count, bool)
        at_edge[labels[[0, -1]]] = at_edge[labels[:, [0, -1]]] = True
        evidence[0], at_edge[0] = 0, False
        return _Block(labels, evidence, at_edge)

    def _distance(self, stored: np.ndarray) -> np.ndarray:
        """How far each pixel's brightness is from the fill, as a share of the range."""
        return np.asarray(np.abs(stored.mean(axis=0, dtype=np.float32) - self.fill) / self.white)

    def _with_blurred_rim(self, border: np.ndarray, box: Box) -> np.ndarray:
        """Judged from the pixels too, as a JPEG is often saved again in another format."""
        stored, present = self.read(box)
        distance = self._distance(stored)
        if not self.lossy:
            rim = _dilated(border, 1) & ~border & present
            nearly_fill = rim & (distance < _BLURRED * 2 / 3)
            is_blurred = 2 * _count_near(nearly_fill) > _count_near(rim)
            present = present & is_blurred
        blurred = (present & (distance < _BLURRED)).view(np.uint8)
        grown, square = border.view(np.uint8), np.ones((3, 3), np.uint8)
        for _ in range(_BLUR_REACH):
            grown = grown | (np.asarray(cv2.dilate(grown, square), np.uint8) & blurred)
        # Ringing leaves single brighter pixels in the rim.
        closed = cv2.morphologyEx(grown, cv2.MORPH_CLOSE, square) > 0
        return np.asarray((grown > 0) | (closed & present))


def _dilated(mask: np.ndarray, reach: int) -> np.ndarray:
    square = np.ones((2 * reach + 1,) * 2, np.uint8)
    return np.asarray(cv2.dilate(mask.view(np.uint8), square) > 0)


def _count_near(mask: np.ndarray) -> np.ndarray:
    side = 2 * _BLUR_REACH - 1
    return cv2.boxFilter(mask.view(np.uint8), cv2.CV_16S, (side, side), normalize=False)
