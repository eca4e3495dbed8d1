"""The report's sections on change and on the work list, from the files that those tasks wrote."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from matplotlib.figure import Figure

from ...errors import CallunaError
from ...geo.legend import Legend
from ...geo.maps.files import CHANGE_TAG, ClassMap
from ...geo.patch import UNKNOWN
from ...geo.vectors.features import Features, read_features
from ...io.tables import parse_number, read_table
from ...monitoring.assessment import assess
from ...monitoring.zones import class_areas_by_tile
from ...tasks.change import FILES
from ...tasks.monitoring import Assess
from .sheets import Backdrop
from .view import classes_on

_MOST_LISTED = 40  # patches: a page of them
_AMOUNTS = ("before_m2", "after_m2", "gain_m2", "loss_m2", "net_m2")
Row = dict[str, Any]


@dataclass(frozen=True)
class ChangeSection:
    surveys: list[str]
    is_of_flights: bool  # and not of two finished maps
    areas: dict[str, float]  # of each state
    rows: list[Row]
    legend: Legend
    figure: Figure
    checked: Row | None  # the estimate of the changed area


@dataclass(frozen=True)
class WorkSection:
    count: int
    area: float
    is_ranked: bool
    classes: list[str]
    answers: dict[str, int]
    rows: list[Row]  # of the first patches, in walking order
    figure: Figure | None


def change_section(
    folder: Path, points: Path | None, backdrop: Backdrop, shown: Legend
) -> ChangeSection:
    """A class that the site's map has too keeps its colour from `shown`."""
    paths = [folder / FILES[key] for key in ("map", "before", "after", "gain_loss_table")]
    if missing := [path.name for path in paths if not path.is_file()]:
        raise CallunaError(f"{folder} has no {missing[0]}. Give the folder that Change wrote.")
    with ClassMap(paths[0]) as change, ClassMap(paths[1]) as before, ClassMap(paths[2]) as after:
        states = classes_on(backdrop.view, change)
        if (states == UNKNOWN).all():
            raise CallunaError(f"The change in {folder} is of another site than the map.")
        is_changed = states == change.require_class("changed")
        became = np.where(is_changed, classes_on(backdrop.view, after), UNKNOWN)
        areas = class_areas_by_tile(change)[1].sum(axis=0).tolist()
        own = dict(zip(shown.names, shown.colours, strict=True))
        legend = Legend.of(
            [one._replace(colour=own.get(one.name, one.colour)) for one in after.legend.entries]
        ).named_as(shown.entries)
        surveys = [_survey(one) for one in (before, after)]
        surveys = surveys if all(surveys) else [change.dataset.tags().get(CHANGE_TAG, "")]
        is_of_flights = "CALLUNA_MODEL" in after.dataset.tags()
    table = read_table(paths[3], ("unit", "class"))
    columns = [table.numbers(name) for name in _AMOUNTS]
    site_rows = zip(legend.names, *columns, strict=False)  # the units' follow
    estimates = assess(Assess(paths[0], points))[0].get("areas", []) if points else []
    return ChangeSection(
        surveys=surveys,
        is_of_flights=is_of_flights,
        areas=dict(zip(change.legend.names, areas, strict=True)),
        rows=[dict(zip(("class", *_AMOUNTS), row, strict=True)) for row in site_rows],
        legend=legend,
        figure=backdrop.highlighted(became, legend),
        checked=next((one for one in estimates if one["name"] == "changed"), None),
    )


def _survey(mapped: ClassMap) -> str:
    tags = mapped.dataset.tags()
    image, day = tags.get("CALLUNA_IMAGE", ""), tags.get("CALLUNA_FLIGHT_DATE")
    return f"{image} (flown on {day})" if image and day else image


def work_section(
    path: Path, mapped: ClassMap, classes: np.ndarray, backdrop: Backdrop, legend: Legend
) -> WorkSection:
    """`classes` are the map's, on the backdrop. A list of 0.1.0 has no stops, units or answers."""
    listed = read_features(path, "class")
    numbers = ("patch", "area_m2", "longitude", "latitude")
    if lacking := [name for name in ("class", *numbers) if listed.find(name) is None]:
        raise CallunaError(f"{path} has no field '{lacking[0]}'. Give a work list from Patches.")
    columns = {name: _numbers(listed, name) for name in (*numbers, "stop", "confidence")}
    columns |= {name: _texts(listed, name) for name in ("class", "unit", "found")}
    columns["stop"] = np.where(np.isnan(columns["stop"]), columns["patch"], columns["stop"])
    first = np.argsort(columns["patch"], kind="stable")[:_MOST_LISTED]
    first = first[np.isfinite(sum(columns[name][first] for name in numbers))]
    first = first[np.argsort(columns["stop"][first], kind="stable")]
    names = list(dict.fromkeys(name for name in columns["class"] if name))
    stops, leaders = np.unique(columns["stop"][first], return_index=True)
    degrees = np.column_stack([columns["longitude"], columns["latitude"]])[first[leaders]]
    waypoints = backdrop.view.to_pixels(shapely.points(degrees), "EPSG:4326")
    figure = None
    if len(first):
        if not shapely.intersects(waypoints, backdrop.view.box.polygon).any():
            raise CallunaError(f"The work list {path} is of another site than the map.")
        wanted = [index for name in names if (index := mapped.index_of(name)) is not None]
        figure = backdrop.walk(
            np.where(np.isin(classes, wanted), classes, UNKNOWN),
            legend,
            shapely.get_coordinates(waypoints),
            [f"{stop:.0f}" for stop in stops],
        )
    return WorkSection(
        count=len(listed.ids),
        area=float(np.nansum(columns["area_m2"])),
        is_ranked=bool(np.isfinite(columns["confidence"]).any()),
        classes=names,
        answers={one: int((columns["found"] == one).sum()) for one in ("yes", "no")},
        rows=[{name: column[row] for name, column in columns.items()} for row in first],
        figure=figure,
    )


def _texts(features: Features, field: str) -> np.ndarray:
    is_absent = features.find(field) is None
    return np.full(len(features.ids), "", object) if is_absent else features.names(field)


def _numbers(features: Features, field: str) -> np.ndarray:
    return np.array(list(map(parse_number, _texts(features, field))), float)
