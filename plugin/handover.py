"""Hand layers to the engine as files, in the state in which the user sees them."""

from __future__ import annotations

import os
import tempfile
from contextlib import suppress
from itertools import count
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
    QgsVectorFileWriter,
    QgsWkbTypes,
)
from qgis.PyQt.QtCore import QMetaType

from ..engine.geo.heath import Entry
from ..engine.tasks.names import COPY_ENDING
from .process import Cancelled
from .rasters.conversion import Conversion, conversion_for
from .rasters.names import gdal_name, plain_stem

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


class Handover:
    """Layers are noted on the main thread, and written out on the worker."""

    def __init__(self) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="calluna-")
        self._numbers = count()
        self._sources: dict[Path, tuple[QgsProcessingFeatureSource, list[Entry]]] = {}
        self._conversions: list[Conversion] = []
        self.names: dict[Path, str] = {}

    def _new_path(self, name: str, suffix: str) -> Path:
        # Reports name their inputs by file.
        words = plain_stem(name)
        path = Path(self._temporary.name, str(next(self._numbers)), f"{words}_layer{suffix}")
        path.parent.mkdir()
        self.names[path] = name
        return path

    def raster(self, layer: QgsRasterLayer) -> Path:
        conversion = conversion_for(layer)
        name = gdal_name(layer, str(conversion.path if conversion else layer.source()))
        if conversion:
            self._conversions.append(conversion)
            if name == str(conversion.path):
                self.names[conversion.path] = layer.name()
                return conversion.path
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

    def originals(self, read: list[str]) -> list[str]:
        """The files that the engine has read, with each temporary copy's sources in its place."""
        sources = [file for conversion in self._conversions for file in conversion.files]
        return [file for file in read if COPY_ENDING not in file] + sources

    @property
    def has_to_convert(self) -> bool:
        return not all(conversion.path.exists() for conversion in self._conversions)

    def write(self, feedback: QgsProcessingFeedback) -> None:
        for conversion in self._conversions:
            conversion.run(feedback)
        for path, (source, legend) in self._sources.items():
            _write_features(source, path, feedback)
            _write_legend(legend, path)

    def close(self) -> None:
        self._sources.clear()
        with suppress(OSError):  # on Windows, the live engine may still hold a file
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
    failure: Exception | None = None
    for feature in source.getFeatures(QgsFeatureRequest(), unchecked):
        if feedback.isCanceled():
            failure = Cancelled()
            break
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
            failure = QgsProcessingException(
                f"Cannot pass on the layer '{source.sourceName()}': {writer.errorMessage()}"
            )
            break
    del writer  # closes the file, which a traceback would keep open
    if failure:
        raise failure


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
