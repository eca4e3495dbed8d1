"""Colours for classes that have none. The plugin uses this too."""

from __future__ import annotations

import colorsys
import math
import re
from collections.abc import Iterable, Mapping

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
_SPARE_CANDIDATES = 36
_CHANNEL_WEIGHTS = (1.4, 2.0, 1.0)  # the eye tells greens apart best


def distinct_colours(names: Iterable[str], taken: Iterable[str] = ()) -> dict[str, str]:
    """For each name, the colour that it suggests if that is free, or else one unlike the rest."""
    names, used = sorted(set(names), key=lambda name: (fold(name), name)), list(taken)
    colours = {}
    for name in names:  # these go first, so that the others keep clear of them
        usual = _usual_colour(name)
        if usual and usual not in used:
            colours[name] = usual
            used.append(usual)
    count = len(used) + len(names) + _SPARE_CANDIDATES
    candidates = {one: _weighted(one) for one in map(_in_turn, range(count))}
    room = dict.fromkeys(candidates, math.inf)  # how far each is from the nearest colour in use

    def keep_clear_of(colour: str) -> None:
        levels = _weighted(colour)
        for candidate, own in candidates.items():
            room[candidate] = min(room[candidate], math.dist(own, levels))

    for colour in used:
        keep_clear_of(colour)
    for name in names:
        if name not in colours:
            colours[name] = max(room, key=room.__getitem__)
            keep_clear_of(colours[name])
    return colours


def with_colours(chosen: Mapping[str, str | None]) -> dict[str, str]:
    """In the same order. Each name that has no colour gets one unlike the others."""
    lacking = [name for name, colour in chosen.items() if not colour]
    new = distinct_colours(lacking, filter(None, chosen.values()))
    return {name: colour or new[name] for name, colour in chosen.items()}


def _usual_colour(name: str) -> str | None:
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
