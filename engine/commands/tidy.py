"""The Tidy task."""

import json
from collections.abc import Iterable
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np

from ..annotation.layer import read_names
from ..errors import CallunaError, listing
from ..finishing.renaming import Renaming, rename
from ..finishing.sieve import sieved
from ..geo.areas import require_metres, row_areas
from ..geo.grid import Box, Grid
from ..geo.labels.files import read_drawn, to_pixel_areas
from ..geo.labels.shapes import Labels
from ..geo.legend import Legend
from ..geo.maps.class_rasters import MERGED_TAG, small_block_cache
from ..geo.maps.files import EDITED_TAG, TIDIED_TAG, Band, ClassMap, require_no_imagery, write_band
from ..geo.patch import UNKNOWN
from ..geo.vectors.features import require_replaceable, write_layer
from ..geo.vectors.styles import Style
from ..io.outputs import staging
from ..monitoring.patches import find_patches
from ..monitoring.zones import TILE, open_map
from ..runtime import progress
from ..tasks.declare import Result
from ..tasks.finishing import Tidy
from ..tasks.limits import MAX_FEATURES

_POLYGON_LAYER = "stands"


def run(job: Tidy) -> Result:
    require_no_imagery(job.out)
    if job.polygons:
        require_replaceable(job.polygons, _POLYGON_LAYER)
    with small_block_cache(), open_map(job.map, job.unclassified) as mapped:
        mapped.require_mapped_cells()
        if job.min_area or job.polygons:
            require_metres(mapped.grid, job.map)
        renaming, strokes = _read_strokes(job, rename(mapped, job.rename))
        legend = renaming.legend.styled_as(read_names(job.legend) if job.legend else [])
        with staging(mapped.dataset.files) as stage:
            draft = stage.draft(job.out)
            with progress.span(0, 0.6 if job.polygons else 1):
                result = _write_map(draft, job, renaming, legend, strokes)
            if job.polygons:
                guard = partial(require_replaceable, job.polygons, _POLYGON_LAYER)
                with progress.span(0.6, 1):
                    count = _write_polygons(stage.draft(job.polygons, guard), draft, job.map)
                result |= {"polygons": str(job.polygons), "polygon_count": count}
    lines = [*(result["steps"] or ["No cell was changed."]), f"Map: {job.out}"]
    if job.polygons:
        lines.append(f"{result['polygon_count']:,} polygons: {job.polygons}")
    return {"map": str(job.out), **result, "notes": mapped.notes, "summary": "\n".join(lines)}


def _read_strokes(job: Tidy, renaming: Renaming) -> tuple[Renaming, Labels]:
    if job.repaint is None:
        return renaming, Labels.of(np.empty(0, object))
    drawn = read_drawn(job.repaint, job.class_field, job.layer, job.labels_crs)
    usable = drawn.select(drawn.usable)
    shapes, origins = to_pixel_areas(usable.shapes, usable.crs, renaming.mapped.grid)
    if not len(shapes):
        raise CallunaError(
            f"No feature of {job.repaint} has a class and lies on {job.map}. Check the class "
            "field and the CRS."
        )
    if left_out := len(drawn.names) - len(np.unique(origins)):
        progress.warn(
            f"{left_out} features of {job.repaint} have no class or lie off the map, and are left "
            "out."
        )
    names, known = usable.names[origins].tolist(), len(renaming.legend)
    renaming = renaming.with_classes(list(dict.fromkeys(names)), drawn.legend)
    if added := renaming.legend.names[known:]:
        progress.warn(f"{job.repaint} adds {listing(added)} to the map's classes.")
    indexes = {name: renaming.index_of(name) for name in set(names)}
    classes = np.array([indexes[name] for name in names])
    return renaming, Labels(shapes, classes, origins, usable.independent[origins])


def _write_map(
    path: Path, job: Tidy, renaming: Renaming, legend: Legend, strokes: Labels
) -> Result:
    mapped, grid = renaming.mapped, renaming.mapped.grid
    is_spared = np.zeros(len(legend) + 1, bool)
    is_spared[renaming.table[mapped.classes_in(job.keep)]] = True
    changed = {"repainted_m2": 0.0, "sieved_m2": 0.0}

    def renamed(box: Box) -> np.ndarray:
        return np.asarray(renaming.table[mapped.read(box)])

    def repainted(box: Box) -> tuple[np.ndarray, np.ndarray]:
        """Later strokes lie over earlier ones, and none reaches past the mapped ground."""
        classes, paint = renamed(box), strokes.paint(box)
        is_painted = (paint != UNKNOWN) & (classes != UNKNOWN)
        np.copyto(classes, paint, where=is_painted)
        return classes, is_painted | is_spared[classes]

    def records() -> dict[str, str]:
        edited = float(tags.get(EDITED_TAG, 0)) + sum(changed.values())
        return {
            **_records(mapped, renaming, _steps(job, renaming, changed)),
            EDITED_TAG: str(edited),
        }

    boxes = list(grid.box.tiles(TILE))
    tiles: Iterable[tuple[Box, np.ndarray]] = (
        sieved(repainted, grid, job.min_area, job.map)
        if job.min_area
        else ((box, repainted(box)[0]) for box in progress.track(boxes, "Tidying", len(boxes)))
    )
    tags = {key: text for key, text in mapped.dataset.tags().items() if key.startswith("CALLUNA_")}
    with write_band(path, Band.of_classes(legend), grid, grid, tags, records) as write:
        for box, classes in tiles:
            write(box, legend.stored(classes))
            painted = repainted(box)[0] if job.min_area else classes
            changed["sieved_m2"] += _area(classes != painted, box, grid)
            if len(strokes.tree.query(box.polygon)):
                changed["repainted_m2"] += _area(painted != renamed(box), box, grid)
    return {**changed, "classes": legend.described, "steps": _steps(job, renaming, changed)}


def _area(is_counted: np.ndarray, box: Box, grid: Grid) -> float:
    """In cells, on a map without a CRS."""
    rows = is_counted.sum(axis=1)
    return float(rows @ row_areas(box, grid) if grid.pixel_metres else rows.sum())


def _steps(job: Tidy, renaming: Renaming, changed: dict[str, float]) -> list[str]:
    mapped = renaming.mapped
    unit = "m²" if mapped.grid.pixel_metres else "cells"
    steps = []
    if dropped := sorted(set(mapped.pixel_counts) - set(mapped.names)):
        steps.append(f"Ground with the code {listing(dropped)} is no class, and became nodata.")
    steps += [f"{old.title} became {new.title}." for old, new in renaming.changes]
    if job.repaint:
        steps.append(f"Repainting changed the class of {changed['repainted_m2']:,.1f} {unit}.")
    if job.min_area:
        spared = ", ".join(mapped.legend.titles[k] for k in mapped.classes_in(job.keep))
        steps.append(
            f"Patches under {job.min_area:,g} m² were given to their neighbours"
            f"{f', except those of {spared}' if spared else ''}. That changed the class of "
            f"{changed['sieved_m2']:,.1f} m²."
        )
    return steps


def _records(mapped: ClassMap, renaming: Renaming, steps: list[str]) -> dict[str, str]:
    """Also of earlier tidying. Check points that name a merged class then still count."""
    history = mapped.history + [f"{date.today().isoformat()}: {step}" for step in steps]
    now = {old.name: new.name for old, new in renaming.changes}
    merged = {first: now.get(name, name) for first, name in mapped.merged.items()} | now
    return {TIDIED_TAG: json.dumps(history), MERGED_TAG: json.dumps(merged)}


def _write_polygons(path: Path, tidied: Path, source: Path) -> int:
    too_many = f"{source} has over {MAX_FEATURES:,} patches. Set a larger smallest area."
    with ClassMap(tidied, ["none"]) as mapped:
        grid, legend = mapped.grid, mapped.legend
        found = find_patches(mapped.read, grid, range(len(legend)), too_many=too_many)
    none = [""] * len(legend)
    columns = {
        "class": legend.names,
        "common": legend.common or none,
        "latin": legend.latin or none,
    }
    fields = {name: np.array(texts, object)[found.classes] for name, texts in columns.items()}
    fields |= {"code": np.array(legend.codes)[found.classes], "area_m2": found.areas.round(4)}
    write_layer(path, _POLYGON_LAYER, grid.to_world(found.shapes), fields, grid.crs, "Polygon")
    Style("fill", "class", legend.entries).save(path, _POLYGON_LAYER)
    return len(found.shapes)
