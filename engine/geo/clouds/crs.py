"""Decide a point cloud's CRS and units, from the user's options, its records and the image."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pyproj
from pyproj.exceptions import CRSError

from ...errors import CallunaError
from ...tasks.preparing import Height
from .. import units
from ..areas import METRES_PER_DEGREE
from ..grid import Grid
from ..units import Unit
from . import geokeys, stated_crs
from .las import LasFile
from .stated_crs import StatedCrs

_WKT2_RECORD, _WKT_RECORD = 4224, 2112
_HEIGHT_UNITS = {"metre": units.METRE, "foot": units.FOOT, "us-foot": units.US_FOOT}
_NARROWEST_SURVEY = 0.1  # in metres; as degrees, it is some 10 km


@dataclass(frozen=True)
class CloudCrs:
    crs: pyproj.CRS | None  # without its heights
    horizontal: Unit
    vertical: Unit
    account: str  # what was decided, and on what grounds


def decide_crs(job: Height, cloud: LasFile, image: Grid | None) -> CloudCrs:
    x, y, _, _ = cloud.first_points()
    may_be_degrees = bool(abs(np.median(x)) <= 360 and abs(np.median(y)) <= 90)
    keys = geokeys.GeoKeys(
        *(cloud.records.get(i, b"") for i in (geokeys.DIRECTORY, geokeys.DOUBLES, geokeys.TEXTS))
    )
    own = _from_records(cloud, keys, may_be_degrees)
    given = _from_option(job.cloud_crs) if job.cloud_crs else StatedCrs()
    if given.crs:
        plane, grounds = given, "as given"
    elif own.crs or not (image and image.crs):
        plane, grounds = own, "as the file states" if own.horizontal or own.crs else "assumed"
    else:
        plane, grounds = _like_image(own, image), "the image's, as the file states no CRS"
    _require_plausible(cloud, plane, may_be_degrees)
    is_tiny = max(np.ptp(x), np.ptp(y)) < _NARROWEST_SURVEY
    if not (plane.crs or plane.horizontal) and may_be_degrees and is_tiny:
        raise CallunaError(
            f"{cloud.path} states no CRS, and its coordinates look like degrees. Give its CRS as "
            "--cloud-crs, such as EPSG:4326."
        )

    if job.height_unit in _HEIGHT_UNITS:
        vertical, vertical_grounds = _HEIGHT_UNITS[job.height_unit], "as given"
    elif given.vertical:
        vertical, vertical_grounds = given.vertical, "as given"
    elif own.vertical:
        vertical, vertical_grounds = own.vertical, "as the file states"
    elif keys.unknown_vertical_unit:
        raise CallunaError(
            f"{cloud.path} gives its heights the unit code {keys.unknown_vertical_unit}, which is "
            "no unit of length. Give --height-unit."
        )
    else:
        vertical = plane.horizontal or units.METRE
        vertical_grounds = "assumed, as the file states none; --height-unit gives another"

    horizontal = plane.horizontal or units.METRE
    if plane.crs and plane.crs.is_geographic:
        angle = plane.crs.axis_info[0]
        degrees = math.degrees(angle.unit_conversion_factor)
        horizontal = Unit(angle.unit_name, degrees * METRES_PER_DEGREE)
    account = (
        f"CRS: {plane.crs.name if plane.crs else 'none'}. Unit of x and y: {horizontal.name} "
        f"({grounds}). Unit of heights: {vertical.name} ({vertical_grounds})."
    )
    return CloudCrs(plane.crs, horizontal, vertical, account)


def _from_records(cloud: LasFile, keys: geokeys.GeoKeys, may_be_degrees: bool) -> StatedCrs:
    """The header says which record counts. Another fills its gaps, unless the two disagree."""
    texts = [stated_crs.from_wkt(cloud.records.get(i, b"")) for i in (_WKT2_RECORD, _WKT_RECORD)]
    keyed = keys.stated(may_be_degrees=may_be_degrees)
    merged = StatedCrs()
    for stated in [*texts, keyed] if cloud.prefers_wkt else [keyed, *texts]:
        if stated.crs and stated.crs.is_geographic and not may_be_degrees:
            stated = replace(stated, crs=None)  # left over from before the cloud was projected
        if not (merged.crs or merged.horizontal):
            merged = replace(stated, vertical=merged.vertical or stated.vertical)
        elif (merged.horizontal or units.METRE).agrees_with(stated.horizontal):
            vertical = merged.vertical or stated.vertical
            merged = StatedCrs(merged.crs or stated.crs, merged.horizontal, vertical)
    return merged


def _from_option(text: str) -> StatedCrs:
    try:
        given = stated_crs.from_crs(pyproj.CRS.from_user_input(text))
    except CRSError:
        given = StatedCrs()
    if not given.crs:
        raise CallunaError(
            f"'{text}' is not a horizontal CRS. Give --cloud-crs a code such as EPSG:25832."
        )
    return given


def _like_image(own: StatedCrs, image: Grid) -> StatedCrs:
    """The image's projection, in the cloud's own unit if it states one."""
    borrowed = stated_crs.from_crs(pyproj.CRS.from_user_input(image.crs))
    if not own.horizontal:
        return borrowed
    if not (borrowed.crs and borrowed.crs.is_projected):
        return own
    return stated_crs.in_unit(borrowed, own.horizontal)


def _require_plausible(cloud: LasFile, plane: StatedCrs, may_be_degrees: bool) -> None:
    if plane.crs and plane.crs.is_geocentric:
        raise CallunaError(
            f"{cloud.path} has geocentric coordinates, so its z is no height. Reproject it, for "
            "example with PDAL's reprojection filter."
        )
    if plane.crs and plane.crs.is_geographic and not may_be_degrees:
        raise CallunaError(
            f"The coordinates of {cloud.path} are not the degrees of {plane.crs.name}. Give the "
            "CRS that they are in as --cloud-crs."
        )
