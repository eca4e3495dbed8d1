"""Read any tool's raster of class codes, be it a map, a reference or labels."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import rasterio
from rasterio.enums import ColorInterp

from ...errors import CallunaError, listing
from ...io.tables import split_names
from ...runtime import progress
from ...tasks.limits import MAX_CLASS_CODE, MAX_CLASSES
from ...tasks.names import fold
from ..colours import with_colours
from ..datasets import open_dataset, reading
from ..grid import Box
from ..heath import Entry
from ..legend import Legend, hex_colour
from ..patch import UNKNOWN
from ..placement import grid_of
from .stated_legends import TAGS, merge_legends
from .unclassified import by_convention, chosen_by_user, means_no_class

CELL_TAG = "CALLUNA_CELL_PIXELS"
MERGED_TAG = "CALLUNA_MERGED"
# This or less is a gap whether or not the file says so, as is the top of a 16- or 32-bit type.
GAP = -9999
_TOP_OF_UINT16, _TOP_OF_INT32 = 2**16 - 1, 2**31 - 1
_CODE_RANGE = MAX_CLASS_CODE + 1 - GAP
_MOST_CODES = 256  # a byte's worth: the classes, and a few codes for no class
_TILE = 1024
_CACHE_BYTES = 64 * 2**20


class ClassRaster:
    """Every code in the file is either a class or unclassified, and `notes` says what was decided.

    `unclassified` is the user's own list, given as `flag`. `zero_is_class` settles a 0 about
    which the file says nothing.
    """

    def __init__(
        self, path: Path, unclassified: Sequence[str] = (), *, zero_is_class: bool, flag: str = ""
    ) -> None:
        self.path = path
        self.dataset = open_dataset(path)
        self.is_from_calluna = CELL_TAG in self.dataset.tags()
        self.notes: list[str] = []
        self.zero_is_assumed = False  # to be a class
        self._overrule = f"{flag} overrules this." if flag else "Name a code to make it a class."
        try:
            self._require_one_band()
            self.grid = grid_of(self.dataset)
            with small_block_cache():
                self.pixel_counts = self._count_codes()
            self._stated = merge_legends(self.dataset, self.pixel_counts)
            self.names = self._name_classes(unclassified, zero_is_class)
            self.legend = self._make_legend()
        except BaseException:
            self.dataset.close()
            raise
        self._indexes = {code: self.legend.names.index(name) for code, name in self.names.items()}
        self._classes = lookup_table(self._indexes)
        # For each class that Tidy renamed or merged away, the name that it has now.
        self.merged: dict[str, str] = json.loads(self.dataset.tags().get(MERGED_TAG, "{}"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.dataset.close()

    def index_of(self, name: str, *, merged: bool = True) -> int | None:
        """Find a class by any of its names, or else by any of its codes, as '3' or 'code 3'.

        With `merged`, a name that Tidy has taken away finds what that class became.
        """
        index = self.legend.index_of(name)
        if index is None and merged:
            now = {fold(earlier): own for earlier, own in self.merged.items()}.get(fold(name), "")
            index = self.legend.index_of(now)
        by_code = {str(code): index for code, index in self._indexes.items()}
        return by_code.get(fold(name).removeprefix("code ")) if index is None else index

    def require_class(self, name: str) -> int:
        if (index := self.index_of(name, merged=False)) is None:
            raise CallunaError(
                f"{self.path} has no class '{name}'. Choose from {listing(self.legend.titles, 30)}."
            )
        return index

    def classes_in(self, lists: Sequence[str]) -> list[int]:
        """Those that the user names, with commas between them. A name may hold a comma too."""
        names = (
            name
            for text in lists
            for name in ([text] if self.index_of(text) is not None else split_names([text]))
        )
        return sorted(set(map(self.require_class, names)))

    def read(self, box: Box, table: np.ndarray | None = None) -> np.ndarray:
        """Class indexes, UNKNOWN where there is none. A `lookup_table` gives other numbers."""
        classes = np.full(box.shape, UNKNOWN, np.int16)
        inside = box.clipped(self.grid.box)
        if not inside.empty:
            table = self._classes if table is None else table
            classes[inside.within(box).slices] = table[self._codes(inside) - GAP]
        return classes

    def read_reduced(self, shape: tuple[int, int]) -> np.ndarray:
        """Class indexes of the whole raster at so many rows and columns, for a picture."""
        return np.asarray(self._classes[self._codes(self.grid.box, shape) - GAP])

    def _require_one_band(self) -> None:
        if self.dataset.colorinterp[1:] not in ((), (ColorInterp.alpha,)):
            raise CallunaError(
                f"{self.path} is not a class map: it has {self.dataset.count} bands. Give a "
                "raster with one band of class codes."
            )

    def _codes(self, box: Box, shape: tuple[int, int] | None = None) -> np.ndarray:
        """GAP where there is no data."""
        part = {"window": box.window, "out_shape": shape or box.shape}
        with reading(self.path):
            stored = self.dataset.read(1, masked=True, **part)
            values, valid = stored.data, ~np.ma.getmaskarray(stored)
            if self.dataset.count > 1:
                valid &= self.dataset.read(2, **part) > 0
        if values.dtype.itemsize > 1:
            valid &= (values > GAP) & (values != _TOP_OF_UINT16) & (values < _TOP_OF_INT32)
        codes = np.full(values.shape, GAP, np.int32)
        np.copyto(codes, values, casting="unsafe", where=valid)
        # Raster calculators save whole numbers as reals.
        if values.dtype.kind == "f" and ((codes != values) & valid).any():
            raise self._not_codes("fractions")
        if codes.max() > MAX_CLASS_CODE:
            raise CallunaError(
                f"{self.path} has the class code {codes.max()}, outside 0 to {MAX_CLASS_CODE:,}. "
                "Renumber the classes, or make that code the raster's nodata value."
            )
        return codes

    def _not_codes(self, found: str) -> CallunaError:
        return CallunaError(
            f"{self.path} is not a class map: it holds {found}, as measurements do. Give a raster "
            f"with at most {MAX_CLASSES} classes, each a whole number."
        )

    def _count_codes(self) -> dict[int, int]:
        """From every pixel, as a code that the legend lacks may be anywhere."""
        counts = np.zeros(_CODE_RANGE, np.int64)
        block_rows, block_columns = self.dataset.block_shapes[0]
        in_strips = block_columns >= self.grid.width and block_rows < _TILE
        columns = self.grid.width if in_strips else _TILE
        for box in self.grid.box.tiles(max(1, _TILE**2 // columns), columns):
            counts += np.bincount(self._codes(box).ravel() - GAP, minlength=_CODE_RANGE)
            counts[0] = 0  # the gaps
            if np.count_nonzero(counts) > _MOST_CODES:
                raise self._not_codes(f"over {MAX_CLASSES} different values")
        return {int(at) + GAP: int(counts[at]) for at in np.flatnonzero(counts)}

    def _name_classes(self, unclassified: Sequence[str], zero_is_class: bool) -> dict[int, str]:
        """The name of each code that is a class. Codes of one class have one spelling."""
        stated, present = self._stated, self.pixel_counts
        if sources := [source for source in stated.sources if source != TAGS]:
            progress.say(f"The class names of {self.path} are from {' and '.join(sources)}.")
        if unclassified:
            left_out = chosen_by_user(unclassified, stated.names, self.path)
        else:
            left_out = self._decide_unclassified(zero_is_class)
        codes = {*present, *stated.listed} - left_out - {self.dataset.nodata}
        codes = {code for code in codes if GAP < code <= MAX_CLASS_CODE}
        if len(codes) > MAX_CLASSES:  # a legend for a whole country, or for every byte
            codes &= set(present)
        spellings: dict[str, str] = {}
        taken = set(map(fold, stated.names.values()))
        names = {}
        for code in sorted(codes):
            unnamed = f"code {code}" if str(code) in taken else str(code)
            name = stated.names.get(code, unnamed)
            names[code] = spellings.setdefault(fold(name), name)
        self._note_misfits(names)
        return names

    def _decide_unclassified(self, zero_is_class: bool) -> set[int]:
        stated, present = self._stated, self.pixel_counts
        has_nodata = self.dataset.nodata is not None
        reasons = {
            code: f"named '{name}'"
            for code, name in stated.names.items()
            if means_no_class(name) and not self.is_from_calluna  # our classes may have any name
        }
        # QGIS lists every value in a style, so a mere number there makes no class of -1000.
        listed = {code for code in stated.listed if code >= 0} | set(stated.names)
        listed -= set(reasons)
        reasons = by_convention(present, listed, has_nodata=has_nodata) | reasons
        if 0 in present and not (has_nodata or 0 in reasons or 0 in stated.names):
            if not zero_is_class:
                reasons[0] = "it has no name, and there is no nodata value"
            elif 0 not in listed:
                self.zero_is_assumed = True
                self.notes.append(
                    f"{self.path} has no legend and no nodata value, and its 0 is taken as a "
                    f"class. {self._overrule}"
                )
        found = [f"{code} ({reasons[code]})" for code in present if code in reasons]
        if found:
            self.notes.append(
                f"In {self.path}, these codes are taken as no class: {', '.join(found)}. "
                f"{self._overrule}"
            )
        return set(reasons)

    def _note_misfits(self, names: Mapping[int, str]) -> None:
        stated = self._stated
        lacking = [code for code in names if code not in {*stated.listed, *stated.names}]
        if lacking and stated.listed:
            self.notes.append(
                f"The legend of {self.path} lacks {listing(lacking)}. Each such code counts as a "
                "class of its own."
            )
        spelled = list(names.values())
        if shared := [name for name in dict.fromkeys(spelled) if spelled.count(name) > 1]:
            self.notes.append(
                f"In {self.path}, codes that share a name count as one class: {listing(shared)}."
            )
        hidden = stated.names.get(self.dataset.nodata)
        if hidden and not (hidden.isdigit() or means_no_class(hidden)):
            self.notes.append(
                f"'{hidden}' is left out of {self.path}, as its code is the nodata value. Unset "
                "that value to keep the class."
            )

    def _make_legend(self) -> Legend:
        """A class with several codes goes by the lowest."""
        codes: dict[str, int] = {}
        for code, name in self.names.items():
            codes.setdefault(name, code)
        if len(codes) > MAX_CLASSES:
            raise self._not_codes(f"over {MAX_CLASSES} different values")
        try:
            palette = self.dataset.colormap(1)
        except ValueError:
            palette = {}
        stated = {
            name: self._stated.colours.get(code) or hex_colour(palette.get(code, ())[:3])
            for name, code in codes.items()
        }
        colours = with_colours(stated).values()
        tags = self.dataset.tags(1)
        known = [
            Entry(name, tags.get(f"LATIN_{code}", ""), tags.get(f"COMMON_{code}", ""))
            for name, code in codes.items()
        ]
        return Legend(tuple(codes), tuple(codes.values()), tuple(colours)).named_as(known)


def lookup_table(numbers: Mapping[int, int]) -> np.ndarray:
    """For `ClassRaster.read`, from the number that each code is to be read as."""
    table = np.full(_CODE_RANGE, UNKNOWN, np.int16)
    table[[code - GAP for code in numbers]] = list(numbers.values())
    return table


def small_block_cache() -> rasterio.Env:
    """For one pass over a raster. GDAL would keep up to 5% of the machine's memory in blocks."""
    return rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES)
