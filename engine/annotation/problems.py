"""Find what is wrong with labels: their shapes, names, places and classes."""

import difflib
from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
import shapely

from ..data.layers import FEWEST_PLACES, LayerSource, LayerSubset, source_of_present_classes
from ..errors import CallunaError
from ..geo.grid import reproject
from ..geo.imagery.stack import Stack
from ..geo.labels.files import Drawn, place, to_pixel_areas
from ..runtime import progress
from ..tasks.names import fold
from ..training.incremental import IncrementalLearner, new_trainer, windows_of
from .disputes import disputed

KINDS = ("empty", "invalid", "off the image", "overlap", "spelling", "thin class", "disputed")
_MOST_NAMES = 300  # bounds the cost
# Set by judgement, so that few right labels are listed.
_SIMILAR_SPELLING = 0.85  # difflib's ratio
_LEAST_OVERLAP_PIXELS = 0.5


class Fix(NamedTuple):
    action: str  # delete, repair, relabel or cut
    text: str
    feature: int  # the id of the feature to change
    value: str | int | None = None  # the class to give it, or the id of the feature to cut out


class Problem(NamedTuple):
    kind: str
    position: int | np.integer  # of the feature in the file
    text: str
    fix: Fix | None = None
    place: shapely.Geometry | None = None  # in the image's CRS


class Findings(NamedTuple):
    problems: list[Problem]
    apart: str | None  # how far apart two labels must lie to count as separate places


def find_problems(drawn: Drawn, learner: IncrementalLearner) -> Findings:
    if not len(drawn.names):
        raise CallunaError(f"{drawn.path} has no label to check. Add some.")
    stack = learner.stack
    doubtful, apart = unconvincing(drawn, learner)
    problems = [*faulty(drawn), *misspelled(drawn), *misplaced(drawn, stack), *doubtful]
    problems.sort(key=lambda problem: (KINDS.index(problem.kind), problem.position))
    indexes = np.array([problem.position for problem in problems], int)
    own = reproject(drawn.shapes[indexes], drawn.crs, stack.grid.crs)
    own[~np.isfinite(shapely.bounds(own)).all(axis=1)] = None
    placed = zip(problems, own, strict=True)
    return Findings([one._replace(place=one.place or shape) for one, shape in placed], apart)


def _deletion(drawn: Drawn, index: int | np.integer) -> Fix:
    return Fix("delete", "Delete it", int(drawn.ids[index]))


def _relabelling(drawn: Drawn, index: int | np.integer, name: str) -> Fix:
    return Fix("relabel", f"Make it '{name}'", int(drawn.ids[index]), name)


def faulty(drawn: Drawn) -> Iterator[Problem]:
    usable = drawn.usable
    for index in np.flatnonzero(~usable):
        text = f"has no {'shape' if drawn.names[index] else 'class'}, and is ignored."
        yield Problem("empty", index, text, _deletion(drawn, index))
    for index in np.flatnonzero(usable & ~shapely.is_valid(drawn.shapes)):
        reason = shapely.is_valid_reason(drawn.shapes[index]).split("[")[0].lower()
        fix = Fix("repair", "Repair it", int(drawn.ids[index]))
        yield Problem(
            "invalid", index, f"has an invalid shape ({reason}). Training repairs it.", fix
        )


def misspelled(drawn: Drawn) -> Iterator[Problem]:
    counts = Counter(drawn.names[drawn.usable])
    for common, rare in combinations([name for name, _ in counts.most_common(_MOST_NAMES)], 2):
        same = fold(common) == fold(rare)
        numbered = [c for c in common if c.isdigit()] != [c for c in rare if c.isdigit()]
        similarity = difflib.SequenceMatcher(None, fold(common), fold(rare)).ratio()
        if same or (not numbered and similarity >= _SIMILAR_SPELLING):
            effect = "They count as one class." if same else "They count as two classes."
            for index in np.flatnonzero(drawn.names == rare):
                text = f"is '{rare}', which is close to '{common}'. {effect}"
                yield Problem("spelling", index, text, _relabelling(drawn, index, common))


def misplaced(drawn: Drawn, stack: Stack) -> Iterator[Problem]:
    usable = np.flatnonzero(drawn.usable)
    shapes, origins = to_pixel_areas(drawn.shapes[usable], drawn.crs, stack.grid)
    origins = usable[origins]
    for index in np.setdiff1d(usable, origins):
        text = "lies outside the image, and is ignored."
        yield Problem("off the image", index, text, _deletion(drawn, index))
    names = np.array([fold(name) for name in drawn.names[origins]])
    pairs = shapely.STRtree(shapes).query(shapes, "intersects")
    pairs = pairs[:, (pairs[0] < pairs[1]) & (names[pairs[0]] != names[pairs[1]])]
    overlaps = shapely.intersection(*shapes[pairs])
    real = shapely.area(overlaps) >= _LEAST_OVERLAP_PIXELS
    for one, other, overlap in zip(
        *origins[pairs[:, real]], stack.grid.to_world(overlaps[real]), strict=True
    ):
        # QGIS numbers unsaved features below zero.
        which = f"feature {drawn.ids[other]}" if drawn.ids[other] >= 0 else "an unsaved label"
        text = (
            f"('{drawn.names[one]}') overlaps {which} ('{drawn.names[other]}'). The overlap is "
            "ignored."
        )
        # A small label inside a large one is usually the correction.
        smaller, larger = sorted((one, other), key=lambda index: drawn.shapes[index].area)
        advice = f"Cut it out of the larger label ('{drawn.names[larger]}')"
        fix = Fix("cut", advice, int(drawn.ids[larger]), int(drawn.ids[smaller]))
        yield Problem("overlap", one, text, fix if drawn.shapes[smaller].area else None, overlap)


def unconvincing(drawn: Drawn, learner: IncrementalLearner) -> Findings:
    stack = learner.stack
    if not len(to_pixel_areas(drawn.shapes[drawn.usable], drawn.crs, stack.grid)[0]):
        return Findings([], None)  # each of them is listed already
    with progress.listening(progress.Listener()):  # its warnings are among the problems
        placed, legend = place(drawn, stack.grid, stack.main.path, allow_covered=True)
    labels = placed[learner.on_data(LayerSubset(stack, placed, len(legend)))] if placed else placed
    text = "lies where the image has no data."
    problems = [
        Problem("off the image", index, text, _deletion(drawn, index))
        for index in np.setdiff1d(placed.origins, labels.origins)
    ]
    if not len(labels):
        return Findings(problems, None)
    source = source_of_present_classes(stack, labels, legend)
    gap = windows_of(new_trainer(source)).gap
    problems += _thin_classes(source, gap)
    for index, other in disputed(source, learner) if len(source.legend) > 1 else ():
        text = f"is '{drawn.names[index]}', but a model trained without it sees '{other}'."
        problems.append(Problem("disputed", index, text, _relabelling(drawn, index, other)))
    return Findings(problems, source.distance(gap))


def _thin_classes(source: LayerSource, gap: int) -> Iterator[Problem]:
    labels = source.labels
    for k, places in source.thin_classes(gap).items():
        own = labels[labels.classes == k]
        text = (
            f"is of '{source.legend.names[k]}', which has labels in {places} separate place(s)"
            f"{'' if own.independent.all() else ', apart from suggested ones'}. Validation wants "
            f"{FEWEST_PLACES} or more, over {source.distance(gap)} apart."
        )
        yield Problem("thin class", own.origins[0], text)
