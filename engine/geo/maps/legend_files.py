"""Find and parse the files that other programs leave beside a raster to name its classes."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePath
from xml.etree.ElementTree import Element, TreeBuilder  # nosec B405: builds, and does not parse
from xml.parsers import expat

from ...errors import CallunaError


def side_files(raster: str, ending: str) -> Iterator[tuple[str, bytes]]:
    """The name and content of `map.qml` and `map.tif.qml`, also inside a zip."""
    stem = raster.removesuffix(PurePath(raster).suffix)
    for base in dict.fromkeys([stem, raster]):
        for name in (base + ending, base + ending.upper()):
            if (content := _read(name)) is not None:
                yield name, content
                break


def _read(name: str) -> bytes | None:
    zipped = re.fullmatch(r"/vsizip/\{?(.+?\.zip)\}?[/\\](.+)", name, re.IGNORECASE)
    try:
        if zipped and Path(zipped[1]).is_file():
            with zipfile.ZipFile(zipped[1]) as archive:
                return archive.read(zipped[2]) if zipped[2] in archive.namelist() else None
        return Path(name).read_bytes() if Path(name).is_file() else None
    except (OSError, zipfile.BadZipFile) as error:
        raise unreadable(name, error) from error


def as_text(content: bytes) -> str:
    """ENVI and older Windows programs write the system's code page."""
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", "replace")


def parse_xml(content: bytes, source: str) -> Element:
    """Entities are refused, as they can expand without bound. Nothing external is fetched."""

    def refuse_entity(*_: object) -> None:
        raise expat.ExpatError("it declares an entity")

    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(as_text(content), True)
    except expat.ExpatError as error:
        raise unreadable(source, error) from error
    return builder.close()


def unreadable(source: str, cause: Exception) -> CallunaError:
    return CallunaError(
        f"Cannot read class names from {source} ({cause}). Save it again, or move it away to go "
        "by the codes."
    )
