"""Each unit's area of each class, of unobserved ground and of unfamiliar ground."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import CallunaError
from ..geo.areas import square_metres
from ..geo.maps.files import ClassMap
from .companions import Companion
from .units import Units
from .zones import class_areas_in

MEANING = "Area by the dominant class seen from above; this is not pin-point cover."
# Cell fractions are single precision. A smaller share of a unit is rounding, not unobserved ground.
_ROUNDING_SHARE = 1e-6


@dataclass(frozen=True)
class UnitCover:
    """In square metres. The unfamiliar ground is part of the classes'."""

    names: list[str]
    totals: np.ndarray
    classes: np.ndarray  # [units, classes]
    unobserved: np.ndarray
    unfamiliar: np.ndarray | None


def measure_cover(mapped: ClassMap, units: Units, unfamiliar: Path | None) -> UnitCover:
    scores = Companion(unfamiliar, mapped, "unfamiliarity") if unfamiliar else None
    is_unfamiliar = (lambda box: scores.read(box) > 1) if scores else None
    split = class_areas_in(units.shapes, mapped, is_unfamiliar)
    areas, totals = split.sum(axis=1), square_metres(units.shapes, mapped.grid)
    if not areas.any():
        raise CallunaError(
            f"No unit lies on mapped ground in {mapped.path}. Check the CRS of both."
        )
    unobserved = totals - areas.sum(axis=1)
    unobserved[unobserved < _ROUNDING_SHARE * totals] = 0
    strange = split[:, 1].sum(axis=1) if scores else None
    return UnitCover(units.names, totals, areas, unobserved, strange)
