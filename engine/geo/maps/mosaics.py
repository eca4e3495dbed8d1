"""Join the parts of a map, or of a companion raster, in a VRT."""

from collections.abc import Mapping
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement  # nosec B405: writes only

from ..grid import Grid
from ..vrt import add_band, add_rectangle, add_tags, new_vrt
from .files import Band, attribute_table, class_tags, palette


def write_mosaic(
    path: Path, band: Band, grid: Grid, tags: Mapping[str, str], parts: Mapping[Path, Grid]
) -> None:
    """`parts` have the grid's pixels, and paths from the VRT's folder. None is opened."""
    root = new_vrt(grid)
    add_tags(root, tags)
    element = add_band(root, band.dtype)
    SubElement(element, "Description").text = band.description
    SubElement(element, "NoDataValue").text = str(band.nodata)
    if legend := band.legend:
        add_tags(element, class_tags(legend))
        SubElement(element, "ColorInterp").text = "Palette"
        element.extend([_colour_table(palette(legend)), attribute_table(legend)])
    for file, own in parts.items():
        column, row = map(round, ~grid.transform @ (own.transform.c, own.transform.f))
        # The parts of a resampled map can overlap by a cell, which only one of them fills.
        source = SubElement(element, "ComplexSource")
        SubElement(source, "SourceFilename", relativeToVRT="1").text = file.as_posix()
        SubElement(source, "SourceBand").text = "1"
        add_rectangle(source, "SrcRect", 0, 0, own.width, own.height)
        add_rectangle(source, "DstRect", column, row, own.width, own.height)
        SubElement(source, "NODATA").text = str(band.nodata)
    ElementTree(root).write(path, encoding="utf-8")


def _colour_table(colours: Mapping[int, tuple[int, ...]]) -> Element:
    table = Element("ColorTable")
    for code in range(max(colours) + 1):
        channels = enumerate(colours.get(code, (0, 0, 0, 0)), 1)
        SubElement(table, "Entry", {f"c{number}": str(value) for number, value in channels})
    return table
