"""Tell an alpha band from a measured one.

The tag cannot be trusted either way: GDAL calls any fourth byte band alpha, near infrared too, and
other programs drop the tag from a true one.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader

from ...errors import CallunaError
from ...tasks.names import fold
from ..datasets import probe_boxes, reading
from .bands import name_in

_ALPHA_NAMES = ("alpha", "mask", "datamask", "transparency", "opacity")
_OPAQUE_VALUES = (255, 65_535)
_TAGGED_PROBES, _UNTAGGED_PROBES = 16, 64  # these only bound cost
_NEARLY_OPAQUE = 0.95  # of the top value: lossy compression dents a flat band by about this much
_SMOOTH = 0.01  # of the top value: a feathered edge is a straight ramp, but for rounding
# By judgement, an alpha band has at least this share of its visible pixels fully opaque, and at
# most one in so many with texture.
_LEAST_OPAQUE_SHARE = 0.5
_PIXELS_PER_TEXTURED = 20


class Alpha(NamedTuple):
    band: int
    opaque: float
    is_declared: bool


def find_alpha(dataset: DatasetReader) -> Alpha | None:
    names = [fold(name or "") for name in dataset.descriptions]
    tagged = [i for i in dataset.indexes if dataset.colorinterp[i - 1] is ColorInterp.alpha]
    named = [i for i in dataset.indexes[1:] if names[i - 1] in _ALPHA_NAMES]
    index = (named or tagged or [dataset.count])[-1]
    is_measured = name_in(names[index - 1]) or "wavelength" in dataset.tags(index)
    if dataset.count == 1 or (is_measured and not named):
        return None
    if not (named or tagged):
        return _untagged_alpha(dataset)
    probes = list(islice(_probes_with_values(dataset, index), _TAGGED_PROBES))
    opaque = max((float(probe.max()) for probe in probes), default=255.0)
    return Alpha(index, opaque, True) if named or _is_opacity(probes, opaque) else None


def _probes_with_values(dataset: DatasetReader, index: int) -> Iterator[np.ndarray]:
    for probe in _probes(dataset, [index]):
        values = np.nan_to_num(probe[0])
        if (values > 0).any():
            yield values


def _probes(dataset: DatasetReader, indexes: Sequence[int]) -> Iterator[np.ndarray]:
    for box in probe_boxes(dataset):
        # Damage is dealt with where it is mapped.
        with suppress(CallunaError), reading(Path(dataset.name)):
            yield dataset.read(indexes, window=box.window, out_dtype=np.float32)


def _is_opacity(probes: list[np.ndarray], opaque: float) -> bool:
    """Opacity is mostly full, and fades evenly where it is not. A measurement has texture."""
    shown = full = textured = 0
    for values in probes:
        is_full = values >= _NEARLY_OPAQUE * opaque
        is_partial = (values > (1 - _NEARLY_OPAQUE) * opaque) & ~is_full
        is_bent = np.abs(np.diff(values, 2)) > _SMOOTH * opaque
        among_partial = is_partial[:, :-2] & is_partial[:, 1:-1] & is_partial[:, 2:]
        shown += int((is_full | is_partial).sum())
        full += int(is_full.sum())
        textured += int((is_bent & among_partial).sum())
    return full >= shown * _LEAST_OPAQUE_SHARE and textured <= shown / _PIXELS_PER_TEXTURED


def _untagged_alpha(dataset: DatasetReader) -> Alpha | None:
    """A last band of only 0 and full opacity, with nothing in the others where it is 0."""
    levels: set[float] = set()
    allowed = (*_OPAQUE_VALUES, 1) if "float" in dataset.dtypes[-1] else _OPAQUE_VALUES
    others_vary = False
    for probe in islice(_probes(dataset, dataset.indexes), _UNTAGGED_PROBES):
        others, last = probe[:-1], probe[-1]
        levels.update(np.unique(last[last != 0]).tolist())
        if len(levels) > 1 or not levels <= set(allowed):
            return None
        hidden = np.nan_to_num(others[:, last == 0])
        if hidden.size and np.ptp(hidden, axis=1).any():
            return None
        others_vary |= not np.isin(others, (0, *allowed)).all()
    return Alpha(dataset.count, levels.pop(), False) if levels and others_vary else None
