"""Read check points as they come back from the field, and check them against their design."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from rasterio.crs import CRS

from ..errors import CallunaError, listing
from ..geo.maps.files import ClassMap
from ..geo.vectors.features import Features
from ..io.tables import NO_VALUE, parse_number
from ..tasks.names import CLASS_FIELD, COVER_PREFIX, class_name, fold

OTHER = "other"  # for ground of no class on the map
_NEEDED = ("stratum", "stratum_m2", "sampled_m2", "radius_m")
_OPTIONAL = ("stratum_points", "point", "seed")
_SHAPEFILE_LETTERS = 10  # it cuts longer field names short
# These are set by judgement.
_ROUNDING_M2, _ROUNDING_SHARE = 0.5, 1e-6  # a spreadsheet may save an area as it shows it
_USUAL_TOTALS, _POSSIBLE_TOTALS = (85, 115), (50, 150)  # of the covers in a plot, in percent


@dataclass(frozen=True)
class Returned:
    """One row for each point of the design that was answered."""

    path: Path
    crs: CRS | None
    points: np.ndarray
    radii: np.ndarray
    strata: np.ndarray  # indexes into the next two
    stratum_names: list[str]
    stratum_areas: np.ndarray
    dominant: np.ndarray  # class names, empty where there is none
    covers: dict[str, np.ndarray]  # shares by class name; all are 0 where a plot has none
    counts: dict[str, int]  # of the rows that were left out, by cause


def _squashed(name: str) -> str:
    """Spreadsheets, R and people turn `stratum_m2` into 'Stratum m²' or `stratum.m2`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name)).casefold()


def _find(features: Features, name: str, *, is_cut: bool = True) -> np.ndarray | None:
    """Under any spelling, and with `is_cut` also as a Shapefile has it."""
    spellings = _squashed(name), _squashed(name[:_SHAPEFILE_LETTERS] if is_cut else name)
    found = (column for field, column in features.fields.items() if _squashed(field) in spellings)
    exact = features.find(name)
    return next(found, None) if exact is None else exact


def holds_check_points(features: Features) -> bool:
    """A field `stratum` alone may be a survey's own, such as the layer of the canopy."""
    present = {name for name in (*_NEEDED, *_OPTIONAL) if _find(features, name) is not None}
    has_amounts = {"sampled_m2", "stratum_points"} & present
    return "stratum_m2" in present or bool(has_amounts and len(present) > 1)


def read_returned(features: Features, class_field: str | None, mapped: ClassMap) -> Returned:
    design, path = _read_design(features), features.path
    percents = _read_covers(features, mapped)
    totals = sum(percents.values(), np.zeros(len(features.shapes)))
    dominant = np.full(len(totals), "", object)
    if class_field or not totals.any() or features.find(CLASS_FIELD) is not None:
        dominant = features.names(class_field or CLASS_FIELD)
        for name in set(dominant):
            if fold(name) in NO_VALUE and mapped.index_of(name) is None:
                dominant[dominant == name] = ""
    is_answered = (dominant != "") | (totals > 0)
    is_answered &= shapely.get_num_coordinates(features.shapes) > 0
    is_designed = np.isfinite(design["stratum_m2"])
    numbers = np.where(np.isfinite(design["point"]), design["point"], features.ids).astype(int)
    covers = np.column_stack([totals, *percents.values()]).tolist()
    answers = [(fold(name), *row) for name, row in zip(dominant, covers, strict=True)]
    rows = _once_each(features, design, is_designed, is_answered, answers, numbers)
    used = rows[is_answered[rows]]
    if not len(used):
        raise CallunaError(
            f"No check point of {path} has a class or a cover yet. Record them first."
        )
    names, areas, strata = _strata(path, design, rows, used)
    _require_whole_plots(path, totals[used], numbers[used])
    return Returned(
        path=path,
        crs=features.crs,
        points=shapely.centroid(features.shapes[used]),
        radii=design["radius_m"][used],
        strata=strata,
        stratum_names=names,
        stratum_areas=areas,
        dominant=dominant[used],
        covers={
            name: cover[used] / np.where(totals > 0, totals, 1)[used]
            for name, cover in percents.items()
            if cover[used].any()
        },
        counts={
            "not_visited": len(rows) - len(used),
            "deleted": _count_deleted(path, design, rows),
            "repeated": int(is_designed.sum()) - len(rows),
            "not_in_design": int((~is_designed & is_answered).sum()),
        },
    )


def _read_design(features: Features) -> dict[str, np.ndarray]:
    design = {}
    for name in (*_NEEDED, *_OPTIONAL):
        column = _find(features, name)
        if column is None and name in _NEEDED:
            raise CallunaError(
                f"{features.path} holds check points, but has lost their field '{name}'. Export "
                "them again with every field."
            )
        texts = [""] * len(features.ids) if column is None else map(class_name, column.tolist())
        if name == "stratum":
            spellings: dict[str, str] = {}
            design[name] = np.array([spellings.setdefault(fold(one), one) for one in texts], object)
        else:
            design[name] = _numbers(features.path, name, list(texts), strict=name in _NEEDED)
    is_designed = np.isfinite(design["stratum_m2"])
    is_whole = (design["stratum"] != "") & (design["sampled_m2"] > 0) & (design["radius_m"] >= 0)
    if (damaged := is_designed != is_whole).any():
        raise CallunaError(
            f"In {features.path}, rows {listing(features.ids[damaged], 5)} have lost part of "
            f"their design ({listing(_NEEDED)}). Copy it from the layer that was drawn."
        )
    return design


def _numbers(path: Path, field: str, texts: Sequence[str], *, strict: bool = True) -> np.ndarray:
    """A table or a KML file holds numbers as text. NaN where there is none."""
    numbers = [np.nan if fold(text) in NO_VALUE else parse_number(text) for text in texts]
    if strict and None in numbers:
        raise CallunaError(
            f"{path} has '{texts[numbers.index(None)]}' in the field '{field}', which is not a "
            "plain number. Write it without thousands separators or units."
        )
    return np.array(numbers, float)


def _read_covers(features: Features, mapped: ClassMap) -> dict[str, np.ndarray]:
    """By class name, 0 where a cell is empty. Fields that are empty throughout are left out."""
    covers: dict[str, np.ndarray] = {}
    for field, column in features.fields.items():
        if not re.match(rf"(?i){COVER_PREFIX[:-1]}[\W_]", field):
            continue
        texts = [class_name(cell).removesuffix("%") for cell in column.tolist()]
        percents = np.nan_to_num(_numbers(features.path, field, texts))
        if (wrong := (percents < 0) | (percents > 100)).any():
            raise CallunaError(
                f"{features.path} has {percents[wrong][0]:g} in the field '{field}'. Give each "
                "cover in percent, from 0 to 100."
            )
        if percents.any():
            if (name := _class_of(field, features, mapped)) in covers:
                raise CallunaError(f"{features.path} has two covers of '{name}'. Keep one field.")
            covers[name] = percents
    return covers


def _class_of(field: str, features: Features, mapped: ClassMap) -> str:
    """A Shapefile cuts `pct_grass_dry` to `pct_grass_`, and a second such name to `pct_gras_1`."""
    written, names = field[len(COVER_PREFIX) :], [*mapped.legend.names, *mapped.merged, OTHER]
    fitting = [written] if mapped.index_of(written) is not None else []
    for name in dict.fromkeys(names):
        whole = COVER_PREFIX + name
        cut = whole.encode()[:_SHAPEFILE_LETTERS].decode(errors="ignore")
        if (
            cut != whole
            and fold(cut) == fold(field)
            and _find(features, whole, is_cut=False) is None
        ):
            fitting.append(name)
    fitting = fitting or [name for name in set(names) if _squashed(name) == _squashed(written)]
    is_renumbered = len(field) == _SHAPEFILE_LETTERS and re.search(r"_\d$", field)
    if len(fitting) > 1 or (is_renumbered and not fitting):
        raise CallunaError(
            f"The field '{field}' of {features.path} could be the cover of several classes. A "
            "Shapefile cuts names short: export the points as a GeoPackage or a table."
        )
    return fitting[0] if fitting else class_name(written)


def _once_each(
    features: Features,
    design: dict[str, np.ndarray],
    is_designed: np.ndarray,
    is_answered: np.ndarray,
    answers: list[tuple[object, ...]],
    numbers: np.ndarray,
) -> np.ndarray:
    """A row for each point. Of a point that comes twice, as from two crews, the answered one."""
    parts = np.nan_to_num(np.column_stack([design[name] for name in _OPTIONAL]), nan=-1).tolist()
    places = shapely.to_wkb(features.shapes)
    chosen: dict[tuple[object, ...], int] = {}
    for row in np.flatnonzero(is_designed).tolist():
        is_numbered = np.isfinite(design["point"][row])
        point = (design["stratum"][row], *parts[row], None if is_numbered else places[row])
        first = chosen.setdefault(point, row)
        if not is_answered[first]:
            chosen[point] = row
        elif is_answered[row] and answers[row] != answers[first]:
            raise CallunaError(
                f"{features.path} has point {numbers[row]} twice, with different answers. Keep "
                "one of its rows."
            )
    return np.array(sorted(chosen.values()), int)


def _strata(
    path: Path, design: dict[str, np.ndarray], rows: np.ndarray, used: np.ndarray
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The names and areas of the strata, and which of them each used row is in."""
    names, first, strata = np.unique(
        design["stratum"][used], return_index=True, return_inverse=True
    )
    stated, whole = design["stratum_m2"][used], design["sampled_m2"][used].max()
    areas, rounding = stated[first], max(_ROUNDING_M2, _ROUNDING_SHARE * whole)
    if (differs := np.abs(stated - areas[strata]) > rounding).any():
        raise CallunaError(
            f"{path} gives the stratum '{names[strata[differs][0]]}' several areas, so its rows "
            "were edited or are from samples of different maps. Assess one sample at a time."
        )
    unvisited = sorted(set(design["stratum"][rows]) - set(names))
    if unvisited or abs(areas.sum() - whole) > rounding * len(areas):
        lacking = listing(unvisited) if unvisited else "removed, renamed or mixed"
        raise CallunaError(
            f"{path} has no visited point for part of the area that was sampled (strata: "
            f"{lacking}), so nothing can be estimated for the whole. Visit at least two points of "
            "each stratum, from one sample."
        )
    return names.tolist(), areas, strata


def _count_deleted(path: Path, design: dict[str, np.ndarray], rows: np.ndarray) -> int:
    """Several samples of one map may be joined. Each has its own seed or size."""
    has_size = np.isfinite(design["stratum_points"])
    rows = rows[has_size[rows]]
    columns = (design["stratum"], design["stratum_points"], np.nan_to_num(design["seed"]))
    present = Counter(zip(*(column[rows] for column in columns), strict=True))
    for (stratum, drawn, _), count in present.items():
        if count > drawn:
            raise CallunaError(
                f"{path} has {count:,} points of the stratum '{stratum}', but only {drawn:,.0f} "
                "were drawn. Remove those that were copied from others."
            )
    return int(sum(drawn - count for (_, drawn, _), count in present.items()))


def _require_whole_plots(path: Path, totals: np.ndarray, numbers: np.ndarray) -> None:
    """Covers are scaled to 100%, which would turn a lone 5% of rose into a plot of rose."""
    numbers, totals = numbers[totals > 0], totals[totals > 0]
    if not len(totals):
        return
    # A spreadsheet stores cells that it shows as percentages as fractions.
    totals = totals * 100 if totals.max() * 100 <= _POSSIBLE_TOTALS[1] else totals
    usual = _USUAL_TOTALS[0] <= np.median(totals) <= _USUAL_TOTALS[1]
    low, high = _POSSIBLE_TOTALS if usual else _USUAL_TOTALS
    if (wrong := (totals < low) | (totals > high)).any():
        raise CallunaError(
            f"In {path}, the covers of point {listing(numbers[wrong], 8)} do not add up to about "
            f"100%: the first gives {totals[wrong][0]:.0f}%. Record all that is seen from above. "
            "To survey one class alone, merge the others with Tidy and draw points on that map."
        )
