"""The legend of a map whose classes are renamed, merged or added to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import CallunaError
from ..geo.colours import distinct_colours
from ..geo.heath import Entry
from ..geo.legend import Legend
from ..geo.maps.files import ClassMap
from ..io.tables import split_names
from ..tasks.limits import MAX_CLASS_CODE, MAX_CLASSES
from ..tasks.names import class_name, fold


@dataclass(frozen=True)
class Renaming:
    mapped: ClassMap
    legend: Legend
    table: np.ndarray  # from the map's class indexes to the legend's; UNKNOWN picks the last

    def index_of(self, name: str) -> int | None:
        """By any name that a class has now, or had on the map."""
        index, earlier = self.legend.index_of(name), self.mapped.index_of(name)
        return int(self.table[earlier]) if index is None and earlier is not None else index

    @property
    def changes(self) -> list[tuple[Entry, Entry]]:
        """Each class that has another name now, with what it became."""
        entries = self.legend.entries
        pairs = zip(self.mapped.legend.entries, (entries[k] for k in self.table), strict=False)
        return [(old, new) for old, new in pairs if old.name != new.name]

    def with_classes(self, names: Sequence[str], known: Sequence[Entry]) -> Renaming:
        """Those that are new get codes that the map has never used."""
        entries, colours = self.legend.entries, {fold(e.name): e.colour for e in known}
        new = {fold(name): name for name in names if self.index_of(name) is None}
        if coded := [name for name in new if re.fullmatch(r"code -?\d+", name)]:
            raise CallunaError(f"{self.mapped.path} has no class with {coded[0]}. Choose another.")
        first_code = max(*self.mapped.names, 0) + 1
        for code, (key, name) in enumerate(new.items(), first_code):
            if len(entries) == MAX_CLASSES or code > MAX_CLASS_CODE:
                raise CallunaError(
                    f"The class '{name}' would be one too many: the limit is {MAX_CLASSES}, with "
                    f"codes up to {MAX_CLASS_CODE:,}. Check the class field."
                )
            taken = [entry.colour for entry in entries]
            colour = colours.get(key) or distinct_colours([name], taken)[name]
            entries.append(Entry(name, colour=colour, code=code))
        return Renaming(self.mapped, Legend.of(entries), self.table)


def rename(mapped: ClassMap, rules: Sequence[str]) -> Renaming:
    """All rules apply at once, so two names can be swapped.

    A merged class has the code and colour of the one that keeps its name, or else of the first.
    """
    own = mapped.legend.entries
    if min(mapped.legend.codes) < 0:
        raise CallunaError(
            f"{mapped.path} has the class code {min(mapped.legend.codes)}, and Calluna's maps "
            "hold none below 0. Renumber that class, or leave it out with --unclassified."
        )
    targets = {k: entry.name for k, entry in enumerate(own)} | _read_rules(mapped, rules)
    members: dict[str, list[int]] = {}
    for k, name in targets.items():
        members.setdefault(fold(name), []).append(k)
    by_name, table = {fold(entry.name): entry for entry in own}, np.full(len(own) + 1, -1)
    entries: list[Entry] = []
    for key, merged in members.items():
        lead = next((k for k in merged if fold(own[k].name) == key), merged[0])
        # Common and Latin names go with the name, and would be wrong under a new one.
        is_own_name = mapped.legend.index_of(key) == lead
        named = by_name.get(key, own[lead] if is_own_name else Entry(""))
        table[merged] = len(entries)
        entries.append(
            own[lead]._replace(name=targets[lead], latin=named.latin, common=named.common)
        )
    return Renaming(mapped, Legend.of(entries), table.astype(np.int16))


def _read_rules(mapped: ClassMap, rules: Sequence[str]) -> dict[int, str]:
    targets: dict[int, str] = {}
    for rule in (one for text in rules for one in _split(text)):
        # A name may hold an equals sign, as in "height >= 2 m".
        signs = [at for at, letter in enumerate(rule) if letter == "="]
        at = next((at for at in signs if mapped.index_of(rule[:at]) is not None), min(signs or [0]))
        new = class_name(rule[at + 1 :])
        if not (at and new):
            raise CallunaError(f"--rename has '{rule}'. Write each change as old=new.")
        old, other = mapped.require_class(rule[:at]), mapped.legend.index_of(new)
        if other not in (None, old):
            new = mapped.legend.names[other]
        if fold(targets.setdefault(old, new)) != fold(new):
            raise CallunaError(f"--rename changes '{rule[:at]}' twice. Keep one of the changes.")
    return targets


def _split(text: str) -> list[str]:
    """A lone change may hold commas."""
    return [text] if text.count("=") == 1 and '"' not in text else split_names([text])
