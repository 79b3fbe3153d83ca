"""A broker's data directory: its lock, its identity and the folders in it.

    floodmark.json          format version, cluster, broker and directory ids
    clean-stop.json         left by a clean stop: the process, and each log's end
    high-watermarks.json    a recent high watermark of each log
    <topic>-<partition>/    a log, with its topic's id in `partition.metadata`
    cut/  stray/  trash/    saved tails; logs of no known partition; logs being removed

Blocking: use it from a worker.
"""

import re
from pathlib import PurePath
from typing import NamedTuple, TypeVar

import msgspec

from floodmark.errors import FloodmarkError
from floodmark.host.files import read_file, replace_file, write_file
from floodmark.host.interface import Host
from floodmark.log.segment import segment_path
from floodmark.log.tails import SavedTails
from floodmark.protocol.ids import id_from_text, id_text

FORMAT_VERSION = 1
_IDENTITY = "floodmark.json"
_CLEAN_STOP = "clean-stop.json"
_HIGH_WATERMARKS = "high-watermarks.json"
_TOPIC_ID = "partition.metadata"

T = TypeVar("T")


class Identity(msgspec.Struct, frozen=True):
    format: int
    broker_id: int = -1
    directory_id: str = ""
    cluster_id: str = ""  # Empty until the broker first joins.


class CleanStop(msgspec.Struct, frozen=True):
    incarnation: str
    log_ends: list[tuple[bytes, int, int]]  # (topic id, partition, end offset)


class HighWatermark(msgspec.Struct, frozen=True, array_like=True):
    topic_id: bytes
    partition: int
    offset: int
    epoch: int  # Of the record below it, to tell whether that record is still the same one.


class Folder(NamedTuple):
    path: PurePath
    topic_id: bytes | None
    partition: int

    @property
    def key(self) -> tuple[bytes, int]:
        return self.topic_id or b"", self.partition


class DataDirectory:
    def __init__(self, host: Host, path: PurePath, *, broker_id: int, new_id: str) -> None:
        """Lock the directory and check that it is this broker's; claim it if it is empty."""
        self.path = path
        self._disk = disk = host.disk
        self._clock = host.clock
        self.tails = SavedTails(disk, host.clock, path / "cut")
        disk.make_directory(path)
        if not disk.exists(path / _IDENTITY):
            self._check_empty()
        try:
            # Held until the process ends, which is also when its last worker stops writing.
            self._lock = disk.lock(path / ".lock")
        except BlockingIOError:
            raise FloodmarkError(
                f"{path} is locked by another running broker. Stop that one, or point log.dirs at "
                "another directory."
            ) from None
        self.identity = self._claim(broker_id, new_id)
        self.ignores_case = disk.exists(path / _IDENTITY.upper())
        disk.remove(path / "trash")
        for name in ("cut", "stray", "trash"):
            disk.make_directory(path / name)
        disk.sync(path)

    def _check_empty(self) -> None:
        names = self._disk.list(self.path)
        harmless = ("lost+found", f"{_IDENTITY}.tmp")
        if found := [n for n in names if n not in harmless and not n.startswith(".")]:
            owner = "Apache Kafka's" if "meta.properties" in found else "another program's"
            raise FloodmarkError(
                f"{self.path} is not a Floodmark data directory: it holds {owner} files, such as "
                f"{found[0]!r}. Point log.dirs at an empty directory."
            )

    def _claim(self, broker_id: int, new_id: str) -> Identity:
        data = read_file(self._disk, self.path / _IDENTITY)
        if data is None:
            identity = Identity(FORMAT_VERSION, broker_id, new_id)
            self._write(_IDENTITY, identity)
            self._disk.sync(self.path.parent)
            return identity
        try:
            identity = msgspec.json.decode(data, type=Identity)
        except msgspec.DecodeError as error:
            raise FloodmarkError(
                f"{self.path / _IDENTITY} is damaged ({error}). Restore it, or point log.dirs at "
                "an empty directory to copy the data again from the other replicas."
            ) from None
        if identity.format > FORMAT_VERSION:
            raise FloodmarkError(
                f"{self.path} has data format {identity.format}, and this Floodmark reads up to "
                f"{FORMAT_VERSION}. Upgrade Floodmark."
            )
        if not identity.cluster_id:
            return msgspec.structs.replace(identity, broker_id=broker_id)  # It has no data yet.
        if identity.broker_id != broker_id:
            raise FloodmarkError(
                f"{self.path} holds the data of broker {identity.broker_id}, but this is broker "
                f"{broker_id}. Set broker.id={identity.broker_id}, or point log.dirs at an empty "
                "directory."
            )
        return identity

    def check_cluster(self, cluster_id: str, store: str) -> None:
        if self.identity.cluster_id not in ("", cluster_id):
            holds = f"holds cluster {cluster_id}" if cluster_id else "is empty"
            raise FloodmarkError(
                f"{self.path} belongs to cluster {self.identity.cluster_id}, but the {store} "
                f"{holds}. Use that cluster's metadata store, or point log.dirs at an empty "
                "directory."
            )

    def join_cluster(self, cluster_id: str) -> None:
        """Call once registered, before any log changes."""
        if not self.identity.cluster_id:
            self.identity = msgspec.structs.replace(self.identity, cluster_id=cluster_id)
            self._write(_IDENTITY, self.identity)
        # The marker names the process before this one, so it already vouches for nothing.
        self._disk.remove(self.path / _CLEAN_STOP)

    def read_clean_stop(self) -> CleanStop | None:
        return self._read_if_whole(_CLEAN_STOP, CleanStop)

    def write_clean_stop(self, marker: CleanStop) -> None:
        self._write(_CLEAN_STOP, marker)

    def read_high_watermarks(self) -> list[HighWatermark]:
        return self._read_if_whole(_HIGH_WATERMARKS, list[HighWatermark]) or []

    def write_high_watermarks(self, marks: list[HighWatermark]) -> None:
        self._write(_HIGH_WATERMARKS, marks)

    def folders(self) -> list[Folder]:
        return [
            Folder(self.path / name, self._topic_id_in(self.path / name), int(match[1]))
            for name in self._disk.list(self.path)
            if (match := re.fullmatch(r"[A-Za-z0-9._-]+-([0-9]+)", name))
        ]

    def _topic_id_in(self, path: PurePath) -> bytes | None:
        stored = re.search(
            rb"topic_id: ([\w-]{22})", read_file(self._disk, path / _TOPIC_ID) or b""
        )
        return id_from_text(stored[1].decode()) if stored else None

    def holds(self, folder: Folder) -> bool:
        return self._disk.exists(folder.path) and self._topic_id_in(folder.path) == folder.topic_id

    def try_writing(self) -> None:
        """Also clears away what unfinished work has left."""
        for name in self._disk.list(self.path / "trash"):
            self._disk.remove(self.path / "trash" / name)
        replace_file(self._disk, self.path / "trash" / "probe", bytes(4096))

    def create_folders(self, folders: list[Folder]) -> None:
        """A folder appears with its id or not at all, so no log is taken for another topic's.

        Each step is done for all, so that the file system can commit them together.
        """
        disk, drafts = self._disk, {}
        for path, (topic_id, partition) in ((each.path, each.key) for each in folders):
            if disk.exists(path):
                raise FloodmarkError(
                    f"{path} exists already. Start the broker again. If two topics differ only in "
                    "letter case, it needs a file system that tells them apart."
                )
            drafts[path] = draft = self.path / "trash" / f"new-{id_text(topic_id)}-{partition}"
            disk.make_directory(draft)
            text = f"version: 0\ntopic_id: {id_text(topic_id)}"
            write_file(disk, draft / _TOPIC_ID, text.encode())
            write_file(disk, segment_path(draft, 0), b"")
        for draft in drafts.values():
            disk.sync(draft / _TOPIC_ID)
            disk.sync(draft)
        for path, draft in drafts.items():
            disk.rename(draft, path)
        disk.sync(self.path)

    def delete_folder(self, folder: Folder) -> None:
        doomed = self.path / "trash" / folder.path.name
        self._disk.remove(doomed)
        self._disk.rename(folder.path, doomed)
        self._disk.sync(self.path)
        self._disk.remove(doomed)

    def set_aside(self, folder: Folder) -> PurePath:
        target = self.path / "stray" / str(self._clock.wall_ms()) / folder.path.name
        self._disk.make_directory(target.parent)
        self._disk.sync(target.parent.parent)
        self._disk.rename(folder.path, target)
        self._disk.sync(target.parent)
        self._disk.sync(self.path)
        return target

    def _write(self, name: str, value: object) -> None:
        replace_file(self._disk, self.path / name, msgspec.json.encode(value))

    def _read_if_whole(self, name: str, shape: type[T]) -> T | None:
        """For files whose absence is safe."""
        try:
            return msgspec.json.decode(read_file(self._disk, self.path / name) or b"", type=shape)
        except msgspec.DecodeError:
            return None
