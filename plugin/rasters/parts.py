"""Ask a layer's provider for a part of it, block by block, and write that as a GeoTIFF."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

from osgeo import gdal
from qgis.core import (
    Qgis,
    QgsNetworkAccessManager,
    QgsNetworkReplyContent,
    QgsProcessingFeedback,
    QgsRasterBlockFeedback,
    QgsRasterDataProvider,
    QgsRectangle,
)
from qgis.PyQt.QtGui import QImage
from qgis.PyQt.QtNetwork import QNetworkReply, QNetworkRequest

from ...engine.errors import CallunaError
from .. import main_thread
from ..process import Cancelled
from .writing import GEOTIFF_OPTIONS, gdal_errors, require_room

_BLOCK_SIDE = 1024  # web map services limit a request, commonly to 2,048 pixels or more
_TRIES = 3
_ROLES = Qgis.RasterColorInterpretation
_COLOURS = (_ROLES.RedBand, _ROLES.GreenBand, _ROLES.BlueBand, _ROLES.AlphaBand)
_PICTURES = (Qgis.DataType.ARGB32, Qgis.DataType.ARGB32_Premultiplied)


class Part(NamedTuple):
    """A grid in the layer's CRS."""

    left: float
    top: float
    across: float  # a pixel's width
    down: float
    width: int
    height: int

    def blocks(self) -> Iterator[tuple[int, int, int, int]]:
        """Each one's column, row, width and height."""
        for row in range(0, self.height, _BLOCK_SIDE):
            for column in range(0, self.width, _BLOCK_SIDE):
                width, height = self.width - column, self.height - row
                yield column, row, min(width, _BLOCK_SIDE), min(height, _BLOCK_SIDE)

    def extent_of(self, column: int, row: int, width: int, height: int) -> QgsRectangle:
        left, top = self.left + column * self.across, self.top - row * self.down
        return QgsRectangle(left, top - height * self.down, left + width * self.across, top)


class PartWriter:
    """A picture becomes red, green, blue and alpha. Other layers keep their bands."""

    def __init__(
        self, provider: QgsRasterDataProvider, part: Part, feedback: QgsProcessingFeedback
    ) -> None:
        self.provider, self.part, self.feedback = provider, part, feedback
        self.is_picture = provider.dataType(1) in _PICTURES
        self.blank_pixels = 0

    def write(self, path: Path, crs_wkt: str, nodata: str | None) -> None:
        """`nodata` is the value that the user gave the layer, if any."""
        part, blocks = self.part, list(self.part.blocks())
        with gdal_errors("Cannot write the image"):
            image = self._create(path)
            try:
                image.SetProjection(crs_wkt)
                image.SetGeoTransform((part.left, part.across, 0, part.top, 0, -part.down))
                for done, box in enumerate(blocks, 1):
                    (self._copy_picture if self.is_picture else self._copy_bands)(image, box)
                    self.feedback.setProgress(100 * done / len(blocks))
                if nodata and nodata != "none" and not self.is_picture:
                    image.GetRasterBand(1).SetNoDataValue(float(nodata))  # a TIFF has one for all
            finally:
                del image  # closes the file

    def _create(self, path: Path) -> Any:
        provider, part, options = self.provider, self.part, list(GEOTIFF_OPTIONS)
        if self.is_picture:
            count, kind = 4, gdal.GDT_Byte
            options += ["PHOTOMETRIC=RGB", "ALPHA=YES", "PREDICTOR=2"]
        else:
            count, kind = provider.bandCount(), gdal.GetDataTypeByName(_type_name(provider))
        size = part.width * part.height * count * gdal.GetDataTypeSize(kind) // 8
        require_room(path.parent, size)
        driver = gdal.GetDriverByName("GTiff")
        image = driver.Create(str(path), part.width, part.height, count, kind, options)
        for number in range(1, count + 1) if not self.is_picture else ():
            band = image.GetRasterBand(number)
            # Beyond these four, QGIS and GDAL number the colours differently.
            colour = provider.colorInterpretation(number)
            band.SetColorInterpretation(int(colour) if colour in _COLOURS else gdal.GCI_Undefined)
            band.SetDescription(provider.bandDescription(number))
        return image

    def _copy_picture(self, image: Any, box: tuple[int, int, int, int]) -> None:
        picture = self._block(1, box).image().convertToFormat(QImage.Format.Format_RGBA8888)
        pixels = picture.constBits().asstring(picture.sizeInBytes())
        self.blank_pixels += pixels[3::4].count(0)
        image.WriteRaster(
            *box, pixels, buf_pixel_space=4, buf_line_space=4 * box[2], buf_band_space=1
        )

    def _copy_bands(self, image: Any, box: tuple[int, int, int, int]) -> None:
        for number in range(1, image.RasterCount + 1):
            block, band = self._block(number, box), image.GetRasterBand(number)
            if block.hasNoDataValue():
                band.SetNoDataValue(block.noDataValue())
            block.convert(self.provider.dataType(1))
            band.WriteRaster(*box, bytes(block.data()))

    def _block(self, band: int, box: tuple[int, int, int, int]) -> Any:
        for _ in range(_TRIES):
            heard = QgsRasterBlockFeedback()
            self.feedback.canceled.connect(heard.cancel)
            with _failed_requests(self.is_picture) as failures:
                block = self.provider.block(band, self.part.extent_of(*box), *box[2:], heard)
            self.feedback.canceled.disconnect(heard.cancel)
            if self.feedback.isCanceled():
                raise Cancelled
            causes = [*filter(None, failures.values()), *heard.errors()]
            if block.isValid() and not causes:
                return block
        raise CallunaError(
            f"The layer's source did not give a part of the image: {[*causes, 'no answer'][0]}"
        )


@contextmanager
def _failed_requests(wants_picture: bool) -> Iterator[dict[str, str]]:
    """Each address's last fault, or nothing. QGIS itself leaves a blank where a request fails."""
    failures: dict[str, str] = {}

    def note(reply: QgsNetworkReplyContent) -> None:
        failures[reply.request().url().toString()] = _fault_of(reply, wants_picture)

    def finished() -> Any:
        """The main thread's manager passes on the replies of all threads."""
        return QgsNetworkAccessManager.instance().finished[QgsNetworkReplyContent]

    main_thread.call(lambda: finished().connect(note))
    try:
        yield failures
    finally:
        main_thread.call(lambda: finished().disconnect(note))


def _fault_of(reply: QgsNetworkReplyContent, wants_picture: bool) -> str:
    status = reply.attribute(QNetworkRequest.Attribute.HttpStatusCodeAttribute)
    is_tile = "request=getmap" not in reply.request().url().toString().lower()
    if reply.error() == QNetworkReply.NetworkError.ContentNotFoundError and is_tile:
        return ""  # services have no tiles beyond their coverage
    if reply.error() != QNetworkReply.NetworkError.NoError:
        # Qt's own words hold the address, which may hold a key.
        return f"it answered with status {status}." if status else "it could not be reached."
    kind = bytes(reply.rawHeader(b"Content-Type"))
    if wants_picture and status == HTTPStatus.OK and re.search(rb"^text/|xml|json", kind):
        return "it answered with an error page. View > Panels > Log Messages has more, under WMS."
    return ""


def _type_name(provider: QgsRasterDataProvider) -> str:
    """QGIS and GDAL name the types alike."""
    return str(Qgis.DataType(provider.dataType(1)).name)
