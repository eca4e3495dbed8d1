"""Assess a map on the check points that Sample drew."""

import numpy as np
import shapely

from ..errors import CallunaError, listing
from ..evaluation.estimators import FEW_PLOTS, Estimate, StratifiedSample
from ..evaluation.metrics import figures, or_none, ratio
from ..evaluation.reference import match_classes, share_seen_in_training
from ..geo.areas import discs, require_metres
from ..geo.labels.shapes import Labels
from ..geo.maps.files import ClassMap
from ..tasks.declare import Result
from ..tasks.names import fold
from .origin import check_origin
from .returned_points import Returned
from .zones import class_areas_by_tile, class_areas_in

# These are set by judgement.
_POINT_RADII_PER_CELL = 5000  # a point without a radius gets a plot this much smaller than a cell
_SAME_AREA = 1.005  # a map that is larger than the sampled ground by no more is of that ground
_LEAST_MARGIN = 1e-12  # a smaller margin is zero, but for rounding
_MOST_ON_LABELS = 0.2
_LEFT_OUT = {
    "not_visited": "points have no answer yet, and are left out. That biases the estimates if "
    "they were skipped for a reason.",
    "deleted": "points that were drawn are no longer in the file. That biases the estimates if "
    "they were removed for a reason.",
    "repeated": "rows repeat a point, which counts once.",
    "unmapped": "points lie on unmapped ground, and are left out.",
    "not_in_design": "points were added by hand, so they are not random, and are left out.",
}


def assess_points(returned: Returned, mapped: ClassMap) -> Result:
    pixel = require_metres(mapped.grid, mapped.path)
    points = mapped.grid.to_pixels(returned.points, returned.crs)
    plots = discs(points, np.maximum(returned.radii, min(pixel) / _POINT_RADII_PER_CELL), pixel)
    on_map = mapped_cover(points, returned.radii, mapped)
    if not on_map.any():
        raise CallunaError(
            f"No visited point of {returned.path} lies on mapped ground in {mapped.path}. Check "
            "that both show the same site."
        )
    is_on_map = on_map.any(axis=1)
    trained_on = share_seen_in_training(Labels.of(plots[is_on_map]), mapped, mapped.grid)
    mapped_areas = class_areas_by_tile(mapped)[1].sum(axis=0)
    result = estimate(returned, on_map, mapped_areas, mapped)
    under = mapped_cover(points, 0 * returned.radii, mapped).argmax(axis=1)
    result["notes"] += check_origin(returned, np.where(is_on_map, under, -1), mapped_areas, mapped)
    counts = {**returned.counts, "unmapped": int((~is_on_map).sum())}
    notes = [f"{counts[key]:,} {text}" for key, text in _LEFT_OUT.items() if counts[key]]
    if thin := np.array(returned.stratum_names)[np.bincount(returned.strata) < 2].tolist():
        notes.append(f"Only one point of {listing(thin)} was visited, which supports no interval.")
    if result["plots"] < FEW_PLOTS:
        notes.append(f"With only {result['plots']} points, the intervals themselves are rough.")
    # Some random points fall on labels by chance, which biases nothing.
    centres = Labels.of(discs(points[is_on_map], min(pixel), pixel))
    if (on_labels := share_seen_in_training(centres, mapped, mapped.grid) or 0) > _MOST_ON_LABELS:
        notes.append(
            f"{on_labels:.0%} of the points lie on ground that the model was trained on. If the "
            "check points themselves were used as labels, these figures overstate the accuracy."
        )
    return {**result, **counts, "seen_in_training": trained_on, "notes": result["notes"] + notes}


def mapped_cover(points: np.ndarray, radii: np.ndarray, mapped: ClassMap) -> np.ndarray:
    """[plots, classes]: shares of each plot's mapped part. All are 0 if its centre is unmapped."""
    x, y = np.floor(np.nan_to_num(shapely.get_coordinates(points), posinf=-1, neginf=-1)).T
    areas = class_areas_in(shapely.box(x, y, x + 1, y + 1), mapped).sum(axis=1)
    wide = (radii > 0) & areas.any(axis=1)
    if wide.any():
        plots = discs(points[wide], radii[wide], require_metres(mapped.grid, mapped.path))
        areas[wide] = class_areas_in(plots, mapped).sum(axis=1)
    return np.nan_to_num(ratio(areas, areas.sum(axis=1, keepdims=True)))


def estimate(
    returned: Returned, on_map: np.ndarray, mapped_areas: np.ndarray, mapped: ClassMap
) -> Result:
    """Like is compared with like: covers with the map's, a dominant class with the map's."""
    names, true, by_eye, notes = _field_cover(returned, mapped)
    extra = len(names) - len(mapped.legend)
    on_map, mapped_areas = np.pad(on_map, ((0, 0), (0, extra))), np.pad(mapped_areas, (0, extra))
    is_on_map, whole = on_map.any(axis=1), returned.stratum_areas.sum()
    # The observer's class wins a tie, as either answer would be right.
    dominant = np.eye(len(names))[(on_map + _LEAST_MARGIN * true).argmax(axis=1)]
    sample = StratifiedSample(
        strata=returned.strata,
        weights=returned.stratum_areas / whole,
        mapped=np.where(by_eye[:, None], on_map, dominant) * is_on_map[:, None],
        true=true * is_on_map[:, None],
    )
    reached = sample.mean(is_on_map[:, None].astype(float))
    most_reached = whole * (reached.value + np.nan_to_num(reached.margin)).item()
    is_all_sampled = bool(mapped_areas.sum() <= most_reached * _SAME_AREA)
    if not is_all_sampled:
        notes.append(
            f"The points were drawn on {whole:,.0f} m², and the map has {mapped_areas.sum():,.0f}. "
            "The estimates are for the sampled ground alone."
        )
    shares = sample.shares(
        on_map, by_eye & is_on_map, mapped_areas / whole if is_all_sampled else None
    )
    if shares.is_unchecked.any():
        unchecked = np.array(names, object)[shares.is_unchecked]
        titles = (mapped.legend.title_by_name.get(name, name) for name in unchecked)
        notes.append(
            f"A dominant class says little of {listing(titles)}, which seldom fills a plot, so "
            "that area is mostly the map's own and has no interval. Record percent cover to "
            "check it."
        )
    if returned.radii[is_on_map & ~by_eye].any():
        notes.append(
            "A plot's dominant class does not check scattered plants. Any that the map misses "
            "are in neither the areas nor their intervals."
        )
    areas = [
        {
            "name": name,
            "mapped_m2": float(mapped_areas[k]),
            "estimated_m2": float(shares.value[k] * whole),
            "interval_m2": (whole * shares.limits[k]).tolist()
            if np.ptp(shares.limits[k]) > _LEAST_MARGIN
            else None,
        }
        for k, name in enumerate(names)
    ]
    return {
        **_accuracy(sample, names),
        "areas": areas,
        "unit": "points",
        "area_adjusted": True,
        "whole_map": is_all_sampled,
        "sampled_m2": float(whole),
        "plots": int(is_on_map.sum()),
        "plots_with_cover": int((by_eye & is_on_map).sum()),
        "basis": _basis(returned.radii[is_on_map], by_eye[is_on_map], is_all_sampled),
        "notes": notes,
    }


def _field_cover(
    returned: Returned, mapped: ClassMap
) -> tuple[list[str], np.ndarray, np.ndarray, list[str]]:
    """All class names, shares [plots, classes], which plots have covers, and any notes."""
    by_eye = sum(returned.covers.values(), np.zeros(len(returned.points))) > 0
    spellings = {fold(name): name for name in (*returned.dominant[~by_eye], *returned.covers)}
    names, indexes, notes = match_classes(list(spellings.values()), mapped, returned.path)
    earlier = set(map(fold, mapped.merged)) & set(map(fold, mapped.legend.names))
    if reused := [name for key, name in spellings.items() if key in earlier]:
        notes.append(
            f"Tidy has given {listing(reused)} to other ground than before. The answers are read "
            "by the present names, which is wrong if they were recorded under the earlier ones."
        )
    index_of = dict(zip(spellings, indexes, strict=True))
    true = np.zeros((len(by_eye), len(names)))
    for name, shares in returned.covers.items():
        true[:, index_of[fold(name)]] += shares
    for plot in np.flatnonzero(~by_eye):
        true[plot, index_of[fold(returned.dominant[plot])]] = 1
    return names, true, by_eye, notes


def _accuracy(sample: StratifiedSample, names: list[str]) -> Result:
    result = figures(sample.confusion(by_area=True), names)
    users, producers = sample.users, sample.producers
    for k, entry in enumerate(result["classes"]):
        if sample.mapped[:, k].any() and not sample.true[:, k].any():
            entry |= {"precision": 0.0, "f1": 0.0}  # it was sought where it is mapped, in vain
        entry |= {
            "support": int(np.count_nonzero(sample.true[:, k])),
            "precision_interval": _interval(users, k),
            "recall_interval": _interval(producers, k),
        }
    plots, overall = sample.confusion(by_area=False).round(2), _interval(sample.overall, 0)
    return result | {
        "macro_f1": float(np.mean([c["f1"] for c in result["classes"] if c["f1"] is not None])),
        "confusion": (plots if (plots % 1).any() else plots.astype(int)).tolist(),
        "intervals": overall and {"overall_accuracy": overall},
    }


def _interval(estimate: Estimate, index: int) -> list[float] | None:
    """None also where the sample shows no variation: a width of zero would claim certainty."""
    value, margin = estimate.value[index], or_none(estimate.margin[index])
    if margin is None or margin < _LEAST_MARGIN:
        return None
    return np.clip([value - margin, value + margin], 0, 1).tolist()


def _basis(radii: np.ndarray, by_eye: np.ndarray, is_all_sampled: bool) -> str:
    ground = "the whole map" if is_all_sampled else "the sampled part of the map"
    kind = f"plots of {radii.max():g} m radius" if radii.any() else "check points"
    sentences = [
        f"These are estimates for {ground}, from {len(radii):,} stratified random {kind}. "
        "Each area is the map's own, corrected by the mean difference between what was found and "
        "the map."
    ]
    if by_eye.any():
        sentences.append(
            f"Percent cover was recorded in {'all' if by_eye.all() else by_eye.sum()} of them. "
            "There, accuracy is the cover on which field and map agree: it does not test where "
            "in the plot a class lies, and errors of the GPS and the eye lower it."
        )
    if radii[~by_eye].any():
        sentences.append(
            f"In {'the others' if by_eye.any() else 'each'}, the class that dominates on the "
            "ground is compared with the one that dominates the map."
        )
    if not radii.any():
        sentences.append(
            "Points without a plot are meant to be judged on screen, which checks only what can "
            "be told on the image."
        )
    return " ".join(sentences)
