"""Find which bands of an image are the ones that a model learnt from."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from ...errors import CallunaError, listing
from ...runtime import progress
from ..sensor import FEW_BANDS, Sensor
from .bands import band_names, is_camera_band, wavelengths_nm
from .raster import Raster

_RGB = {"red", "green", "blue"}
# The numbers are set by judgement. A band may lie half the bands' spacing from the model's,
# within these limits.
_LEAST_SHIFT_NM, _MOST_SHIFT_NM = 2, 15
_LONE_BAND_SPACING_NM = 30
_LEVEL_FLOOR = 0.01  # of the brightest band, so that an empty band has a logarithm
# Differences between the bands' mean levels are in natural logs, so about shares of the level.
_ODD_LEVEL = 0.25  # less than this comes with the season and the light
_SAME_LEVEL = 0.1
_CLEARLY_BETTER = 0.4  # an order must cut the misfit to this share to count against another
_NAME_THEM = "list the image's band numbers in the model's order as --bands"


def match_bands(image: Raster, trained: Sensor) -> None:
    """Make `image` read the model's bands, in the model's order."""
    before = image.indexes
    if image.alpha and not image.alpha.is_declared and len(before) + 1 == trained.bands:
        image.use_bands([*before, image.alpha.band])
    indexes = _by_wavelength(image, trained) or _by_name(image, trained)
    if indexes is None:
        indexes = _by_position(image, trained)
    elif indexes != image.measured_bands:
        progress.say(f"Reading the bands {_numbers(indexes)} of {image.path}, to match the model.")
    image.use_bands(indexes)


def band_levels(image: Raster) -> np.ndarray:
    """The mean of each band that is read, and 0 for one without data."""
    known = np.isfinite(image.probe)
    return np.asarray(np.where(known, image.probe, 0).sum(axis=1) / known.sum(axis=1).clip(1))


def wrong_count(image: Raster, trained: Sensor) -> CallunaError:
    alpha = f", besides the alpha band {image.alpha.band}" if image.alpha else ""
    return CallunaError(
        f"The model reads an image with {trained.bands} bands, but {image.path} has "
        f"{image.count}{alpha}. Use imagery from the same sensor, or {_NAME_THEM}."
    )


def _numbers(indexes: list[int]) -> str:
    shown = ",".join(map(str, indexes[:FEW_BANDS]))
    return f"{shown},..." if len(indexes) > FEW_BANDS else shown


def _by_wavelength(image: Raster, trained: Sensor) -> list[int] | None:
    available = image.measured_bands
    found = wavelengths_nm(image.dataset, available)
    if not (found and trained.wavelengths):
        return None
    if len(found) < trained.bands:
        raise wrong_count(image, trained)
    gaps = np.diff(np.sort(trained.wavelengths))
    spacing = np.median(gaps) if trained.bands > 1 else _LONE_BAND_SPACING_NM
    tolerance = np.clip(spacing / 2, _LEAST_SHIFT_NM, _MOST_SHIFT_NM)
    shifts = np.abs(np.subtract.outer(trained.wavelengths, found))
    # Where two spectrometers overlap, two bands can be nearer each other than the tolerance.
    if len(found) == trained.bands and shifts.diagonal().max() <= tolerance:
        return available
    wanted, nearest = linear_sum_assignment(shifts**2)
    worst = int(shifts[wanted, nearest].argmax())
    if shifts[worst, nearest[worst]] > tolerance:
        raise CallunaError(
            f"Band {available[nearest[worst]]} of {image.path} lies at {found[nearest[worst]]:g} "
            f"nm, but the model learnt it at {trained.wavelengths[worst]:g} nm. Resample the "
            "bands to match, or train a model on this sensor."
        )
    return [available[at] for at in nearest]


def _by_name(image: Raster, trained: Sensor) -> list[int] | None:
    """None where the names settle nothing. Bands without a name keep their order."""
    available = image.measured_bands
    names = band_names(image.dataset, available)
    named = {name: index for name, index in zip(names, available, strict=True) if name}
    wanted = [name for name in trained.band_names if name]
    missing = [name for name in wanted if name not in named]
    # Names that share nothing, such as those of the files that were stacked, tell nothing.
    is_comparable = len(missing) < len(wanted) or (
        any(map(is_camera_band, wanted)) and any(map(is_camera_band, named))
    )
    if not is_comparable:
        return None
    unnamed = [index for name, index in zip(names, available, strict=True) if not name]
    if len(missing) > len(unnamed):
        raise CallunaError(
            f"The model reads the bands {listing(wanted)}, but {image.path} has "
            f"{listing(named)}. Use imagery with the model's bands, or {_NAME_THEM}."
        )
    order = [named.get(name) for name in trained.band_names]
    others = [index for index in available if index not in order]
    if None in order and len(others) != order.count(None):
        raise wrong_count(image, trained)
    return [index or others.pop(0) for index in order]


def _by_position(image: Raster, trained: Sensor) -> list[int]:
    """Take the order of the training file, or red, green and blue first; then check it."""
    available = image.measured_bands
    orders = []
    if len(available) == trained.file_bands:
        orders.append([available[position] for position in trained.band_positions])
    if image.count == trained.bands:
        orders.insert(0 if trained.bands == 3 else len(orders), image.indexes)
    if not orders:
        raise wrong_count(image, trained)
    if not (trained.band_levels and image.probe.size and 1 < trained.bands <= FEW_BANDS):
        return orders[0]
    levels = dict(zip(image.indexes, band_levels(image), strict=True))
    learnt = _profile(list(trained.band_levels))
    profiles = [_profile([levels[index] for index in order]) for order in orders]
    misfits = [np.linalg.norm(profile - learnt) for profile in profiles]
    chosen = -1 if misfits[-1] < _CLEARLY_BETTER * misfits[0] else 0
    order, profile = orders[chosen], profiles[chosen]
    names = {*band_names(image.dataset, order), *trained.band_names} - {""}
    if trained.bands == 3 and names <= _RGB:  # a photo's colours change rank with the season
        if order != available:
            progress.say(f"Reading the bands {_numbers(order)} of {image.path} as the model's.")
        return order
    _require_fitting_order(image, trained, order, profile, learnt)
    progress.say(
        f"{image.path} and the model do not both name their bands. Reading the bands "
        f"{_numbers(order)}, as in training; --bands gives another order."
    )
    return order


def _profile(levels: list[float]) -> np.ndarray:
    """The shape of the mean spectrum, whatever its brightness."""
    floor = max(_LEVEL_FLOOR * max(levels), 1e-12)
    logs = np.log(np.maximum(levels, floor))
    return np.asarray(logs - logs.mean())


def _require_fitting_order(
    image: Raster, trained: Sensor, order: list[int], profile: np.ndarray, learnt: np.ndarray
) -> None:
    misfit = profile - learnt
    best = linear_sum_assignment(np.subtract.outer(learnt, profile) ** 2)[1]
    has_better = np.linalg.norm(profile[best] - learnt) < _CLEARLY_BETTER * np.linalg.norm(misfit)
    # Three unnamed bands are usually RGB. The test is stricter there, to catch false colour.
    is_refused = np.abs(misfit).max() > (_SAME_LEVEL if trained.bands == 3 else _ODD_LEVEL)
    if is_refused and (has_better or trained.bands == 3):
        known = f" ({listing(trained.band_names)})" if all(trained.band_names) else ""
        likely = f", perhaps {_numbers([order[at] for at in best])}" if has_better else ""
        raise CallunaError(
            f"{image.path} and the model do not both name their bands, and the image's levels do "
            f"not fit the model's bands{known} in the order {_numbers(order)}. Name the bands, or "
            f"{_NAME_THEM}{likely}."
        )
