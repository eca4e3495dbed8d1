"""Make a stack read as a model's training imagery did, or say why it cannot."""

import numpy as np

from ...errors import CallunaError
from ...runtime import progress
from ...tasks.reading import Overrides
from ..sensor import Sensor
from .band_matching import match_bands, wrong_count
from .bands import bad_bands
from .height_matching import match_heights
from .ranges import gain_to_match
from .raster import Raster
from .stack import Stack

# These are set by judgement.
MAX_COARSENING = 2.0  # times the model's pixel; coarser imagery is refused
_SAME_SIZE = 0.03  # pixel sizes that differ by no more than this share are not resampled
_SCALE_ERROR = 0.01  # a ratio of pixel sizes this near a whole number is taken as that number


def conform(stack: Stack, trained: Sensor, overrides: Overrides) -> None:
    _require_same_layers(stack, trained)
    if image := stack.image:
        if not overrides.bands:
            match_bands(image, trained)
        elif image.count != trained.bands:
            raise wrong_count(image, trained)
        stack.gain = overrides.rescale or gain_to_match(image, trained)
        stack.dropped_bands = _lost_bands(image, trained)
    match_heights(stack.lidar, trained)
    _match_pixel_size(stack, trained)


def _lost_bands(image: Raster, trained: Sensor) -> list[int]:
    """Those that the model learnt from, but that this file marks as bad or has only zeros in."""
    lost = set(bad_bands(image.dataset, image.indexes))
    if image.probe.any():
        learnt = enumerate(trained.band_levels)
        lost.update(band for band, level in learnt if level and not image.probe[band].any())
    lost -= set(trained.bad_bands)
    if lost:
        progress.warn(
            f"{len(lost)} band(s) that the model learnt from are bad or empty in {image.path}. "
            "They are treated as missing."
        )
    return sorted(lost)


def _require_same_layers(stack: Stack, trained: Sensor) -> None:
    path = stack.main.path
    if stack.image and not trained.bands:
        raise CallunaError(f"The model reads LiDAR alone. Leave out the image, {path}.")
    if trained.bands and not stack.image:
        raise CallunaError(
            f"The model reads an image with {trained.bands} bands, but no image was given. Give "
            "imagery from the same sensor."
        )
    if stack.lidar_bands != trained.lidar_bands:
        raise CallunaError(
            f"The model reads {trained.lidar_bands} LiDAR band(s), but {stack.lidar_bands} came "
            f"with {path}. Give the same LiDAR layers as in training, in the same order."
        )


def _match_pixel_size(stack: Stack, trained: Sensor) -> None:
    if not (stack.pixel_size and trained.pixel_size):
        if stack.pixel_size != trained.pixel_size:
            unknown = stack.main.path if trained.pixel_size else "the training imagery"
            progress.warn(f"The pixel size of {unknown} is unknown, so nothing is resampled.")
        return
    across, down = np.divide(trained.pixel_size, stack.pixel_size)
    sizes = f"{max(stack.pixel_size):.3g} m", f"{max(trained.pixel_size):.3g} m"
    if 1 / min(across, down) > MAX_COARSENING * (1 + _SAME_SIZE):
        raise CallunaError(
            f"The pixels of {stack.main.path} ({sizes[0]}) are more than twice as coarse as the "
            f"model's ({sizes[1]}). Use finer imagery, or train a model at this pixel size."
        )
    if not is_same_size(across, down):
        progress.say(f"Resampling from {sizes[0]} to the model's {sizes[1]} pixels.")
        stack.grid = stack.native.scaled(whole_if_near(across), whole_if_near(down))


def is_same_size(*ratios: float) -> bool:
    return all(abs(ratio - 1) <= _SAME_SIZE for ratio in ratios)


def whole_if_near(ratio: float) -> float:
    """Keep the two grids nested where only the projection's scale error separates them."""
    whole = round(ratio) if ratio >= 1 else 1 / round(1 / ratio)
    return float(whole if abs(whole / ratio - 1) < _SCALE_ERROR else ratio)
