"""A wall clock that is briefly wrong expires nothing."""

import sys
import time
from contextlib import contextmanager

import pytest
from confluent_kafka import Consumer, TopicPartition

from floodmark.protocol import generated as api
from floodmark.protocol.records import BatchRecord, build_batch, read_records, split_batches
from tests.support.commands import running, succeed
from tests.support.programs import free_ports, wait_until
from tests.support.wire import WireClient, batch_of
from tests.support.world import simulated

DAY_MS = 86_400_000
# The broker's wall clock is ahead by the milliseconds that the file in the first argument holds.
WITH_SHIFTED_CLOCK = """
import pathlib, runpy, sys, time
shift, real = pathlib.Path(sys.argv.pop(1)), time.time_ns
time.time_ns = lambda: real() + int(shift.read_text()) * 1_000_000
runpy.run_module("floodmark", run_name="__main__")
"""
SETTINGS = {
    "log.retention.check.interval.ms": 50,
    "log.cleaner.backoff.ms": 50,
    "offsets.retention.check.interval.ms": 50,
    "offsets.topic.num.partitions": 1,
}


class ShiftedBroker:
    def __init__(self, folder):
        self.folder, (self.port,) = folder, free_ports(1)
        self.where = ("-b", f"127.0.0.1:{self.port}")
        self.shift(0)

    def shift(self, days):
        (self.folder / "draft").write_text(str(days * DAY_MS))
        (self.folder / "draft").replace(self.folder / "shift")

    @contextmanager
    def running(self):
        own = {"listeners": f"PLAINTEXT://{self.where[1]}", "log.dirs": self.folder / "data"}
        overrides = (f"--override={key}={value}" for key, value in (SETTINGS | own).items())
        program = (sys.executable, "-c", WITH_SHIFTED_CLOCK, self.folder / "shift")
        with running(self.folder / "log", "broker", *overrides, program=program) as process:
            process.wait_for("serving on")
            with WireClient(self.port) as self.wire:
                yield

    def create(self, name, *settings):
        succeed("topic", "create", name, *(f"--config={each}" for each in settings), *self.where)

    def write(self, topic, batch):
        wait_until(lambda: not self.wire.produce(topic, batch).error_code, "a write")

    def await_expiry_checks(self):
        """A record from 1970 expires by any clock, which shows that retention has run."""
        for _ in range(3):
            self.write("ancient", batch_of(b"x", timestamp=1000))
            end = self.wire.offset("ancient", -1).offset
            wait_until(lambda end=end: self.wire.offset("ancient", -2).offset == end, "retention")

    @contextmanager
    def consumer(self):
        consumer = Consumer({"bootstrap.servers": self.where[1], "group.id": "g", "log_level": 0})
        try:
            yield consumer
        finally:
            consumer.close()

    def commit(self, offset):
        with self.consumer() as consumer:
            consumer.commit(offsets=[TopicPartition("t", 0, offset)], asynchronous=False)

    def committed(self):
        with self.consumer() as consumer:
            return consumer.committed([TopicPartition("t", 0)], 60)[0].offset

    def keyed_values(self):
        values, offset = [], 0
        while data := self.wire.fetch("keyed", offset).records:
            for header, batch in split_batches(data):
                values += [each.value for each in read_records(batch) if each.key == b"k"]
                offset = header.next_offset
        return values


@pytest.fixture
def broker(tmp_path):
    return ShiftedBroker(tmp_path)


def now_ms():
    return time.time_ns() // 1_000_000


def test_a_clock_30_days_ahead_expires_nothing_whether_it_jumps_or_starts_so(broker):
    tail = broker.folder / "data/cut" / f"{now_ms():015}-{'A' * 22}-0-0"

    def assert_all_is_kept():
        broker.await_expiry_checks()
        assert broker.wire.values("t") == [b"kept"]
        assert broker.committed() == 1
        assert broker.keyed_values() == [None]
        assert tail.exists()

    with broker.running():
        broker.create("ancient")
        broker.create("t")
        broker.create("keyed", "cleanup.policy=compact", "max.compaction.lag.ms=1")
        broker.write("t", batch_of(b"kept", timestamp=now_ms()))
        broker.commit(1)
        for key, value in ((b"k", b"old"), (b"k", None), (b"other", b"x")):
            broker.write("keyed", build_batch([BatchRecord(0, now_ms(), key, value)]))
        wait_until(lambda: broker.keyed_values() == [None], "compaction")
        tail.mkdir()
        broker.shift(30)
        assert_all_is_kept()
    # The second start finds only entries that were written under the wrong clock.
    for _ in range(2):
        with broker.running():
            assert_all_is_kept()


def test_what_is_stamped_during_a_jump_expires_neither_early_nor_a_month_late(broker):
    with broker.running():
        broker.create("ancient")
        broker.create("t", "message.timestamp.type=LogAppendTime")
        broker.create("brief", "message.timestamp.type=LogAppendTime", "retention.ms=200")
        broker.shift(-30)
        broker.write("t", batch_of(b"kept"))
        broker.commit(1)
        broker.shift(30)
        broker.write("brief", batch_of(b"gone"))
        broker.shift(0)
        broker.await_expiry_checks()
        assert (broker.wire.values("t"), broker.committed()) == ([b"kept"], 1)
        wait_until(lambda: broker.wire.offset("brief", -2).offset == 1, "retention")


def test_only_a_jump_that_lasts_expires_offsets_groups_and_transactional_ids():
    def survivors():
        groups = world.ask(api.LIST_GROUPS, api.ListGroupsRequest()).groups
        ids = world.ask(api.LIST_TRANSACTIONS, api.ListTransactionsRequest()).transaction_states
        return world.offsets(), len(groups), len(ids)

    with simulated() as world:
        world.start(offsets_retention_minutes=600, transaction_state_log_num_partitions=1)
        world.ask(api.FIND_COORDINATOR, api.FindCoordinatorRequest("", 1, ["x"]))
        topic = world.create("t")
        world.wait(1)
        assert world.commit(topic, 7) == 0
        assert not world.ask(api.INIT_PRODUCER_ID, api.InitProducerIdRequest("x", 1000)).error_code
        clock = world.machine.run.process.clock
        # Together these jumps span the longest interval between two checks, of ten minutes.
        for _ in range(3):
            clock.wall_shift_ms = 30 * DAY_MS
            world.wait(240)
            clock.wall_shift_ms = 0
            world.wait(2)
        assert survivors() == ([7], 1, 1)
        clock.wall_shift_ms = 30 * DAY_MS
        world.wait(900)
        assert survivors() == ([], 0, 0)
