"""From the three maps to the tables of gain and loss, and the changed patches."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from ..geo.areas import nominal_side
from ..geo.grid import Box
from ..geo.legend import Legend
from ..geo.maps.files import ClassMap
from ..geo.patch import UNKNOWN
from ..geo.vectors.features import write_layer
from ..geo.vectors.styles import Style
from ..io.tables import write_table
from ..monitoring.patches import find_patches, place_fields
from ..monitoring.units import Units
from ..monitoring.zones import class_areas_in
from ..tasks.change import WHOLE_SITE
from ..tasks.limits import MAX_FEATURES
from .maps import CANNOT_TELL, CHANGED, STATES

Row = dict[str, Any]
_FEWEST_CELLS = 4  # of a patch in the layer


class Maps(NamedTuple):
    before: ClassMap
    after: ClassMap
    change: ClassMap


class ChangedPatches(NamedTuple):
    """The largest first."""

    shapes: np.ndarray  # in the maps' cells
    fields: dict[str, np.ndarray]


def from_to(areas: np.ndarray, legend: Legend) -> list[Row]:
    """From square metres [state, class before, class after]."""
    titles = legend.titles
    return [
        {
            "from": legend.names[before],
            "to": legend.names[after],
            "state": STATES.names[state],
            "area_m2": round(float(areas[state, before, after]), 4),
            "from_title": titles[before],
            "to_title": titles[after],
        }
        for state, before, after in np.argwhere(areas > 0)
    ]


def gain_and_loss(areas: np.ndarray, maps: Maps, units: Units | None) -> list[Row]:
    """For the whole site, and then for each unit. Only ground that both flights have counts."""
    names, sums = [WHOLE_SITE], [(areas.sum(axis=2), areas.sum(axis=1))]
    if units:
        of_units = (
            class_areas_in(units.shapes, mapped, lambda box: maps.change.read(box) + 1, 4)[:, 1:]
            for mapped in (maps.before, maps.after)
        )
        names += units.names
        sums += zip(*of_units, strict=True)
    rows, titles = [], maps.before.legend.title_by_name
    for unit, (before, after) in zip(names, sums, strict=True):
        for k, (name, title) in enumerate(titles.items()):
            amounts = {
                "before_m2": before[:, k].sum(),
                "after_m2": after[:, k].sum(),
                "gain_m2": after[CHANGED, k],
                "loss_m2": before[CHANGED, k],
                "net_m2": after[CHANGED, k] - before[CHANGED, k],
                "possible_gain_m2": after[CANNOT_TELL, k],
                "possible_loss_m2": before[CANNOT_TELL, k],
            }
            rounded = {key: round(float(amount), 4) for key, amount in amounts.items()}
            rows.append({"unit": unit, "class": name, **rounded, "title": title})
    return rows


def write_rows(path: Path, rows: list[Row]) -> None:
    write_table(path, list(rows[0]), (list(row.values()) for row in rows))


def changed_patches(maps: Maps, units: Units | None) -> ChangedPatches:
    """A patch is connected ground that turned into one class. `from` is what most of it was."""
    grid, legend = maps.after.grid, maps.after.legend

    def became(box: Box) -> np.ndarray:
        return np.where(maps.change.read(box) == CHANGED, maps.after.read(box), UNKNOWN)

    # Half a cell less, as cells in degrees differ in area.
    smallest = (_FEWEST_CELLS - 0.5) * nominal_side(grid) ** 2
    found = find_patches(became, grid, range(len(legend)), smallest)
    shapes, classes = found.shapes[:MAX_FEATURES], found.classes[:MAX_FEATURES]
    was = class_areas_in(shapes, maps.before).sum(axis=1).argmax(axis=1)
    names = np.array(legend.names, object)
    fields = {
        "patch": np.arange(1, len(shapes) + 1),
        "from": names[was],
        "to": names[classes],
        "area_m2": found.areas[:MAX_FEATURES].round(4),
    }
    spots = shapely.point_on_surface(shapes)
    if units:
        fields["unit"] = units.names_at(spots)
    return ChangedPatches(shapes, fields | place_fields(grid.to_world(spots), grid.crs))


def write_patches(path: Path, patches: ChangedPatches, after: ClassMap) -> None:
    shapes = after.grid.to_world(patches.shapes)
    write_layer(path, "patches", shapes, patches.fields, after.grid.crs, "Polygon")
    Style("fill", "to", after.legend.entries, outline="solid").save(path, "patches")
