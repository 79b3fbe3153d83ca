"""The metadata log in a SQLite file, for brokers on one machine.

Writes, reads and sessions each have a thread, so a process frozen with the write lock holds up
other writers and nothing else.

SQLite up to 3.51.2 has the "WAL-reset bug" (sqlite.org/wal.html). Its automatic checkpoint runs
without the write lock. If another connection's commit resets the write-ahead log (WAL) just
then, the checkpoint marks frames of the new WAL as copied, and they never reach the database. So
this store checkpoints by itself, and holds the write lock meanwhile.
"""

import asyncio
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from floodmark.errors import FloodmarkError
from floodmark.metadata.stores.file_sessions import ChangeNotifier, SessionFiles
from floodmark.metadata.stores.interface import (
    MAX_ENTRIES_PER_READ,
    Snapshot,
    StoreUnavailableError,
    TrimmedError,
)

LAYOUT_VERSION = 1
_APPLICATION_ID = 0x466C6F64
_LOCK_WAIT_S = 2
_CALL_LIMIT_S = 5
_ROOM_TO_OPEN_BYTES = 1024 * 1024
# Brokers of release 0.1.0 checkpoint without the write lock once the WAL has 1,000 pages of 4 KiB.
# Resetting the WAL far below that size keeps them from doing so.
_CHECKPOINT_WAL_BYTES = 1 << 20
_TABLES = (
    "CREATE TABLE head (position INTEGER NOT NULL)",
    "INSERT INTO head VALUES (0)",
    "CREATE TABLE entries (position INTEGER PRIMARY KEY, data BLOB NOT NULL)",
    "CREATE TABLE snapshots (position INTEGER PRIMARY KEY, data BLOB NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {LAYOUT_VERSION}",
)

T = TypeVar("T")


class _DamagedError(StoreUnavailableError):
    """SQLite cannot make sense of the file."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"{cause}. If it is this cluster's store, stop every broker, move it away with its "
            "-wal and -shm files, and run `floodmark metadata restore`"
        )


class SqliteStore:
    def __init__(self, path: Path, session_timeout_ms: int) -> None:
        self.location = f"SQLite file {path}"
        self._path = path
        self._timeout_ms = session_timeout_ms
        # The path is resolved so that brokers which reach the file through a link find each other.
        sessions_dir = Path(f"{path.resolve()}-sessions")
        self._wal = Path(f"{path.resolve()}-wal")
        self._sessions = SessionFiles(sessions_dir)
        self._notifier = ChangeNotifier(sessions_dir)
        self._writes, self._reads, self._heartbeats = (ThreadPoolExecutor(1) for _ in range(3))
        self._writer: sqlite3.Connection
        self._reader: sqlite3.Connection
        self._checkpointer: sqlite3.Connection
        self._checkpoint: Future[None] | None = None
        self._closers: list[tuple[ThreadPoolExecutor, Callable[[], None]]] = []

    async def open(self, on_growth: Callable[[], None]) -> None:
        try:
            self._writer = await self._run(self._writes, self._set_up)
            self._checkpointer = await self._run(self._writes, self._connect)
            self._reader = await self._run(self._reads, self._connect)
        except _DamagedError as error:
            raise FloodmarkError(
                f"Cannot use the {self.location}: {error}. If not, check metadata.store."
            ) from None
        except StoreUnavailableError as error:
            advice = (
                "Its disk is full. Free a few megabytes there, and try again."
                if self._is_disk_full()
                else "Check metadata.store, and that this user may write to its folder."
            )
            raise FloodmarkError(f"Cannot use the {self.location}: {error}. {advice}") from None
        self._closers = [
            (self._writes, self._writer.close),
            (self._writes, self._checkpointer.close),
            (self._reads, self._reader.close),
            (self._heartbeats, self._sessions.end),
        ]
        self._notifier.listen(on_growth)

    def _is_disk_full(self) -> bool:
        """SQLite calls it an I/O error when it has no room for the index of its WAL."""
        with suppress(OSError):
            usage = shutil.disk_usage(self._path.parent)
            return usage.total > 0 and usage.free < _ROOM_TO_OPEN_BYTES
        return False

    def _connect(self) -> sqlite3.Connection:
        # SQLite gives some relative names, such as ":memory:", a meaning of their own.
        path = self._path.absolute()
        connection = sqlite3.connect(path, timeout=_LOCK_WAIT_S, isolation_level=None)
        # With a weaker setting, a power loss could drop an entry, and an epoch be issued twice.
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")
        connection.execute("PRAGMA wal_autocheckpoint = 0")
        # The file shrinks when the WAL is reset, so its size tells when a checkpoint is due.
        connection.execute(f"PRAGMA journal_size_limit = {_CHECKPOINT_WAL_BYTES}")
        return connection

    def _set_up(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            self._path.touch(0o600, exist_ok=False)  # The file will hold password verifiers.
        connection = self._connect()
        if self._is_empty(connection):
            _use_write_ahead_log(connection)
            with _transaction(connection, "IMMEDIATE"):
                if self._is_empty(connection):
                    for statement in _TABLES:
                        connection.execute(statement)
        self._sessions.create_directory()
        return connection

    def _is_empty(self, connection: sqlite3.Connection) -> bool:
        owner, version, tables = connection.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and owner != _APPLICATION_ID:
            raise FloodmarkError(
                f"{self._path} is another program's database. Point metadata.store at a new file."
            )
        if version > LAYOUT_VERSION:
            raise FloodmarkError(
                f"{self._path} has layout {version}, and this Floodmark reads up to "
                f"{LAYOUT_VERSION}. Upgrade Floodmark."
            )
        return not tables

    async def append(self, position: int, entry: bytes) -> bool:
        def write() -> bool:
            with _transaction(self._writer, "IMMEDIATE") as execute:
                move_head = "UPDATE head SET position = ?1 WHERE position = ?1 - 1"
                if not execute(move_head, (position,)).rowcount:
                    return False
                execute("INSERT INTO entries VALUES (?, ?)", (position, entry))
            self._notifier.notify_all()
            return True

        is_stored = await self._run(self._writes, write)
        self._schedule_checkpoint()
        return is_stored

    async def read(self, position: int) -> list[bytes]:
        def read() -> list[bytes]:
            with _transaction(self._reader, "DEFERRED") as execute:
                if execute("SELECT position FROM head").fetchone()[0] < position:
                    return []
                rows = execute(
                    "SELECT position, data FROM entries WHERE position >= ? ORDER BY 1 LIMIT ?",
                    (position, MAX_ENTRIES_PER_READ),
                ).fetchall()
                if not rows or rows[0][0] != position:
                    # Entries are trimmed in the transaction that saves their snapshot.
                    covering = "SELECT 1 FROM snapshots WHERE position >= ?"
                    if execute(covering, (position,)).fetchone():
                        raise TrimmedError
                    raise _DamagedError(
                        "it lacks some of its entries, as when an older file is put beside a newer "
                        "-wal file"
                    )
            return [data for _, data in rows]

        entries = await self._run(self._reads, read)
        if entries:  # Their writer may be an older broker, which lets the WAL grow further.
            self._schedule_checkpoint()
        return entries

    async def save_snapshot(self, snapshot: Snapshot, *, trim_through: int) -> None:
        def write() -> None:
            with _transaction(self._writer, "IMMEDIATE") as execute:
                execute("INSERT OR IGNORE INTO snapshots VALUES (?, ?)", snapshot)
                execute(
                    "DELETE FROM snapshots WHERE position < (SELECT max(position) FROM snapshots)"
                )
                execute("DELETE FROM entries WHERE position <= ?", (trim_through,))

        await self._run(self._writes, write)
        self._schedule_checkpoint()

    def _schedule_checkpoint(self) -> None:
        """Checkpoint in the background. A failure leaves the WAL intact, and is retried later."""
        is_open = bool(self._closers)
        if is_open and (self._checkpoint is None or self._checkpoint.done()):
            self._checkpoint = self._writes.submit(self._checkpoint_if_due)

    def _checkpoint_if_due(self) -> None:
        if self._wal.stat().st_size > _CHECKPOINT_WAL_BYTES:
            # A connection cannot checkpoint inside its own transaction, so this takes two. The
            # modes that lock by themselves will not do: they go on without the lock if it is busy.
            with _transaction(self._writer, "IMMEDIATE"):
                self._checkpointer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    async def load_snapshot(self) -> Snapshot | None:
        def read() -> Snapshot | None:
            rows = self._reader.execute("SELECT position, data FROM snapshots").fetchall()
            return Snapshot(*rows[0]) if rows else None

        return await self._run(self._reads, read)

    async def renew_session(self, name: str) -> int:
        await self._run(self._heartbeats, partial(self._sessions.renew, name, self._timeout_ms))
        return self._timeout_ms

    async def list_sessions(self) -> frozenset[str]:
        return await self._run(self._heartbeats, self._sessions.list)

    async def close(self) -> None:
        self._notifier.close()
        while self._closers:
            with suppress(StoreUnavailableError):
                await self._run(*self._closers.pop())
        for thread in (self._writes, self._reads, self._heartbeats):
            thread.shutdown(wait=False, cancel_futures=True)

    async def _run(self, thread: ThreadPoolExecutor, work: Callable[[], T]) -> T:
        try:
            async with asyncio.timeout(_CALL_LIMIT_S):
                return await asyncio.get_running_loop().run_in_executor(thread, work)
        except TimeoutError:
            raise StoreUnavailableError(f"no answer from the disk in {_CALL_LIMIT_S} s") from None
        except (sqlite3.Error, OSError) as error:
            if _code(error) == sqlite3.SQLITE_BUSY:
                raise StoreUnavailableError(
                    "another process holds its write lock; resume or end any frozen broker"
                ) from None
            if _code(error) in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
                raise _DamagedError(str(error)) from None
            raise StoreUnavailableError(str(error)) from None


@contextmanager
def _transaction(
    connection: sqlite3.Connection, mode: str
) -> Iterator[Callable[..., sqlite3.Cursor]]:
    connection.execute(f"BEGIN {mode}")
    with connection:
        yield connection.execute


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    # Brokers that start together race for this, and SQLite fails the losers without waiting.
    deadline = time.monotonic() + _LOCK_WAIT_S
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
