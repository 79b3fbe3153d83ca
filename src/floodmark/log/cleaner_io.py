"""How compaction reads, decompresses and writes batches without holding the event loop for long.

Its work is done by generators of `Steps`. Each step is either None, which lets the loop serve
others, or a function that must run in a worker before the generator goes on. Files are touched only
on the loop, which may close them at any time.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from typing import NamedTuple, TypeVar

from floodmark.log.segment import DamageError, Segment
from floodmark.protocol.batch import HEADER_BYTES, BatchHeader, Bytes, intact_headers, read_header
from floodmark.protocol.compression import Allowance, decompress
from floodmark.protocol.errors import ApiError

T = TypeVar("T")
Steps = Generator[Callable[[], None] | None, None, T]

# One turn of the loop handles a slice. A batch that exceeds a slice by itself goes to a worker.
SLICE_BYTES = 256 * 1024
SLICE_RECORDS = 2000
SLICE_DECOMPRESSED_BYTES = 64 * 1024
_CODEC_SETUP_BYTES = 1024  # Starting a codec takes about as long as this many bytes do.


class BatchSlice(NamedTuple):
    """Adjacent batches that match their checksums."""

    data: memoryview
    headers: list[BatchHeader]
    record_count: int

    @property
    def is_oversized(self) -> bool:
        """True if this is a single batch that is too large for one turn."""
        return len(self.data) > SLICE_BYTES or self.record_count > SLICE_RECORDS

    def batches(self) -> Iterator[tuple[BatchHeader, memoryview]]:
        end = 0
        for header in self.headers:
            start, end = end, end + header.size
            yield header, self.data[start:end]


def read_slices(segment: Segment) -> Iterator[BatchSlice | None]:
    """Yield all of a segment's batches, and None each time that the loop should serve others."""
    position, offset, size = 0, segment.base_offset, segment.summary.size
    while position < size:
        data = memoryview(_read(segment, position, min(SLICE_BYTES, size - position)))
        first_size = read_header(data).size if len(data) >= HEADER_BYTES else 0
        if len(data) < first_size <= size - position:
            large = bytearray(data)
            while missing := first_size - len(large):
                yield None
                large += _read(segment, position + len(large), min(SLICE_BYTES, missing))
            data = memoryview(large)
        # These may end before a batch that was only cut short. The next read begins with that one.
        headers = intact_headers(data)
        if not headers:
            raise DamageError(segment, position)
        first = start = end = records = 0
        for number, header in enumerate(headers):
            if header.base_offset != offset:
                raise DamageError(segment, position + end)
            if records + header.record_count > SLICE_RECORDS and number:
                yield BatchSlice(data[start:end], headers[first:number], records)
                yield None
                first, start, records = number, end, 0
            offset += header.last_offset_delta + 1
            end += header.size
            records += header.record_count
        position += end
        yield BatchSlice(data[start:end], headers[first:], records)
        yield None


def _read(segment: Segment, position: int, size: int) -> bytes:
    data = segment.file.read(position, size)
    if len(data) < size:
        raise DamageError(segment, position + len(data))
    return data


def is_light(header: BatchHeader) -> bool:
    """True if the batch's records can be walked where they are, as part of a slice."""
    return not header.compression and _fits_in_slice(header)


def _fits_in_slice(header: BatchHeader) -> bool:
    return header.size <= SLICE_BYTES and header.record_count <= SLICE_RECORDS


class HeavyBatches:
    """Runs work on the records of batches that are compressed or large."""

    def __init__(self) -> None:
        self._decompressed = 0

    def run(
        self,
        work: Callable[[BatchHeader, memoryview, memoryview], T],
        header: BatchHeader,
        batch: memoryview,
    ) -> Steps[T]:
        """Return `work(header, batch, records)`, which may be called in a worker."""
        records = _records_if_few(header, batch)
        if records is None:
            results: list[T] = []
            yield lambda: results.append(
                work(header, batch, decompress(header.compression, batch[HEADER_BYTES:]))
            )
            return results.pop()
        cost = header.size + len(records) + _CODEC_SETUP_BYTES
        if self._decompressed + cost > SLICE_DECOMPRESSED_BYTES:
            self._decompressed = 0
            yield None
        self._decompressed += cost
        return work(header, batch, records)


def _records_if_few(header: BatchHeader, batch: memoryview) -> memoryview | None:
    if header.size <= SLICE_DECOMPRESSED_BYTES and _fits_in_slice(header):
        # Only decompressing shows how large the records are. A worker meets any other error again.
        (allowance := Allowance()).remaining = SLICE_DECOMPRESSED_BYTES
        with suppress(ApiError):
            return decompress(header.compression, batch[HEADER_BYTES:], allowance)
    return None


def write_batches(segment: Segment, batches: list[Bytes], index_interval: int) -> Steps[None]:
    """Append what is left of one slice to a segment that is not part of a log yet."""
    position = segment.summary.size
    # A large batch can only come last, and copying it would take long.
    for part in b"".join(batches[:-1]), *batches[-1:]:
        data = memoryview(part)
        for start in range(0, len(data), SLICE_BYTES):
            if start:
                yield None
            segment.file.write(position + start, data[start : start + SLICE_BYTES])
        position += len(data)
    for batch in batches:
        segment.track_batch(read_header(batch), index_interval)
