"""Which existing files an output may replace."""

from __future__ import annotations

import re
from pathlib import Path

_HEAD_BYTES = _TAIL_BYTES = 65_536
_OTHER_ENDINGS = {"tif": ".tiff", "html": ".htm"}

# How the files that Calluna writes begin. Each is matched from the first byte.
_SIGNATURES = {
    "tif": rb"II[*+]\x00",
    "gpkg": rb"SQLite format 3\x00",
    "calluna": rb'.{8}\{"__metadata__":\{"calluna":',
    "html": rb"<!DOCTYPE html>.*>Written by Calluna [^<]*</p>\s*</body>",
    # Cover checks the columns in between, which depend on the units' own.
    "csv": rb"\xef\xbb\xbfunit,area_m2,dominant,[^\r\n]*,meaning\r\n",
    # Charts are 1,170 pixels wide, at 130 dots per inch.
    "png": rb"\x89PNG.{8}IHDR\x00\x00\x04\x92.{0,200}pHYs\x00\x00\x13\xfe",
    "gpx": rb'<\?xml[^>]*>\s*<gpx [^>]*creator="(GDAL|Calluna)',
}
_OWN_PLACES = re.compile(
    rb"<wpt [^>]*>\s*<name>\d+</name>\s*<desc>(Plot radius \S+ m|[^<]*, \S+ m2)</desc>\s*</wpt>"
    rb"|<rte>\s*<name>Walking order</name>(\s*<rtept [^>]*>\s*<name>Stop \d+</name>\s*</rtept>)+"
    rb"\s*</rte>"
)


def has_ending(path: Path, suffix: str) -> bool:
    return path.suffix.lower() in (f".{suffix}", _OTHER_ENDINGS.get(suffix))


def is_own_output(path: Path, suffix: str) -> bool:
    """Whether the file is one that Calluna writes with this suffix, or is empty."""
    size = path.stat().st_size
    if not size:
        return True
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        file.seek(max(len(head), size - _TAIL_BYTES))
        ends = head + file.read()
    if not re.match(_SIGNATURES[suffix], ends, re.DOTALL):
        return False
    if suffix == "gpx":  # GDAL also writes what users export from QGIS
        return not re.search(rb"<(wpt|rte|trk)\b", _OWN_PLACES.sub(b"", path.read_bytes()))
    return True
