"""Builds the batches that a broker writes itself, whose records have one timestamp and no headers.

The bytes are those that `records.build_batch` gives, for much less work.
"""

from collections.abc import Sequence
from functools import lru_cache

from floodmark.protocol.batch import HEADER_BYTES, MAGIC, BatchHeader, write_header
from floodmark.protocol.varint import signed

KeyAndValue = tuple[bytes, bytes | None]

# A record has four varints of up to five bytes, its attributes, a timestamp delta and a count.
MAX_RECORD_OVERHEAD = 23


@lru_cache(maxsize=4096)
def _varint(value: int) -> bytes:
    return bytes(signed(value))


class BatchBuilder:
    def __init__(self) -> None:
        self.count = 0
        self._data = bytearray(HEADER_BYTES)

    def add(self, records: Sequence[KeyAndValue], max_bytes: int | None = None) -> bool:
        """Add all the records. Add none, and return False, if the batch would grow too large."""
        data, size = self._data, len(self._data)
        for delta, (key, value) in enumerate(records, self.count):
            body = b"\0\0%b%b%b%b%b\0" % (
                _varint(delta),
                _varint(len(key)),
                key,
                _varint(-1 if value is None else len(value)),
                value or b"",
            )
            data += _varint(len(body))
            data += body
        if max_bytes is not None and len(data) > max_bytes:
            del data[size:]
            return False
        self.count += len(records)
        return True

    def build(
        self, timestamp: int, producer_id: int = -1, producer_epoch: int = -1, flags: int = 0
    ) -> tuple[memoryview, BatchHeader]:
        """Finish the batch. Nothing may be added afterwards."""
        batch = memoryview(self._data)
        header = BatchHeader(
            base_offset=0,
            size=len(batch),
            leader_epoch=-1,
            magic=MAGIC,
            crc=0,
            attributes=flags,
            last_offset_delta=self.count - 1,
            base_timestamp=timestamp,
            max_timestamp=timestamp,
            producer_id=producer_id,
            producer_epoch=producer_epoch,
            base_sequence=-1,
            record_count=self.count,
        )
        write_header(batch, header)
        return batch, header
