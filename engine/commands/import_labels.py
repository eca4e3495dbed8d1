"""The Import labels task."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from ..annotation.carried_fields import carried_fields
from ..annotation.crew_answers import as_labels, is_work_list, without_known
from ..annotation.layer import entries_of, save_labels
from ..errors import CallunaError, listing
from ..geo.areas import discs, nominal_metres
from ..geo.datasets import read_grid
from ..geo.grid import HALF_DIAGONAL, Grid
from ..geo.labels.shapes import only_areas
from ..geo.vectors.features import read_features
from ..io.tables import read_table
from ..runtime import progress
from ..tasks.declare import Result
from ..tasks.labelling import ImportLabels
from ..tasks.names import CLASS_FIELD, class_name, fold


def run(job: ImportLabels) -> Result:
    grid = read_grid(job.image)
    field = job.class_field or CLASS_FIELD
    source = read_features(job.labels, field, job.layer, job.labels_crs)
    if is_answered := is_work_list(source):
        field, source = CLASS_FIELD, as_labels(source, grid, job.radius)
    names = source.names(field).tolist()
    if job.rename:
        names = _renamed(names, job.rename)
    if is_answered:
        renamed = replace(source, fields={**source.fields, field: np.array(names, object)})
        source = without_known(renamed, job.out)
        if not (names := source.names(field).tolist()):
            summary = f"{job.out} has all the answers already."
            return {"labels": str(job.out), "imported": 0, "summary": summary}
    kept = np.flatnonzero(
        (np.array(names, object) != "") & (shapely.get_num_coordinates(source.shapes) > 0)
    )
    shapes = grid.to_pixels(source.shapes[kept], source.crs)
    on_image = np.isfinite(shapely.bounds(shapes)).all(axis=1) & shapely.intersects(
        shapely.envelope(shapes), grid.box.polygon
    )
    kept, shapes = kept[on_image], shapes[on_image]
    if not len(kept):
        raise CallunaError(
            f"No feature of {job.labels} has a class and lies on {job.image}. Check the class "
            "field and the CRS."
        )
    if len(kept) < len(names):
        progress.warn(
            f"{len(names) - len(kept)} features have no class or shape, or lie off the image, and "
            "are left out."
        )
    classes = np.array(names, object)[kept]
    entries = entries_of(classes, job.labels)
    fields = {**carried_fields(source, kept, "imported"), "class": classes}
    save_labels(
        job.out, grid.crs, entries, grid.to_world(_as_polygons(shapes, job.radius, grid)), fields
    )
    return {
        "labels": str(job.out),
        "imported": len(kept),
        "summary": f"Added {len(kept):,} labels to {job.out}.",
    }


def _renamed(names: list[str], path: Path) -> list[str]:
    table = read_table(path, ("from", "old"))
    new: dict[str, str] = {}
    for line, before, after in zip(
        table.lines, table.column("from", "old"), table.column("to", "new"), strict=True
    ):
        target = class_name(after)
        first_target = new.setdefault(fold(class_name(before)), target)
        if fold(first_target) != fold(target):
            raise CallunaError(f"{path}, line {line}: '{before}' is renamed twice. Keep one row.")
    if unused := sorted(set(new) - set(map(fold, names))):
        progress.warn(f"{path} renames {listing(unused)}, which the labels do not have.")
    return [new.get(fold(name), name) for name in names]


def _as_polygons(shapes: np.ndarray, radius: float, grid: Grid) -> np.ndarray:
    pixel = nominal_metres(grid)
    radius = max(radius, HALF_DIAGONAL * max(pixel))
    shapes = shapely.make_valid(shapes, method="structure")
    for index in np.flatnonzero(shapely.get_dimensions(shapes) < 2):
        if shapely.get_dimensions(shapes[index]) == 0:
            shapes[index] = shapely.union_all(
                discs(shapely.get_parts(shapes[index]), radius, pixel)
            )
        else:
            shapes[index] = shapes[index].buffer(radius / max(pixel))
    return only_areas(shapes)
