"""The metadata log in a SQLite file, for brokers on one machine.

Writes, reads and sessions each have a thread, so a process frozen with the write lock holds up
other writers and nothing else.
"""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from floodmark.errors import FloodmarkError
from floodmark.metadata.stores.interface import (
    MAX_ENTRIES_PER_READ,
    Snapshot,
    StoreUnavailableError,
    TrimmedError,
)
from floodmark.metadata.stores.neighbours import Doorbell, SessionFiles

LAYOUT_VERSION = 1
_APPLICATION_ID = 0x466C6F64
_LOCK_WAIT_S = 2
_CALL_LIMIT_S = 5
_TABLES = (
    "CREATE TABLE head (position INTEGER NOT NULL)",
    "INSERT INTO head VALUES (0)",
    "CREATE TABLE entries (position INTEGER PRIMARY KEY, data BLOB NOT NULL)",
    "CREATE TABLE snapshots (position INTEGER PRIMARY KEY, data BLOB NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {LAYOUT_VERSION}",
)

T = TypeVar("T")


class SqliteStore:
    def __init__(self, path: Path, session_timeout_ms: int) -> None:
        self.location = f"SQLite file {path}"
        self._path = path
        self._timeout_ms = session_timeout_ms
        # Resolved, so that brokers which reach the file through a link find each other.
        beside = Path(f"{path.resolve()}-sessions")
        self._sessions = SessionFiles(beside)
        self._doorbell = Doorbell(beside)
        self._writes, self._reads, self._beats = (ThreadPoolExecutor(1) for _ in range(3))
        self._writer: sqlite3.Connection
        self._reader: sqlite3.Connection
        self._closers: list[tuple[ThreadPoolExecutor, Callable[[], None]]] = []

    async def open(self, on_growth: Callable[[], None]) -> None:
        try:
            self._writer = await self._run(self._writes, self._set_up)
            self._reader = await self._run(self._reads, self._connect)
        except StoreUnavailableError as error:
            raise FloodmarkError(
                f"Cannot use the {self.location}: {error}. Check metadata.store, and that this "
                "user may write to its folder."
            ) from None
        self._closers = [
            (self._writes, self._writer.close),
            (self._reads, self._reader.close),
            (self._beats, self._sessions.end),
        ]
        self._doorbell.listen(on_growth)

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, timeout=_LOCK_WAIT_S, isolation_level=None)
        # With less, power loss could forget an entry, and an epoch would be issued twice.
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")
        return connection

    def _set_up(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            self._path.touch(0o600, exist_ok=False)  # It will hold what is kept of passwords.
        connection = self._connect()
        if self._is_blank(connection):
            _use_write_ahead_log(connection)
            with _transaction(connection, "IMMEDIATE"):
                if self._is_blank(connection):
                    for statement in _TABLES:
                        connection.execute(statement)
        self._sessions.create_directory()
        return connection

    def _is_blank(self, connection: sqlite3.Connection) -> bool:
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
            self._doorbell.ring_all()
            return True

        return await self._run(self._writes, write)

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
                raise TrimmedError
            return [data for _, data in rows]

        return await self._run(self._reads, read)

    async def save_snapshot(self, snapshot: Snapshot, *, trim_through: int) -> None:
        def write() -> None:
            with _transaction(self._writer, "IMMEDIATE") as execute:
                execute("INSERT OR IGNORE INTO snapshots VALUES (?, ?)", snapshot)
                execute(
                    "DELETE FROM snapshots WHERE position < (SELECT max(position) FROM snapshots)"
                )
                execute("DELETE FROM entries WHERE position <= ?", (trim_through,))

        await self._run(self._writes, write)

    async def load_snapshot(self) -> Snapshot | None:
        def read() -> Snapshot | None:
            rows = self._reader.execute("SELECT position, data FROM snapshots").fetchall()
            return Snapshot(*rows[0]) if rows else None

        return await self._run(self._reads, read)

    async def renew_session(self, name: str) -> int:
        await self._run(self._beats, partial(self._sessions.renew, name, self._timeout_ms))
        return self._timeout_ms

    async def list_sessions(self) -> frozenset[str]:
        return await self._run(self._beats, self._sessions.list)

    async def close(self) -> None:
        self._doorbell.close()
        while self._closers:
            with suppress(StoreUnavailableError):
                await self._run(*self._closers.pop())
        for thread in (self._writes, self._reads, self._beats):
            thread.shutdown(wait=False, cancel_futures=True)

    async def _run(self, thread: ThreadPoolExecutor, work: Callable[[], T]) -> T:
        try:
            async with asyncio.timeout(_CALL_LIMIT_S):
                return await asyncio.get_running_loop().run_in_executor(thread, work)
        except TimeoutError:
            raise StoreUnavailableError(f"no answer from the disk in {_CALL_LIMIT_S} s") from None
        except (sqlite3.Error, OSError) as error:
            if _is_busy(error):
                raise StoreUnavailableError(
                    "another process holds its write lock; resume or end any frozen broker"
                ) from None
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
            if not _is_busy(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.005)


def _is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
