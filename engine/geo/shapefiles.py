"""What GDAL overlooks in a Shapefile: a missing end, and a missing note of its encoding."""

from __future__ import annotations

from pathlib import Path

from ..errors import CallunaError
from ..tables import decode

_GDAL_NAMES = {"utf_8": "UTF-8", "cp1252": "CP1252"}


def require_whole(path: Path) -> None:
    """GDAL reads the features of a missing end as having no shape."""
    with path.open("rb") as file:
        stated = 2 * int.from_bytes(file.read(28)[24:], "big")
    if path.stat().st_size < stated:
        raise CallunaError(
            f"{path} is cut off: it has {path.stat().st_size:,} of {stated:,} bytes. Copy it again."
        )


def unstated_encoding(path: Path) -> str | None:
    """None where a .cpg file or the table's header states it. The .cpg is often left behind."""
    table = path.with_suffix(".DBF" if path.suffix.isupper() else ".dbf")
    if not table.exists() or any(path.with_suffix(end).exists() for end in (".cpg", ".CPG")):
        return None
    content = table.read_bytes()
    code_page, header_size = content[29:30], int.from_bytes(content[8:10], "little")
    decoded = decode(content[header_size:]) if code_page == b"\0" else None
    return _GDAL_NAMES.get(decoded.encoding) if decoded else None
