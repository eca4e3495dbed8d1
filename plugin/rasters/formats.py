"""Which rasters the engine's GDAL reads as QGIS's does. A test holds the lists against it."""

from __future__ import annotations

DRIVERS = (
    *("GTiff", "VRT", "GTI", "JPEG", "PNG", "BMP", "GIF", "JP2OpenJPEG", "GPKG", "MBTiles"),
    *("ENVI", "EHdr", "HFA", "ERS", "PCIDSK", "RST", "SAGA", "RRASTER", "AAIGrid", "AIG", "XYZ"),
    *("netCDF", "HDF5Image", "NITF", "SENTINEL2", "DIMAP", "WMS", "WMTS"),
)
TIFF_CODECS = ("NONE", "LZW", "DEFLATE", "ZSTD", "PACKBITS", "JPEG", "WEBP", "LERC", "LZMA")


def is_readable(driver: str, compression: str) -> bool:
    """Both as GDAL names them."""
    if driver == "GTiff":
        codec = compression.removeprefix("YCbCr ").partition("_")[0] or "NONE"  # as in LERC_ZSTD
        return codec in TIFF_CODECS
    return driver in DRIVERS or driver.startswith("JP2")  # QGIS may prefer another reader of those
