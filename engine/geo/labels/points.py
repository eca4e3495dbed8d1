"""Allow for the GPS error of labelled points."""

import numpy as np
import shapely

from ...errors import CallunaError
from ...io.tables import find_name, parse_number
from ...runtime import progress
from ...tasks.limits import MAX_POINT_ERROR
from ..grid import Grid
from .files import Drawn
from .shapes import Labels

# In metres. The last three follow QField's variable, ArcGIS Field Maps and Darwin Core.
ERROR_FIELDS = (
    "gps_error",
    "horizontal_accuracy",
    "position_horizontal_accuracy",
    "esrignss_h_rms",
    "coordinateUncertaintyInMeters",
)
# A disc as wide as the whole error takes in too much of the neighbours. Chosen on two of the
# densely labelled sites, with points that were moved at random.
_RADIUS_PER_ERROR = 0.5
_CHORDS_PER_QUARTER = 4


def with_gps_error(
    labels: Labels, drawn: Drawn, grid: Grid, stated: float | None
) -> tuple[Labels, str]:
    """Grow each point into a disc, by the error that the user states or else by its own.

    It also gives a sentence on what it did, which is empty if no point grew.
    """
    is_point = shapely.get_dimensions(drawn.shapes[labels.origins]) == 0
    field = find_name(ERROR_FIELDS, list(drawn.fields))
    if not is_point.any():
        return labels, ""
    if not grid.pixel_metres:
        if stated:
            raise CallunaError(
                "--point-error is in metres, but the imagery has no pixel size. Leave it out, or "
                "georeference the imagery."
            )
        return labels, ""
    if stated is not None:
        errors = np.full(len(labels), stated)
    elif field:
        errors = _errors_in(drawn, field)[labels.origins]
    else:
        return labels, ""
    radii = is_point * _RADIUS_PER_ERROR * errors / max(grid.pixel_metres)
    centres = shapely.centroid(labels.shapes)
    radii = np.minimum(radii, room_around(centres, labels))
    grows = radii > 1
    if not grows.any():
        return labels, ""
    discs = shapely.buffer(centres[grows], radii[grows], quad_segs=_CHORDS_PER_QUARTER)
    shapes = labels.shapes.copy()
    shapes[grows] = shapely.intersection(discs, grid.box.polygon)
    widths = 2 * radii[grows] * max(grid.pixel_metres)
    sizes = " to ".join(dict.fromkeys(f"{width:.3g}" for width in (widths.min(), widths.max())))
    source = "that was given" if stated else f"in the field '{field}'"
    remark = f"Points count as discs {sizes} m wide, to allow for the GPS error {source}."
    progress.say(remark)
    return labels.reshaped(shapes), remark


def _errors_in(drawn: Drawn, field: str) -> np.ndarray:
    """A point without a usable figure gets the median of the others."""
    # QGIS reads a table's column of 0s and 1s as true and false.
    cells = (int(cell) if isinstance(cell, bool) else cell for cell in drawn.fields[field].tolist())
    errors = np.array([parse_number(str(cell)) for cell in cells], float)
    usable = (errors >= 0) & (errors <= MAX_POINT_ERROR)
    typical = float(np.median(errors[usable])) if usable.any() else 0.0
    lacking = np.count_nonzero(~usable & (shapely.get_dimensions(drawn.shapes) == 0))
    if lacking:
        progress.warn(
            f"The field '{field}' of {drawn.path} has no GPS error from 0 to {MAX_POINT_ERROR} m "
            f"for {lacking} of the points. Theirs is taken as {typical:.3g} m."
        )
    return np.where(usable, errors, typical)


def room_around(centres: np.ndarray, labels: Labels) -> np.ndarray:
    """Half the way to the nearest label of another class, so that no two classes overlap."""
    room = np.full(len(labels), np.inf)
    for k in np.unique(labels.classes):
        own = np.flatnonzero(labels.classes == k)
        others = shapely.STRtree(labels.shapes[labels.classes != k])
        (found, _), distances = others.query_nearest(
            centres[own], return_distance=True, all_matches=False
        )
        room[own[found]] = distances / 2
    return room
