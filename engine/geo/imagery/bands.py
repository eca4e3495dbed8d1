"""What a raster's bands are: which hold data, in what order, and at which wavelengths."""

import re
from collections.abc import Sequence

import numpy as np
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader

from ...tasks.names import fold
from ..sensor import FEW_BANDS

_COLOURS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_VISIBLE_NM = (650, 550, 470)
# The usual names of a camera's bands, with the wavelengths in nm that each stands for.
_CAMERA_BANDS = {
    "blue": (440, 510),
    "green": (520, 590),
    "red": (620, 690),
    "rededge": (700, 750),
    "nir": (760, 1000),
}
_SPELLINGS = {
    r"red ?edge|^re$|^reg$": "rededge",
    r"near ?infra ?red|near ir|^infra ?red$|^n$|^ir$": "nir",
    r"^r$": "red",
    r"^g$|^gre$": "green",
    r"^b$": "blue",
}
_NM_PER_UNIT = {"millimeters": 1e6, "mm": 1e6, "centimeters": 1e7, "cm": 1e7, "angstroms": 0.1}
_NM_PER_UNIT |= {"meters": 1e9, "m": 1e9}
_NM_TIMES_UNIT = {"wavenumber": 1e7, "ghz": 2.99792458e8, "mhz": 2.99792458e11}
_NUMBER = r"\d+\.?\d*(?:[eE][-+]?\d+)?"


def in_colour_order(dataset: DatasetReader, indexes: list[int]) -> list[int]:
    """Put red, green and blue first where the file says which they are."""
    if len(indexes) > FEW_BANDS:  # a cube's colours are only a hint for display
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


def name_in(description: str) -> str:
    """A band's name, spelled one way. Empty for one such as 'Band 3', which says nothing."""
    text = re.sub(
        rf"\(.*\)|{_NUMBER} *(nm|nanometers|µm|um|micrometers|index)\b", "", fold(description)
    )
    text = " ".join(re.findall(r"[^\W_]+", text))
    if re.fullmatch(r"((band|layer|channel|undefined|gr[ae]y) ?)?[\d ]*", text):
        return ""
    for pattern, spelling in _SPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    return re.sub(r"^b0+(?=\d)", "b", text)  # Sentinel-2's B04 is B4


def band_names(dataset: DatasetReader, indexes: Sequence[int]) -> tuple[str, ...]:
    """Each band's name from its description, colour tag or wavelength; empty where it has none."""
    names = [name_in(dataset.descriptions[index - 1] or "") for index in indexes]
    if len(indexes) > FEW_BANDS:
        return tuple(names)
    tags = [dataset.colorinterp[index - 1].name for index in indexes]
    # GDAL tags any three bands as red, green and blue, and ENVI's tags are a hint for display.
    is_default = dataset.colorinterp[:3] == _COLOURS or dataset.driver == "ENVI"
    is_colour = {colour.name: not is_default for colour in _COLOURS}
    centres = wavelengths_nm(dataset, indexes) or [0] * len(indexes)
    usual = []
    for name, tag, nm in zip(names, tags, centres, strict=True):
        found = [word for word in name.split() if word in _CAMERA_BANDS]
        if not name:
            found = [word for word, (low, high) in _CAMERA_BANDS.items() if low <= nm <= high]
            if not found and tag in _CAMERA_BANDS and is_colour.get(tag, True):
                found = [tag]
        usual.append(found[0] if len(found) == 1 else name)
    # Two red bands keep the names that tell them apart, if they have any.
    names = [one if usual.count(one) == 1 else name for one, name in zip(usual, names, strict=True)]
    return tuple(name if names.count(name) == 1 else "" for name in names)


def is_camera_band(name: str) -> bool:
    return name in _CAMERA_BANDS


def wavelengths_nm(dataset: DatasetReader, indexes: Sequence[int]) -> tuple[float, ...] | None:
    """Read the bands' centres from ENVI or GDAL metadata, or from names such as '550 nm'."""
    values, unit = [], dataset.tags(ns="ENVI").get("wavelength_units", "")
    for index in indexes:
        tags = {key.lower(): value for key, value in dataset.tags(index).items()}
        unit = fold(tags.get("wavelength_units", unit))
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
    # Some programs fill the list with the bands' numbers, or with zeros, and name no unit.
    counts_bands = all(value.is_integer() and value <= dataset.count for value in values)
    if unit == "index" or counts_bands:
        return None
    if unit in _NM_TIMES_UNIT and min(values) > 0:
        return tuple(round(_NM_TIMES_UNIT[unit] / value, 3) for value in values)
    # Headers often confuse nanometres and micrometres, but no imaging band lies under 100 nm.
    to_nm = _NM_PER_UNIT.get(unit, 1000 if max(values) < 100 else 1)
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
