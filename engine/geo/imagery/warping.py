"""Read a raster on another grid, without blending its gaps into the values."""

import math
from collections.abc import Callable

import cv2
import numpy as np
import rasterio
import rasterio.shutil
import rasterio.warp
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, Resampling
from rasterio.io import DatasetReader, MemoryFile
from rasterio.vrt import WarpedVRT

from ..grid import Box, Grid
from .alpha import Alpha

# The warper needs some CRS even where both sides have none.
_STAND_IN_CRS = CRS.from_epsg(3857)
_AVERAGED_FROM = 1.5  # times as coarse
_WARP_ERROR_PIXELS = 0.01  # by judgement, well below the 0.125 that is GDAL's default


def _crs_pair(own: Grid, wanted: Grid) -> tuple[CRS, CRS]:
    return own.crs or wanted.crs or _STAND_IN_CRS, wanted.crs or own.crs or _STAND_IN_CRS


def _coarsening(own: Grid, wanted: Grid) -> float:
    if own.pixel_metres and wanted.pixel_metres:
        return math.sqrt(math.prod(wanted.pixel_metres) / math.prod(own.pixel_metres))
    return math.sqrt(abs(wanted.transform.determinant / own.transform.determinant))


def warp(
    source: DatasetReader,
    own: Grid,
    wanted: Grid,
    *,
    nodata: float | None,
    alpha: Alpha | None,
    is_image: bool,
) -> WarpedVRT:
    """Without an alpha band of its own, the result has one added."""
    coarsening = _coarsening(own, wanted)
    # Cubic keeps a photo's texture; heights must not overshoot at a crown's edge.
    interpolation = Resampling.cubic if is_image else Resampling.bilinear
    opaque = {"SRC_ALPHA_MAX": alpha.opaque, "DST_ALPHA_MAX": alpha.opaque} if alpha else {}
    source_crs, crs = _crs_pair(own, wanted)
    return WarpedVRT(
        _as_read(source, own, alpha),
        src_crs=source_crs,
        crs=crs,
        transform=wanted.transform,
        width=wanted.width,
        height=wanted.height,
        src_nodata=nodata,
        nodata=nodata,
        resampling=Resampling.average if coarsening > _AVERAGED_FROM else interpolation,
        add_alpha=alpha is None,
        tolerance=_WARP_ERROR_PIXELS,
        UNIFIED_SRC_NODATA="YES" if is_image else "NO",
        # Left to itself the warper takes these from each window, which makes seams.
        XSCALE=1 / coarsening,
        YSCALE=1 / coarsening,
        **opaque,
    )


def _as_read(source: DatasetReader, grid: Grid, alpha: Alpha | None) -> DatasetReader:
    """The file with the alpha band and the transform that were found, where it states others."""
    roles = [ColorInterp.undefined if c is ColorInterp.alpha else c for c in source.colorinterp]
    if alpha:
        roles[alpha.band - 1] = ColorInterp.alpha
    if tuple(roles) == source.colorinterp and source.transform == grid.transform:
        return source
    with MemoryFile(ext=".vrt") as copy:
        rasterio.shutil.copy(source, copy.name, driver="VRT")
        with rasterio.open(copy.name, "r+") as dataset:
            dataset.colorinterp, dataset.transform = roles, grid.transform
        return rasterio.open(copy.read().decode())


def touched_by(mask_of: Callable[[Box], np.ndarray], own: Grid, wanted: Grid) -> np.ndarray:
    """The pixels of `wanted` into which `warp` blends any pixel of a mask on `own`."""
    reach = 0 if _coarsening(own, wanted) > _AVERAGED_FROM else 1
    outline = own.to_pixels(wanted.to_world(np.array([wanted.box.polygon])), wanted.crs)
    box = Box.around(outline).grown(reach + 1).clipped(own.box)
    touched = np.zeros(wanted.box.shape, np.uint8)
    if not box.empty and (mask := mask_of(box)).any():
        source_crs, crs = _crs_pair(own, wanted)
        rasterio.warp.reproject(
            cv2.dilate(mask.astype(np.uint8), np.ones((2 * reach + 1,) * 2, np.uint8)),
            touched,
            src_transform=own.cropped(box).transform,
            src_crs=source_crs,
            dst_transform=wanted.transform,
            dst_crs=crs,
            resampling=Resampling.max,
        )
    return touched > 0
