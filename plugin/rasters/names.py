"""The names by which the engine's GDAL opens a layer."""

from __future__ import annotations

import re

from qgis.core import QgsProcessingException, QgsRasterLayer, QgsRectangle

_LONGEST_STEM = 40


def plain_stem(name: str) -> str:
    """For a temporary file that stands for a layer."""
    return "_".join(re.findall(r"\w+", name))[:_LONGEST_STEM]


def gdal_name(layer: QgsRasterLayer, source: str) -> str:
    """Of the layer's source or a copy of it, with the CRS and nodata value that the user gave."""
    changes = []
    if layer.crs().isValid() and layer.crs() != layer.dataProvider().crs():
        known = layer.crs().authid().startswith("EPSG")
        changes.append(f"a_srs={layer.crs().authid() if known else layer.crs().toWkt()}")
    if _is_plain_picture(layer):
        changes.append("a_gt=0,1,0,0,0,-1")
    if nodata := changed_nodata(layer):
        changes.append(f"a_nodata={nodata}")
    return f"vrt://{source}?{'&'.join(changes)}" if changes else source


def _is_plain_picture(layer: QgsRasterLayer) -> bool:
    """Labels that are drawn on it lie below zero, where GDAL would not look for its rows."""
    upright = QgsRectangle(0, -layer.height(), layer.width(), 0)
    return layer.project() is not None and layer.extent() == upright


def changed_nodata(layer: QgsRasterLayer) -> str | None:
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
