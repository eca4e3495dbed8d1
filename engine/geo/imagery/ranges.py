"""The range of an image's values, and how it compares with the one that a model learnt."""

from typing import NamedTuple

import numpy as np

from ...errors import CallunaError
from ...runtime import progress
from ..sensor import WHITE_PERCENTILE, Sensor
from .raster import Raster

# The nearest two scales in use, such as 32,768 and 65,535, differ by a factor of 2.
_OTHER_SCALE = 1.8
_PERCENT = 100
# These are set by judgement.
_DARKER = 0.8  # times the model's dark level; a dim image above this is just a dark part of a site
_MOST_REFLECTANCE = 1.5  # glints overshoot a reflectance of 1


class ValueRange(NamedTuple):
    dark: float | None  # the 5th percentile of the pixels' brightness
    bright: float | None  # the 99th percentile of all values
    white: float | None  # in an RGB image


def value_range(image: Raster) -> ValueRange:
    known = np.isfinite(image.probe)
    measured = image.probe[known]
    if not measured.size:
        return ValueRange(None, None, None)
    brightness = np.where(known, image.probe, 0).sum(axis=0) / known.sum(axis=0)
    dark, bright = float(np.percentile(brightness, 5)), float(np.percentile(measured, 99))
    return ValueRange(dark, bright, _white(image, measured) if image.count == 3 else None)


def _white(image: Raster, measured: np.ndarray) -> float | None:
    dataset = image.dataset
    bits = dataset.tags(image.indexes[0], ns="IMAGE_STRUCTURE").get("NBITS", "")
    if dataset.dtypes[0] in ("uint8", "uint16") and not image.calibrated:
        if bits.isdigit():
            return 2.0 ** int(bits) - 1
        return 255.0 if measured.max() <= 255 else 65_535.0
    top = np.percentile(measured, WHITE_PERCENTILE)
    if top <= _MOST_REFLECTANCE:
        return 1.0
    return 255.0 if top <= 256 else None


def gain_to_match(image: Raster, trained: Sensor) -> float:
    """RGB is converted between bit depths. Any other change of scale is ambiguous, and refused."""
    found = value_range(image)
    gain = trained.full_scale / found.white if trained.full_scale and found.white else 1.0
    if not (found.bright and trained.bright_level):
        return gain
    if _is_other_scale(found, trained, gain, image.dataset.dtypes[0]):
        if gain != 1 and not _is_other_scale(found, trained, 1, image.dataset.dtypes[0]):
            return 1.0  # the same scale after all: a dark 16-bit image can pass for 8 bits
        raise _other_scale(image, found.bright, trained)
    if gain != 1:
        progress.say(
            f"Reading {found.white:g} in {image.path} as white, where the model has "
            f"{trained.full_scale:g}."
        )
    return gain


def _is_other_scale(found: ValueRange, trained: Sensor, gain: float, data_type: str) -> bool:
    """Whether the values, times `gain`, are on another scale than the model's.

    Low bright values alone do not show that, since part of a site can be far darker than the
    whole. The dark values must be lower too.
    """
    bright, learnt = gain * (found.bright or 0), trained.bright_level or 1
    are_photos = data_type == trained.data_type == "uint8"
    if are_photos and min(bright, learnt) > _PERCENT:
        return False  # the only other scale that bytes hold is percent
    dark_ratio = None
    if found.dark and trained.dark_level and min(found.dark, trained.dark_level) > 0:
        dark_ratio = gain * found.dark / trained.dark_level
    if dark_ratio is None and are_photos:
        return False
    if bright / learnt > _OTHER_SCALE:
        return not are_photos or (dark_ratio or 0) > _OTHER_SCALE
    return bright / learnt < 1 / _OTHER_SCALE and (dark_ratio or 0) < _DARKER


def _other_scale(image: Raster, bright: float, trained: Sensor) -> CallunaError:
    """The ratio of the two ranges is no remedy, as it also holds any real change in the scene."""
    data_type, example = image.dataset.dtypes[0], "0.0001 for reflectance times 10,000 to 1"
    if trained.data_type == "uint8" and data_type == "uint16" and not image.calibrated:
        bits = int(np.nanmax(image.probe)).bit_length()
        example = f"{255 / (2**bits - 1):.4g} if it has {bits} bits, as its values suggest"
    return CallunaError(
        f"The values of {image.path} ({data_type}) reach about {bright:.5g}, but the model learnt "
        f"from a range up to about {trained.bright_level or 1:.5g} ({trained.data_type}). Rescale "
        "the image with --rescale, which is the model's full scale divided by the image's "
        f"({example}; 1 if only the scene differs), or train a model on it."
    )
