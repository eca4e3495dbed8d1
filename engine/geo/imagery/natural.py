"""How to show an image of many bands as the eye would see the ground."""

import numpy as np

from .bands import visible_bands
from .raster import Raster

_CUT_PERCENTILES = (1, 99)


def natural_colour(image: Raster) -> list[dict[str, float]] | None:
    """The file's bands for red, green and blue, with the values to stretch each between.

    None where the wavelengths are unknown, or the file's first three bands are those already.
    """
    if image.wavelengths is None or image.count < 3:
        return None
    visible = visible_bands(image.count, image.wavelengths)
    numbers, values = [image.indexes[band] for band in visible], image.probe[visible]
    values = values[:, np.isfinite(values).all(axis=0)]
    if numbers == [1, 2, 3] or not values.size:
        return None
    lows, highs = np.percentile(values, _CUT_PERCENTILES, axis=1).tolist()
    return [
        {"band": number, "low": low, "high": high}
        for number, low, high in zip(numbers, lows, highs, strict=True)
    ]
