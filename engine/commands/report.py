"""The Report task."""

from collections.abc import Callable
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np

from ..annotation.layer import read_names
from ..geo.areas import require_metres
from ..geo.imagery.grouping import one_image
from ..geo.legend import Legend
from ..geo.maps.class_rasters import small_block_cache
from ..geo.maps.files import ClassMap
from ..geo.patch import UNKNOWN
from ..io.outputs import staging
from ..monitoring.assessment import assess
from ..monitoring.companions import find_companion
from ..monitoring.cover import MEANING, measure_cover
from ..monitoring.units import Units, read_units
from ..monitoring.zones import open_map
from ..reports.cover_chart import cover_chart
from ..reports.page import without_folders, write_page
from ..reports.site import wording
from ..reports.site.sections import change_section, work_section
from ..reports.site.sheets import Backdrop
from ..reports.site.view import classes_on, photo_on, view_of
from ..runtime import progress
from ..tasks.declare import Result
from ..tasks.finishing import Report
from ..tasks.monitoring import Assess

_HECTARE = 10_000
_MOST_IN_SQUARE_METRES = 10 * _HECTARE
_MOST_UNITS_CHARTED = 25  # a longer chart would not fit a page
_SECTIONS = ("cover", "accuracy", "change", "work")


def run(job: Report) -> Result:
    with (
        small_block_cache(),
        progress.recording() as heard,
        open_map(job.map, job.unclassified) as mapped,
    ):
        require_metres(mapped.grid, job.map)
        mapped.require_mapped_cells()
        legend, values = _gather(job, mapped)
    notes = without_folders(list(dict.fromkeys(heard.warnings)), job)
    with staging() as stage:
        write_page(stage.draft(job.out), "site.html", legend, notes=notes, **values)
    return {
        "report": str(job.out),
        "sections": [name for name in _SECTIONS if values[name]],
        "summary": f"Report: {job.out}\nFor a PDF, print it from a browser on A4.",
    }


def _gather(job: Report, mapped: ClassMap) -> tuple[Legend, dict[str, Any]]:
    """The legend of every class that the page names, and the template's values."""
    grid, view = mapped.grid, view_of(mapped.grid)
    card = wording.card_of(mapped, job.model_file)
    names = read_names(job.legend) if job.legend else []
    legend = mapped.legend.styled_as(names)
    units = read_units(job.units, grid, job.map, job.name_field, job.radius) if job.units else None
    unfamiliar = job.unfamiliar or find_companion(mapped, "unfamiliarity")
    accuracy = cover = None
    if job.reference:
        with progress.span(0, 0.2):
            checking = Assess(
                job.map, job.reference, job.class_field, unclassified=job.unclassified
            )
            accuracy = assess(checking)[0]
    with progress.span(0.2, 0.4):
        whole = measure_cover(mapped, Units.whole(grid), unfamiliar)
    if units:
        with progress.span(0.4, 0.6):
            cover = measure_cover(mapped, units, unfamiliar)
        units = replace(units, shapes=view.to_pixels(grid.to_world(units.shapes), None))
    with progress.span(0.6, 0.9):
        image = one_image(job.image)
        photo = None if image is None else photo_on(view, image)
    classes = classes_on(view, mapped)
    backdrop, change = Backdrop(view, photo, classes != UNKNOWN, units), None
    if job.change:
        with progress.span(0.9, 1):
            change = change_section(job.change, job.change_points, backdrop, legend)
    total = float(whole.classes.sum())
    is_charted = cover is not None and len(cover.names) <= _MOST_UNITS_CHARTED
    values = {
        "title": job.heading or "Site report",
        "author": job.author,
        "today": date.today().isoformat(),
        "facts": wording.facts_of(mapped),
        "area": _area_format(total),
        "area_unit": "ha" if total > _MOST_IN_SQUARE_METRES else "m²",
        "total": total,
        "mapped_areas": whole.classes[0],
        "areas": _areas(legend, whole.classes[0], accuracy),
        "unfamiliar": None if whole.unfamiliar is None else whole.unfamiliar[0] / total,
        "map_figure": backdrop.class_map(classes, legend),
        "image_figure": backdrop.image(),
        "mapped_names": legend.names,
        "cover": cover,
        "cover_figure": cover_chart(cover, legend) if cover and is_charted else None,
        "meaning": MEANING,
        "accuracy": accuracy,
        "change": change,
        "work": job.patches and work_section(job.patches, mapped, classes, backdrop, legend),
        "methods": wording.methods_of(mapped, card),
        "history": mapped.history,
    }
    others = change.legend.entries if change else []
    entries = [*legend.entries, *(one for one in others if one.name not in legend.names)]
    return Legend.of(entries).named_as(names), values


def _areas(legend: Legend, mapped: np.ndarray, accuracy: Result | None) -> list[Result]:
    """The largest first. The check points may have found classes that the map lacks."""
    pairs = zip(legend.names, mapped.tolist(), strict=True)
    rows = (accuracy or {}).get("areas") or [{"name": n, "mapped_m2": area} for n, area in pairs]
    return sorted(rows, key=lambda row: -row.get("estimated_m2", row["mapped_m2"]))


def _area_format(total: float) -> Callable[[float], str]:
    """One unit for the whole page, with decimals enough for a thousandth of the site."""
    unit = _HECTARE if total > _MOST_IN_SQUARE_METRES else 1
    decimals = sum(total / unit < limit for limit in (1000, 100, 10))
    return lambda square_metres: f"{square_metres / unit:z,.{decimals}f}"
