"""Match an image's light to the flights that a model learnt from, and say what that leaves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..sensor import Sensor
from .band_matching import band_levels
from .known_ground import Comparison, KnownGround
from .stack import Stack

# These are set by judgement.
_NOTABLE_FACTOR = 1.15  # in any band's level
_LEAST_SHARPNESS = 0.5
_LEAST_TOLD = 0.02


class Lighting(NamedTuple):
    """Each is a sentence, or empty."""

    matched: str = ""
    doubt: str = ""


def match_light(stack: Stack, known: Sequence[KnownGround]) -> Comparison | None:
    """Correct the stack by the flight that it fits best. None if it shows no known ground."""
    stack.light = None
    comparisons = list(filter(None, (ground.compare(stack) for ground in known)))
    best = min(comparisons, key=lambda one: (not one.explained, one.misfit), default=None)
    stack.light = best and best.light
    return best


def describe_light(ratios: np.ndarray) -> str:
    """Such as '15% darker, with its colours up to 6% off'."""
    exposure = float(np.exp(np.log(ratios).mean()))
    tint = float(np.abs(ratios / exposure - 1).max())
    brightness = f"{abs(exposure - 1):.0%} {'darker' if exposure < 1 else 'brighter'}"
    parts = [brightness if abs(exposure - 1) >= _LEAST_TOLD else "about as bright"]
    parts += [f"with its colours up to {tint:.0%} off"] * (tint >= _LEAST_TOLD)
    return ", ".join(parts)


def light_for_model(stack: Stack, known: Sequence[KnownGround], trained: Sensor) -> Lighting:
    """Match the light, and find where the model may not hold."""
    if stack.image is None:
        return Lighting()
    path, found = stack.image.path, match_light(stack, known)
    if found is None:
        return Lighting(doubt=_other_levels(stack, trained))
    how, matched, doubt = describe_light(found.ratios), "", ""
    if found.light:
        matched = (
            f"On the same ground it is {how}, so its light was matched to the training flight's."
        )
    if not found.explained:
        doubt = (
            f"{path} differs from the training flight by more than light, as in another season "
            f"or with a large offset: it is {how}."
        )
    elif found.sharpness < _LEAST_SHARPNESS:
        doubt = f"{path} has only {found.sharpness:.0%} of the training flight's fine detail."
    return Lighting(matched, doubt)


def _other_levels(stack: Stack, trained: Sensor) -> str:
    learnt, found = np.array(trained.band_levels), stack.gain * band_levels(stack.main)
    if not len(learnt) or min(*learnt, *found) <= 0:
        return ""
    if np.abs(np.log(found / learnt)).max() <= np.log(_NOTABLE_FACTOR):
        return ""
    return (
        f"Beside the training imagery, {stack.main.path} is {describe_light(found / learnt)}. It "
        "shows too little of the same ground to tell other light from other vegetation, so nothing "
        "is corrected."
    )
