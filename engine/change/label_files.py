"""Save the labels that were carried over, and those that need a look, on the later flight."""

from pathlib import Path

import numpy as np
import shapely

from ..annotation.layer import write_labels
from ..geo.heath import Entry
from ..geo.labels.shapes import Labels, only_areas
from ..geo.vectors.features import write_layer
from ..geo.vectors.styles import Style
from ..tasks.names import SUGGESTED, class_key
from .carrying import Carried
from .flights import Flights


def write_carried(path: Path, carried: Carried, flights: Flights) -> None:
    """A label layer, to go on with on the later flight."""
    legend, labels = carried.model.card.legend, carried.later
    origins = np.where(carried.is_own, "drawn", "carried").astype(object)
    origins[~labels.independent] = SUGGESTED
    fields = {"class": np.array(legend.names, object)[labels.classes], "origin": origins}
    shapes = _on_later_flight(labels, flights)
    write_labels(path, flights.first.grid.crs, _entries(carried), shapes, fields)


def write_review(path: Path, carried: Carried, flights: Flights) -> None:
    legend, labels = carried.model.card.legend, carried.changed
    names = np.array(legend.names, object)
    looks_like = np.where(carried.became == labels.classes, "no class", names[carried.became])
    fields = {"was": names[labels.classes], "looks_like": looks_like}
    shapes = _on_later_flight(labels, flights)
    write_layer(path, "review", shapes, fields, flights.first.grid.crs, "MultiPolygon")
    Style("fill", "was", legend.entries, outline="dash").save(path, "review")


def _on_later_flight(labels: Labels, flights: Flights) -> np.ndarray:
    moved = shapely.make_valid(flights.moved(labels.shapes, to_later=True), method="structure")
    return flights.first.grid.to_world(only_areas(moved))


def _entries(carried: Carried) -> list[Entry]:
    """The maps' classes with their codes, and then any that only the label layers list."""
    others = {class_key(entry.name): entry for entry in reversed(carried.known)}
    entries = []
    for own in carried.model.card.legend.entries:
        known = others.pop(class_key(own.name), own)
        entries.append(known._replace(name=own.name, colour=own.colour, code=own.code))
    return [*entries, *(entry for entry in reversed(others.values()) if entry.code >= 0)]
