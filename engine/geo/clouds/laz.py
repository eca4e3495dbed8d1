"""The compressed points of a LAZ file.

lazrs allocates whatever a file asks for, and ends the process if that fails. So sizes are checked
here first.
"""

import os
import struct
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

import lazrs

_SETTINGS = struct.Struct("<H10xI16xH")  # the compressor, the chunk size, the number of items
_CHUNK_SIZE_AT = 12
_UNCHUNKED, _LAYERED = 1, 3
_VARIABLE_SIZE = 0xFFFFFFFF
_LARGEST_IN_MEMORY = 5_000_000  # points in a chunk; the usual one has 50,000
_CODER_SLACK = 4  # bytes that an encoder may write after the last one that its points need
_NEEDED_LAYERS = (
    lazrs.SELECTIVE_DECOMPRESS_Z
    | lazrs.SELECTIVE_DECOMPRESS_CLASSIFICATION
    | lazrs.SELECTIVE_DECOMPRESS_FLAGS
)


class DamagedError(Exception):
    """Its message is the cause alone."""


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # A panic in Rust arrives as no Exception, and its class cannot be imported.
        if isinstance(error, lazrs.LazrsError) or type(error).__name__ == "PanicException":
            raise DamagedError(f"its points cannot be decompressed: {error}") from error
        raise


class Compression:
    def __init__(self, file: BinaryIO, start: int, settings: bytes, record_size: int) -> None:
        if len(settings) < _SETTINGS.size:
            raise DamagedError("it does not say how it is compressed")
        self._kind, self._chunk_size, item_count = _SETTINGS.unpack_from(settings)
        self._start, self._record_size = start, record_size
        self._settings = settings
        if self._kind == _UNCHUNKED:  # lazrs reads LASzip's first form as one endless chunk
            endless = struct.pack("<I", _VARIABLE_SIZE - 1)
            self._settings = settings[:_CHUNK_SIZE_AT] + endless + settings[_CHUNK_SIZE_AT + 4 :]
        with _decoding():
            self._vlr = lazrs.LazVlr(self._settings)
            if not item_count or self._vlr.item_size() != record_size:
                raise DamagedError("its compression does not fit its point format")
            # The points and the bytes of each chunk.
            self._chunks = [] if self._kind == _UNCHUNKED else self._read_table(file)

    def _read_table(self, file: BinaryIO) -> list[tuple[int, int]]:
        """Empty if the writer stopped before the table, which chunks of one size can do without."""
        size = file.seek(0, os.SEEK_END)
        table_start = _integer_at(file, self._start, 8)
        if table_start == -1:  # a writer that cannot seek puts it last
            table_start = _integer_at(file, size - 8, 8)
        if table_start > size - 8:
            raise DamagedError("it is cut off")
        if table_start <= self._start:
            if self._vlr.uses_variable_size_chunks():
                raise DamagedError("it has no table of chunks")
            return []
        room = table_start - self._start
        if not 0 <= _integer_at(file, table_start + 4, 4) <= room:
            raise DamagedError("its table of chunks is damaged")
        file.seek(self._start)
        chunks = lazrs.read_chunk_table(file, self._vlr)
        if sum(length for _, length in chunks) > room:
            raise DamagedError("its table of chunks is damaged")
        return list(chunks)

    @property
    def _chunks_fit_memory(self) -> bool:
        return bool(self._chunks) and max(count for count, _ in self._chunks) <= _LARGEST_IN_MEMORY

    def count_points(self, file: BinaryIO, stated: int) -> int:
        """How many points the chunks hold. Where they do not tell, the header's `stated`."""
        if not self._chunks_fit_memory:
            return stated
        if self._vlr.uses_variable_size_chunks():
            return sum(count for count, _ in self._chunks)
        *full, (_, last_length) = self._chunks
        before = len(full) * int(self._chunk_size)
        last_start = self._start + 8 + sum(length for _, length in full)
        if self._kind == _LAYERED:  # the count follows the chunk's first point
            in_last = _integer_at(file, last_start + self._record_size, 4)
            return before + min(max(in_last, 0), int(self._chunk_size))
        file.seek(last_start)
        return before + self._count_in(file.read(last_length), stated - before)

    def _count_in(self, chunk: bytes, stated: int) -> int:
        """Such a chunk has no count, but its last point is the one that needs its last byte."""
        if 0 < stated <= self._chunk_size and not self._holds(chunk[:-_CODER_SLACK], stated):
            return stated
        counts = range(1, self._chunk_size)
        return 1 + bisect_left(counts, True, key=lambda count: not self._holds(chunk[:-1], count))

    def _holds(self, chunk: bytes, count: int) -> bool:
        points, table = bytearray(count * self._record_size), [(count, len(chunk))]
        try:
            with _decoding():
                lazrs.decompress_points_with_chunk_table(chunk, self._settings, points, table)
        except DamagedError:
            return False
        return True

    def reader(self, file: BinaryIO) -> Callable[[int], bytearray]:
        """A function that gives the next so many bytes of points. `file` is at the first."""
        parallel = self._chunks_fit_memory
        decompressor_type = lazrs.ParLasZipDecompressor if parallel else lazrs.LasZipDecompressor
        layers = lazrs.DecompressionSelection(_NEEDED_LAYERS)
        with _decoding():
            decompressor = decompressor_type(file, self._settings, layers)

        def read(size: int) -> bytearray:
            points = bytearray(size)
            with _decoding():
                decompressor.decompress_many(points)
            return points

        return read


def _integer_at(file: BinaryIO, position: int, size: int) -> int:
    file.seek(position)
    return int.from_bytes(file.read(size), "little", signed=True)
