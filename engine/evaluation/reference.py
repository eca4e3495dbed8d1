"""How reference data relates to a map: by class, and to the ground that its model learnt from."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely

from ..errors import CallunaError, listing
from ..geo.grid import Grid
from ..geo.labels.footprint import ELSEWHERE_TAG, FOOTPRINT_TAG, footprint_shapes
from ..geo.labels.shapes import Labels
from ..geo.maps.files import ClassMap
from ..tasks.names import fold

# By judgement, a smaller share of training ground in the reference is not worth a warning.
NOTABLE_SEEN_SHARE = 0.005


def match_classes(
    reference: Sequence[str], mapped: ClassMap, path: Path, codes: Sequence[int] = ()
) -> tuple[list[str], np.ndarray, list[str]]:
    """All class names, the map's first; where each reference class is among them; any note.

    `codes` are those of a raster's classes.
    """
    found = [mapped.index_of(name) for name in reference]
    for at, code in enumerate(codes):
        if found[at] is None and code in mapped.names:
            both_named = _is_name(reference[at], code) and _is_name(mapped.names[code], code)
            found[at] = None if both_named else mapped.index_of(mapped.names[code])
    unmatched = [name for name, index in zip(reference, found, strict=True) if index is None]
    if len(unmatched) == len(reference):
        remedy = "Give the classes the same names in both" if codes else "Check the class field"
        raise CallunaError(
            f"No class of {path} ({listing(reference, 4)}) is in the legend of {mapped.path} "
            f"({listing(mapped.legend.names, 4)}). {remedy}."
        )
    extra = list(dict.fromkeys(unmatched))
    names = [*mapped.legend.names, *extra]
    indexes = [names.index(n) if i is None else i for n, i in zip(reference, found, strict=True)]
    note = f"The map has no class {listing(extra)}, so that reference ground counts as wrong."
    notes = [note] if extra else []
    by_code = [
        f"{name} as {names[i]}"
        for name, i in zip(reference, indexes, strict=True)
        if fold(name) != fold(names[i]) and (codes or name.isdigit())
    ]
    if by_code:
        notes.append(
            f"Reference codes were read by the map's legend: {', '.join(by_code)}. Check that "
            "they agree."
        )
    return names, np.array(indexes), notes


def _is_name(name: str, code: int) -> bool:
    """'3' and 'Class 3' say no more than the code 3 does."""
    return not re.fullmatch(rf"(class[ _]?)?{code}", fold(name))


def training_ground(mapped: ClassMap, pixels: Grid) -> np.ndarray | None:
    """Shapes on `pixels`. None if the map does not say what its model learnt from."""
    if ELSEWHERE_TAG in mapped.dataset.tags():
        return np.empty(0, object)
    stored = mapped.dataset.tags().get(FOOTPRINT_TAG)
    return footprint_shapes(json.loads(stored), pixels) if stored else None


def share_seen_in_training(labels: Labels, mapped: ClassMap, pixels: Grid) -> float | None:
    learnt = training_ground(mapped, pixels)
    if learnt is None:
        return None
    which, near = shapely.STRtree(learnt).query(labels.shapes, "intersects")
    overlaps = shapely.area(shapely.intersection(labels.shapes[which], learnt[near]))
    areas = shapely.area(labels.shapes)
    return float(np.minimum(np.bincount(which, overlaps, len(labels)), areas).sum() / areas.sum())
