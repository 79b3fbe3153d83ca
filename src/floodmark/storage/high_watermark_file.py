"""What a broker remembers to be committed, apart from the logs that hold it.

If a log is later found to end below its remembered high watermark, committed records are gone, and
the loss ledger must say so. Each value reaches the page cache before any client hears of it.

`last-known/high-watermarks` is a row of 64-byte slots, each overwritten in place and closed by its
CRC-32. The first slot tells whether the directory is still the one that the last process wrote,
or has been put back from a copy. Each other slot is about one partition.
"""

import hashlib
import struct
import zlib
from pathlib import PurePath

from floodmark.host.interface import Disk
from floodmark.log.directory import LAST_KNOWN
from floodmark.log.side_files import (
    decode_json,
    ensure_side_directory,
    ensure_side_file,
    read_side_file,
)
from floodmark.metadata.model import HighWatermarkCheckpoint
from floodmark.protocol.ids import TopicIdPartition

_SLOT = struct.Struct(">60sI")
# A value has the topic id, the partition and a `HighWatermarkCheckpoint`.
_VALUE = struct.Struct(">16siiqq20x")
_PROOF_BYTES = 16
_FORMER_FILE = "high-watermarks.json"  # Releases with metadata formats 1 and 2 wrote this.


class HighWatermarkFile:
    """Opening, `claim` and `sync` block. The other calls touch only the page cache."""

    def __init__(self, disk: Disk, log_dir: PurePath) -> None:
        self._disk = disk
        self._former = log_dir / _FORMER_FILE
        self._path = log_dir / LAST_KNOWN / "high-watermarks"
        self._stamp = self._path.with_name("stamp")
        ensure_side_directory(disk, self._path.parent)
        for path in (self._path, self._stamp):
            ensure_side_file(disk, path)
        self._file = disk.open(self._path)
        data = self._file.read(0, self._file.size())
        slots = list(_SLOT.iter_unpack(data + bytes(-len(data) % _SLOT.size)))
        # A write that failed half way has erased what was known of some partition.
        self.has_torn_slot = any(any(v) and crc != zlib.crc32(v) for v, crc in slots[1:])
        header, *values = [v if crc == zlib.crc32(v) else b"" for v, crc in slots] or [b""]
        self._proofs = header[:_PROOF_BYTES], header[_PROOF_BYTES : 2 * _PROOF_BYTES]
        self._slot_of: dict[TopicIdPartition, int] = {}
        self._free: list[int] = []
        self.found = self._read_former_file()
        for slot, value in enumerate(values, start=1):
            if not value:
                self._free.append(slot)
                continue
            topic_id, partition, *committed = _VALUE.unpack_from(value)
            self._slot_of[topic_id, partition] = slot
            self.found[topic_id, partition] = HighWatermarkCheckpoint(*committed)
        self._end = 1 + len(values)
        self.is_synced = True

    def __contains__(self, key: TopicIdPartition) -> bool:
        return key in self._slot_of

    def _read_former_file(self) -> dict[TopicIdPartition, HighWatermarkCheckpoint]:
        data = read_side_file(self._disk, self._former)
        rows = decode_json(data, list[tuple[bytes, int, int, int]]) or []
        return {
            (id, index): HighWatermarkCheckpoint(epoch, offset, 0)
            for id, index, offset, epoch in rows
        }

    def _proof(self, incarnation: str) -> bytes:
        # No way of copying keeps both of these. The stamp is never written, so its change time
        # moves only if it is overwritten; a tool that skips it still replaces the other file.
        inode, _ = self._disk.file_identity(self._path)
        facts = repr((incarnation, inode, self._disk.file_identity(self._stamp)))
        return hashlib.sha256(facts.encode()).digest()[:_PROOF_BYTES]

    def was_last_written_by(self, incarnation: str) -> bool:
        return self._proof(incarnation) in self._proofs

    def claim(self, incarnation: str, previous: str) -> None:
        """Call before registering. What is known of `previous` stays, in case that fails."""
        kept = self._proof(previous) if self.was_last_written_by(previous) else b""
        self._proofs = self._proof(incarnation), kept
        self._write(0, b"".join(self._proofs).ljust(_VALUE.size, b"\0"))
        for key, committed in self.found.items():
            if key not in self:
                self.remember(key, committed)
        self.sync()
        self._disk.remove(self._former)
        self._disk.sync(self._path.parent)

    def distrust(self) -> None:
        """Make the next process treat the directory as one that may have lost writes."""
        self._write(0, None)

    def remember(self, key: TopicIdPartition, committed: HighWatermarkCheckpoint) -> None:
        slot = self._slot_of.get(key)
        if slot is None:
            slot = self._slot_of[key] = self._free.pop() if self._free else self._end
            self._end = max(self._end, slot + 1)
        self._write(slot, _VALUE.pack(*key, *committed))

    def forget(self, key: TopicIdPartition) -> None:
        if (slot := self._slot_of.pop(key, None)) is not None:
            self._free.append(slot)
            self._write(slot, None)

    def _write(self, slot: int, value: bytes | None) -> None:
        self.is_synced = False
        data = bytes(_SLOT.size) if value is None else _SLOT.pack(value, zlib.crc32(value))
        try:  # noqa: SIM105, since `suppress` is slow for a path that every commit takes.
            self._file.write(slot * _SLOT.size, data)
        except OSError:
            pass  # No record depends on this, and a disk that stays broken fails the next `sync`.

    def sync(self) -> None:
        self.is_synced = True
        self._disk.sync(self._path)
