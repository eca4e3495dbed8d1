"""Read on past the damaged parts of a raster, and keep a record of them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from os.path import basename

import numpy as np

from ...errors import CallunaError, listing
from ..grid import Box, Grid

_SMALLEST_SIDE = 32  # of a square that is given up, in pixels
Stored = tuple[np.ndarray, np.ndarray]  # values, and where they are shown


class Damage:
    def __init__(self) -> None:
        self.unopened: list[str] = []
        self._unread: list[tuple[frozenset[str], Grid]] = []

    @property
    def has_unread(self) -> bool:
        return bool(self._unread)

    @contextmanager
    def explained(self) -> Iterator[None]:
        """A file that was left out may be why the rest do not fit together."""
        try:
            yield
        except CallunaError as error:
            if not self.unopened:
                raise
            raise CallunaError(
                f"Cannot open {listing(self.unopened)}: copy or export that again. Without it, "
                f"this is wrong: {error}"
            ) from error

    def files_in(self, box: Box, grid: Grid) -> list[str]:
        """Those with a part in this box that could not be read."""
        unread = self._unread.copy()  # other threads add to it
        # A part across two files of one name is put down to the one that also fails by itself.
        certain = {file for suspects, _ in unread if len(suspects) == 1 for file in suspects}
        found: set[str] = set()
        for suspects, part in unread:
            if part.outline_on(grid).intersects(box.polygon):
                found |= suspects & certain or suspects
        return sorted(found)

    def salvage(
        self,
        read: Callable[[Box], Stored],
        files_in: Callable[[Box], list[str]],
        box: Box,
        grid: Grid,
        into: Stored,
    ) -> None:
        """Fill blank arrays with all of the box that `read` can give."""
        lost = defaultdict(list)
        for part, outcome in _readable_parts(read, box):
            if isinstance(outcome, CallunaError):
                lost[frozenset(_named_in(outcome, files_in(part)))].append(part.polygon)
            else:
                for whole, values in zip(into, outcome, strict=True):
                    whole[..., *part.within(box).slices] = values
        for suspects, outlines in lost.items():
            self._unread.append((suspects, grid.cropped(Box.around(np.array(outlines)))))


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


def _named_in(error: CallunaError, files: Sequence[str]) -> set[str]:
    """GDAL starts its cause with a whole path or only a name. All are suspect if it names none."""
    text = str(error)
    return {
        file
        for file in files
        if any(words in text for words in (f"open {file} ", f"({file}", f"({basename(file)}"))
    } or set(files)
