"""A LAS or LAZ file: where its points are, how many there are, and which of them count.

laspy unpacks the points, but does not read the header. It trusts the header's counts, and stops at
faults in what heights do not need, such as the date or the description of extra bytes.
"""

import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import laspy
import numpy as np

from ...errors import CallunaError
from ...runtime import progress
from . import laz

GROUND, WATER = 2, 9
_KEY_POINT, _OVERLAP = 8, 12  # classes in point formats 0 to 5; flags in the later ones
_NOISE = (7, 18)  # the older formats reserve 18, but their files use it for high noise too
_TEMPORAL_EXCLUSION = 22
_CHUNK, _GLIMPSE = 1_000_000, 50_000

_HEADER_SIZE, _HEADER_SIZE_1_3, _HEADER_SIZE_1_4 = 227, 235, 375
_WKT_BIT, _COMPRESSION_BITS = 0x10, 0xC0
_VLR, _EVLR = struct.Struct("<2x16sHH32x"), struct.Struct("<2x16sHQ32x")
_WANTED_USERS = (b"LASF_Projection", b"liblas", b"laszip encoded")
_LASZIP_RECORD = 22204
_LARGEST_SCALE, _LARGEST_OFFSET = 1e3, 1e10  # beyond these, no coordinate is on the Earth


class Points(NamedTuple):
    """Coordinates are in the file's units."""

    x: np.ndarray
    y: np.ndarray
    z: np.ndarray
    classes: np.ndarray


class LasFile:
    def __init__(self, path: Path) -> None:
        self.path, self._size = path, path.stat().st_size
        self.records: dict[int, bytes] = {}  # those on the CRS and the compression, by id
        with path.open("rb") as file:
            header = file.read(_HEADER_SIZE_1_4)
            if not header.startswith(b"LASF") or len(header) < _HEADER_SIZE:
                raise self._unreadable("it has no LAS header")
            self._parse(header.ljust(_HEADER_SIZE_1_4, b"\0"), file)

    def _unreadable(self, cause: object) -> CallunaError:
        return CallunaError(
            f"Cannot read {self.path} as LAS or LAZ ({cause}). Check that the file is whole, or "
            "export it again."
        )

    def _parse(self, header: bytes, file: BinaryIO) -> None:
        self._minor_version = header[25]
        layout = struct.unpack_from("<HIIBHI", header, 94)
        header_size, self._start, vlr_count, format_id, self._record_size, legacy_count = layout
        self.scales, self.offsets = np.frombuffer(header, "<f8", 6, 131).reshape(2, 3)
        if not _HEADER_SIZE <= header_size <= self._start <= self._size:
            raise self._unreadable("its points do not start where its header says")
        self._format = self._point_format(format_id & ~_COMPRESSION_BITS)
        self._require_coordinates()
        self.prefers_wkt = bool(header[6] & _WKT_BIT) or not self._is_legacy

        waveform_start = evlr_start = evlr_count = count = 0
        if self._minor_version >= 3 and header_size >= _HEADER_SIZE_1_3:
            (waveform_start,) = struct.unpack_from("<Q", header, 227)
        if self._minor_version >= 4 and header_size >= _HEADER_SIZE_1_4:
            evlr_start, evlr_count, count = struct.unpack_from("<QIQ", header, 235)
        self._read_records(file, _VLR, vlr_count, header_size, self._start)
        if evlr_count and evlr_start >= self._start:
            self._read_records(file, _EVLR, evlr_count, evlr_start, self._size)

        stated = count or legacy_count
        self._compression: laz.Compression | None = None
        if format_id & _COMPRESSION_BITS:
            self.count = self._count_compressed(file, stated)
        else:
            ends = [at for at in (waveform_start, evlr_start) if self._start < at < self._size]
            self.count = self._count_plain(file, min(ends, default=self._size), stated)
        if self.count < stated and self.count != legacy_count:
            raise self._unreadable(f"{stated - self.count:,} points are missing")
        if not self.count:
            raise self._unreadable("it has no points")
        if self.count != stated:
            progress.say(f"{self.path} holds {self.count:,} points; its header says {stated:,}.")

    @property
    def _is_legacy(self) -> bool:
        return bool(self._format.id <= 5)

    def _point_format(self, format_id: int) -> laspy.PointFormat:
        if format_id not in laspy.supported_point_formats():
            raise self._unreadable(f"there is no point format {format_id}")
        point_format = laspy.PointFormat(format_id)
        if self._record_size < point_format.size:
            raise self._unreadable(f"its points are too short for point format {format_id}")
        return point_format

    def _require_coordinates(self) -> None:
        scaled = (self.scales != 0) & (abs(self.scales) <= _LARGEST_SCALE)
        if not (scaled & (abs(self.offsets) <= _LARGEST_OFFSET)).all():
            raise self._unreadable("its header has no usable scale and offset")

    def _read_records(
        self, file: BinaryIO, layout: struct.Struct, count: int, position: int, end: int
    ) -> None:
        """A later record replaces an earlier one: that is how a CRS is corrected in place."""
        for _ in range(count):
            if position + layout.size > end:
                # Writers miscount the VLRs. EVLRs are last in the file, and may hold the units.
                if layout is _EVLR:
                    raise self._unreadable("the records at its end are missing")
                return
            file.seek(position)
            user, record_id, length = layout.unpack(file.read(layout.size))
            position += layout.size + length
            if user.partition(b"\0")[0] in _WANTED_USERS:
                if position > end:
                    raise self._unreadable(f"its record {record_id} is cut off")
                self.records[record_id] = file.read(length)

    def _count_plain(self, file: BinaryIO, end: int, stated: int) -> int:
        """A writer that was interrupted, or that appended points, leaves too low a count."""
        room, spare_bytes = divmod(end - self._start, self._record_size)
        if 0 < stated < room:
            file.seek(end - self._record_size)
            is_padding = spare_bytes or not any(file.read(self._record_size))
            return stated if is_padding else room
        return int(room)

    def _count_compressed(self, file: BinaryIO, stated: int) -> int:
        try:
            settings = self.records.get(_LASZIP_RECORD, b"")
            self._compression = laz.Compression(file, self._start, settings, self._record_size)
            return self._compression.count_points(file, stated)
        except laz.DamagedError as error:
            raise self._unreadable(error) from error

    def chunks(self, stage: str) -> Iterator[Points]:
        """The points that are not noise, withheld or culled, a million at a time."""
        return progress.track(self._read(_CHUNK), stage, math.ceil(self.count / _CHUNK))

    def first_points(self) -> Points:
        """Some usable points: enough to tell degrees from lengths."""
        for points in self._read(_GLIMPSE):
            if len(points.x):
                return points
        raise CallunaError(
            f"Every point of {self.path} is marked as noise, overlap or withheld. Export it again "
            "with its classified points."
        )

    def _read(self, at_a_time: int) -> Iterator[Points]:
        with self.path.open("rb") as file:
            file.seek(self._start)
            try:
                read = self._compression.reader(file) if self._compression else file.read
                for first in range(0, self.count, at_a_time):
                    count = min(at_a_time, self.count - first)
                    yield self._usable(read(count * self._record_size), count)
            except laz.DamagedError as error:
                raise self._unreadable(error) from error

    def _usable(self, content: bytes | bytearray, count: int) -> Points:
        # The stride steps over any extra bytes.
        packed = np.ndarray(count, self._format.dtype(), content, strides=self._record_size)
        points = laspy.ScaleAwarePointRecord(packed, self._format, self.scales, self.offsets)
        if self._minor_version == 0 and self._is_legacy:  # the class takes the flags' bits too
            classes, withheld = packed["raw_classification"], np.zeros(count, bool)
        else:
            classes, withheld = np.asarray(points.classification), np.asarray(points.withheld, bool)
        # Points culled as overlap were never classified, so noise among them is unmarked.
        culled = _OVERLAP if self._is_legacy else _TEMPORAL_EXCLUSION
        kept = ~withheld & ~np.isin(classes, (*_NOISE, culled))
        if self._is_legacy:
            classes = np.where(classes == _KEY_POINT, GROUND, classes)
        x, y, z = (np.asarray(axis)[kept] for axis in (points.x, points.y, points.z))
        return Points(x, y, z, classes[kept])
