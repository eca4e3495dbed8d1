"""Carry the first flight's labels over to the later one, and learn one model for both."""

from dataclasses import dataclass, replace

import numpy as np
import shapely

from ..data.images import in_legend, place_on_data
from ..data.joined import JoinedSource
from ..data.layers import LayerSource, LayerSubset, layer_source
from ..errors import CallunaError, listing
from ..geo.heath import Entry
from ..geo.labels.files import Drawn, legend_of, read_drawn
from ..geo.labels.shapes import Labels, subtract
from ..geo.legend import Legend
from ..geo.patch import UNKNOWN
from ..models.file import Model
from ..runtime import progress
from ..runtime.distributed import DistributedContext
from ..tasks.change import Change
from ..tasks.training import Train
from ..training.job import learn_model
from .flights import Flights
from .review import Review, review_labels

_MOST = 0.5  # of a class's labels


@dataclass(frozen=True)
class Carried:
    """All labels lie in the first flight's position."""

    model: Model
    later: Labels  # that the later flight was learnt from
    is_own: np.ndarray  # which of those were drawn on it
    changed: Labels  # of the first flight, and left out of the later one
    became: np.ndarray  # the class that each of those now looks like; its own if it is like none
    doubtful: list[int]  # classes with a new look, which may be the season or their loss
    known: list[Entry]  # the label files' own legends


def _pair(flights: Flights, first: Labels, later: Labels, legend: Legend) -> JoinedSource:
    parts = [(flights.first, first), *[(flights.later, later)] * bool(len(later))]
    return JoinedSource(parts, legend, flights.known_ground, leaves_each_out=False)


def carry_labels(job: Change, flights: Flights, context: DistributedContext) -> Carried:
    files = [
        read_drawn(path, job.class_field, job.layer, job.labels_crs)
        for path in filter(None, [job.labels, job.later_labels])
    ]
    source = layer_source(flights.first, files[0], job.point_error)
    own, legend = _later_labels(files, source, flights, job.point_error)
    training = Train(labels=(files[0].path,), weights=job.weights, seed=job.seed, model="fast")
    seen_again = source.labels[LayerSubset(flights.later, source.labels, len(legend)).on_data()]
    if not (len(seen_again) or len(own) or flights.look_alike):
        raise CallunaError(
            f"No label lies on {flights.later.main.path}, and it looks too unlike the first flight "
            "for that one's model. Label some stands on it, and give them as --later-labels."
        )
    # A model that has learnt the later flight from these labels would take a cleared stand for
    # that class's new look. So the first flight's own model judges them, wherever it holds.
    unchecked = seen_again[:0] if flights.look_alike else seen_again
    with progress.span(0, 0.3), progress.without_messages():
        pair = _pair(flights, source.labels, unchecked, source.legend)
        judge = learn_model(training, pair, context, yardstick=False)[0]
    with progress.span(0.3, 0.5):
        review = review_labels(judge, flights, seen_again)
    first, seen_again = (
        in_legend(one, source.legend, legend) for one in (source.labels, seen_again)
    )
    review = review._replace(became=source.legend.indexes_in(legend)[review.became])
    became, doubtful = _allowing_for_season(review, seen_again, own, legend)
    is_changed = became != UNKNOWN
    later = _outside(seen_again[~is_changed], own) + own
    with progress.span(0.5, 1):
        pair = _pair(flights, first, later, legend)
        model = learn_model(training, pair, context, yardstick=False)[0]
    return Carried(
        model=model,
        later=later,
        is_own=np.arange(len(later)) >= len(later) - len(own),
        changed=seen_again[is_changed],
        became=became[is_changed],
        doubtful=doubtful,
        known=[entry for drawn in files for entry in drawn.legend],
    )


def _later_labels(
    files: list[Drawn], first: LayerSource, flights: Flights, point_error: float | None
) -> tuple[Labels, Legend]:
    """Those that were drawn on the later flight, and one legend for both."""
    if len(files) == 1:
        return first.labels[:0], first.legend
    grid = flights.first.grid
    as_drawn = grid.to_pixels(files[1].shapes, files[1].crs)
    as_drawn[~np.isfinite(shapely.bounds(as_drawn)).all(axis=1)] = None
    shapes = grid.to_world(flights.moved(as_drawn, to_later=False))
    drawn = replace(files[1], shapes=shapes, crs=grid.crs)
    own, own_legend, _ = place_on_data(flights.later, drawn, point_error)
    used = [own_legend.names[k] for k in np.unique(own.classes)]
    # The first flight's classes come first, so that a new one cannot take a code of theirs.
    fixed = replace(files[0], legend=[*first.legend.entries, *files[0].legend])
    legend = legend_of([*first.legend.names, *used], [fixed, files[1]])
    return in_legend(own, own_legend, legend), legend


def _allowing_for_season(
    review: Review, labels: Labels, own: Labels, legend: Legend
) -> tuple[np.ndarray, list[int]]:
    """A class with a new look all over the site may have flowered, or may have burnt.

    Its labels are carried over. Unless the later flight has labels of it too, it is doubtful.
    """
    count = np.bincount(labels.classes, minlength=len(legend))

    def of_most(flags: np.ndarray) -> np.ndarray:
        return np.bincount(labels.classes, flags, len(legend)) > np.maximum(1, _MOST * count)

    relabelled = _relabelled(labels, own)
    is_changed = review.became != UNKNOWN
    is_lost = (relabelled != UNKNOWN) & (relabelled != labels.classes)
    # One label that the user has given another class shows that it was not the season.
    was_lost = np.bincount(labels.classes, is_lost & review.is_unfamiliar, len(legend)) > 0
    has_new_look = of_most(is_changed & review.is_unfamiliar) & ~was_lost
    has_gone = of_most(is_changed) & ~has_new_look & ~was_lost
    is_unlabelled = own.areas(len(legend)) == 0
    names, doubtful = np.array(legend.names, object), np.flatnonzero(has_new_look & is_unlabelled)
    has_gone &= is_unlabelled
    if len(doubtful):
        progress.warn(
            f"On the later flight, most labels of {listing(names[doubtful].tolist())} look unlike "
            "any class. That may be the season, or a fire or a clearing, so their ground is "
            "'cannot tell'. Label it on the later flight, and give that as --later-labels."
        )
    if has_gone.any():
        progress.warn(
            f"On the later flight, most labels of {listing(names[has_gone].tolist())} look like "
            "other classes. That is taken as change. If it is only the season, label those "
            "classes on the later flight, and give them as --later-labels."
        )
    is_seasonal = has_new_look[labels.classes] & review.is_unfamiliar
    holds = is_seasonal | (relabelled == labels.classes)
    return np.where(is_lost, relabelled, np.where(holds, UNKNOWN, review.became)), doubtful.tolist()


def _relabelled(labels: Labels, own: Labels) -> np.ndarray:
    """For each, the class of a later label that lies on the same ground, or UNKNOWN."""
    earlier, later = own.tree.query(labels.shapes, "intersects")
    pairs = np.stack([labels.shapes[earlier], own.shapes[later]])
    covers = shapely.area(shapely.intersection(*pairs)) > _MOST * shapely.area(pairs).min(axis=0)
    classes = np.full(len(labels), UNKNOWN)
    classes[earlier[covers]] = own.classes[later[covers]]
    return classes


def _outside(labels: Labels, others: Labels) -> Labels:
    pairs = others.tree.query(labels.shapes, "intersects")
    return labels.reshaped(subtract(labels.shapes, others.shapes, pairs))
