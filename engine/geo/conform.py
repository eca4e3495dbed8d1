"""Make a stack read as a model's training imagery did, or say why it cannot."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from .. import progress
from ..errors import CallunaError
from ..sensor import Sensor
from .stack import Stack

MAX_COARSENING = 2.0
_SAME_SIZE = 0.03
_OPEN_GROUND_METRES = 1.0
_TALLEST_TREE_METRES = 120.0


def conform(stack: Stack, trained: Sensor) -> None:
    found = stack.describe()
    _require_same_bands(stack, found, trained)
    stack.gain = _gain(stack, found, trained)
    stack.dropped_bands = sorted(set(found.bad_bands) - set(trained.bad_bands))
    if stack.dropped_bands:
        progress.warn(
            f"{stack.main.path} marks {len(stack.dropped_bands)} bands as bad that the model "
            "learnt from. They are treated as missing."
        )
    _match_lidar(stack, trained)
    _match_pixel_size(stack, found, trained)


def _require_same_bands(stack: Stack, found: Sensor, trained: Sensor) -> None:
    path = stack.main.path
    if found.bands != trained.bands:
        if not trained.bands:
            raise CallunaError(f"The model reads LiDAR alone. Leave out the image, {path}.")
        has = f"{path} has {found.bands}" if found.bands else "no image was given"
        raise CallunaError(
            f"The model reads an image with {trained.bands} bands, but {has}. Use imagery from "
            "the same sensor, or train a model on this one."
        )
    if found.lidar_bands != trained.lidar_bands:
        raise CallunaError(
            f"The model reads {trained.lidar_bands} LiDAR band(s), but {found.lidar_bands} came "
            f"with {path}. Give the same LiDAR layers as in training, in the same order."
        )
    if found.wavelengths and trained.wavelengths:
        shifts = np.abs(np.subtract(found.wavelengths, trained.wavelengths))
        spacing = np.median(np.diff(np.sort(trained.wavelengths))) if trained.bands > 1 else 30
        band = int(shifts.argmax())
        if shifts[band] > np.clip(spacing / 2, 2, 15):
            raise CallunaError(
                f"Band {band + 1} of {path} lies at {found.wavelengths[band]:g} nm, but the "
                f"model learnt it at {trained.wavelengths[band]:g} nm. Resample the bands to "
                "match, or train a model on this sensor."
            )


def _gain(stack: Stack, found: Sensor, trained: Sensor) -> float:
    """RGB is converted between bit depths. Any other change of range is ambiguous."""
    gain = trained.full_scale / found.full_scale if trained.full_scale and found.full_scale else 1.0
    if not (found.bright_level and trained.bright_level):
        return gain
    if found.data_type == trained.data_type == "uint8":
        return gain
    tolerance = 30 if found.data_type == trained.data_type else 5
    if not 1 / tolerance < gain * found.bright_level / trained.bright_level < tolerance:
        raise CallunaError(
            f"The values of {stack.main.path} ({found.data_type}) reach about "
            f"{found.bright_level:.4g}, but the model learnt from a range up to about "
            f"{trained.bright_level:.4g} ({trained.data_type}). Rescale the image to that range, "
            "or train a model on it."
        )
    return gain


def _match_lidar(stack: Stack, trained: Sensor) -> None:
    wanted = iter(zip(trained.lidar_relative, trained.lidar_top, strict=True))
    for layer in stack.lidar:
        for band, values in enumerate(layer.raster.probe):
            relative, top = next(wanted)
            values = values[np.isfinite(values)]
            if not relative and values.size:
                _require_heights(layer.raster.path, values, top)
            layer.relative[band] = relative


def _require_heights(path: Path, values: np.ndarray, top: float) -> None:
    """A low coast's elevations rest on a flat floor above zero; a closed canopy has no floor."""
    low, high = np.percentile(values, [1, 99])
    raised_floor = low > _OPEN_GROUND_METRES and (values < low + 0.5).mean() > 0.1
    learnt = f"The model learnt from heights above ground, up to {top:.3g} m, but {path}"
    if low <= -5 or low > top or raised_floor:
        raise CallunaError(
            f"{learnt} starts at {low:.4g}: it looks like elevations. Give a canopy height, or "
            "train a model on surface models."
        )
    if high > max(10 * top, _TALLEST_TREE_METRES):
        raise CallunaError(
            f"{learnt} reaches {high:.4g}. Give it in metres, and the LiDAR layers in the same "
            "order as in training."
        )


def _match_pixel_size(stack: Stack, found: Sensor, trained: Sensor) -> None:
    if not (found.pixel_size and trained.pixel_size):
        if found.pixel_size != trained.pixel_size:
            unknown = stack.main.path if trained.pixel_size else "the training imagery"
            progress.warn(f"The pixel size of {unknown} is unknown, so nothing is resampled.")
        return
    across, down = np.divide(trained.pixel_size, found.pixel_size)
    sizes = f"{max(found.pixel_size):.3g} m", f"{max(trained.pixel_size):.3g} m"
    if 1 / min(across, down) > MAX_COARSENING * (1 + _SAME_SIZE):
        raise CallunaError(
            f"The pixels of {stack.main.path} ({sizes[0]}) are more than twice as coarse as the "
            f"model's ({sizes[1]}). Use finer imagery, or train a model at this pixel size."
        )
    if max(abs(across - 1), abs(down - 1)) > _SAME_SIZE:
        progress.say(f"Resampling from {sizes[0]} to the model's {sizes[1]} pixels.")
        stack.grid = stack.native.scaled(_whole_if_near(across), _whole_if_near(down))


def _whole_if_near(ratio: float) -> float:
    """Keep the two grids nested where only the projection's scale error separates them."""
    whole = round(ratio) if ratio >= 1 else 1 / round(1 / ratio)
    return float(whole if abs(whole / ratio - 1) < 0.01 else ratio)
