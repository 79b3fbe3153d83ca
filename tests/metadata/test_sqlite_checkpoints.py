"""SQLite's WAL-reset bug needs a commit by one connection during a checkpoint by another."""

import asyncio
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from floodmark.metadata.stores.sqlite import SqliteStore
from tests.support.preload import environment_preloading

ENTRIES, ENTRY_BYTES = 40, 256 * 1024  # Together they exceed twice SQLite's own checkpoint size.

STORE_WRITER = f"""
import asyncio, pathlib, sys
from floodmark.metadata.stores.interface import Snapshot
from floodmark.metadata.stores.sqlite import SqliteStore
async def write():
    store = SqliteStore(pathlib.Path(sys.argv[1]), 60_000)
    await store.open(lambda: None)
    for position in range(1, {ENTRIES} + 1):
        data = bytes([position]) * {ENTRY_BYTES}
        assert await store.append(position, data)
        if position % 10 == 0:
            await store.save_snapshot(Snapshot(position, data), trim_through=0)
    await store.close()
asyncio.run(write())
"""

# This writes an entry for each line of input, with automatic checkpoints as in release 0.1.0.
RELEASED_WRITER = f"""
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1], isolation_level=None, timeout=60)
for position, _ in enumerate(sys.stdin, start=1):
    connection.execute("BEGIN IMMEDIATE")
    connection.execute("UPDATE head SET position = ?", (position,))
    connection.execute("INSERT INTO entries VALUES (?, randomblob({ENTRY_BYTES}))", (position,))
    connection.execute("COMMIT")
"""


@pytest.fixture
def start_writer(tmp_path):
    """The writer freezes at the start of each of its checkpoints."""
    environment = environment_preloading(Path(__file__).with_name("stop_at_checkpoint.c"), tmp_path)

    @contextmanager
    def start(code):
        command = [sys.executable, "-c", code, tmp_path / "metadata.db"]
        with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, bufsize=0) as writer:
            try:
                yield writer
            finally:
                writer.kill()

    return start


def run_beside_a_store(path, steps):
    async def main():
        store = SqliteStore(path, 60_000)
        await store.open(lambda: None)
        try:
            await steps(store)
        finally:
            await store.close()

    asyncio.run(main())


def could_commit(path):
    with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as other:
        try:
            other.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            assert error.sqlite_errorcode == sqlite3.SQLITE_BUSY
            return False
    return True


def test_nobody_can_commit_during_a_checkpoint_and_the_wal_stays_small(tmp_path, start_writer):
    path = tmp_path / "metadata.db"

    async def steps(store):
        wal_sizes = []
        with start_writer(STORE_WRITER) as writer:
            while os.WIFSTOPPED(status := os.waitpid(writer.pid, os.WUNTRACED)[1]):
                assert not could_commit(path)
                # The frozen process holds up neither heartbeats nor reads.
                await store.renew_session("other")
                assert await store.list_sessions() == {"other"}
                assert await store.read(ENTRIES + 1) == []
                wal_sizes.append(Path(f"{path}-wal").stat().st_size)
                writer.send_signal(signal.SIGCONT)
        assert status == 0
        assert len(wal_sizes) >= 2
        assert max(wal_sizes) < ENTRIES * ENTRY_BYTES / 2
        assert await store.read(1) == [bytes([n]) * ENTRY_BYTES for n in range(1, ENTRIES + 1)]

    run_beside_a_store(path, steps)


def test_a_released_broker_gets_no_occasion_for_its_unlocked_checkpoint(tmp_path, start_writer):
    async def steps(store):
        with start_writer(RELEASED_WRITER) as writer:
            for position in range(1, ENTRIES + 1):
                writer.stdin.write(b"\n")
                while not await store.read(position):
                    assert os.waitpid(writer.pid, os.WUNTRACED | os.WNOHANG) == (0, 0)
                    await asyncio.sleep(0.005)
                # This changes nothing, but queues behind any checkpoint of the store's.
                assert not await store.append(position, b"late")

    run_beside_a_store(tmp_path / "metadata.db", steps)
