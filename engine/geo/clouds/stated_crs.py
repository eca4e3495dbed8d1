"""What one record of a point cloud says of its CRS and units, and how WKT says it."""

import re
from dataclasses import dataclass, replace

import pyproj
from pyproj.exceptions import CRSError

from .. import units
from ..units import Unit

_PROJECTED = r"\b(?:PROJCS|PROJCRS|PROJECTEDCRS|LOCAL_CS|ENGCRS)\s*\["
_GEOGRAPHIC = r"\b(?:GEOGCS|GEOGCRS|GEODCRS|GEOCCS)\s*\["
_VERTICAL = r"\b(?:VERT_CS|VERTCS|VERTCRS|VERTICALCRS)\s*\["
_ELLIPSOID = r"\bELLIPSOID\s*\["
_UNIT = r'\b(?:LENGTH)?UNIT\s*\[\s*"([^"]*)"\s*,\s*(\d*\.?\d+(?:[eE][-+]?\d+)?)\s*[,\]]'


@dataclass(frozen=True)
class StatedCrs:
    """Each part is None where the record leaves it open. Degrees are no `horizontal` unit."""

    crs: pyproj.CRS | None = None  # without its heights
    horizontal: Unit | None = None
    vertical: Unit | None = None


def from_crs(crs: pyproj.CRS) -> StatedCrs:
    if crs.is_geocentric:
        return StatedCrs(crs)
    upright = [at for at, axis in enumerate(crs.axis_info) if axis.direction in ("up", "down")]
    vertical = units.of_axis(crs, upright[0]) if upright else None
    if len(crs.axis_info) < 2:
        return StatedCrs(vertical=vertical)
    if crs.is_geographic:
        return StatedCrs(crs.to_2d(), None, vertical)
    horizontal = units.of_axis(crs, 0)
    return StatedCrs(crs.to_2d() if crs.is_projected and horizontal else None, horizontal, vertical)


def from_code(code: int) -> StatedCrs:
    try:
        return from_crs(pyproj.CRS.from_epsg(code))
    except CRSError:
        return StatedCrs()


def in_unit(stated: StatedCrs, unit: Unit) -> StatedCrs:
    """The same projection, with its coordinates counted in this unit."""
    if not (stated.crs and stated.crs.is_projected) or stated.horizontal == unit:
        return replace(stated, horizontal=unit)
    description = stated.crs.to_json_dict()
    projected = description.get("source_crs", description)  # a bound CRS wraps it
    projected["name"] += f" ({unit.name})"
    for part in (projected, projected["coordinate_system"]):
        part.pop("id", None)
    for axis in projected["coordinate_system"]["axis"]:
        axis["unit"] = {"type": "LinearUnit", "name": unit.name, "conversion_factor": unit.metres}
    return StatedCrs(pyproj.CRS.from_json_dict(description), unit, stated.vertical)


def from_wkt(record: bytes) -> StatedCrs:
    """Writers misplace brackets and cut the text short, so its parts are also read one by one."""
    text = record.partition(b"\0")[0].decode(errors="replace").strip()
    if code := re.fullmatch(r"(?i)EPSG:(\d+)", text):
        return from_code(int(code[1]))
    if "[" not in text:  # WKT allows round brackets too
        text = text.replace("(", "[").replace(")", "]")
    stated = _parsed(text)
    if not (stated.crs or stated.horizontal):
        horizontal_text = re.split(_VERTICAL, text)[0]
        if projected := _node(_PROJECTED, horizontal_text):
            stated = _parsed(projected)
            stated = replace(stated, horizontal=stated.horizontal or _unit_in(projected))
        else:
            stated = _parsed(_node(_GEOGRAPHIC, horizontal_text))
    return replace(stated, vertical=stated.vertical or _unit_in(_node(_VERTICAL, text)))


def _parsed(text: str) -> StatedCrs:
    # PROJ takes a CRS that was cut off before its unit to be in metres.
    if text.count("[") != text.count("]"):
        return StatedCrs()
    try:
        return from_crs(pyproj.CRS.from_wkt(text))
    except CRSError:
        return StatedCrs()


def _node(opening: str, text: str) -> str:
    """From the first `opening` to its closing bracket, or to the end. Empty if there is none."""
    found = re.search(opening, text)
    if not found:
        return ""
    depth = 0
    for end, letter in enumerate(text[found.start() :], found.start() + 1):
        depth += (letter == "[") - (letter == "]")
        if letter == "]" and depth == 0:
            return text[found.start() : end]
    return text[found.start() :]


def _unit_in(node: str) -> Unit | None:
    """The node's last unit of length that is not its ellipsoid's; or else one in its name."""
    stated = re.findall(_UNIT, node.replace(_node(_ELLIPSOID, node), ""))
    for name, size in reversed(stated):
        if not re.search("(?i)deg|grad|radian", name):
            return units.of_size(float(size), name)
    return units.named_in(node.partition(",")[0])
