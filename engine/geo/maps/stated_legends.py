"""The legends that a raster of class codes states, in itself or in the files beside it."""

import logging
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import NamedTuple
from xml.etree.ElementTree import Element  # nosec B405: only a type here

import rasterio.shutil
import tifffile
from rasterio.io import DatasetReader, MemoryFile

from ...io.tables import parse_number
from ...tasks.names import class_name
from ..heath import Entry
from ..legend import hex_colour
from .attribute_tables import AttributeTable
from .legend_files import as_text, parse_xml, side_files

TAGS = "its CLASS_ tags"
_GDAL_METADATA_TAG = 42112

# It remarks on tags that GDAL reads well and that are not wanted here, such as the nodata value.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


class StatedLegend(NamedTuple):
    source: str  # in words for the user
    entries: dict[int, Entry]  # by code; a colour may be empty


@dataclass
class MergedLegend:
    names: dict[int, str] = field(default_factory=dict)
    colours: dict[int, str] = field(default_factory=dict)
    listed: set[int] = field(default_factory=set)  # also the codes that have no name
    sources: list[str] = field(default_factory=list)  # of the names


def merge_legends(dataset: DatasetReader, present: Collection[int]) -> MergedLegend:
    """Each code takes its name and colour from the first legend that gives one."""
    merged = MergedLegend()
    for source, entries in _stated_legends(dataset):
        if merged.names:  # a later legend only fills gaps
            unnamed = set(present) - set(merged.names)
            entries = {code: entry for code, entry in entries.items() if code in unnamed}
        # QGIS labels each value with itself until the user gives it a name.
        names = {c: e.name for c, e in entries.items() if source == TAGS or e.name != str(c)}
        merged.names |= names
        merged.colours = {c: e.colour for c, e in entries.items() if e.colour} | merged.colours
        merged.listed |= set(entries)
        if names:
            merged.sources.append(source)
        if set(present) <= set(merged.names):
            break
    return merged


def _stated_legends(dataset: DatasetReader) -> Iterator[StatedLegend]:
    """In order of precedence. Each is read only when it is asked for."""
    dataset = getattr(dataset, "src_dataset", dataset)  # a warped view drops the tables
    if tagged := _from_tags(dataset):
        yield StatedLegend(TAGS, tagged)
    for source, entries in _of_other_tools(dataset):
        if entries := _tidied(entries):
            yield StatedLegend(source, entries)


def _from_tags(dataset: DatasetReader) -> dict[int, Entry]:
    tags = dataset.tags(1).items()
    matches = ((re.fullmatch(r"CLASS_(-?\d+)", key), name) for key, name in tags)
    return {int(match[1]): Entry(name) for match, name in matches if match}


def _of_other_tools(dataset: DatasetReader) -> Iterator[StatedLegend]:
    raster = (dataset.files or [dataset.name])[0]  # behind a link, this is the linked file
    for name, content in side_files(raster, ".qml"):
        yield StatedLegend(PurePath(name).name, _from_style(parse_xml(content, name)))
    band = _band_as_xml(dataset)
    for table in _attribute_tables(band, raster):
        yield StatedLegend(f"the column '{table.name_column}' of its table", table.entries())
    for name, content in side_files(raster, ".hdr"):
        yield StatedLegend(PurePath(name).name, _from_header(as_text(content), dataset.shape))
    categories = [Entry(category.text or "") for category in band.iter("Category")]
    yield StatedLegend("its category names", dict(enumerate(categories)))


def _tidied(entries: dict[int, Entry]) -> dict[int, Entry]:
    """Without the blank names, and without the codes that SCP puts first: '1 - Water'."""
    names = {code: name for code, entry in entries.items() if (name := class_name(entry.name))}
    bare = {code: re.sub(rf"^{code}( -|:)( |$)", "", name) for code, name in names.items()}
    all_prefixed = all(bare[code] != names[code] for code in names if code > 0)
    for code, name in bare.items():
        if all_prefixed or name[:1].isalpha():  # but '1 - 5 m' is a name
            names[code] = name or str(code)
    return {code: entries[code]._replace(name=name) for code, name in names.items()}


def _from_style(style: Element) -> dict[int, Entry]:
    """Of QGIS's renderers, these two give each value an entry of its own."""
    items = [
        *style.iterfind(".//rasterrenderer[@type='paletted']//paletteEntry"),
        *style.iterfind(".//rasterrenderer//colorrampshader[@colorRampType='EXACT']/item"),
    ]
    entries = {}
    for item in items:
        if (code := _whole(item.get("value"))) is not None:
            colour = item.get("color", "").lower()
            colour = colour if re.fullmatch("#[0-9a-f]{6}", colour) else ""
            entries[code] = Entry(item.get("label") or str(code), colour=colour)
    return entries


def _whole(text: str | None) -> int | None:
    number = parse_number(text or "")
    return int(number) if number is not None and number.is_integer() else None


def _band_as_xml(dataset: DatasetReader) -> Element:
    """rasterio has no call for category names or attribute tables, but a VRT copy holds both."""
    with MemoryFile(ext=".vrt") as copy:
        rasterio.shutil.copy(dataset, copy.name, driver="VRT")
        return next(parse_xml(copy.read(), dataset.name).iter("VRTRasterBand"))


def _attribute_tables(band: Element, raster: str) -> Iterator[AttributeTable]:
    yield from map(AttributeTable.from_xml, band.iter("GDALRasterAttributeTable"))
    for name, _ in side_files(raster, ".vat.dbf"):
        yield AttributeTable.from_dbf(name)
    if metadata := _tiff_metadata(Path(raster)):
        tables = parse_xml(metadata.encode(), raster).iter("GDALRasterAttributeTable")
        yield from map(AttributeTable.from_xml, tables)


def _tiff_metadata(path: Path) -> str:
    """GDAL 3.12 keeps the attribute table in this tag, where older ones do not look for it."""
    try:
        with tifffile.TiffFile(path) as tiff:
            metadata = str(tiff.pages.first.tags.valueof(_GDAL_METADATA_TAG, ""))
    except tifffile.TiffFileError, OSError:  # another format, or inside an archive
        return ""
    return metadata if "<GDALRasterAttributeTable" in metadata else ""


def _from_header(header: str, shape: tuple[int, int]) -> dict[int, Entry]:
    """ENVI lists the classes from code 0 on. It also writes a header beside a TIFF."""
    header = re.sub(r"(?m)^;.*", "", header)  # comments
    pairs = re.findall(r"(?m)^([^=\n]+)=\s*(\{[^}]*|.*)", header)
    fields = {" ".join(key.lower().split()): value.lstrip("{").strip() for key, value in pairs}
    if (_whole(fields.get("lines")), _whole(fields.get("samples"))) != shape:
        return {}  # it describes another file of the same name
    levels = list(map(int, re.findall(r"\d+", fields.get("class lookup", ""))))
    return {
        code: Entry(name, colour=hex_colour(levels[3 * code : 3 * code + 3]))
        for code, name in enumerate(fields.get("class names", "").split(","))
    }
