"""Read on past the damaged parts of a raster, and keep a record of them."""

from collections.abc import Callable, Iterator, Sequence
from os.path import basename

import numpy as np

from ...errors import CallunaError
from ..grid import Box, Grid

_SMALLEST_SIDE = 32  # of a square that is given up, in pixels
Stored = tuple[np.ndarray, np.ndarray]  # values, and where they are shown


class Damage:
    def __init__(self) -> None:
        self.unopened: list[str] = []
        self._unread: list[tuple[str, Grid]] = []

    def files_in(self, box: Box, grid: Grid) -> list[str]:
        """Those with a part in this box that could not be read."""
        unread = self._unread.copy()  # other threads add to it
        outlines = ((file, part.outline_on(grid)) for file, part in unread)
        return sorted({file for file, outline in outlines if outline.intersects(box.polygon)})

    def salvage(
        self,
        read: Callable[[Box], Stored],
        box: Box,
        grid: Grid,
        files: Sequence[str],
        into: Stored,
    ) -> None:
        """Fill blank arrays with all of the box that `read` can give. `files` has the raster's own
        first, and then any that it takes its pixels from."""
        lost: dict[str, list[Box]] = {}
        for part, outcome in _readable_parts(read, box):
            if isinstance(outcome, CallunaError):
                file = _named_in(outcome, list(lost)) or _named_in(outcome, files[1:]) or files[0]
                lost.setdefault(file, []).append(part)
            else:
                for whole, values in zip(into, outcome, strict=True):
                    whole[..., *part.within(box).slices] = values
        for file, parts in lost.items():
            around = Box.around(np.array([part.polygon for part in parts]))
            self._unread.append((file, grid.cropped(around)))


def _readable_parts(
    read: Callable[[Box], Stored], box: Box
) -> Iterator[tuple[Box, Stored | CallunaError]]:
    """Each part that fails is cut along ever smaller powers of two, as files' blocks are."""
    side = max(_SMALLEST_SIDE, 2 ** (max(box.shape) - 1).bit_length() // 2)
    for part in box.tiles(side):
        try:
            yield part, read(part)
        except CallunaError as error:
            yield from _readable_parts(read, part) if side > _SMALLEST_SIDE else [(part, error)]


def _named_in(error: CallunaError, files: Sequence[str]) -> str | None:
    """GDAL starts its cause with a whole path or only a name."""
    text = str(error)
    for file in files:
        if any(words in text for words in (f"open {file} ", f"({file}", f"({basename(file)}")):
            return file
    return None
