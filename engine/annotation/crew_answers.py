"""Turn what a crew found at the waypoints of a work list into labels."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from ..errors import CallunaError, listing
from ..geo.areas import discs, nominal_metres
from ..geo.grid import HALF_DIAGONAL, Grid, reproject
from ..geo.labels.shapes import only_areas
from ..geo.vectors.features import Features, own_legend, read_features
from ..monitoring.answers import read_answers
from ..runtime import progress
from ..tasks.names import CLASS_FIELD, SUGGESTED, fold
from .layer import LAYER

_SAME_LABEL = 0.99  # of its area: an answer that is covered so far is in the layer already


def is_work_list(features: Features) -> bool:
    return all(features.find(name) is not None for name in ("patch", "stop", "found"))


def as_labels(listed: Features, grid: Grid, radius: float) -> Features:
    """The part of each answered patch within `radius` of its waypoint, which the crew saw.

    The model chose these places, so they count as suggested and validate nothing.
    """
    is_found, is_refuted = read_answers(listed)
    instead, around = listed.texts("instead"), listed.texts("around")
    rows = np.flatnonzero(is_found | is_refuted)
    if not len(rows):
        raise CallunaError(
            f"No patch of {listed.path} has an answer yet. Set its field 'found' to yes or no."
        )
    is_guessed = is_refuted & (instead == "")
    classes = np.where(is_found, listed.names(CLASS_FIELD), np.where(is_guessed, around, instead))
    remarks = np.where(is_found, "Found.", "Not found.").astype(object)
    remarks[is_guessed] += " The class is that of the map around it."
    notes = [
        f"Patch {patch}: {remark} {note}".strip()
        for patch, remark, note in zip(
            listed.names("patch"), remarks, listed.texts("notes"), strict=True
        )
    ]
    fields = {name: column[rows] for name, column in listed.fields.items()} | {
        CLASS_FIELD: classes[rows],
        "notes": np.array(notes, object)[rows],
        "origin": np.full(len(rows), SUGGESTED, object),
    }
    seen = _seen_ground(listed, rows, grid, radius)
    return Features(listed.path, grid.to_world(seen), listed.ids[rows], fields, grid.crs)


def without_known(answers: Features, layer: Path) -> Features:
    """A list is brought in after each day's work, and its earlier answers count once."""
    legend = own_legend(layer) if layer.exists() else None
    if legend is None:
        return answers
    labels = read_features(layer, layer=LAYER)
    known = shapely.make_valid(reproject(labels.shapes, labels.crs, answers.crs))
    new, old = shapely.STRtree(known).query(answers.shapes, "intersects")
    shared = shapely.area(shapely.intersection(answers.shapes[new], known[old]))
    is_covered = shared >= _SAME_LABEL * shapely.area(answers.shapes[new])
    classes, known_classes = (
        np.array(list(map(fold, one.names(CLASS_FIELD))), object) for one in (answers, labels)
    )
    agrees = classes[new] == known_classes[old]
    rows = np.setdiff1d(np.arange(len(answers.ids)), new[is_covered & agrees])
    if len(disputed := np.intersect1d(new[is_covered & ~agrees], rows)):
        progress.warn(
            f"The answers on patch {listing(answers.names('patch')[disputed])} lie on labels of "
            "another class, so neither counts there. Erase the labels that are wrong."
        )
    listed = {fold(entry.name) for entry in legend}
    if added := sorted(set(classes[rows]) - listed - {""}):
        progress.warn(f"The answers add {listing(added)} to the classes of {layer}.")
    fields = {name: column[rows] for name, column in answers.fields.items()}
    return replace(answers, shapes=answers.shapes[rows], ids=answers.ids[rows], fields=fields)


def _seen_ground(listed: Features, rows: np.ndarray, grid: Grid, radius: float) -> np.ndarray:
    """In pixels. A list that came back as a table has lost its outlines."""
    places = np.column_stack([listed.numbers("longitude"), listed.numbers("latitude")])[rows]
    if not np.isfinite(places).all():
        raise CallunaError(
            f"An answered patch of {listed.path} has no longitude and latitude. Draw what the "
            "crew found elsewhere as labels instead."
        )
    pixel = nominal_metres(grid)
    waypoints = grid.to_pixels(shapely.points(places), "EPSG:4326")
    seen = discs(waypoints, max(radius, HALF_DIAGONAL * max(pixel)), pixel)
    outlines = grid.to_pixels(listed.shapes[rows], listed.crs)
    is_outlined = shapely.area(outlines) > 0
    parts = shapely.intersection(seen[is_outlined], shapely.make_valid(outlines[is_outlined]))
    seen[is_outlined] = only_areas(parts)
    return seen
