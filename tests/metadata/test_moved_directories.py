"""Data directories that are moved, copied or added, and the restores that follow."""

import re
import shlex
import shutil
import sqlite3
from contextlib import closing, contextmanager

import pytest

from tests.support.commands import fail, running, succeed


def up_arguments(data, brokers=2):
    return "up", "--no-ui", "--port", 0, "--brokers", brokers, "--data", data


@contextmanager
def up(data, brokers=2):
    with running(data.with_suffix(".out"), *up_arguments(data, brokers)) as cluster:
        cluster.wait_for("Ctrl-C stops")
        yield "-b", cluster.wait_for(r"127\.0\.0\.1:[0-9]+")[0]


def lose_store(data):
    for path in data.glob("metadata.db*"):
        if path.is_file():
            path.unlink()


def copy_directory(source, target):
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("metadata.db-sessions"))


def follow_fix(message):
    succeed(*shlex.split(re.search("`floodmark (metadata restore[^`]*)`", message)[1]))


def test_a_copied_directory_is_restored_from_itself_and_not_from_the_original(tmp_path):
    original, copy = tmp_path / "original", tmp_path / "copy"
    with up(original) as where:
        succeed("produce", "t", *where, stdin=b"kept\n")
    copy_directory(original, copy)
    with up(original) as where:
        succeed("topic", "delete", "t", "--yes", *where)
    lose_store(copy)
    # The file still names the original's paths, and the original's metadata is newer.
    succeed("metadata", "restore", copy / "broker-1.properties")
    with up(copy) as where:
        assert succeed("consume", "t", *where) == b"kept\n"


def test_the_fix_for_a_damaged_store_works_as_printed_even_with_a_wiped_broker(tmp_path):
    data = tmp_path / "my data"
    with up(data) as where:
        succeed("produce", "t", *where, stdin=b"kept\n")
    (data / "metadata.db").write_bytes(b"garbage " * 1000)
    message = fail(*up_arguments(data))
    assert "move it away" in message
    lose_store(data)
    shutil.rmtree(data / re.search("broker-[12]", message)[0])
    follow_fix(message)
    with up(data) as where:
        assert succeed("consume", "t", *where) == b"kept\n"


def test_up_does_not_wait_in_silence_for_a_broker_that_it_will_not_start(tmp_path):
    data = tmp_path / "data"
    with up(data):
        pass
    lose_store(data)
    shutil.rmtree(data / "broker-2")
    succeed("metadata", "restore", data / "broker-1.properties")
    message = fail(*up_arguments(data, brokers=1))
    assert "waits for broker 2" in message
    follow_fix(message)
    with up(data, brokers=1) as where:
        succeed("produce", "t", *where, stdin=b"new\n")


class SingleBroker:
    """A broker whose metadata store lies in its first data directory."""

    def __init__(self, directory):
        self.directory = directory
        self.properties = directory / "server.properties"
        self.use("first")

    def use(self, *names):
        log_dirs = ",".join(str(self.directory / name) for name in names)
        self.properties.write_text(f"log.dirs={log_dirs}\nlisteners=PLAINTEXT://127.0.0.1:0\n")

    @contextmanager
    def serving(self):
        with running(self.directory / "broker.out", "broker", self.properties) as broker:
            yield "-b", broker.wait_for(r"serving.*?(127\.0\.0\.1:[0-9]+)")[1]


@pytest.fixture
def single(tmp_path):
    broker = SingleBroker(tmp_path)
    with broker.serving() as where:
        succeed("topic", "create", "t", "--partitions", 1, *where)
        succeed("produce", "t", *where, stdin=b"kept\n")
    return broker


def test_a_single_broker_starts_on_a_new_disk_that_holds_only_the_restored_store(single, tmp_path):
    succeed("metadata", "backup", single.properties, tmp_path / "backup.json")
    shutil.rmtree(tmp_path / "first")
    succeed("metadata", "restore", single.properties, tmp_path / "backup.json")
    with single.serving() as where:
        succeed("produce", "t", *where, stdin=b"new\n")
        assert succeed("consume", "t", *where) == b"new\n"
        assert b"untraced" in succeed("losses", "list", *where)


def test_a_partition_may_be_moved_to_a_directory_that_is_new(single, tmp_path):
    (tmp_path / "second").mkdir()
    (tmp_path / "first/t-0").rename(tmp_path / "second/t-0")
    single.use("second")
    assert "nothing says whose logs these are" in fail("broker", single.properties)
    single.use("first", "second")
    with single.serving() as where:
        assert succeed("consume", "t", *where) == b"kept\n"
        assert b"No committed record" in succeed("losses", "list", *where)


def test_a_restore_is_refused_while_a_broker_runs_on_the_deleted_store(single, tmp_path):
    with single.serving() as where:
        lose_store(tmp_path / "first")
        assert "still running" in fail("metadata", "restore", single.properties)
        succeed("produce", "late", *where, stdin=b"kept\n")
    succeed("metadata", "restore", single.properties)
    with single.serving() as where:
        assert succeed("consume", "late", *where) == b"kept\n"


def test_a_store_that_lacks_entries_is_refused_with_a_fix(single, tmp_path):
    with closing(sqlite3.connect(tmp_path / "first/metadata.db")) as store, store:
        store.execute("DELETE FROM entries WHERE position = 1")
    assert "move it away" in fail("broker", single.properties)
    assert "move it away" in fail("metadata", "restore", single.properties)
