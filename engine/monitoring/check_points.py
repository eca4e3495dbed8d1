"""Assess a map on the check points that Sample drew."""

import numpy as np
import shapely

from ..errors import CallunaError, listing
from ..evaluation.estimators import Estimate, StratifiedSample
from ..evaluation.metrics import figures, or_none
from ..evaluation.reference import NOTABLE_SEEN_SHARE, match_classes, share_seen_in_training
from ..geo.areas import discs, require_metres
from ..geo.labels.files import Drawn
from ..geo.labels.shapes import Labels
from ..geo.legend import make_legend
from ..geo.maps.files import ClassMap
from ..io.tables import find_name, parse_number
from ..tasks.declare import Result
from ..tasks.names import class_name
from .zones import class_areas_by_tile, class_areas_in

# What the estimates need of the fields that Sample wrote. A Shapefile cuts longer names short.
_STRATUM, _AMOUNTS = "stratum", ("stratum_m2", "sampled_m2", "radius_m")
# These are set by judgement.
_POINT_RADII_PER_CELL = 5000  # a point without a radius gets a plot this much smaller than a cell
_AREA_TOLERANCE = 1e-6  # the strata must add up to the sampled area, but for rounding
_LEAST_MARGIN = 1e-12  # a smaller margin is zero, but for rounding


def read_design(drawn: Drawn) -> dict[str, np.ndarray] | None:
    """None where the reference is not a sample. A table or a KML file holds numbers as text."""
    spelled = {name: find_name([name], list(drawn.fields)) for name in (_STRATUM, *_AMOUNTS)}
    if not (spelled["stratum_m2"] or (spelled[_STRATUM] and spelled["sampled_m2"])):
        return None
    design = {}
    for name, field in spelled.items():
        if field is None:
            raise CallunaError(
                f"{drawn.path} holds check points, but has lost their field '{name}'. Export them "
                "again with every field."
            )
        texts = [class_name(value) for value in drawn.fields[field].tolist()]
        numbers = [] if name == _STRATUM else list(map(parse_number, texts))
        if None in numbers:
            raise CallunaError(
                f"{drawn.path} has '{texts[numbers.index(None)]}' in the field '{name}', which is "
                "not a plain number. Write it without thousands separators or units."
            )
        design[name] = np.array(numbers or texts)
    return design


def assess_points(drawn: Drawn, design: dict[str, np.ndarray], mapped: ClassMap) -> Result:
    designed = np.isfinite(design["stratum_m2"])
    used = np.flatnonzero(designed & drawn.usable)
    if not len(used):
        raise CallunaError(
            f"No check point of {drawn.path} has a class yet. Record them in the field first."
        )
    radii = design["radius_m"][used]
    pixel = require_metres(mapped.grid, mapped.path)
    points = mapped.grid.to_pixels(shapely.centroid(drawn.shapes[used]), drawn.crs)
    plots = discs(points, np.maximum(radii, min(pixel) / _POINT_RADII_PER_CELL), pixel)
    seen = class_areas_in(plots, mapped).sum(axis=1) if radii.any() else _under(points, mapped)
    on_map = seen.any(axis=1)
    counts = {
        "not_visited": int((designed & ~drawn.usable).sum()),
        "unmapped": int((~on_map).sum()),
        "not_in_design": int((~designed & drawn.usable).sum()),
    }
    used, plots, seen = used[on_map], plots[on_map], seen[on_map]
    stratum_names, first, strata = np.unique(
        design["stratum"][used], return_index=True, return_inverse=True
    )
    areas, whole = design["stratum_m2"][used][first], float(np.nanmax(design["sampled_m2"]))
    if not len(used) or abs(areas.sum() / whole - 1) > _AREA_TOLERANCE:
        missing = sorted(set(design["stratum"][designed]) - set(stratum_names))
        raise CallunaError(
            f"{drawn.path} has no visited point on {mapped.path} for part of the area that was "
            f"sampled (strata: {listing(missing) if missing else 'removed or mixed'}), so nothing "
            "can be estimated for the whole. Visit at least two points of each stratum, from one "
            "sample."
        )
    legend = make_legend(drawn.names[used].tolist(), drawn.path)
    names, to_map, notes = match_classes(legend.names, mapped, drawn.path)
    true = to_map[np.array([legend.index_of(name) for name in drawn.names[used]])]
    sample = StratifiedSample(strata, areas / whole, seen.argmax(axis=1), true, len(names))
    trained_on = share_seen_in_training(Labels.of(plots), mapped, mapped.grid)
    basis = (
        f"These are area-adjusted estimates for the whole map, from {len(used):,} stratified "
        "random check points."
    )
    if radii.any():
        basis += (
            f" Each is compared with the class that dominates the map within {radii.max():g} m, "
            "so the areas are those of stands that dominate such a plot: smaller patches are "
            "under-counted."
        )
    return {
        **_estimates(sample, names, whole, mapped),
        **counts,
        "unit": "points",
        "area_adjusted": True,
        "seen_in_training": trained_on,
        "basis": basis,
        "notes": notes
        + _notes(counts, trained_on, stratum_names[np.bincount(strata) < 2].tolist()),
    }


def _under(points: np.ndarray, mapped: ClassMap) -> np.ndarray:
    x, y = np.floor(shapely.get_coordinates(points)).T
    return class_areas_in(shapely.box(x, y, x + 1, y + 1), mapped).sum(axis=1)


def _estimates(
    sample: StratifiedSample, names: list[str], whole: float, mapped: ClassMap
) -> Result:
    result = figures(sample.confusion(by_area=True), names)
    points = sample.confusion(by_area=False)
    users, producers, shares = sample.users, sample.producers, sample.shares
    for k, entry in enumerate(result["classes"]):
        entry |= {
            "support": int(points[k].sum()),
            "precision_interval": _interval(users, k),
            "recall_interval": _interval(producers, k),
        }
    on_map = np.pad(
        class_areas_by_tile(mapped)[1].sum(axis=0), (0, len(names) - len(mapped.legend))
    )
    overall = _interval(sample.overall, 0)
    return result | {
        "confusion": points.tolist(),
        "intervals": overall and {"overall_accuracy": overall},
        "areas": [
            {
                "name": name,
                "mapped_m2": float(on_map[k]),
                "estimated_m2": float(shares.value[k] * whole),
                "interval_m2": _interval(shares, k, whole),
            }
            for k, name in enumerate(names)
        ],
    }


def _interval(estimate: Estimate, index: int, scale: float = 1) -> list[float] | None:
    """None also where the sample shows no variation: a width of zero would claim certainty."""
    value, margin = estimate.value[index], or_none(estimate.margin[index])
    if margin is None or margin < _LEAST_MARGIN:
        return None
    return (np.clip([value - margin, value + margin], 0, 1) * scale).tolist()


def _notes(counts: dict[str, int], trained_on: float | None, thin: list[str]) -> list[str]:
    texts = {
        "not_visited": (
            "points have no class yet, and are left out. That biases the estimates if they were "
            "skipped for a reason."
        ),
        "unmapped": "points lie on unmapped ground, and are left out.",
        "not_in_design": "points were added by hand, so they are not random, and are left out.",
    }
    notes = [f"{counts[key]:,} {text}" for key, text in texts.items() if counts[key]]
    if thin:
        notes.append(f"Only one point of {listing(thin)} was visited, which supports no interval.")
    if trained_on and trained_on >= NOTABLE_SEEN_SHARE:
        notes.append(
            f"{trained_on:.0%} of the plots' ground is ground that the model was trained on. If "
            "the check points themselves were used as labels, these figures overstate the accuracy."
        )
    return notes
