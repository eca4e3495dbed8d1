"""Copy what QGIS's GDAL can open to a GeoTIFF, with its bands' names, scales and masks."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from osgeo import gdal
from qgis.core import QgsProcessingFeedback, QgsProviderRegistry, QgsRasterLayer

from ...engine.errors import CallunaError
from ...engine.tasks.names import SOURCE_CODEC
from ..process import Cancelled
from .writing import GEOTIFF_OPTIONS, gdal_errors, require_room


class GdalSource(NamedTuple):
    name: str  # the layer's, for messages: its address may hold a password
    address: str
    options: tuple[str, ...]  # those that the user opened it with

    @classmethod
    def of(cls, layer: QgsRasterLayer) -> GdalSource:
        registry = QgsProviderRegistry.instance()
        parts = registry.decodeUri("gdal", layer.source())
        options = tuple(parts.pop("openOptions", ()))
        address = registry.encodeUri("gdal", parts) if options else layer.source()
        return cls(layer.name(), address, options)

    def open(self) -> Any:
        flags = gdal.OF_RASTER | gdal.OF_VERBOSE_ERROR
        return gdal.OpenEx(self.address, flags, open_options=list(self.options))

    def copy(
        self, path: Path, feedback: QgsProcessingFeedback, tags: dict[str, str], **part: Any
    ) -> None:
        """`part` are options of GDAL's Translate. Its pixels are those of the layer in QGIS."""

        def report(share: float, *_: object) -> bool:
            feedback.setProgress(100 * share)
            return not feedback.isCanceled()

        try:
            with gdal_errors(f"Cannot copy the layer '{self.name}'"):
                source = self.open()
                is_warped = needs_warping(source) or (part and not _is_north_up(source))
                shown = gdal.AutoCreateWarpedVRT(source) if is_warped else source
                pixels = part.get("width", shown.RasterXSize) * part.get(
                    "height", shown.RasterYSize
                )
                bits = shown.RasterCount * gdal.GetDataTypeSize(shown.GetRasterBand(1).DataType)
                require_room(path.parent, pixels * bits // 8)
                options = {"format": "GTiff", "creationOptions": GEOTIFF_OPTIONS, **part}
                copy = gdal.Translate(str(path), shown, callback=report, **options)
                for name, text in {**tags, SOURCE_CODEC: " ".join(format_of(source))}.items():
                    copy.SetMetadataItem(name, text)
                copy.FlushCache()
        except CallunaError as error:
            raise Cancelled() if feedback.isCanceled() else error from None


def format_of(dataset: Any) -> tuple[str, str]:
    """Its driver and its compression."""
    compression = dataset.GetMetadataItem("COMPRESSION", "IMAGE_STRUCTURE") or ""
    return dataset.GetDriver().ShortName, compression


def needs_warping(dataset: Any) -> bool:
    """Whether no transform places it, but QGIS can."""
    if dataset.GetGeoTransform(can_return_null=True):
        return False
    if points := dataset.GetGCPs():
        return gdal.GCPsToGeoTransform(points, 0) is None  # 0 asks for an exact fit
    return bool(dataset.GetMetadata("RPC") or dataset.GetMetadata("GEOLOCATION"))


def _is_north_up(dataset: Any) -> bool:
    if transform := dataset.GetGeoTransform(can_return_null=True):
        _, across, skew_x, _, skew_y, down = transform
        return bool(across > 0 > down and skew_x == skew_y == 0)
    return not dataset.GetGCPs()
