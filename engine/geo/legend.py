"""Classes with their names, codes and colours."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import CallunaError
from ..tasks.limits import MAX_CLASS_CODE, MAX_CLASSES
from ..tasks.names import class_key, fold
from .codes import with_codes
from .colours import with_colours
from .heath import Entry, titles_of


@dataclass(frozen=True)
class Legend:
    """A class's index is its position here; its code is what a map stores."""

    names: tuple[str, ...]
    codes: tuple[int, ...]
    colours: tuple[str, ...]
    latin: tuple[str, ...] = ()  # these two are empty where no class has such a name
    common: tuple[str, ...] = ()

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> Legend:
        latin, common = tuple(e.latin for e in entries), tuple(e.common for e in entries)
        return cls(
            names=tuple(entry.name for entry in entries),
            codes=tuple(entry.code for entry in entries),
            colours=tuple(entry.colour for entry in entries),
            latin=latin if any(latin) else (),
            common=common if any(common) else (),
        )

    def __len__(self) -> int:
        return len(self.names)

    @property
    def nodata(self) -> int:
        if 0 not in self.codes:
            return 0
        return 255 if max(self.codes) < 255 else 65_535

    @property
    def dtype(self) -> str:
        return "uint8" if max(self.codes) <= 255 and self.nodata <= 255 else "uint16"

    @property
    def entries(self) -> list[Entry]:
        none = ("",) * len(self)
        columns = (self.names, self.latin or none, self.common or none, self.colours, self.codes)
        return [Entry(*row) for row in zip(*columns, strict=True)]

    @property
    def titles(self) -> list[str]:
        return titles_of(self.entries)

    @property
    def title_by_name(self) -> dict[str, str]:
        return dict(zip(self.names, self.titles, strict=True))

    @property
    def palette(self) -> np.ndarray:
        """Red, green and blue for each class index. UNKNOWN picks white."""
        return np.array([*map(rgb, self.colours), (255, 255, 255)], np.uint8)

    @property
    def described(self) -> list[dict[str, Any]]:
        """The classes as a task's result lists them, from which the plugin styles a map."""
        return [
            {"name": entry.name, "title": title, "code": entry.code, "colour": entry.colour}
            for entry, title in zip(self.entries, self.titles, strict=True)
        ]

    def named_as(self, known: Sequence[Entry]) -> Legend:
        """With the common and Latin names that `known` has for its classes."""
        by_name = {class_key(e.name): e for e in reversed(known) if e.latin or e.common}
        pairs = ((own, by_name.get(fold(own.name), own)) for own in self.entries)
        return Legend.of([own._replace(latin=e.latin, common=e.common) for own, e in pairs])

    def styled_as(self, known: Sequence[Entry]) -> Legend:
        """With their colours too."""
        colours = {class_key(entry.name): entry.colour for entry in reversed(known)}
        pairs = zip(self.names, self.colours, strict=True)
        chosen = tuple(colours.get(fold(name)) or colour for name, colour in pairs)
        return replace(self, colours=chosen).named_as(known)

    def stored(self, classes: np.ndarray) -> np.ndarray:
        """Class indexes as a map's values. UNKNOWN, which is -1, picks the nodata value."""
        return np.asarray(np.array([*self.codes, self.nodata], self.dtype)[classes])

    def indexes_in(self, other: Legend) -> np.ndarray:
        """A table from its class indexes to another legend's. A class that it lacks is -1.

        So is the last entry, which UNKNOWN picks.
        """
        known = {fold(name): index for index, name in enumerate(other.names)}
        return np.array([*(known.get(fold(name), -1) for name in self.names), -1])

    def index_of(self, name: str) -> int | None:
        """Find a class by its name in any case or spacing, or else by its code or another name.

        A common or Latin name that several classes have finds none.
        """
        wanted = fold(name)
        for known in ([fold(own) for own in self.names], list(map(str, self.codes))):
            if wanted in known:
                return known.index(wanted)
        for others in (self.titles, self.common, self.latin):
            found = [index for index, text in enumerate(others) if text and fold(text) == wanted]
            if len(found) == 1:
                return found[0]
        return None


def make_legend(names: Sequence[str], source: Path, known: Sequence[Entry] = ()) -> Legend:
    """Make the legend of these labels, each class under its commonest spelling.

    `known` may fix codes and colours. Otherwise whole numbers keep their value as the code, and
    text is numbered from 1 in alphabetical order.
    """
    spellings: dict[str, str] = {}
    for name, _ in sorted(Counter(names).items(), key=lambda item: (-item[1], item[0])):
        spellings.setdefault(fold(name), name)
    if len(spellings) > MAX_CLASSES:
        raise CallunaError(
            f"{source} has {len(spellings):,} classes; the limit is {MAX_CLASSES}. Check that the "
            "class field is not an id or a measurement."
        )
    distinct = [spellings[key] for key in sorted(spellings)]
    by_name = {class_key(entry.name): entry for entry in reversed(known)}
    if any(entry.code >= 0 for entry in known):
        listed = [one for one in known if not one.name or by_name[class_key(one.name)] is one]
        new = [Entry(name) for name in distinct if fold(name) not in by_name]
        fixed = {class_key(entry.name): entry.code for entry in with_codes([*listed, *new])}
        codes = {name: fixed[fold(name)] for name in distinct}
    else:
        numeric = are_numbers(distinct)
        codes = {name: int(name) if numeric else at for at, name in enumerate(distinct, 1)}
    distinct.sort(key=codes.__getitem__)
    for name in distinct:
        if not 0 <= codes[name] <= MAX_CLASS_CODE:
            raise CallunaError(
                f"{source} has the class code {codes[name]}, outside 0 to {MAX_CLASS_CODE:,}. "
                "Renumber the classes, or use a text field."
            )
    chosen = {key: entry.colour for key, entry in by_name.items()}
    colours = with_colours({name: chosen.get(fold(name)) for name in distinct})
    return Legend(
        tuple(distinct), tuple(codes[name] for name in distinct), tuple(colours.values())
    ).named_as(known)


def are_numbers(names: Iterable[str]) -> bool:
    return all(re.fullmatch(r"-?(0|[1-9]\d*)", name) for name in names)


def rgb(colour: str) -> tuple[int, int, int]:
    red, green, blue = bytes.fromhex(colour[1:])
    return red, green, blue


def hex_colour(levels: Sequence[float]) -> str:
    """From red, green and blue of 0 to 255. Empty for anything else."""
    if len(levels) != 3 or not all(0 <= level <= 255 for level in levels):
        return ""
    return "#" + bytes(round(level) for level in levels).hex()
