"""Colours for classes that have none. The plugin uses this too."""

from __future__ import annotations

import colorsys
import math
import re
from collections.abc import Sequence

from ..tasks.names import fold
from .heath import HEATH

# Steps of the golden angle keep any number of hues apart; the rest is by taste.
_FIRST_HUE = 0.33  # green
_GOLDEN_ANGLE = 0.381966  # as a share of the colour circle
_LIGHTNESSES = (0.42, 0.62, 0.32)  # taken in turn
_SATURATION = 0.62
_FAMILIAR = {
    "#3b7dd8": ("water", "pond", "lake", "river", "sea"),
    "#e8d08a": ("sand", "beach"),
    "#a6794b": ("soil", "ground", "bare", "mud"),
    "#c8452f": ("building", "buildings", "roof"),
    "#6e6e78": ("road", "path", "pavement", "rock"),
    "#4fae3b": ("vegetation", "grass", "meadow"),
    "#1e5631": ("tree", "forest", "woodland"),
}
_CANDIDATES = 36  # beyond those that are taken
_CHANNEL_WEIGHTS = (1.4, 2.0, 1.0)  # the eye tells greens apart best


def default_colour(name: str, position: int) -> str:
    """The heath legend's colour, or else hues a golden angle apart."""
    return _of_the_heath(name) or _in_turn(position)


def distinct_colour(name: str, taken: Sequence[str]) -> str:
    """The colour that the name suggests if that is free, or else one unlike those taken."""
    usual = usual_colour(name)
    if usual and usual not in taken:
        return usual
    others = list(map(_weighted, taken))

    def room(colour: str) -> float:
        own = _weighted(colour)
        return min((math.dist(own, other) for other in others), default=0)

    return max(map(_in_turn, range(len(taken) + _CANDIDATES)), key=room)


def usual_colour(name: str) -> str | None:
    words = set(re.split(r"[\W_]+", name.casefold()))
    familiar = (colour for colour, names in _FAMILIAR.items() if words & set(names))
    return _of_the_heath(name) or next(familiar, None)


def _of_the_heath(name: str) -> str | None:
    named = (e for e in HEATH if fold(name) in map(fold, (e.name, e.latin, e.common)))
    return next((entry.colour for entry in named), None)


def _in_turn(position: int) -> str:
    hue = (_FIRST_HUE + position * _GOLDEN_ANGLE) % 1
    lightness = _LIGHTNESSES[position % len(_LIGHTNESSES)]
    levels = colorsys.hls_to_rgb(hue, lightness, _SATURATION)
    return "#" + "".join(f"{round(255 * level):02x}" for level in levels)


def _weighted(colour: str) -> list[float]:
    return [level * weight for level, weight in zip(bytes.fromhex(colour[1:]), _CHANNEL_WEIGHTS)]
