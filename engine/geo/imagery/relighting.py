"""Match an image's light to the flights that a model learnt from, and say what that leaves."""

from collections.abc import Sequence

import numpy as np

from ...runtime import progress
from ..sensor import Sensor
from .band_matching import band_levels
from .known_ground import Comparison, KnownGround
from .stack import Stack

# These are set by judgement.
_STEADY_WITHIN = 1.15  # the factor in any band's level that the default model is trained to bear
_LEAST_SHARPNESS = 0.5
_LEAST_TOLD = 0.02
_LABEL_IT = "Label some stands on it, and train on both flights."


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


def light_for_model(stack: Stack, known: Sequence[KnownGround], trained: Sensor) -> str | None:
    """Match the light, and warn where the model may not hold. Gives what was corrected."""
    if stack.image is None:
        return None
    path, found = stack.image.path, match_light(stack, known)
    if found is None:
        _warn_of_other_levels(stack, trained)
        return None
    how, corrected = describe_light(found.ratios), None
    if found.light:
        corrected = (
            f"On the same ground it is {how}, so its light was matched to the training flight's."
        )
    if not found.explained:
        progress.warn(
            f"{path} differs from the training flight by more than light, as in another season "
            f"or with a large offset: it is {how}. The model may not hold on it. {_LABEL_IT}"
        )
    elif found.sharpness < _LEAST_SHARPNESS:
        progress.warn(
            f"{path} has only {found.sharpness:.0%} of the training flight's fine detail. The "
            f"model may not hold on it. {_LABEL_IT}"
        )
    return corrected


def _warn_of_other_levels(stack: Stack, trained: Sensor) -> None:
    learnt, found = np.array(trained.band_levels), stack.gain * band_levels(stack.main)
    if not len(learnt) or min(*learnt, *found) <= 0:
        return
    if np.abs(np.log(found / learnt)).max() > np.log(_STEADY_WITHIN):
        progress.warn(
            f"Beside the training imagery, {stack.main.path} is {describe_light(found / learnt)}. "
            "It shows too little of the same ground to tell other light from other vegetation, so "
            f"nothing is corrected. If it is the light, the model may not hold. {_LABEL_IT}"
        )
