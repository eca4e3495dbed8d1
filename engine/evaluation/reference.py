"""How reference data relates to a map: by class, and to the ground that its model learnt from."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import shapely

from ..errors import CallunaError, listing
from ..geo.grid import Grid
from ..geo.labels import Labels
from ..geo.maps import ClassMap
from ..tables import fold
from .footprint import FOOTPRINT_TAG, footprint_shapes


def match_classes(
    reference: tuple[str, ...], mapped: ClassMap, path: Path
) -> tuple[list[str], np.ndarray, list[str]]:
    """All class names, the map's first; where each reference class is among them; any note."""
    found = [mapped.legend.index_of(name) for name in reference]
    extra = [name for name, index in zip(reference, found, strict=True) if index is None]
    if len(extra) == len(reference):
        raise CallunaError(
            f"No class of {path} ({listing(reference, 4)}) is in the legend of {mapped.path} "
            f"({listing(mapped.legend.names, 4)}). Check the class field."
        )
    names = [*mapped.legend.names, *extra]
    indexes = [names.index(n) if i is None else i for n, i in zip(reference, found, strict=True)]
    note = f"The map has no class {listing(extra)}, so that reference ground counts as wrong."
    notes = [note] if extra else []
    by_code = [
        f"{name} as {names[i]}"
        for name, i in zip(reference, indexes, strict=True)
        if fold(name) != fold(names[i])
    ]
    if by_code:
        notes.append(
            f"Reference codes were read by the map's legend: {', '.join(by_code)}. Check that "
            "they agree."
        )
    return names, np.array(indexes), notes


def share_seen_in_training(labels: Labels, mapped: ClassMap, pixels: Grid) -> float | None:
    """None if the map does not say what its model learnt from."""
    stored = mapped.dataset.tags().get(FOOTPRINT_TAG)
    if not stored:
        return None
    learnt = footprint_shapes(json.loads(stored), pixels)
    which, near = shapely.STRtree(learnt).query(labels.shapes, "intersects")
    overlaps = shapely.area(shapely.intersection(labels.shapes[which], learnt[near]))
    areas = shapely.area(labels.shapes)
    return float(np.minimum(np.bincount(which, overlaps, len(labels)), areas).sum() / areas.sum())
