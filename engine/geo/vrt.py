"""The elements of GDAL's virtual rasters."""

from collections.abc import Mapping
from xml.etree.ElementTree import Element, SubElement  # nosec B405: writes only

from rasterio.dtypes import dtype_rev, typename_fwd

from .grid import Grid

RECTANGLE = ("xOff", "yOff", "xSize", "ySize")


def new_vrt(grid: Grid) -> Element:
    root = Element("VRTDataset", rasterXSize=str(grid.width), rasterYSize=str(grid.height))
    SubElement(root, "SRS").text = grid.crs.to_wkt() if grid.crs else ""
    SubElement(root, "GeoTransform").text = ",".join(map(repr, grid.transform.to_gdal()))
    return root


def add_band(root: Element, dtype: str) -> Element:
    number = len(root.findall("VRTRasterBand")) + 1
    kind = typename_fwd[dtype_rev[dtype]]
    return SubElement(root, "VRTRasterBand", dataType=kind, band=str(number))


def add_tags(element: Element, tags: Mapping[str, str], domain: str = "") -> None:
    metadata = SubElement(element, "Metadata", domain=domain)
    for key, value in tags.items():
        SubElement(metadata, "MDI", key=key).text = value


def add_rectangle(source: Element, name: str, *corner_and_size: float) -> None:
    SubElement(source, name, dict(zip(RECTANGLE, map(str, corner_and_size), strict=True)))
