"""The algorithm that saves part of a web layer, or of any other raster, as a GeoTIFF."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

from qgis.core import (
    QgsDistanceArea,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsRasterLayer,
    QgsRectangle,
    QgsVector,
)

from ..engine.errors import CallunaError
from ..engine.tasks.declare import Kind, Task, option
from ..engine.tasks.replacing import has_ending
from .algorithm import CallunaAlgorithm, Values
from .loading import name_after_file
from .rasters.conversion import FETCH_TITLE, is_service
from .rasters.gdal_source import GdalSource
from .rasters.names import changed_nodata
from .rasters.parts import Part, PartWriter
from .rasters.writing import draft_folder

_MOST_PIXELS = 1_000_000_000


@dataclass
class FetchImage(Task):
    """Save the part of a WMS, WMTS or XYZ layer in an extent as a GeoTIFF, to label and map.

    Any other raster that QGIS shows will do too. Check that the service's terms allow a download.
    """

    name = "fetch-image"
    title = FETCH_TITLE
    group = "Prepare"

    layer: Path = option(Kind.RASTER, "Layer", "The web layer, or another raster.", required=True)
    extent: str = option(
        Kind.EXTENT, "Extent", "The site, such as the map canvas's extent.", required=True
    )
    pixel_size: float | None = option(
        Kind.NUMBER,
        "Pixel size in metres (a web layer needs one)",
        "On the ground. Take the orthophoto's own, which its provider states: a smaller one adds "
        "no detail. A layer that has a pixel size needs none.",
        limits=(0.001, 10_000),
    )
    out: Path = option(
        Kind.NEW_RASTER, "Image", "A new GeoTIFF, in the layer's CRS.", required=True, suffix="tif"
    )


class FetchImageAlgorithm(CallunaAlgorithm):
    def prepareAlgorithm(
        self, values: Values, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> bool:
        layer = self.parameterAsRasterLayer(values, "LAYER", context)
        if layer is None or not layer.isValid():
            raise QgsProcessingException(self.invalidRasterError(values, "LAYER"))
        extent = self.parameterAsExtent(values, "EXTENT", context, layer.crs())
        metres = self.parameterAsDouble(values, "PIXEL_SIZE", context)
        self.part = _part(layer, extent.intersect(layer.extent()), metres, context)
        self.crs_wkt, self.nodata = layer.crs().toWkt(), changed_nodata(layer)
        self.source = None if is_service(layer) else GdalSource.of(layer)
        self.provider = layer.dataProvider().clone()
        return True

    def processAlgorithm(
        self, values: Values, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> Values:
        out, part = Path(self.parameterAsOutputLayer(values, "OUTPUT", context)), self.part
        feedback.setProgressText(f"Fetching {part.width:,} by {part.height:,} pixels")
        try:
            blank = self._save(out, feedback)
        except (CallunaError, OSError) as error:
            raise QgsProcessingException(str(error)) from error
        for source in context.layersToLoadOnCompletion():
            if Path(source) == out:
                name_after_file(context.layerToLoadOnCompletionDetails(source), out)
        if blank:
            feedback.pushWarning(f"{blank:.1%} of the image is blank, and will not be mapped.")
        summary = f"Saved {part.width:,} by {part.height:,} pixels as {out}"
        feedback.pushInfo(summary)
        return {"OUTPUT": str(out), "SUMMARY": summary}

    def _save(self, out: Path, feedback: QgsProcessingFeedback) -> float:
        """Gives the share that a service left blank."""
        if not has_ending(out, "tif"):
            raise CallunaError(f"{out} has the wrong ending. Give a name that ends in .tif.")
        _require_new(out)
        with draft_folder(out) as drafts:
            blank = self._write(drafts / out.name, feedback)
            if blank == 1:
                raise CallunaError(
                    "The layer shows nothing there at this pixel size. Check that QGIS draws it "
                    "when you zoom in as far."
                )
            _require_new(out)
            for draft in drafts.iterdir():
                draft.replace(out.with_name(draft.name))
        return blank

    def _write(self, path: Path, feedback: QgsProcessingFeedback) -> float:
        part, provider = self.part, self.provider
        if self.source is None:
            writer = PartWriter(provider, part, feedback)
            writer.write(path, self.crs_wkt, self.nodata)
            return writer.blank_pixels / (part.width * part.height)
        whole, box = provider.extent(), part.extent_of(0, 0, part.width, part.height)
        across, down = whole.width() / provider.xSize(), whole.height() / provider.ySize()
        corner = (part.left - whole.xMinimum()) / across, (whole.yMaximum() - part.top) / down
        window = (*corner, box.width() / across, box.height() / down)
        self.source.copy(
            path,
            feedback,
            {},
            srcWin=[round(pixels, 6) for pixels in window],
            width=part.width,
            height=part.height,
            resampleAlg="nearest" if provider.colorTable(1) else "average",
            outputBounds=[box.xMinimum(), box.yMaximum(), box.xMaximum(), box.yMinimum()],
            outputSRS=self.crs_wkt or None,
            noData=self.nodata,
        )
        return 0


def _require_new(out: Path) -> None:
    if out.exists():
        raise CallunaError(f"{out} exists, and an image is never replaced. Choose another name.")


def _part(
    layer: QgsRasterLayer, extent: QgsRectangle, metres: float, context: QgsProcessingContext
) -> Part:
    if extent.isEmpty():
        raise QgsProcessingException(f"The extent lies outside the layer '{layer.name()}'.")
    left, top = extent.xMinimum(), extent.yMaximum()
    if metres:
        # QGIS draws tiles with square pixels, so any others would put them out of place.
        across = down = metres / _metres_in_unit(layer, extent, context)
    elif layer.width():  # on the layer's own grid, so that no pixel is resampled
        across, down = layer.rasterUnitsPerPixelX(), layer.rasterUnitsPerPixelY()
        whole = layer.extent()
        left = whole.xMinimum() + across * math.floor(round((left - whole.xMinimum()) / across, 6))
        top = whole.yMaximum() - down * math.floor(round((whole.yMaximum() - top) / down, 6))
    else:
        raise QgsProcessingException(
            f"The layer '{layer.name()}' has no pixel size of its own. Give the orthophoto's, in "
            "metres: most national ones have 0.1 to 0.5."
        )
    width = max(1, round((extent.xMaximum() - left) / across))
    height = max(1, round((top - extent.yMinimum()) / down))
    if width * height > _MOST_PIXELS:
        raise QgsProcessingException(
            f"That makes {width:,} by {height:,} pixels, and the limit is {_MOST_PIXELS:,} in "
            "all. Choose a smaller extent or larger pixels."
        )
    return Part(left, top, across, down, width, height)


def _metres_in_unit(
    layer: QgsRasterLayer, extent: QgsRectangle, context: QgsProcessingContext
) -> float:
    """The longer way, if they differ. A unit of Web Mercator is only 0.55 m in Denmark."""
    ground, centre = QgsDistanceArea(), extent.center()
    ground.setSourceCrs(layer.crs(), context.transformContext())
    ground.setEllipsoid("EPSG:7030")  # WGS 84
    step = min(extent.width(), extent.height()) / 2
    east, north = centre + QgsVector(step, 0), centre + QgsVector(0, step)
    metres = max(ground.measureLine(centre, point) for point in (east, north)) / step
    # A national grid is true to a few parts in a thousand, and its users expect round sizes.
    return 1.0 if abs(metres - 1) < 0.005 else metres
