"""Read tables as spreadsheets save them, and write ones that spreadsheets cannot run."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from charset_normalizer import CharsetMatch, from_bytes

from ..errors import CallunaError, listing
from ..runtime import progress
from ..tasks.names import fold, tidy
from . import workbooks
from .workbooks import Row

TABLE_ENDINGS = (".csv", ".tsv", ".txt", *workbooks.ENDINGS)
NO_VALUE = ("", "na", "n/a", "#n/a", "nan", "null", "-")  # as R, Excel and people write it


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
            number = math.nan if fold(cell) in NO_VALUE else parse_number(cell)
            if number is None:
                raise CallunaError(
                    f"{self.path}, line {line}: '{cell}' in column '{name}' is not a plain "
                    "number. Write it without thousands separators or units."
                )
            numbers.append(number)
        return numbers


def decode(content: bytes) -> CharsetMatch | None:
    return from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()


def read_table(
    path: Path,
    known: Sequence[str],
    sheet: str | None = None,
    is_complete: Callable[[list[str]], bool] | None = None,
) -> Table:
    """Read a table whose header row holds at least one of the `known` column names.

    Of a workbook's sheets with such a header, those whose header `is_complete` come first. Callers
    that give that test also let the user name the `sheet`.
    """
    if path.suffix.lower() in workbooks.ENDINGS:
        rows = _choose_sheet(path, known, sheet, is_complete)
    else:
        rows = _read_text(path, known)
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


def _choose_sheet(
    path: Path,
    known: Sequence[str],
    sheet: str | None,
    is_complete: Callable[[list[str]], bool] | None,
) -> list[Row]:
    names = workbooks.sheet_names(path)
    if sheet is not None:
        found = find_name([sheet], names)
        if found is None:
            raise CallunaError(f"{path} has no sheet '{sheet}'. Choose one of {listing(names)}.")
        return _below_header(workbooks.read_sheet(path, found), known)
    sheets = {name: _below_header(workbooks.read_sheet(path, name), known) for name in names}
    headed = [name for name in names if sheets[name]]
    filled = [name for name in headed if len(sheets[name]) > 1]
    complete = [name for name in filled if is_complete and is_complete(sheets[name][0][1])]
    fitting = complete or filled or headed[:1]
    if len(fitting) > 1:
        remedy = "Choose one with --layer" if is_complete else "Save the one you want as CSV"
        raise CallunaError(f"{path} has several sheets that fit: {listing(fitting)}. {remedy}.")
    if fitting and len(names) > 1:
        progress.say(f"Reading the sheet '{fitting[0]}' of {path}.")
    return sheets[fitting[0]] if fitting else []


def _read_text(path: Path, known: Sequence[str]) -> list[Row]:
    decoded = decode(path.read_bytes())
    if decoded is None:
        raise CallunaError(f"{path} is not a text table. Save it as CSV (UTF-8) or .xlsx.")
    text = str(decoded)
    readings = [_below_header(_split(text, delimiter), known) for delimiter in ",;\t|"]
    return max(readings, key=lambda rows: len(rows[0][1]) if rows else 0)


def _split(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        return [(reader.line_num, cells) for cells in reader]
    except csv.Error:
        return []


def _below_header(rows: Iterable[Row], known: Sequence[str]) -> list[Row]:
    """Return the filled rows from the header on."""
    tidied = ((line, [tidy(cell) for cell in cells]) for line, cells in rows)
    filled = [(line, cells) for line, cells in tidied if any(cells)]
    wanted = set(map(fold, known))

    def likeness(at: int) -> tuple[int, bool]:
        """A title may hold a column's name too, such as "Species", but fewer, or it is alone."""
        cells = filled[at][1]
        return len(wanted.intersection(map(str.casefold, cells))), sum(map(bool, cells)) > 1

    headers = [at for at in range(len(filled)) if likeness(at)[0]]
    return filled[max(headers, key=likeness) :] if headers else []


def inert(cell: object) -> object:
    """Keep text from being read as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell[:1] in tuple("=+-@\t\r") else cell


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write UTF-8 with the mark that Excel needs."""
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        writer.writerow(map(inert, header))
        writer.writerows(map(inert, row) for row in rows)
