"""A GeoTIFF copy, by QGIS's own GDAL, of a file that the engine cannot read."""

from __future__ import annotations

import hashlib
import re
import secrets
import shutil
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
from ...engine.tasks.names import COPY_ENDING, SOURCE_CODEC
from ...engine.tasks.stamps import stamps
from ..process import Cancelled
from .formats import is_readable
from .writing import GEOTIFF_OPTIONS, gdal_errors, require_room

FETCH_TITLE = "Save part of a layer as an image"
_LONGEST_NAME = 40


@dataclass(frozen=True)
class Conversion:
    """Its copy serves until the source changes or QGIS closes."""

    source: str
    options: tuple[str, ...]  # those that the user opened it with
    path: Path

    def run(self, feedback: QgsProcessingFeedback) -> None:
        if self.path.exists():
            return
        # A folder, as a copy may have side files.
        draft = self.path.parent.with_name(secrets.token_hex(4))
        draft.mkdir(parents=True)
        feedback.setProgressText(f"Converting {Path(self.source).name} for the engine")
        try:
            with gdal_errors(f"Cannot convert {self.source}"):
                self._write(draft / self.path.name, feedback)
            if not self.path.exists():  # another run may have been quicker
                draft.rename(self.path.parent)
        except CallunaError as error:
            raise Cancelled() if feedback.isCanceled() else error from None
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _write(self, path: Path, feedback: QgsProcessingFeedback) -> None:
        def report(share: float, *_: object) -> bool:
            feedback.setProgress(100 * share)
            return not feedback.isCanceled()

        source = _open(self.source, self.options)
        size = source.RasterXSize * source.RasterYSize * source.RasterCount
        bits = gdal.GetDataTypeSize(source.GetRasterBand(1).DataType)
        require_room(path.parent, size * bits // 8, f"Make room, or use '{FETCH_TITLE}'.")
        convert = gdal.Warp if _needs_warping(source) else gdal.Translate
        copy = convert(
            str(path), source, format="GTiff", creationOptions=GEOTIFF_OPTIONS, callback=report
        )
        copy.SetMetadataItem(SOURCE_CODEC, " ".join(_format_of(source)))
        copy.FlushCache()


def is_service(layer: QgsRasterLayer) -> bool:
    """Whether only QGIS can ask for its pixels, or has the password."""
    parts = QgsProviderRegistry.instance().decodeUri("gdal", layer.source())
    return layer.providerType() != "gdal" or bool({"authcfg", "credentialOptions"} & set(parts))


def conversion_for(layer: QgsRasterLayer) -> Conversion | None:
    """None if the engine can read the layer as it is."""
    if not layer.isValid():
        raise CallunaError(f"The layer '{layer.name()}' is unavailable. Repair its data source.")
    if is_service(layer):
        raise CallunaError(
            f"The layer '{layer.name()}' comes from a web service, a database or a formula. Run "
            f"'{FETCH_TITLE}' (calluna:fetchimage) for the area that you need, and use that."
        )
    registry = QgsProviderRegistry.instance()
    parts = registry.decodeUri("gdal", layer.source())
    options = tuple(parts.pop("openOptions", ()))
    source = registry.encodeUri("gdal", parts) if options else layer.source()
    stamp = str(stamps([parts.get("path", "")]))
    try:
        files = _files_to_convert(source, options, stamp)
    except CallunaError:  # the engine will name the fault
        return None
    if files is None:
        return None
    digest = hashlib.sha256(repr((source, options, stamps(files))).encode()).hexdigest()[:16]
    name = "_".join(re.findall(r"\w+", Path(parts.get("path", "")).stem))[:_LONGEST_NAME]
    folder = Path(QgsProcessingUtils.tempFolder(), "calluna-copies", digest)
    return Conversion(source, options, folder / f"{name}_{digest[:6]}{COPY_ENDING}")


@lru_cache
def _files_to_convert(source: str, options: tuple[str, ...], stamp: str) -> list[str] | None:
    """`stamp` only tells the cache when the file has changed."""
    with gdal_errors(f"Cannot open {source}"):
        dataset = _open(source, options)
        if options or _needs_warping(dataset) or not _is_readable(dataset):
            return list(dataset.GetFileList() or ())
    return None


def _open(source: str, options: tuple[str, ...] = ()) -> Any:
    return gdal.OpenEx(source, gdal.OF_RASTER | gdal.OF_VERBOSE_ERROR, open_options=list(options))


def _format_of(dataset: Any) -> tuple[str, str]:
    compression = dataset.GetMetadataItem("COMPRESSION", "IMAGE_STRUCTURE") or ""
    return dataset.GetDriver().ShortName, compression


def _is_readable(dataset: Any) -> bool:
    if dataset.GetDriver().ShortName != "VRT":
        return is_readable(*_format_of(dataset))
    # One tile of each ending stands for the rest, of which there may be thousands.
    tiles = {Path(file).suffix: file for file in (dataset.GetFileList() or ())[1:]}
    drivers = {file: gdal.IdentifyDriverEx(file, gdal.OF_RASTER) for file in tiles.values()}
    return all(_is_readable(_open(file)) for file, driver in drivers.items() if driver)


def _needs_warping(dataset: Any) -> bool:
    """As QGIS does to show it."""
    if dataset.GetGeoTransform(can_return_null=True):
        return False
    if points := dataset.GetGCPs():
        return gdal.GCPsToGeoTransform(points, 0) is None  # 0 asks for an exact fit
    return bool(dataset.GetMetadata("RPC") or dataset.GetMetadata("GEOLOCATION"))
