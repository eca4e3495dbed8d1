"""The Assess task."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from .. import progress
from ..errors import CallunaError, listing
from ..geo.grid import Box, Grid
from ..geo.label_files import Drawn, place, read_drawn
from ..geo.labels import Labels
from ..geo.maps import ClassMap
from ..legend import Legend
from ..outputs import staging
from ..tasks.declare import Result
from ..tasks.mapping import Assess
from .footprint import FOOTPRINT_TAG, footprint_shapes
from .metrics import HEADLINE, summarise, weakest_classes
from .tally import Tally

_TILE = 2048


def assess(job: Assess) -> Result:
    drawn = read_drawn(job.reference, job.class_field, job.layer, job.labels_crs)
    with ClassMap(job.map) as mapped:
        result = _assess_drawn(drawn, mapped)
    for note in result["notes"]:
        progress.warn(note)
    shown = ", ".join(f"{title} {result[key]:.1%}" for key, title in HEADLINE.items())
    lines = [f"{shown}.", weakest_classes(result), result["basis"]]
    if job.out:
        _write_report(job.out, job, mapped.legend, result)
        result["report"] = str(job.out)
        lines.append(f"Report: {job.out}")
    return {**result, "summary": "\n".join(lines)}


def _write_report(out: Path, job: Assess, legend: Legend, result: Result) -> None:
    from ..reports.page import write_page  # matplotlib is slow to load

    with staging() as stage:
        write_page(
            stage.draft(out),
            "assessment.html",
            title=f"Accuracy of {job.map.name}",
            reference=job.reference.name,
            colours=dict(zip(legend.names, legend.colours, strict=True)),
            result=result,
        )


def _assess_drawn(drawn: Drawn, mapped: ClassMap) -> Result:
    cell = mapped.cell_pixels
    pixels = mapped.grid.scaled(1 / cell, 1 / cell)
    labels, legend = place(drawn, pixels, mapped.path)
    names, to_map, notes = match_classes(legend.names, mapped, drawn.path)
    labels = replace(labels, classes=to_map[labels.classes])
    if not labels.independent.all():
        notes.append("Labels that a model suggested cannot judge a map, and are left out.")
        labels = labels[labels.independent]
    tally = Tally.empty(labels.classes, labels.origins, len(names))
    boxes = labels.boxes(_TILE // cell * cell)
    for box in progress.track(boxes, "Comparing", len(boxes)):
        cells: Box = box.in_cells(cell)
        tally.add_cells(labels, cells, mapped.read(cells), cell)
    figures = summarise(tally, names)
    if figures is None:
        raise CallunaError(
            f"No label of {drawn.path} lies on mapped ground in {mapped.path}. Check that both "
            "show the same site."
        )
    if tally.unmapped:
        notes.append(f"{tally.unmapped:,} reference pixels are not mapped, and are left out.")
    seen = share_seen_in_training(labels, mapped, pixels)
    return {
        **figures,
        "unit": "pixels",
        "area_adjusted": False,
        "seen_in_training": seen,
        "basis": "These are plain figures for the reference pixels. The reference is not a "
        "probability sample, so they are no estimate for the whole map.",
        "notes": notes + seen_note(seen),
    }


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
    return names, np.array(indexes), [note] if extra else []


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


def seen_note(share: float | None) -> list[str]:
    if not share or share < 0.005:
        return []
    return [
        f"{share:.0%} of the reference is ground that the model was trained on, so these figures "
        "overstate its accuracy. Use reference data from elsewhere."
    ]
