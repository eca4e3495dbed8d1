"""A class keeps its code for good. The plugin must agree with the engine, so both use this."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from ..tasks.limits import MAX_CLASS_CODE
from ..tasks.names import class_name
from .heath import Entry

TEXT_COLUMNS = ("name", "latin", "common", "colour")  # a legend of format 1 has only these


def from_rows(rows: Iterable[Mapping[str, object]]) -> list[Entry]:
    """The rows of a legend table. Without a column `code`, their order gives the codes."""
    entries, is_coded = [], False
    for row in rows:
        code, is_coded = class_name(row.get("code")), "code" in row
        texts = (str(row[column] or "") for column in TEXT_COLUMNS)
        entries.append(Entry(*texts)._replace(code=int(code) if code.isdecimal() else -1))  # type: ignore[arg-type]
    return entries if is_coded else with_codes(entries)


def with_codes(entries: Sequence[Entry]) -> list[Entry]:
    """Each keeps its code, unless an earlier one has it. The others get new ones, in order.

    A class that is named by a whole number gets that number if it is free. An entry without a
    name holds the highest code of a deleted class, so that no other class is given it.
    """
    codes: dict[int, int] = {}
    numbers = [int(entry.name) if entry.name.isdecimal() else -1 for entry in entries]
    for wishes in ([entry.code for entry in entries], numbers):
        for index, code in enumerate(wishes):
            if index not in codes and 0 <= code <= MAX_CLASS_CODE and code not in codes.values():
                codes[index] = code
    for index in range(len(entries)):
        codes.setdefault(index, max(codes.values(), default=0) + 1)
    return [entry._replace(code=codes[index]) for index, entry in enumerate(entries)]


def keeping_used_codes(entries: Sequence[Entry], earlier: Iterable[Entry]) -> list[Entry]:
    """The named entries with codes, and one without a name if a higher code was ever used."""
    named = [entry for entry in entries if entry.name]
    highest = max((entry.code for entry in earlier), default=-1)
    is_retired = highest > max((entry.code for entry in named), default=-1)
    coded = with_codes([*named, *[Entry("", code=highest)] * is_retired])
    return [entry for entry in coded if entry.name or entry.code == max(e.code for e in coded)]
