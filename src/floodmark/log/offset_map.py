"""Compaction's map from each key to its last offset: in C if that was built, otherwise in Python.

The map holds a 128-bit digest in place of each key. Two keys with one digest would lose a record,
so the digest depends on a secret, without which a producer cannot search for such keys. Digests
never leave the map, so each twin uses the function that is fastest for it.

`_offset_map.c` and `OffsetMapInPython` must give the same answers for any bytes. `records` are
the uncompressed records of one batch, and `batches` are whole batches. Malformed ones raise
`ValueError`.
"""

from collections.abc import Iterator
from hashlib import blake2b

from floodmark.protocol.batch import HEADER_BYTES, BatchHeader, read_header
from floodmark.protocol.scan import wrap_int64
from floodmark.protocol.varint import read_signed

SECRET_BYTES = 16
MAX_KEYS = 2**31 - 1
BYTES_PER_KEY = 40  # A full map takes no more than this, in either twin.

# `classify` gives each batch one of these.
SUPERSEDED = 0  # The key of each record has a later offset.
LATEST = 1  # Each record has a key with no later offset, and none is a tombstone.
UNDECIDED = 2

_DIGEST_BYTES = 16
_ENTRY_BYTES = _DIGEST_BYTES + 8
_KEYS_PER_BUCKET = 64
_MALFORMED = "the records are malformed"


class OffsetMapInPython:
    def __init__(self, max_keys: int, secret: bytes, /) -> None:
        self._max_keys = max_keys
        self._count = 0
        self._hash = blake2b(key=secret, digest_size=_DIGEST_BYTES)
        # A bucket is a row of digests, each followed by its offset. Objects would take far more.
        self._buckets: dict[int, bytearray] = {}
        self._bucket_count = max_keys // _KEYS_PER_BUCKET + 1

    def __len__(self) -> int:
        return self._count

    def digest(self, key: bytes | memoryview, /) -> bytes:
        hasher = self._hash.copy()
        hasher.update(key)
        return hasher.digest()

    def add(
        self, records: memoryview, count: int, base_offset: int, from_offset: int, /
    ) -> tuple[int | None, bool]:
        """Map the keys of the records from `from_offset` on, for as long as there is room.

        Return the offset of the first record that had no room, and whether a tombstone was mapped.
        """
        saw_tombstone = False
        for offset, _, key, is_tombstone, _ in _read_records(records, count, base_offset):
            if key is None or offset < from_offset:
                continue
            digest = self.digest(key)
            bucket = self._buckets.setdefault(self._bucket_number(digest), bytearray())
            if (at := bucket.find(digest)) < 0:
                if self._count == self._max_keys:
                    return offset, saw_tombstone
                at, self._count = len(bucket), self._count + 1
            bucket[at : at + _ENTRY_BYTES] = digest + offset.to_bytes(8, signed=True)
            saw_tombstone |= is_tombstone
        return None, saw_tombstone

    def add_batches(self, batches: memoryview, /) -> tuple[int | None, bool]:
        """Do as `add` does for each batch, passing over compressed batches and control batches."""
        saw_any = False
        for header, records in _read_batches(batches):
            if records is not None:
                stopped_at, saw = self.add(records, header.record_count, header.base_offset, 0)
                saw_any |= saw
                if stopped_at is not None:
                    return stopped_at, saw_any
        return None, saw_any

    def classify(self, batches: memoryview, /) -> bytearray:
        """Return a verdict on each batch. Compressed batches and control batches are UNDECIDED."""
        return bytearray(
            UNDECIDED if records is None else self._verdict(header, records)
            for header, records in _read_batches(batches)
        )

    def _verdict(self, header: BatchHeader, records: memoryview) -> int:
        verdict = None
        for offset, _, key, is_tombstone, _ in _read_records(
            records, header.record_count, header.base_offset
        ):
            if key is None:
                return UNDECIDED
            own = SUPERSEDED if self._is_superseded(key, offset) else LATEST
            if verdict not in (None, own) or (own == LATEST and is_tombstone):
                return UNDECIDED
            verdict = own
        return SUPERSEDED if verdict is None else verdict

    def select(
        self,
        records: memoryview,
        count: int,
        base_offset: int,
        base_timestamp: int,
        purge_below: int,
        /,
    ) -> tuple[bytearray, int, int, int]:
        """Leave out records with no key or a later offset, and tombstones below `purge_below`.

        Return the other records, their count, their max timestamp or -1, and the offset of the last
        tombstone that only `purge_below` has removed or -1.
        """
        kept, kept_count, max_timestamp, last_purged = bytearray(), 0, -1, -1
        for offset, delta, key, is_tombstone, whole in _read_records(records, count, base_offset):
            if key is None or self._is_superseded(key, offset):
                continue
            if is_tombstone and offset < purge_below:
                last_purged = max(last_purged, offset)
                continue
            kept += whole
            kept_count += 1
            max_timestamp = max(max_timestamp, wrap_int64(base_timestamp + delta))
        return kept, kept_count, max_timestamp, last_purged

    def _is_superseded(self, key: memoryview, offset: int) -> bool:
        digest = self.digest(key)
        bucket = self._buckets.get(self._bucket_number(digest), b"")
        if (at := bucket.find(digest)) < 0:
            return False
        return int.from_bytes(bucket[at + _DIGEST_BYTES : at + _ENTRY_BYTES], signed=True) > offset

    def _bucket_number(self, digest: bytes) -> int:
        return int.from_bytes(digest[:4]) % self._bucket_count


def _read_batches(batches: memoryview) -> Iterator[tuple[BatchHeader, memoryview | None]]:
    while batches:
        header = read_header(batches) if len(batches) >= HEADER_BYTES else None
        if header is None or not HEADER_BYTES <= header.size <= len(batches):
            raise ValueError(_MALFORMED)
        is_plain = not (header.compression or header.is_control)
        yield header, batches[HEADER_BYTES : header.size] if is_plain else None
        batches = batches[header.size :]


def _read_records(
    records: memoryview, count: int, base_offset: int
) -> Iterator[tuple[int, int, memoryview | None, bool, memoryview]]:
    """Yield each one's offset, timestamp delta and key, if it is a tombstone, and its bytes."""
    end = 0
    for _ in range(count):
        try:
            length, body_start = read_signed(records, start := end)
            end = body_start + max(length, 0)
            body = records[body_start:end]
            timestamp_delta, position = read_signed(body, 1, 64)
            offset_delta, position = read_signed(body, position)
            key_length, position = read_signed(body, position)
            value_length, _ = read_signed(body, position + max(key_length, 0))
        except IndexError:
            raise ValueError(_MALFORMED) from None
        if end > len(records) or key_length < -1:
            raise ValueError(_MALFORMED)
        offset = wrap_int64(base_offset + offset_delta)
        key = body[position : position + key_length] if key_length >= 0 else None
        yield offset, timestamp_delta, key, value_length < 0, records[start:end]


try:
    from floodmark.log._offset_map import OffsetMap as OffsetMap
except ImportError:
    OffsetMap = OffsetMapInPython  # type: ignore[assignment,misc]
