"""What a raster's bands are: which hold data, in what order, and at which wavelengths."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader

from ..tables import fold

_COLOURS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_VISIBLE_NM = (650, 550, 470)
_NUMBER = r"\d+\.?\d*(?:[eE][-+]?\d+)?"


def in_colour_order(dataset: DatasetReader, indexes: list[int]) -> list[int]:
    """Put red, green and blue first where the file says which they are."""
    if len(indexes) > 16:  # a cube's colours are only a hint for display
        return indexes
    declared = {dataset.colorinterp[index - 1]: index for index in indexes}
    named = {fold(dataset.descriptions[index - 1] or ""): index for index in indexes}
    if all(colour.name in named for colour in _COLOURS):
        first = [named[colour.name] for colour in _COLOURS]
    elif all(colour in declared for colour in _COLOURS):
        first = [declared[colour] for colour in _COLOURS]
    else:
        first = []
    return first + [index for index in indexes if index not in first]


def wavelengths_nm(dataset: DatasetReader, indexes: Sequence[int]) -> tuple[float, ...] | None:
    """Read the bands' centres from ENVI or GDAL metadata, or from names such as '550 nm'."""
    values = []
    for index in indexes:
        tags = {key.lower(): value for key, value in dataset.tags(index).items()}
        stated = tags.get("wavelength") or dataset.tags(index, ns="IMAGERY").get(
            "CENTRAL_WAVELENGTH_UM", ""
        )
        found = re.match(rf"\s*({_NUMBER})", stated) or re.search(
            rf"({_NUMBER})\s*(nm|nanomet|µm|um|micromet)",
            dataset.descriptions[index - 1] or "",
            re.IGNORECASE,
        )
        if found is None:
            return None
        values.append(float(found[1]))
    to_nm = 1000 if max(values) < 100 else 1  # no imaging band lies under 100 nm
    return tuple(round(value * to_nm, 3) for value in values)


def bad_bands(dataset: DatasetReader, indexes: Sequence[int]) -> tuple[int, ...]:
    """Positions in `indexes` of the bands that an ENVI bad-band list marks with 0."""
    flags = re.findall(_NUMBER, dataset.tags(ns="ENVI").get("bbl", ""))
    if len(flags) != dataset.count:
        flags = [dataset.tags(index).get("bbl", "1") for index in dataset.indexes]
    return tuple(at for at, index in enumerate(indexes) if float(flags[index - 1]) == 0)


def calibration(dataset: DatasetReader, indexes: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The gain and offset of each band, from stored numbers to measured values."""
    at = np.array(indexes) - 1
    divisor = float(dataset.tags(ns="ENVI").get("reflectance_scale_factor", 1)) or 1
    gains, offsets = np.array([dataset.scales, dataset.offsets])[:, at] / divisor
    return gains.astype(np.float32), offsets.astype(np.float32)


def visible_bands(count: int, wavelengths: Sequence[float] | None) -> list[int]:
    """The three bands that best stand for red, green and blue."""
    if wavelengths is not None and count >= 3:
        nearest = [int(np.abs(np.array(wavelengths) - nm).argmin()) for nm in _VISIBLE_NM]
        if len(set(nearest)) == 3:
            return nearest
    return [min(band, count - 1) for band in range(3)]
