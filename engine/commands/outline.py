"""The Outline task."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import shapely

from ..annotation.carried_fields import carried_fields
from ..annotation.layer import LAYER, entries_of, save_labels
from ..annotation.outline import Click, Outliner, reach_in_pixels
from ..errors import CallunaError
from ..geo.imagery.stack import Stack, open_stack
from ..geo.labels.files import Drawn, read_drawn
from ..geo.labels.points import room_around
from ..geo.labels.shapes import Labels
from ..geo.vectors.features import own_legend, read_features
from ..runtime import progress
from ..tasks.declare import Result
from ..tasks.labelling import Outline
from ..tasks.names import CLASS_FIELD, fold

_MOST_RESERVED_PIXELS = 4


def run(job: Outline) -> Result:
    drawn = _labels_so_far(job)
    learns = bool(job.points) and drawn is not None and drawn.class_count > 1
    prepare: Callable[[Stack], None] = (lambda _: None) if learns else _take_ground_off
    with open_stack(job.image, job.lidar, prepare=prepare) as stack:
        grid = stack.grid
        outliner = Outliner(stack, reach_in_pixels(stack, job.reach), drawn)
        if not (job.points and job.out):
            (point,) = grid.to_pixels(np.array([_parse_point(job.at or "")]), None)
            shapes = _outlines(job, outliner, np.array([point]), np.array([""]))
            wkt = grid.to_world(shapes)[0].wkt
            return {"wkt": wkt, "summary": wkt}
        field = job.class_field or CLASS_FIELD
        source = read_features(job.points, field, job.layer, job.labels_crs)
        located = np.flatnonzero(shapely.get_num_coordinates(source.shapes) > 0)
        points = grid.to_pixels(shapely.point_on_surface(source.shapes[located]), source.crs)
        named = job.class_field or source.find(field) is not None
        names = source.names(field)[located] if named else np.full(len(located), "", object)
        on_image = shapely.contains(grid.box.polygon, points)
        entries_of(names[on_image], job.points)  # refuses too many classes before the slow part
        if learns and drawn:
            _learn(outliner, drawn, job)
        shapes = _outlines(job, outliner, points, names)
    found = ~shapely.is_missing(shapes)
    fields = {**carried_fields(source, located[found], "outlined"), "class": names[found]}
    entries = entries_of(names[found], job.points)
    save_labels(job.out, grid.crs, entries, grid.to_world(shapes[found]), fields)
    return {
        "labels": str(job.out),
        "outlined": int(found.sum()),
        "summary": f"Added {found.sum():,} outlines to {job.out}.",
    }


def _labels_so_far(job: Outline) -> Drawn | None:
    if job.labels:
        return read_drawn(job.labels, job.labels_field)
    if job.out and job.out.exists() and own_legend(job.out) is not None:
        return read_drawn(job.out, CLASS_FIELD, LAYER)
    return None


def _learn(outliner: Outliner, drawn: Drawn, job: Outline) -> None:
    from ..training.incremental import IncrementalLearner  # torch takes seconds to load

    learner = IncrementalLearner(outliner.stack, job.weights)
    try:
        with progress.span(0, 0.5):
            outliner.learnt = learner.learn(learner.source_of(drawn))
    except CallunaError as error:
        if job.labels:
            raise
        progress.warn(f"The outlines go by colour alone, as no model could be trained. {error}")


def _outlines(
    job: Outline, outliner: Outliner, points: np.ndarray, names: np.ndarray
) -> np.ndarray:
    """In pixels, and None where a point gives none."""
    shapes = np.full(len(points), None, object)
    # Each point's ground is its class's, even before the turn of that point comes.
    on_image = shapely.contains(outliner.stack.grid.box.polygon, points)
    outliner.keep_off(_ground_of(points[on_image], names[on_image]), names[on_image].tolist())
    with progress.span(0.5 if outliner.learnt else 0, 1):
        for index in progress.track(range(len(points)), "Outlining", len(points)):
            shapes[index] = outliner.outline([Click(points[index])], names[index], job.tolerance)
            if shapes[index] is not None:
                outliner.keep_off(shapes[[index]], [names[index]])
    lost = int(shapely.is_missing(shapes).sum())
    if lost == len(points):
        raise CallunaError(
            f"No point lies where {outliner.stack.main.path} has data and no other class has a "
            "label. Check the CRS of both."
        )
    if lost:
        progress.warn(
            f"{lost} points lie off the imagery or in a label of another class, and are left out."
        )
    return shapes


def _ground_of(points: np.ndarray, names: np.ndarray) -> np.ndarray:
    """A disc around each point that reaches halfway to the nearest point of another class."""
    classes = np.unique(list(map(fold, names)), return_inverse=True)[1]
    radii = room_around(points, replace(Labels.of(points), classes=classes))
    return shapely.buffer(points, radii.clip(max=_MOST_RESERVED_PIXELS))


def _take_ground_off(stack: Stack) -> None:
    """An outline needs only local contrast, which spares a click the look at the whole file."""
    for layer in stack.lidar:
        layer.given_kind = "height"  # so that its zeros count as ground
        layer.relative = [True] * layer.raster.count


def _parse_point(text: str) -> shapely.Point:
    try:
        x, y = map(float, text.split(","))
    except ValueError as error:
        raise CallunaError(
            f"'{text}' is not a point. Give it as x,y in the image's CRS."
        ) from error
    return shapely.Point(x, y)
