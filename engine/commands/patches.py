"""The Patches task."""

from functools import partial
from pathlib import Path

import numpy as np
import shapely

from ..geo.areas import require_metres
from ..geo.heath import Entry
from ..geo.legend import Legend
from ..geo.maps.files import ClassMap
from ..geo.vectors.features import Features, require_replaceable, write_layer
from ..geo.vectors.gpx import write_gpx
from ..geo.vectors.styles import Style
from ..io.outputs import staging
from ..monitoring import route
from ..monitoring.companions import Companion, find_companion
from ..monitoring.evidence import Evidence, surest
from ..monitoring.patches import find_patches, place_fields
from ..monitoring.units import read_units
from ..monitoring.zones import open_map
from ..tasks.declare import Result
from ..tasks.limits import MAX_FEATURES
from ..tasks.monitoring import Patches

_ANSWERS = [Entry("yes", common="Yes, found"), Entry("no", common="No, not found")]


def run(job: Patches) -> Result:
    guard = partial(require_replaceable, job.out, "patches", _holds_field_work)
    guard()
    with open_map(job.map, job.unclassified) as mapped:
        grid, legend, pixel = mapped.grid, mapped.legend, require_metres(mapped.grid, job.map)
        wanted = mapped.classes_in(job.classes)
        mapped.require_mapped_cells()  # "no patches" would read as good news
        reading = (job.map, job.name_field, job.radius)
        units = read_units(job.units, grid, *reading) if job.units else None
        evidence = Evidence(
            mapped,
            wanted,
            confidence=_companion(job.confidence, mapped, "confidence"),
            unfamiliar=_companion(job.unfamiliar, mapped, "unfamiliarity"),
        )
        too_many = (
            f"{job.map} has over {MAX_FEATURES:,} such patches. Choose fewer classes, or set a "
            "smallest area."
        )
        found = find_patches(mapped.read, grid, wanted, job.min_area, evidence.measure, too_many)
    best, is_ranked = surest(found), evidence.confidence is not None
    ranks = -best.evidence if is_ranked else -found.areas
    order = np.argsort(ranks, kind="stable")[: job.most]
    shapes, classes, areas = found.shapes[order], found.classes[order], found.areas[order]
    waypoints, count = shapely.points(best.cells[order] + 0.5), len(order)
    places = (best.cells[order] + 0.5) * pixel
    stops, leaders = _stops(places, job.stop_radius)
    names, spots = np.array([*legend.names, None], object), grid.to_world(waypoints)
    confidence = best.confidence[order] / shapely.area(shapes)
    fields = {
        "patch": np.arange(1, count + 1),
        "class": names[classes],
        "area_m2": areas.round(4),
        "confidence": confidence.round(3) if is_ranked else np.full(count, np.nan),
        **place_fields(spots, grid.crs),
        "done": np.zeros(count, bool),
        **{name: np.full(count, None, object) for name in ("found", "instead", "notes")},
        "stop": stops,
        "unit": units.names_at(waypoints) if units else np.full(count, None, object),
        "title": np.array(legend.titles, object)[classes],
        "around": names[best.around[order]],
    }
    columns = (fields[name] for name in ("stop", "unit", "title", "area_m2"))
    notes = [
        f"Stop {stop}, {f'{unit}, ' if unit else ''}{title}, {area:.2f} m2"
        for stop, unit, title, area in zip(*columns, strict=True)
    ]
    with staging() as stage:
        draft = stage.draft(job.out, guard)
        write_layer(draft, "patches", grid.to_world(shapes), fields, grid.crs, "Polygon")
        _style(legend, wanted, list(fields)).save(draft, "patches")
        write_gpx(stage.draft(job.gpx), spots, grid.crs, notes, stops=leaders)
    result = {
        "layer": str(job.out),
        "gpx": str(job.gpx),
        "patches": count,
        "left_out": len(found.shapes) - count,
        "area_m2": float(areas.sum()),
        "ranked": is_ranked,
        "stops": len(leaders),
        "walk_m": route.length_of(places[leaders]),
        "notes": mapped.notes,
    }
    return {**result, "summary": _summary(job, result)}


def _companion(given: Path | None, mapped: ClassMap, role: str) -> Companion | None:
    path = given or find_companion(mapped, role)
    return None if path is None else Companion(path, mapped, role)


def _stops(places: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """Each place's stop, numbered in walking order, and the best place of each stop in turn."""
    leaders, stop_of_place = np.unique(route.group(places, reach), return_inverse=True)
    order = route.walking_order(places[leaders])
    return np.argsort(order)[stop_of_place] + 1, leaders[order]


def _style(legend: Legend, wanted: list[int], fields: list[str]) -> Style:
    style = Style("fill", "class", [legend.entries[k] for k in wanted], outline="solid")
    style.drop_down("found", _ANSWERS)
    style.drop_down("instead", legend.entries)
    style.alias("instead", "If not found, what is there")
    style.hide("fid", "around")
    style.label("patch")
    style.lock("patch", "stop", "longitude", "latitude")
    style.lay_out_table(fields)
    return style


def _summary(job: Patches, result: Result) -> str:
    first = "likeliest" if result["ranked"] else "largest"
    lines = [
        f"{result['patches']:,} patches, {result['area_m2']:,.1f} square metres in all, the "
        f"{first} first. {result['stops']:,} stops, on a walk of {result['walk_m']:,.0f} m."
    ]
    if result["left_out"]:
        lines[0] += f" {result['left_out']:,} further patches are left out."
    if not result["ranked"]:
        lines.append("Give the map's confidence to rank them by how likely they are real.")
    return "\n".join([*lines, f"Layer: {job.out}", f"GPX:   {job.gpx}"])


def _holds_field_work(earlier: Features) -> bool:
    done = earlier.find("done")
    answers = (name for name in ("found", "instead", "notes") if name in earlier.fields)
    return done is None or (done == 1).any() or any(any(earlier.names(n)) for n in answers)
