"""Find what is wrong with labels: their shapes, names, places and classes."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from ..data.layers import LayerSource
from ..data.splits import clusters
from ..geo.imagery.stack import Stack
from ..geo.labels.files import Drawn, place, to_pixel_areas
from ..io.tables import fold
from ..runtime import progress
from .embedding import WINDOWS_PER_LABEL, Embedder, log_odds

KINDS = ("empty", "invalid", "off the image", "overlap", "spelling", "thin class", "disputed")
_FEWEST_PLACES = 3
_MOST_CHECKED = 3000
_FOLDS = 10
# These bound the cost.
_MOST_NAMES, _WINDOWS, _PROBED_PIXELS = 300, 6000, 1000
# Set by judgement, so that few right labels are listed.
_SIMILAR_SPELLING = 0.85  # difflib's ratio
_LEAST_OVERLAP_PIXELS = 0.5
_MOST_OWN_VOTES, _LEAST_OTHER_VOTES = 0.1, 0.7


class Problem(NamedTuple):
    kind: str
    position: int | np.integer  # of the feature in the file
    text: str
    place: shapely.Geometry | None = None  # in the image's CRS, if not the feature itself


def faulty(drawn: Drawn) -> Iterator[Problem]:
    usable = drawn.usable
    for index in np.flatnonzero(~usable):
        yield Problem(
            "empty", index, f"has no {'shape' if drawn.names[index] else 'class'}, and is ignored."
        )
    for index in np.flatnonzero(usable & ~shapely.is_valid(drawn.shapes)):
        reason = shapely.is_valid_reason(drawn.shapes[index]).split("[")[0].lower()
        yield Problem("invalid", index, f"has an invalid shape ({reason}). Training repairs it.")


def misspelled(drawn: Drawn) -> Iterator[Problem]:
    counts = Counter(drawn.names[drawn.usable])
    for common, rare in combinations([name for name, _ in counts.most_common(_MOST_NAMES)], 2):
        same = fold(common) == fold(rare)
        numbered = [c for c in common if c.isdigit()] != [c for c in rare if c.isdigit()]
        similarity = difflib.SequenceMatcher(None, fold(common), fold(rare)).ratio()
        if same or (not numbered and similarity >= _SIMILAR_SPELLING):
            effect = "They count as one class." if same else "They count as two classes."
            for index in np.flatnonzero(drawn.names == rare):
                yield Problem(
                    "spelling", index, f"is '{rare}', which is close to '{common}'. {effect}"
                )


def misplaced(drawn: Drawn, stack: Stack) -> Iterator[Problem]:
    usable = np.flatnonzero(drawn.usable)
    shapes, origins = to_pixel_areas(drawn.shapes[usable], drawn.crs, stack.grid)
    origins = usable[origins]
    for index in np.setdiff1d(usable, origins):
        yield Problem("off the image", index, "lies outside the image, and is ignored.")
    names = np.array([fold(name) for name in drawn.names[origins]])
    pairs = shapely.STRtree(shapes).query(shapes, "intersects")
    pairs = pairs[:, (pairs[0] < pairs[1]) & (names[pairs[0]] != names[pairs[1]])]
    overlaps = shapely.intersection(*shapes[pairs])
    real = shapely.area(overlaps) >= _LEAST_OVERLAP_PIXELS
    for one, other, overlap in zip(
        *origins[pairs[:, real]], stack.grid.to_world(overlaps[real]), strict=True
    ):
        text = (
            f"('{drawn.names[one]}') overlaps feature {drawn.ids[other]} "
            f"('{drawn.names[other]}'). The overlap is ignored."
        )
        yield Problem("overlap", one, text, overlap)


def unconvincing(
    drawn: Drawn, stack: Stack, weights: Path | None, rng: np.random.Generator
) -> list[Problem]:
    if not len(to_pixel_areas(drawn.shapes[drawn.usable], drawn.crs, stack.grid)[0]):
        return []  # each of them is listed already
    with progress.listening(progress.Listener()):  # its warnings are among the problems
        labels, legend = place(drawn, stack.grid, stack.main.path, allow_covered=True)
    source = LayerSource(stack, labels, legend)
    if not len(labels) or not len(source.subset(labels).pixels(_PROBED_PIXELS, rng)[1]):
        return [
            Problem("off the image", index, "lies where the image has no data.")
            for index in np.unique(labels.origins)
        ]
    embedder = Embedder(source, weights, rng)
    problems = []
    for k, name in enumerate(legend.names):
        own = labels[(labels.classes == k) & labels.independent]
        places = len(np.unique(clusters(own, source.label_width))) if len(own) else 0
        if places < _FEWEST_PLACES and (labels.classes == k).any():
            text = (
                f"is of '{name}', which has labels in {places} separate place(s). Validation "
                f"wants {_FEWEST_PLACES} or more."
            )
            problems.append(Problem("thin class", labels.origins[labels.classes == k][0], text))
    checked = labels[np.sort(rng.permutation(len(labels))[:_MOST_CHECKED])]
    windows_each = int(np.clip(_WINDOWS // len(checked), *WINDOWS_PER_LABEL))
    features, owners = embedder.embed(checked, windows_each, "Reading the labels")
    for index in np.setdiff1d(checked.origins, checked.origins[owners]):
        problems.append(Problem("off the image", index, "lies where the image has no data."))
    origins, classes = checked.origins[owners], checked.classes[owners]
    for index, other in _disputes(features, classes, origins, len(legend)):
        text = (
            f"is '{drawn.names[index]}', but a model trained without it sees "
            f"'{legend.names[other]}'."
        )
        problems.append(Problem("disputed", index, text))
    return problems


def _disputes(
    features: np.ndarray, classes: np.ndarray, origins: np.ndarray, class_count: int
) -> Iterator[tuple[int, int]]:
    """Labels whose windows, when held out, mostly get one other class; each with that class."""
    ids, first, members = np.unique(origins, return_index=True, return_inverse=True)
    # Dealt out class by class, so that each fold leaves examples of every class.
    ranks = np.argsort(classes[first], kind="stable").argsort()
    folds = (ranks % _FOLDS)[members]
    for fold_number in np.unique(folds):
        held = folds == fold_number
        if len(np.unique(classes[~held])) < 2:
            continue
        mapped = log_odds(features[~held], classes[~held], features[held], class_count).argmax(
            axis=1
        )
        for member in np.unique(members[held]):
            votes = np.bincount(mapped[members[held] == member], minlength=class_count)
            own = classes[first[member]]
            if (
                own in classes[~held]
                and votes[own] <= _MOST_OWN_VOTES * votes.sum()
                and votes.max() >= _LEAST_OTHER_VOTES * votes.sum()
            ):
                yield int(ids[member]), int(votes.argmax())
