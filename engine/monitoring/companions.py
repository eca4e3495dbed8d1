"""The confidence and unfamiliarity rasters that Classify writes with a map."""

import os
from itertools import chain, islice
from pathlib import Path

import numpy as np
from rasterio.io import DatasetReader

from ..errors import CallunaError
from ..geo.datasets import open_dataset
from ..geo.grid import Box
from ..geo.imagery.raster import Raster
from ..geo.maps.files import ClassMap
from ..geo.placement import grid_of
from ..runtime import progress

_MODEL_TAG = "CALLUNA_MODEL_SHA256"
_ORIGIN_TAGS = (_MODEL_TAG, "CALLUNA_IMAGE", "CALLUNA_LIDAR", "CALLUNA_MAPPED_ON")
_MOST_TRIED = 100  # a folder may hold thousands of tiles


class Companion:
    def __init__(self, path: Path, mapped: ClassMap, role: str) -> None:
        self.raster = Raster(path, is_image=False)
        dataset = self.raster.dataset
        models = {one.tags().get(_MODEL_TAG) for one in (dataset, mapped.dataset)} - {None}
        if (
            self.raster.count != 1
            or not self.raster.grid.same_pixels(mapped.grid)
            or dataset.descriptions[0] not in (None, role)
            or len(models) > 1
        ):
            raise CallunaError(
                f"{path} is not the {role} raster of {mapped.path}. Give the one that Classify "
                "wrote with it."
            )

    def read(self, box: Box) -> np.ndarray:
        return self.raster.read(box)[0][0]


def find_companion(mapped: ClassMap, role: str) -> Path | None:
    """The one raster beside the map that records the same model, image and day."""
    if _MODEL_TAG not in mapped.dataset.tags() or not os.access(mapped.folder, os.R_OK):
        return None
    found, rasters = [], chain(mapped.folder.glob("*.vrt"), mapped.folder.glob("*.tif"))
    for path in islice(rasters, _MOST_TRIED):
        try:
            with open_dataset(path) as dataset:
                found += [path] if _belongs_to(dataset, mapped, role) else []
        except CallunaError:  # any other file there is no concern of this task
            continue
    if len(found) != 1:
        return None
    progress.say(f"The {role} is read from {found[0]}.")
    return found[0]


def _belongs_to(dataset: DatasetReader, mapped: ClassMap, role: str) -> bool:
    own, wanted = dataset.tags(), mapped.dataset.tags()
    return (
        dataset.descriptions == (role,)
        and all(own.get(tag) == wanted.get(tag) for tag in _ORIGIN_TAGS)
        and grid_of(dataset).same_pixels(mapped.grid)
        and dataset.shape == mapped.dataset.shape
    )
