"""The files that each part of a raster takes its pixels from."""

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree  # nosec B405: reads only what GDAL has written

import shapely
from rasterio.io import DatasetReader

from ...errors import CallunaError
from ...tasks.stamps import stamps
from ..datasets import open_dataset
from ..vrt import RECTANGLE


class _Source(NamedTuple):
    file: str
    how: str  # what a mosaic says of it: its band, place, scaling and so on
    outline: shapely.Polygon


class Sources:
    """A mosaic's files each have their place, in its pixels. Any other raster's cover all of it."""

    def __init__(self, dataset: DatasetReader) -> None:
        whole = shapely.box(0, 0, dataset.width, dataset.height)
        self._sources = _of_mosaic(dataset) or [
            _Source(file, "", whole) for file in stamps(dataset.files) or [dataset.name]
        ]
        self._tree = shapely.STRtree([source.outline for source in self._sources])
        self._state_of, self._fault_of = cache(_state_of), cache(_fault_of)

    def _under(self, area: shapely.Geometry) -> list[_Source]:
        near = (self._sources[index] for index in sorted(self._tree.query(area)))
        return [source for source in near if not source.outline.touches(area)]

    def states_in(self, area: shapely.Geometry) -> list[str]:
        """A text for each source there, which changes when that source does."""
        sources = self._under(area)
        states = [f"{self._state_of(source.file)} {source.how}" for source in sources]
        # Their order counts only where one lies over another.
        outlines = list({source.file: source.outline for source in sources}.values())
        overlap = shapely.area(outlines).sum() - shapely.union_all(outlines).area
        return states if overlap >= 1 else sorted(states)

    def files_in(self, area: shapely.Geometry) -> list[str]:
        return list(dict.fromkeys(source.file for source in self._under(area)))

    def require_open(self, area: shapely.Geometry) -> None:
        """GDAL may report a mosaic's lost file only once, and then read its ground as black."""
        for source in self._under(area):
            if source.how and (fault := self._fault_of(source.file)):
                raise CallunaError(fault)


def _of_mosaic(dataset: DatasetReader) -> list[_Source]:
    described = dataset.driver == "VRT" and dataset.tags(ns="xml:VRT").get("xml:VRT")
    if not described:
        return []
    sources = []
    for source in ElementTree.fromstring(described).iterfind(".//*[SourceBand]"):  # nosec B314
        name, place = source.find("SourceFilename"), source.find("DstRect")
        # A file's own mask changes with the file.
        if source.tag == "Overview" or source.findtext("SourceBand", "").startswith("mask"):
            continue
        if name is None or place is None:
            return []
        folder = os.path.dirname(dataset.name) if name.get("relativeToVRT") == "1" else ""
        left, top, width, height = (float(place.attrib[key]) for key in RECTANGLE)
        outline = shapely.box(left, top, left + width, top + height)
        file = os.path.join(folder, name.text or "")
        # GDAL adds the properties of a file once it has opened it.
        parts = (ElementTree.tostring(part) for part in source if part.tag != "SourceProperties")
        how = b" ".join(part.strip() for part in parts).decode()
        sources.append(_Source(file, f"{source.attrib} {how}", outline))
    return sources


def _fault_of(file: str) -> str:
    """Only a plain file is tried, and not an address or a layer inside a file."""
    if file.startswith("/vsi") or ":" in os.path.splitdrive(file)[1]:
        return ""
    try:
        open_dataset(Path(file)).close()
    except CallunaError as error:
        return str(error)
    return ""


def _state_of(file: str) -> str:
    """With those of its mask, its ENVI header and its own sources."""
    inner = []
    if file.lower().endswith(".vrt") and os.path.isfile(file) and not _fault_of(file):
        with open_dataset(Path(file)) as dataset:
            inner = dataset.files[1:]
    own = [file, f"{file}.msk", f"{file}.hdr", f"{os.path.splitext(file)[0]}.hdr"]
    return " ".join([str(stamps(own)), *map(_state_of, inner)])
