"""Units of length, as EPSG codes, CRSs and free text name them."""

import math
import re
from typing import NamedTuple

import pyproj
from pyproj.database import get_units_map

# The two feet differ by two parts in a million. Only the second tolerance tells them apart.
_AGREEING_TOLERANCE, _IDENTICAL_TOLERANCE = 1e-4, 5e-7
_SHORTEST_METRES, _LONGEST_METRES = 1e-4, 1e4  # wide bounds on any unit of survey


class Unit(NamedTuple):
    name: str
    metres: float

    def agrees_with(self, other: Unit | None) -> bool:
        """The foot and the US survey foot count as one."""
        return other is None or math.isclose(self.metres, other.metres, rel_tol=_AGREEING_TOLERANCE)


METRE = Unit("metre", 1.0)
FOOT = Unit("foot", 0.3048)
US_FOOT = Unit("US survey foot", 1200 / 3937)


def of_code(code: int) -> Unit | None:
    units = get_units_map(auth_name="EPSG", category="linear").values()
    return next((of_size(u.conv_factor, u.name) for u in units if u.code == str(code)), None)


def of_size(metres: float, name: str = "") -> Unit | None:
    """None for a size that no unit of survey has."""
    for unit in (METRE, FOOT, US_FOOT):
        if math.isclose(unit.metres, metres, rel_tol=_IDENTICAL_TOLERANCE):
            return unit
    return (
        Unit(name or f"{metres:g} m", metres)
        if _SHORTEST_METRES < metres < _LONGEST_METRES
        else None
    )


def of_axis(crs: pyproj.CRS, index: int) -> Unit | None:
    axis = crs.axis_info[index]
    return of_size(axis.unit_conversion_factor, axis.unit_name)


def named_in(text: str) -> Unit | None:
    """The unit in a name such as 'NAVD88 height (ftUS)', if it names just one."""
    words = set(re.findall("[a-z]+", text.lower()))
    in_metres = bool(words & {"metre", "metres", "meter", "meters"})
    in_feet = bool(words & {"ftus", "foot", "feet", "ft"})
    if in_metres == in_feet:
        return None
    if in_metres:
        return METRE
    return US_FOOT if words & {"ftus", "us", "survey"} else FOOT
