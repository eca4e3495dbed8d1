"""Turn what a crew found at the waypoints of a work list into labels."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from ..errors import CallunaError
from ..geo.areas import discs, nominal_metres
from ..geo.grid import HALF_DIAGONAL, Grid, reproject
from ..geo.labels.shapes import only_areas
from ..geo.vectors.features import Features, own_legend, read_features
from ..io.tables import NO_VALUE, parse_number
from ..tasks.names import CLASS_FIELD, SUGGESTED, fold
from .layer import LAYER

_FOUND = ("yes", "y", "found", "true", "1", "x")
_NOT_FOUND = ("no", "n", "not found", "false", "0")
_SAME_LABEL = 0.99  # of its area: an answer that is covered so far is in the layer already


def is_work_list(features: Features) -> bool:
    return all(features.find(name) is not None for name in ("patch", "stop", "found"))


def as_labels(listed: Features, grid: Grid, radius: float) -> Features:
    """The part of each answered patch within `radius` of its waypoint, which the crew saw.

    The model chose these places, so they count as suggested and validate nothing.
    """
    answers = np.array(list(map(fold, listed.names("found"))), object)
    instead, around = (_optional(listed, name) for name in ("instead", "around"))
    is_found, is_blank = np.isin(answers, _FOUND), np.isin(answers, NO_VALUE)
    is_refuted = np.isin(answers, _NOT_FOUND) | (is_blank & (instead != ""))
    if (unclear := ~(is_found | is_refuted | is_blank)).any():
        raise CallunaError(
            f"{listed.path} has '{answers[unclear][0]}' in the field 'found'. Write yes or no."
        )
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
            listed.names("patch"), remarks, _optional(listed, "notes"), strict=True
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
    if not layer.exists() or own_legend(layer) is None:
        return answers
    labels = read_features(layer, layer=LAYER)
    known = shapely.make_valid(reproject(labels.shapes, labels.crs, answers.crs))
    new, old = shapely.STRtree(known).query(answers.shapes, "intersects")
    shared = shapely.area(shapely.intersection(answers.shapes[new], known[old]))
    is_same = shared >= _SAME_LABEL * shapely.area(answers.shapes[new])
    is_same &= answers.names(CLASS_FIELD)[new] == labels.names(CLASS_FIELD)[old]
    rows = np.setdiff1d(np.arange(len(answers.ids)), new[is_same])
    fields = {name: column[rows] for name, column in answers.fields.items()}
    return replace(answers, shapes=answers.shapes[rows], ids=answers.ids[rows], fields=fields)


def _optional(listed: Features, field: str) -> np.ndarray:
    if listed.find(field) is None:
        return np.full(len(listed.ids), "", object)
    return np.array(
        ["" if fold(text) in NO_VALUE else text for text in listed.names(field)], object
    )


def _seen_ground(listed: Features, rows: np.ndarray, grid: Grid, radius: float) -> np.ndarray:
    """In pixels. A list that came back as a table has lost its outlines."""
    degrees = [
        list(map(parse_number, listed.names(axis)[rows])) for axis in ("longitude", "latitude")
    ]
    if not np.isfinite(places := np.array(degrees, float).T).all():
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
