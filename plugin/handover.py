"""Hand layers to the engine as files, in the state in which the user sees them."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path
from typing import Any

from qgis.core import (
    Qgis,
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransformContext,
    QgsFeature,
    QgsFeatureRequest,
    QgsField,
    QgsFields,
    QgsMapLayer,
    QgsProcessingException,
    QgsProcessingFeatureSource,
    QgsProcessingFeedback,
    QgsProcessingUtils,
    QgsProviderRegistry,
    QgsRasterLayer,
    QgsRectangle,
    QgsVectorFileWriter,
    QgsWkbTypes,
)
from qgis.PyQt.QtCore import QMetaType

from ..engine.geo.heath import Entry
from .process import CANCELLED

_LONGEST_NAME = 40
_ID_FIELD = "calluna_fid"


def file_of(layer: QgsMapLayer | None) -> Path | None:
    if layer is None:
        return None
    path = (
        QgsProviderRegistry.instance().decodeUri(layer.providerType(), layer.source()).get("path")
    )
    return Path(path) if path else None


def is_temporary(path: Path) -> bool:
    """Whether QGIS deletes it on closing."""
    return path.is_relative_to(QgsProcessingUtils.tempFolder())


def gdal_name(layer: QgsRasterLayer) -> str:
    """What GDAL opens to read the layer with the CRS and nodata value that the user gave it."""
    if layer.providerType() != "gdal":
        raise QgsProcessingException(
            f"The layer '{layer.name()}' comes from a web service or a database, not from a "
            "file. Export the area that you need as a GeoTIFF (Export > Save As) and use that."
        )
    changes = []
    if layer.crs().isValid() and layer.crs() != layer.dataProvider().crs():
        known = layer.crs().authid().startswith("EPSG")
        changes.append(f"a_srs={layer.crs().authid() if known else layer.crs().toWkt()}")
    if _is_plain_picture(layer):
        changes.append("a_gt=0,1,0,0,0,-1")
    if nodata := _changed_nodata(layer):
        changes.append(f"a_nodata={nodata}")
    return f"vrt://{layer.source()}?{'&'.join(changes)}" if changes else str(layer.source())


def _is_plain_picture(layer: QgsRasterLayer) -> bool:
    """Labels that are drawn on it lie below zero, where GDAL would not look for its rows."""
    upright = QgsRectangle(0, -layer.height(), layer.width(), 0)
    return layer.project() is not None and layer.extent() == upright


def _changed_nodata(layer: QgsRasterLayer) -> str | None:
    provider = layer.dataProvider()
    has_own, uses_own = provider.sourceHasNoDataValue(1), provider.useSourceNoDataValue(1)
    typed = {end for span in provider.userNoDataValues(1) for end in (span.min(), span.max())}
    if not typed:
        return "none" if has_own and not uses_own else None
    # QGIS compares what the user typed with scaled values, and GDAL with stored ones.
    stored = {_stored(value, provider.bandScale(1), provider.bandOffset(1)) for value in typed}
    if has_own and uses_own:
        stored.add(provider.sourceNoDataValue(1))
    if len(stored) > 1:
        raise QgsProcessingException(
            f"The layer '{layer.name()}' has several nodata values, and Calluna takes one. "
            "Export it as a GeoTIFF with an alpha band or a single nodata value."
        )
    return str(stored.pop())


def _stored(value: float, scale: float, offset: float) -> float:
    """Rounded, so that the division leaves a whole number whole."""
    return value if (scale, offset) == (1, 0) else round((value - offset) / scale, 6)


class Handover:
    """Layers are noted on the main thread, and written out on the worker."""

    def __init__(self) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="calluna-")
        self._sources: dict[Path, tuple[QgsProcessingFeatureSource, list[Entry]]] = {}
        self.names: dict[Path, str] = {}

    def _new_path(self, name: str, suffix: str) -> Path:
        # Reports name their inputs by file.
        words = "_".join(re.findall(r"\w+", name))[:_LONGEST_NAME]
        path = Path(self._temporary.name, str(len(self.names)), f"{words}_layer{suffix}")
        path.parent.mkdir()
        self.names[path] = name
        return path

    def raster(self, layer: QgsRasterLayer) -> Path:
        name = gdal_name(layer)
        if name == layer.source() and os.path.exists(name):
            return Path(name)
        link = self._new_path(layer.name(), ".gdal")
        link.write_text(name, encoding="utf-8")
        return link

    def imagery(self, image: QgsRasterLayer, lidar: QgsRasterLayer | None) -> dict[str, Any]:
        """As a task's options."""
        return {"image": (self.raster(image),), "lidar": (self.raster(lidar),) if lidar else ()}

    def features(self, source: QgsProcessingFeatureSource, legend: list[Entry]) -> Path:
        path = self._new_path(source.sourceName(), ".gpkg")
        self._sources[path] = source, legend
        return path

    def write(self, feedback: QgsProcessingFeedback) -> None:
        for path, (source, legend) in self._sources.items():
            _write_features(source, path, feedback)
            _write_legend(legend, path)

    def close(self) -> None:
        self._sources.clear()
        self._temporary.cleanup()


def _write_features(
    source: QgsProcessingFeatureSource, path: Path, feedback: QgsProcessingFeedback
) -> None:
    """Features keep their ids, so that the engine's messages name the right ones."""
    fields = QgsFields()
    fields.append(QgsField(_ID_FIELD, QMetaType.Type.LongLong))
    for field in source.fields():
        fields.append(
            QgsField(field.name(), field.type() if field.isNumeric() else QMetaType.Type.QString)
        )
    options = QgsVectorFileWriter.SaveVectorOptions()
    options.driverName = "GPKG"
    options.layerOptions = [f"FID={_ID_FIELD}", "SPATIAL_INDEX=NO"]
    options.datasourceOptions = ["VERSION=1.3"]
    writer = QgsVectorFileWriter.create(
        str(path),
        fields,
        Qgis.WkbType.Unknown,
        source.sourceCrs(),
        QgsCoordinateTransformContext(),
        options,
    )
    numeric = [field.isNumeric() for field in source.fields()]
    # The engine repairs invalid shapes itself.
    unchecked = Qgis.ProcessingFeatureSourceFlag.SkipGeometryValidityChecks
    for feature in source.getFeatures(QgsFeatureRequest(), unchecked):
        if feedback.isCanceled():
            raise QgsProcessingException(CANCELLED)
        copy, geometry = QgsFeature(fields), feature.geometry()
        if QgsWkbTypes.isCurvedType(geometry.wkbType()):
            geometry.convertToStraightSegment()
        copy.setGeometry(geometry)
        # In QGIS 3.40 the key of an unsaved feature is the text "Autogenerate".
        pairs = zip(feature.attributes(), numeric)
        values = [
            None if is_numeric and isinstance(value, str) else value for value, is_numeric in pairs
        ]
        copy.setAttributes([feature.id(), *values])
        if not writer.addFeature(copy):
            raise QgsProcessingException(
                f"Cannot pass on the layer '{source.sourceName()}': {writer.errorMessage()}"
            )
    del writer  # closes the file


def _write_legend(legend: list[Entry], path: Path) -> None:
    """So that the map gets the labels' codes and names, and the colours of the screen."""
    fields = QgsFields()
    for name in Entry._fields:
        fields.append(QgsField(name, QMetaType.Type.QString))
    options = QgsVectorFileWriter.SaveVectorOptions()
    options.driverName, options.layerName = "GPKG", "legend"
    options.actionOnExistingFile = QgsVectorFileWriter.ActionOnExistingFile.CreateOrOverwriteLayer
    writer = QgsVectorFileWriter.create(
        str(path),
        fields,
        Qgis.WkbType.NoGeometry,
        QgsCoordinateReferenceSystem(),
        QgsCoordinateTransformContext(),
        options,
    )
    for entry in legend:
        row = QgsFeature(fields)
        row.setAttributes(list(map(str, entry)))
        writer.addFeature(row)
    del writer
