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
from ...geo.vectors.features import read_features
from ...io.tables import inert, read_table
from ...monitoring.answers import read_answers
from ...monitoring.assessment import assess
from ...monitoring.zones import class_areas_by_tile
from ...runtime import progress
from ...tasks.change import FILES, WHOLE_SITE
from ...tasks.monitoring import Assess
from .sheets import Backdrop
from .view import classes_on

_MOST_LISTED = 40  # patches: a page of them
_AMOUNTS = ("before_m2", "gain_m2", "loss_m2", "net_m2", "possible_gain_m2", "possible_loss_m2")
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
    has_stops: bool
    indexes: list[int]  # of its classes in the map's legend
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
        legend = after.legend.styled_as(shown.entries)
        surveys = [_survey(one) for one in (before, after)]
        surveys = surveys if all(surveys) else [change.dataset.tags().get(CHANGE_TAG, "")]
        is_of_flights = "CALLUNA_MODEL" in after.dataset.tags()
    with progress.without_messages():
        checked = assess(Assess(paths[0], points))[0] if points else {}
    if left_out := checked.get("not_visited", 0) + checked.get("deleted", 0):
        progress.warn(f"{left_out:,} check points of the change have no answer, and are left out.")
    return ChangeSection(
        surveys=surveys,
        is_of_flights=is_of_flights,
        areas=dict(zip(change.legend.names, areas, strict=True)),
        rows=_gains_and_losses(paths[3], legend),
        legend=legend,
        figure=backdrop.highlighted(became, legend),
        checked=next((one for one in checked.get("areas", []) if one["name"] == "changed"), None),
    )


def _gains_and_losses(path: Path, legend: Legend) -> list[Row]:
    """Of the whole site. Someone may have sorted the table."""
    table = read_table(path, ("unit", "class"))
    keys = list(zip(table.column("unit"), table.column("class"), strict=True))
    amounts, rows = {name: table.numbers(name) for name in _AMOUNTS}, []
    for name in legend.names:
        at = next(
            (keys.index(key) for own in (inert(name), name) if (key := (WHOLE_SITE, own)) in keys),
            None,
        )
        if at is None:
            raise CallunaError(f"{path} has lost the site's row for '{name}'. Run Change again.")
        rows.append({"class": name, **{key: column[at] for key, column in amounts.items()}})
    return rows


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
    columns = {name: listed.numbers(name) for name in (*numbers, "stop", "confidence")}
    is_found, is_refuted = read_answers(listed)
    columns["found"] = np.select([is_found, is_refuted], ["yes", "no"], "")
    columns["done"] = np.isin(listed.texts("done"), ("True", "true", "TRUE", "1"))
    columns |= {"class": listed.names("class"), "unit": listed.texts("unit")}
    has_stops = listed.find("stop") is not None
    columns["stop"] = np.where(np.isnan(columns["stop"]), columns["patch"], columns["stop"])
    first = np.argsort(columns["patch"], kind="stable")[:_MOST_LISTED]
    has_numbers: np.ndarray = np.isfinite(np.sum([columns[name] for name in numbers], axis=0))
    first = first[has_numbers[first]]
    by_stop = np.argsort(columns["stop"][first], kind="stable")
    first = first[by_stop]
    names = list(dict.fromkeys(name for name in columns["class"] if name))
    stops, leaders = np.unique(columns["stop"][first], return_index=True)
    degrees = np.column_stack([columns["longitude"], columns["latitude"]])[first[leaders]]
    waypoints = backdrop.view.to_pixels(shapely.points(degrees), "EPSG:4326")
    wanted = sorted({k for name in names if (k := mapped.index_of(name)) is not None})
    figure = None
    if len(first):
        if not shapely.intersects(waypoints, backdrop.view.box.polygon).any():
            raise CallunaError(f"The work list {path} is of another site than the map.")
        figure = backdrop.walk(
            np.where(np.isin(classes, wanted), classes, UNKNOWN),
            legend,
            shapely.get_coordinates(waypoints),
            [f"{stop:.0f}" for stop in stops],
            is_route=has_stops,
        )
    return WorkSection(
        count=len(listed.ids),
        area=float(np.nansum(columns["area_m2"])),
        is_ranked=has_stops and bool(np.isfinite(columns["confidence"]).any()),
        has_stops=has_stops,
        indexes=wanted,
        classes=names,
        answers={one: int((columns["found"] == one).sum()) for one in ("yes", "no")},
        rows=[{name: column[row] for name, column in columns.items()} for row in first],
        figure=figure,
    )
