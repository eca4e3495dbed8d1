"""Whether check points may speak for a map other than the one that they were drawn on."""

import numpy as np
from scipy.special import pdtrc

from ..errors import CallunaError
from ..geo.maps.files import EDITED_TAG, ClassMap
from .returned_points import Returned

# These are set by judgement.
_SAME_AREAS = 1e-3  # of the site
_LEAST_CHANCE = 0.01


def check_origin(
    returned: Returned, under: np.ndarray, mapped_areas: np.ndarray, mapped: ClassMap
) -> list[str]:
    """`under` is the map's class at each point, or -1. Gives any note.

    A map that was repainted where the points showed errors would pass for flawless.
    """
    strata = np.array(
        [-2 if (k := mapped.index_of(n)) is None else k for n in returned.stratum_names]
    )
    drawn_on = np.bincount(
        strata[strata >= 0], returned.stratum_areas[strata >= 0], len(mapped_areas)
    )
    edited = float(mapped.dataset.tags().get(EDITED_TAG, 0))
    moved = np.abs(drawn_on - mapped_areas).sum() / 2
    if moved > edited + _SAME_AREAS * mapped_areas.sum():
        return [
            "The check points were drawn on another map. They hold for this one only if they "
            "were recorded at the time of its image."
        ]
    reclassified = np.count_nonzero((under >= 0) & (under != strata[returned.strata]))
    most_expected = edited * (np.bincount(returned.strata) / returned.stratum_areas).max()
    if edited and reclassified > 1 and pdtrc(reclassified - 1, most_expected) < _LEAST_CHANCE:
        raise CallunaError(
            f"{mapped.path} was edited under {reclassified} of the check points, far more than "
            "by chance, so they would flatter it. Assess the map from before, or draw new points."
        )
    return []
