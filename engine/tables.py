"""Read CSV tables as spreadsheets save them, and write ones that spreadsheets cannot run."""

from __future__ import annotations

import csv
import io
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from charset_normalizer import CharsetMatch, from_bytes

from .errors import CallunaError, listing


def tidy(text: str) -> str:
    """Drop stray spaces and control characters, and spell accented letters one way."""
    return " ".join(re.sub(r"[\x00-\x1f]", " ", unicodedata.normalize("NFC", text)).split())


def fold(text: str) -> str:
    """The form in which two spellings of a name compare equal."""
    return tidy(text).casefold()


def find_name(wanted: Iterable[str], names: Sequence[str]) -> str | None:
    """Return the first of `wanted` that is among `names`, as it is spelled there."""
    for name in wanted:
        matches = [name] if name in names else [n for n in names if fold(n) == fold(name)]
        if matches:
            return matches[0]
    return None


def split_names(lists: Iterable[str]) -> list[str]:
    """Names with commas between them. One that holds a comma is put in double quotes."""
    return [
        name for text in lists for name in next(csv.reader([tidy(text)], skipinitialspace=True), [])
    ]


def parse_number(text: str) -> float | None:
    """With a decimal point or a decimal comma. Empty is NaN, and anything else None."""
    digits = text.replace(" ", "").replace("\N{MINUS SIGN}", "-").replace(",", ".")
    if not digits:
        return math.nan
    return float(digits) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", digits) else None


@dataclass(frozen=True)
class Table:
    path: Path
    columns: dict[str, list[str]]
    lines: list[int]

    def find(self, *names: str) -> str | None:
        return find_name(names, list(self.columns))

    def column(self, *names: str) -> list[str]:
        """Return the first of these columns that exists."""
        found = self.find(*names)
        if found is None:
            raise CallunaError(
                f"{self.path} has no column '{names[0]}'. Its columns are {listing(self.columns)}."
            )
        return self.columns[found]

    def numbers(self, name: str) -> list[float]:
        """Return a column as numbers, NaN where it is empty."""
        numbers = []
        for line, cell in zip(self.lines, self.column(name), strict=True):
            number = parse_number(cell)
            if number is None:
                raise CallunaError(
                    f"{self.path}, line {line}: '{cell}' in column '{name}' is not a plain "
                    "number. Write it without thousands separators or units."
                )
            numbers.append(number)
        return numbers


def decode(content: bytes) -> CharsetMatch | None:
    return from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()


def read_table(path: Path, known: Sequence[str]) -> Table:
    """Read a table whose header row holds at least one of the `known` column names."""
    decoded = decode(path.read_bytes())
    if decoded is None:
        raise CallunaError(f"{path} is not a text table. Save it as CSV (UTF-8).")
    text = str(decoded)
    readings = [_below_header(text, delimiter, known) for delimiter in ",;\t|"]
    rows = max(readings, key=lambda rows: len(rows[0][1]) if rows else 0)
    if not rows:
        raise CallunaError(
            f"{path} has no header row with a column '{known[0]}'. Add one above the values."
        )
    (_, header), *body = rows
    for name, count in Counter(fold(name) for name in header if name).items():
        if count > 1:
            raise CallunaError(f"{path} has {count} columns named '{name}'. Rename all but one.")
    body = [(line, cells) for line, cells in body if cells != header]
    if not body:
        raise CallunaError(f"{path} has no rows below its header. Add some.")
    for line, cells in body:
        if any(cells[len(header) :]):
            raise CallunaError(
                f"{path}, line {line}: more values than the header has columns. Put quotes "
                "around values that hold the separator."
            )
    columns = {
        name: [cells[index] if index < len(cells) else "" for _, cells in body]
        for index, name in enumerate(header)
        if name
    }
    return Table(path, columns, [line for line, _ in body])


def _below_header(text: str, delimiter: str, known: Sequence[str]) -> list[tuple[int, list[str]]]:
    """Return the filled rows from the header on, with their line numbers."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [tidy(cell) for cell in raw]) for raw in reader]
    except csv.Error:
        return []
    rows = [(line, cells) for line, cells in rows if any(cells)]
    wanted = set(map(fold, known))
    headers = [at for at, (_, cells) in enumerate(rows) if wanted & set(map(fold, cells))]
    # A title may be a column's name too, such as "Species", but it stands alone in its row.
    widths = [sum(map(bool, rows[at][1])) for at in headers[:2]]
    if widths and widths[0] == 1 < widths[-1]:
        del headers[0]
    return rows[headers[0] :] if headers else []


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write UTF-8 with the mark that Excel needs, and keep text from being read as a formula."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell[:1] in tuple("=+-@\t\r") else cell

    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        writer.writerow(map(inert, header))
        writer.writerows(map(inert, row) for row in rows)
