"""The Sample task."""

from functools import partial

import numpy as np
import shapely

from ..errors import CallunaError
from ..geo.areas import require_metres
from ..geo.heath import Entry, titles_of
from ..geo.legend import Legend
from ..geo.maps.files import CHANGE_TAG
from ..geo.vectors.features import Features, require_replaceable, write_layer
from ..geo.vectors.gpx import write_gpx
from ..geo.vectors.styles import Style
from ..io.outputs import staging
from ..monitoring import design
from ..monitoring.returned_points import OTHER
from ..monitoring.zones import class_areas_by_tile, open_map
from ..runtime import progress
from ..tasks.declare import Result
from ..tasks.monitoring import Sample
from ..tasks.names import COVER_PREFIX

# Every point carries the design, so that it survives QField, exports and merges.
_DESIGN_FIELDS = (
    "stratum",
    "stratum_m2",
    "stratum_points",
    "sampled_m2",
    "radius_m",
    "position_error_m",
    "seed",
)
_GPS_METRES = 3.0  # the usual error of a phone's
_SAME_COLOUR = "#2c7bb6"  # the map's own is too like the white of an unanswered point
_RECORDED = ("class", "observer", "notes")
_FLOOR_FOR_PRECISION = 50  # as Olofsson et al. (2014) advise


def run(job: Sample) -> Result:
    guard = partial(require_replaceable, job.out, "check_points", _holds_field_work)
    guard()
    with open_map(job.map, job.unclassified) as mapped:
        require_metres(mapped.grid, job.map)
        mapped.require_mapped_cells()
        is_change = CHANGE_TAG in mapped.dataset.tags()
        position_error, radius = _plot(job, is_change=is_change)
        with progress.span(0, 0.5):
            boxes, by_tile = class_areas_by_tile(mapped)
        areas = by_tile.sum(axis=0)
        counts = _allocate(job, areas, radius)
        # A sample of another size must not repeat these places, as the two may be joined.
        rng = np.random.default_rng([job.seed, *counts])
        with progress.span(0.5, 1):
            places, strata = design.draw_points(mapped, boxes, by_tile, counts, rng)
    grid, legend, total = mapped.grid, mapped.legend, len(places)
    choices = _choices(legend, is_change=is_change)
    covers = {
        COVER_PREFIX + entry.name: f"{title}, %"
        for entry, title in zip(choices, titles_of(choices), strict=True)
        if radius and not is_change
    }
    drawn_as = [np.array(legend.names, object)[strata], areas[strata], counts[strata]]
    drawn_as += [np.full(total, one) for one in (areas.sum(), radius, position_error, job.seed)]
    fields = {
        "point": np.arange(1, total + 1),
        **{name: np.full(total, None, object) for name in _RECORDED},
        **{name: np.full(total, np.nan) for name in covers},
        **dict(zip(_DESIGN_FIELDS, drawn_as, strict=True)),
    }
    points = grid.to_world(shapely.points(places))
    with staging() as stage:
        draft = stage.draft(job.out, guard)
        write_layer(draft, "check_points", points, fields, grid.crs, "Point")
        _style(choices, covers, list(fields)).save(draft, "check_points")
        write_gpx(stage.draft(job.gpx), points, grid.crs, [f"Plot radius {radius:g} m"] * total)
    precision, margins = design.expected_margins(areas, counts, job.expected_accuracy)
    columns = (legend.names, areas.tolist(), counts.tolist(), margins.tolist())
    result = {
        "layer": str(job.out),
        "gpx": str(job.gpx),
        "points": total,
        "radius_m": radius,
        "precision": precision,
        "strata": [
            {"name": name, "area_m2": area, "points": count, "margin_m2": margin}
            for name, area, count, margin in zip(*columns, strict=True)
        ],
        "notes": mapped.notes,
    }
    return {**result, "summary": _summary(job, result, legend, is_change=is_change)}


def _allocate(job: Sample, areas: np.ndarray, radius: float) -> np.ndarray:
    if job.precision:
        floor = job.per_class or _FLOOR_FOR_PRECISION
        return design.for_precision(areas, job.precision, job.expected_accuracy, floor)
    budget = job.plots or design.usual_budget(areas, radius, job.per_class)
    return design.share_budget(areas, budget, job.per_class)


def _choices(legend: Legend, *, is_change: bool) -> list[Entry]:
    if is_change:
        return [legend.entries[0]._replace(colour=_SAME_COLOUR), legend.entries[1]]
    return legend.entries + [Entry(OTHER, colour="#888888")] * (legend.index_of(OTHER) is None)


def _style(choices: list[Entry], covers: dict[str, str], fields: list[str]) -> Style:
    style = Style("marker", "class", choices)
    style.drop_down("class", choices)
    for field, title in covers.items():
        style.percentage(field)
        style.alias(field, title)
    if covers:
        style.alias("class", "Dominant class, if no cover is given")
    # The observer must not see what the map says.
    style.hide("fid", *(field for field in _DESIGN_FIELDS if field != "radius_m"))
    style.label("point")
    style.lock("point", "radius_m")
    style.lay_out_table(fields)
    return style


def _summary(job: Sample, result: Result, legend: Legend, *, is_change: bool) -> str:
    task = "record the class at the point"
    if is_change:
        task = "compare the two flights, and record whether its class is the same or has changed"
    elif radius := result["radius_m"]:
        task = f"record the percent cover of each class within {radius:g} m, as seen from above"
    lines = [
        f"{result['points']:,} check points. At each, {task}.",
        f"If the map is {job.expected_accuracy:.0%} right, they give its accuracy to about "
        f"±{100 * result['precision']:.0f} points. Four times as many would halve that.",
    ]
    lines += [
        f"  {title}: {one['points']:,} points, for its {one['area_m2']:,.0f} m² to about "
        f"±{one['margin_m2']:,.0f}"
        for title, one in zip(legend.titles, result["strata"], strict=True)
        if one["points"]
    ]
    return "\n".join([*lines, f"Layer: {job.out}", f"GPX:   {job.gpx}"])


def _plot(job: Sample, *, is_change: bool) -> tuple[float, float]:
    """The position error and the radius, in metres."""
    usual = 0.0 if is_change else _GPS_METRES
    error = usual if job.position_error is None else job.position_error
    if job.radius is not None and job.radius < error:
        raise CallunaError(
            f"A plot radius of {job.radius:g} m is less than the position error of {error:g} m, "
            "so you could be judging other ground than the map. Widen the plot, or state the "
            "error of a better GPS."
        )
    return error, error if job.radius is None else job.radius


def _holds_field_work(earlier: Features) -> bool:
    recorded = [*_RECORDED, *(name for name in earlier.fields if name.startswith(COVER_PREFIX))]
    return any(earlier.find(name) is None or any(earlier.names(name)) for name in recorded)
