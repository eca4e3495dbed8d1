"""What GDAL overlooks in a Shapefile: a missing part or end, and a missing note of its encoding."""

import struct
from pathlib import Path

from ...errors import CallunaError
from ...io.tables import decode

_GDAL_NAMES = {"utf_8": "UTF-8", "cp1252": "CP1252"}
# None, and "the writer's own ANSI code page", which programs also leave on UTF-8.
_VAGUE_CODE_PAGES = (b"\x00", b"\x57")
_SHAPES_HEADER_SIZE, _TABLE_HEADER_SIZE = 100, 32
_FIELD_SIZE, _FIELD_NAME_SIZE = 32, 11


def _part(path: Path, ending: str) -> Path | None:
    spellings = (path.with_suffix(ending), path.with_suffix(ending.upper()))
    return next((part for part in spellings if part.exists()), None)


def require_whole(path: Path, description: str, *, needs_fields: bool) -> None:
    """GDAL reads the features of a missing end as having no shape, or leaves them out."""
    for ending in (".shp", ".shx", ".dbf"):
        part = path if ending == ".shp" else _part(path, ending)
        if part is None:
            if ending == ".dbf" and not needs_fields:
                continue
            raise CallunaError(
                f"{description} has no {ending} file beside it. A Shapefile is several files of "
                "one name: keep them together."
            )
        size, stated = part.stat().st_size, _stated_size(part)
        if size < stated:
            raise CallunaError(
                f"{description} is cut off: its {ending} file has {size:,} of {stated:,} bytes. "
                "Copy it again."
            )


def _stated_size(part: Path) -> int:
    with part.open("rb") as file:
        header = file.read(_TABLE_HEADER_SIZE).ljust(_TABLE_HEADER_SIZE, b"\0")
    if part.suffix.lower() == ".dbf":
        records, header_size, record_size = struct.unpack_from("<IHH", header, 4)
        return int(max(header_size + records * record_size, _TABLE_HEADER_SIZE))
    return max(2 * int.from_bytes(header[24:28], "big"), _SHAPES_HEADER_SIZE)


def unstated_encoding(path: Path) -> str | None:
    """None where a .cpg file or the table's header states it. The .cpg is often left behind."""
    table = _part(path, ".dbf")
    if table is None or _part(path, ".cpg"):
        return None
    content = table.read_bytes()
    code_page, header_size = content[29:30], int.from_bytes(content[8:10], "little")
    if code_page not in _VAGUE_CODE_PAGES:
        return None
    starts = range(_TABLE_HEADER_SIZE, header_size - _FIELD_SIZE, _FIELD_SIZE)
    names = [content[at : at + _FIELD_NAME_SIZE].partition(b"\0")[0] for at in starts]
    decoded = decode(b" ".join([*names, content[header_size:]]))
    return _GDAL_NAMES.get(decoded.encoding) if decoded else None
