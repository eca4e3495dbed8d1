"""The Patches task."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import shapely

from ..errors import CallunaError, listing
from ..geo.areas import require_metres, square_metres
from ..geo.maps.files import ClassMap
from ..geo.patch import UNKNOWN
from ..geo.vectors.features import Features, require_replaceable, write_gpx, write_layer
from ..geo.vectors.styles import Style
from ..io.outputs import staging
from ..io.tables import split_names
from ..monitoring.patches import Pieces, joined, place_fields, trace
from ..monitoring.zones import TILE, Companion, open_map
from ..runtime import progress
from ..tasks.declare import Result
from ..tasks.limits import MAX_FEATURES
from ..tasks.monitoring import Patches

# Tracing drops patches below this share of the smallest area, and the exact test comes later. The
# slack, set by judgement, allows for cells whose area varies over the map.
_TRACED_AREA_SHARE = 0.8


def run(job: Patches) -> Result:
    guard = partial(require_replaceable, job.out, "patches", _holds_field_work)
    guard()
    with open_map(job.map, job.unclassified) as mapped:
        pixel = require_metres(mapped.grid, job.map)
        wanted = _wanted(job.classes, mapped)
        confidence = Companion(job.confidence, mapped, "confidence") if job.confidence else None
        boxes, found, is_blank = list(mapped.grid.box.tiles(TILE)), [], True
        fewest_cells = _TRACED_AREA_SHARE * job.min_area / (pixel[0] * pixel[1])
        for box in progress.track(boxes, "Tracing patches", len(boxes)):
            cells = mapped.read(box)
            is_blank &= bool((cells == UNKNOWN).all())
            found.append(trace(cells, box, wanted, confidence, fewest_cells))
            if sum(len(pieces.shapes) for pieces in found) > MAX_FEATURES:
                raise CallunaError(
                    f"{job.map} has over {MAX_FEATURES:,} such patches. Choose fewer classes, or "
                    "set a smallest area."
                )
    if is_blank:  # "no patches" would read as good news
        raise CallunaError(f"{job.map} has no mapped cell. Classify an image with data.")
    shapes, classes, sums, _ = joined(Pieces(*map(np.concatenate, zip(*found, strict=True))))
    grid, areas = mapped.grid, square_metres(shapes, mapped.grid)
    largest_first = np.argsort(-areas, kind="stable")
    order = largest_first[: np.count_nonzero(areas >= job.min_area)]
    shapes, areas, names = (
        shapes[order],
        areas[order],
        np.array(mapped.legend.names, object)[classes[order]],
    )
    spots = grid.to_world(shapely.point_on_surface(shapes))
    fields = {
        "patch": np.arange(1, len(order) + 1),
        "class": names,
        "area_m2": areas.round(4),
        "confidence": (sums[order] / shapely.area(shapes)).round(3)
        if confidence
        else np.full(len(order), np.nan),
        **place_fields(spots, grid.crs),
        "done": np.zeros(len(order), bool),
    }
    notes = [f"{name}, {area:.2f} m2" for name, area in zip(names, areas, strict=True)]
    with staging() as stage:
        draft = stage.draft(job.out, guard)
        write_layer(draft, "patches", grid.to_world(shapes), fields, grid.crs, "Polygon")
        Style("fill", "class", [mapped.legend.entries[k] for k in wanted]).save(draft, "patches")
        write_gpx(stage.draft(job.gpx), spots, grid.crs, notes)
    return {
        "layer": str(job.out),
        "gpx": str(job.gpx),
        "patches": len(order),
        "area_m2": float(areas.sum()),
        "notes": mapped.notes,
        "summary": (
            f"{len(order):,} patches, {areas.sum():,.1f} square metres in all.\nLayer: "
            f"{job.out}\nGPX:   {job.gpx}"
        ),
    }


def _holds_field_work(earlier: Features) -> bool:
    done = earlier.find("done")
    return done is None or bool((done == 1).any())


def _wanted(choices: Sequence[str], mapped: ClassMap) -> list[int]:
    legend, wanted = mapped.legend, set()
    for choice in choices:
        for name in [choice] if mapped.index_of(choice) is not None else split_names([choice]):
            index = mapped.index_of(name)
            if index is None:
                raise CallunaError(
                    f"{mapped.path} has no class '{name}'. Choose from {listing(legend.names, 30)}."
                )
            wanted.add(index)
    return sorted(wanted)
