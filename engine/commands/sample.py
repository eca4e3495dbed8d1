"""The Sample task."""

from functools import partial

import numpy as np
import shapely

from ..errors import CallunaError
from ..evaluation.estimators import allocate
from ..geo.areas import require_metres, row_areas
from ..geo.grid import Box
from ..geo.heath import Entry
from ..geo.maps.files import CHANGE_TAG, ClassMap
from ..geo.vectors.features import Features, require_replaceable, write_gpx, write_layer
from ..geo.vectors.styles import Style
from ..io.outputs import staging
from ..monitoring.zones import class_areas_by_tile, open_map
from ..runtime import progress
from ..tasks.declare import Result
from ..tasks.monitoring import Sample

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
_WITHIN_CELL = (0.001, 0.999)  # off the cell's edges, so that rounding cannot move a point out


def run(job: Sample) -> Result:
    guard = partial(require_replaceable, job.out, "check_points", _holds_field_work)
    guard()
    rng = np.random.default_rng(job.seed)
    with open_map(job.map, job.unclassified) as mapped:
        require_metres(mapped.grid, job.map)
        is_change = CHANGE_TAG in mapped.dataset.tags()
        position_error, radius = _plot(job, is_change=is_change)
        with progress.span(0, 0.5):
            boxes, by_tile = class_areas_by_tile(mapped)
        areas = by_tile.sum(axis=0)
        if not areas.any():
            raise CallunaError(f"{job.map} has no mapped cell. Classify an image with data.")
        counts = allocate(areas, job.precision, job.expected_accuracy, job.per_class)
        shares = np.divide(by_tile, areas, out=np.zeros_like(by_tile), where=areas > 0)
        quotas = np.column_stack(
            [rng.multinomial(n, share) for n, share in zip(counts, shares.T, strict=True)]
        )
        with progress.span(0.5, 1):
            tiles = progress.track(zip(boxes, quotas, strict=True), "Drawing points", len(boxes))
            drawn = np.concatenate(
                [_draw(mapped, box, quota, rng) for box, quota in tiles if quota.any()]
            )
    # So that neither a point's number nor a part of the list tells its class.
    drawn = rng.permutation(drawn)
    grid, legend, strata, total = mapped.grid, mapped.legend, drawn[:, 2].astype(int), len(drawn)
    points = grid.to_world(shapely.points(drawn[:, :2]))
    design = [np.array(legend.names, object)[strata], areas[strata], counts[strata]]
    design += [np.full(total, value) for value in (areas.sum(), radius, position_error, job.seed)]
    fields = {
        "point": np.arange(1, total + 1),
        **{name: np.full(total, None, object) for name in _RECORDED},
        **dict(zip(_DESIGN_FIELDS, design, strict=True)),
    }
    choices = legend.entries + [Entry("other", colour="#888888")] * (
        legend.index_of("other") is None
    )
    task = f"record the class that dominates within {radius:g} m"
    if is_change:
        choices = [legend.entries[0]._replace(colour=_SAME_COLOUR), legend.entries[1]]
        task = "compare the two flights, and record whether its class is the same or has changed"
    style = Style("marker", "class", choices)
    style.drop_down("class", choices)
    # The observer must not see what the map says.
    style.hide("fid", *(field for field in _DESIGN_FIELDS if field != "radius_m"))
    with staging() as stage:
        draft = stage.draft(job.out, guard)
        write_layer(draft, "check_points", points, fields, grid.crs, "Point")
        style.save(draft, "check_points")
        write_gpx(stage.draft(job.gpx), points, grid.crs, [f"Plot radius {radius:g} m"] * total)
    return {
        "layer": str(job.out),
        "gpx": str(job.gpx),
        "points": total,
        "radius_m": radius,
        "strata": [
            {"name": n, "area_m2": a, "points": c}
            for n, a, c in zip(legend.names, areas.tolist(), counts.tolist(), strict=True)
        ],
        "notes": mapped.notes,
        "summary": f"{total:,} check points. At each, {task}.\nLayer: {job.out}\nGPX:   {job.gpx}",
    }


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
    return any(earlier.find(name) is None or any(earlier.names(name)) for name in _RECORDED)


def _draw(mapped: ClassMap, box: Box, quota: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows of (column, row, class): places that are uniform over each class's ground in a tile."""
    classes, weights, found = mapped.read(box), row_areas(box, mapped.grid), []
    for k in np.flatnonzero(quota):
        rows, columns = np.nonzero(classes == k)
        picks = rng.choice(len(rows), quota[k], p=weights[rows] / weights[rows].sum())
        corners = np.column_stack([columns[picks] + box.left, rows[picks] + box.top])
        places = corners + rng.uniform(*_WITHIN_CELL, (len(picks), 2))
        found.append(np.column_stack([places, np.full(len(picks), k)]))
    return np.concatenate(found)
