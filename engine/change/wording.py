"""What the terminal and the report say of a comparison."""

from collections.abc import Callable
from itertools import compress
from typing import Any

from ..errors import listing
from ..evaluation.metrics import describe_headline
from ..geo.areas import nominal_side
from ..geo.imagery.known_ground import Comparison
from ..geo.imagery.relighting import describe_light
from ..tasks.declare import Result
from .finished_maps import FinishedMaps


def unlike_flights(light: Comparison | None) -> str:
    cause = "share too little ground to compare their light"
    cause = "differ by more than light, as in two seasons" if light else cause
    return (
        f"The flights {cause}. Each class's later look is learnt from the labels that were carried "
        "over, so a change that befell most labels of a class is missed. Look through "
        "later_labels.gpkg on the later flight."
    )


def area_format(result: Result) -> Callable[[float], str]:
    """The changed area gets three digits or more, and all other areas as many decimals."""
    decimals = sum(result["changed_m2"] < limit for limit in (100, 10))
    return lambda square_metres: f"{square_metres:z,.{decimals}f}"


def headlines(result: Result) -> list[str]:
    area = area_format(result)
    lines = [
        f"{area(result['changed_m2'])} m² changed, in {result['patches']:,} patches: "
        f"{result['changed_share']:.1%} of the ground that both surveys have. On "
        f"{result['cannot_tell_share']:.1%} it cannot tell."
    ]
    rows = result["gain_loss"][: len({row["class"] for row in result["gain_loss"]})]  # the site's
    width = max(len(row["title"]) for row in rows)
    return lines + [
        f"  {row['title']:<{width}}  gained {area(row['gain_m2'])} m², "
        f"lost {area(row['loss_m2'])} m²"
        for row in rows
    ]


def of_flights(facts: Result, light: Comparison | None) -> list[str]:
    lines = [_of_shift(facts["alignment"], "pixels")]
    if light and facts["light_matched"]:
        lines.append(f"It is {describe_light(light.ratios)}, so its light was matched.")
    lines.append(f"{facts['labels_carried']:,} labels were carried over.")
    if facts["labels_changed"]:
        lines[-1] += (
            f" Left out, as the ground looks changed: {facts['labels_changed']:,}, in review.gpkg."
        )
    if facts["validation"]:
        shown = describe_headline(facts["validation"], ("overall_accuracy", "macro_f1"))
        lines.append(f"One model maps both flights. On held-out labels: {shown}.")
    return lines


def of_maps(facts: Result, maps: FinishedMaps) -> list[str]:
    metres = maps.width * nominal_side(maps.before.grid)
    lines = [_of_shift(facts["alignment"], "cells")] if facts["alignment"] else []
    return [*lines, f"A difference counts as change where it is at least {metres:,.2g} m wide."]


def doubts_of_maps(maps: FinishedMaps) -> list[str]:
    doubts = [
        "Two finished maps cannot rule out that a difference is an error in one of them, or comes "
        "from other light, another season or another model. Much of this change may be false. "
        "Compare the flights themselves, with labels, or check it with Draw check points."
    ]
    if maps.alignment is None:
        doubts.append("The maps could not be aligned, so a shift between them is not ruled out.")
    if own := list(compress(maps.legend.names, ~maps.is_shared)):
        doubts.append(
            f"Only one of the maps has {listing(own)}. That may be new, gone or just named "
            "otherwise, so its ground is 'cannot tell'."
        )
    return doubts


def _of_shift(shift: dict[str, Any], unit: str) -> str:
    low, high = shift["range_m"]
    text = (
        f"The later survey lay {shift['median_m']:,.2f} m off ({low:,.2f} to {high:,.2f} m over "
        f"the site), and was aligned on {shift['matched_share']:.0%} of the ground."
    )
    if shift["remaining_px"] is None:
        return text
    return (
        f"{text} The misfit that remains is typically {shift['remaining_px']:.1f} {unit}, and at "
        f"most {shift['remaining_px_95']:.1f} at 95% of the places checked."
    )
