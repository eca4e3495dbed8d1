"""A GeoTIFF copy, by QGIS's own GDAL, of a file that the engine cannot read."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from osgeo import gdal
from qgis.core import (
    QgsProcessingFeedback,
    QgsProcessingUtils,
    QgsProviderRegistry,
    QgsRasterLayer,
)

from ...engine.errors import CallunaError
from ...engine.tasks.names import COPY_ENDING, SOURCE_NAME
from ...engine.tasks.stamps import stamps
from .formats import is_readable
from .gdal_source import GdalSource, format_of, needs_warping
from .names import plain_stem
from .writing import draft_folder, gdal_errors

FETCH_TITLE = "Save part of a layer as an image"


@dataclass(frozen=True)
class Conversion:
    """Its copy serves until the source changes or QGIS closes."""

    source: GdalSource
    files: list[str]
    path: Path

    def run(self, feedback: QgsProcessingFeedback) -> None:
        if self.path.exists():
            return
        feedback.setProgressText(f"Converting '{self.source.name}' for the engine")
        with draft_folder(self.path.parent) as draft:
            tags = {SOURCE_NAME: Path(self.files[0]).name}
            self.source.copy(draft / self.path.name, feedback, tags)
            if not self.path.exists():  # another run may have been quicker
                draft.rename(self.path.parent)


def is_service(layer: QgsRasterLayer) -> bool:
    """Whether only QGIS can ask for its pixels, or has the password."""
    parts = QgsProviderRegistry.instance().decodeUri("gdal", layer.source())
    return layer.providerType() != "gdal" or bool({"authcfg", "credentialOptions"} & set(parts))


def conversion_for(layer: QgsRasterLayer) -> Conversion | None:
    """None if the engine can read the layer as it is."""
    if not layer.isValid():
        raise CallunaError(f"The layer '{layer.name()}' is unavailable. Repair its data source.")
    if is_service(layer):
        raise _must_be_fetched(layer)
    source = GdalSource.of(layer)
    file = QgsProviderRegistry.instance().decodeUri("gdal", layer.source()).get("path", "")
    files = _files_to_convert(source, str(stamps([file])))
    if files is None:
        return None
    if not any(map(os.path.exists, [file, *files])):  # it may be a whole country's
        raise _must_be_fetched(layer)
    digest = hashlib.sha256(repr((source[1:], stamps([file, *files]))).encode()).hexdigest()[:16]
    name = plain_stem(Path(file).stem)
    folder = Path(QgsProcessingUtils.tempFolder(), "calluna-copies", digest)
    return Conversion(source, [file, *files], folder / f"{name}_{digest[:6]}{COPY_ENDING}")


def _must_be_fetched(layer: QgsRasterLayer) -> CallunaError:
    return CallunaError(
        f"The layer '{layer.name()}' comes from a web service, a database or a formula. Run "
        f"'{FETCH_TITLE}' (calluna:fetchimage) for the area that you need, and use that."
    )


@lru_cache
def _files_to_convert(source: GdalSource, stamp: str) -> list[str] | None:
    """`stamp` only tells the cache when the file has changed."""
    try:
        with gdal_errors("Cannot open it"):
            dataset = source.open()
            if source.options or needs_warping(dataset) or not _is_readable(dataset):
                return list(dataset.GetFileList() or ())
    except CallunaError:  # the engine will name the fault
        pass
    return None


def _is_readable(dataset: Any) -> bool:
    if dataset.GetDriver().ShortName != "VRT":
        return is_readable(*format_of(dataset))
    # One tile of each ending stands for the rest, of which there may be thousands.
    tiles = {Path(file).suffix: file for file in (dataset.GetFileList() or ())[1:]}
    drivers = {file: gdal.IdentifyDriverEx(file, gdal.OF_RASTER) for file in tiles.values()}
    return all(_is_readable(gdal.Open(file)) for file, driver in drivers.items() if driver)
