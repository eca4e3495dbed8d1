"""The labels as they are at one moment, saved or not, for other threads and the engine."""

from __future__ import annotations

import hashlib
from typing import Any, NamedTuple

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsDistanceArea,
    QgsFeatureIterator,
    QgsFeatureRequest,
    QgsFields,
    QgsProject,
    QgsVectorLayer,
    QgsVectorLayerFeatureSource,
    QgsWkbTypes,
)

from ...engine.tasks.names import class_key
from ..choices import class_field
from ..styles import is_class
from .editing import text_of


class Total(NamedTuple):
    name: str = ""
    labels: int = 0
    square_metres: float = 0.0


class Snapshot:
    """Make it on the main thread, and `read` it on another."""

    def __init__(self, layer: QgsVectorLayer) -> None:
        self._source, self._fields = QgsVectorLayerFeatureSource(layer), layer.fields()
        self._name, self._crs = layer.name(), layer.crs()
        self.field = class_field(layer)
        self._ruler = QgsDistanceArea()
        self._ruler.setSourceCrs(self._crs, QgsProject.instance().transformContext())
        if self._crs.isValid():
            self._ruler.setEllipsoid(self._crs.ellipsoidAcronym())
        self.totals: dict[str, Total] = {}  # by `class_key`
        self.features: list[list[Any]] = []
        self.digest = ""

    def read(self) -> Snapshot:
        origin_at = self._fields.lookupField("origin")
        for feature in self._source.getFeatures():
            name, shape = text_of(feature[self.field]), feature.geometry()
            if QgsWkbTypes.isCurvedType(shape.wkbType()):
                shape.convertToStraightSegment()
            if is_class(feature[self.field]) and class_key(name):
                first, labels, area = self.totals.get(class_key(name), Total(name))
                area += self._ruler.measureArea(shape)
                self.totals[class_key(name)] = Total(first, labels + 1, area)
            origin = text_of(feature[origin_at]) if origin_at >= 0 else ""
            self.features.append([feature.id(), bytes(shape.asWkb()).hex() or None, name, origin])
        self.features.sort()
        # Saving renumbers the features, and changes nothing that a model learns.
        content = sorted(repr(feature[1:]) for feature in self.features)
        self.digest = hashlib.sha256(repr([self._crs.toWkt(), content]).encode()).hexdigest()
        return self

    def as_request(self) -> dict[str, Any]:
        name = f"the layer '{self._name}'"
        return {"name": name, "crs": self._crs.toWkt() or None, "features": self.features}

    # The rest is what `Handover` asks of a source of features.

    def sourceName(self) -> str:
        return str(self._name)

    def sourceCrs(self) -> QgsCoordinateReferenceSystem:
        return self._crs

    def fields(self) -> QgsFields:
        return self._fields

    def getFeatures(self, request: QgsFeatureRequest, _flags: object) -> QgsFeatureIterator:
        return self._source.getFeatures(request)
