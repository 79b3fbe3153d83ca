"""The ledger after the example: 900 were read, and the survivor had 350."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from floodmark.protocol.records import BatchRecord, build_batch
from tests.support.commands import fail, report, run, running, succeed
from tests.support.wire import batch_of

OLD = [
    BatchRecord(
        n,
        1000 + n,
        b"key %d" % n,
        b"\xff\x00%d" % n if n % 2 else None,
        [("h", b"\x80"), ("n", None)],
    )
    for n in range(901)
]


def content(records):
    return [(each.timestamp, each.key, each.value, each.headers) for each in records]


def write(cluster, records):
    with cluster.wire(1) as wire:
        for start in range(0, len(records), 50):
            batch = build_batch(records[start : start + 50], compression=start // 50 % 5)
            assert wire.produce("t", batch).error_code == 0


@pytest.fixture
def forked(start_cluster):
    """Broker 3 leads alone. Broker 1 has all the old records, and broker 2 up to `second_end`."""

    def stage(second_end=901, **config):
        cluster = start_cluster(config={"broker.session.timeout.ms": 2000} | config)
        cluster.create_topic("t", assignments=[[1, 2, 3]], profile="available")
        write(cluster, OLD[:351])
        cluster.kill(3)
        write(cluster, OLD[351:second_end])
        cluster.kill(2)
        write(cluster, OLD[second_end:])
        cluster.kill(1)
        cluster.start(3)
        cluster.wait_for_leader("t", broker=3)
        return cluster, ("-b", cluster.bootstrap_servers)

    return stage


def test_one_entry_that_exports_and_replays_all_550(forked):
    cluster, where = forked()
    (entry,) = report("losses", "list", *where)
    id = entry["id"]
    assert (entry["status"], entry["first_offset"], entry["awaiting"]) == ("possible", 351, [1, 2])
    assert "Start brokers 1, 2" in fail("losses", "export", id, *where)
    assert "no entry" in fail("losses", "replay", "nonsense", *where)

    cluster.start()
    cluster.wait_for_losses()
    (entry,) = report("losses", "list", *where)
    fields = ("id", "topic", "partition", "first_offset", "last_offset", "records", "saved_on")
    assert [entry[name] for name in fields] == [id, "t", 0, 351, 900, 550, [1, 2]]
    assert "lost-records" in [
        each["check"] for each in json.loads(run("audit", "--json", *where).stdout)
    ]

    def decoded(field):
        return (
            base64.b64decode(field["base64"])
            if isinstance(field, dict)
            else field and field.encode()
        )

    cluster.kill(1)  # The other copy is enough.
    lines = map(json.loads, succeed("losses", "export", id, *where).splitlines())
    assert [
        BatchRecord(
            e["offset"],
            e["timestamp"],
            decoded(e["key"]),
            decoded(e["value"]),
            [(n, decoded(v)) for n, v in e["headers"]],
        )
        for e in lines
    ] == OLD[351:]

    assert b"Replayed 550" in succeed("losses", "replay", id, *where)
    assert b"already" in succeed("losses", "replay", id, *where)
    assert content(cluster.records("t")) == content(OLD)
    cluster.create_topic("copy", replication_factor=2)
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda _: succeed("losses", "replay", id, "--to", "copy", *where), "12"))
    assert content(cluster.records("copy")) == content(OLD[351:])
    assert cluster.losses()[0].replayed_to == ["copy", "t"]


def test_a_replay_that_is_cut_short_or_followed_by_more_records_doubles_nothing(forked, tmp_path):
    cluster, where = forked(second_end=601)
    cluster.start(2)
    (loss,) = cluster.wait_until("broker 2's report", cluster.losses, lambda seen: seen[0].records)
    cluster.drop_replies("Produce", times=2)
    stuck = cluster.delay_requests("Produce", 600_000)
    with running(tmp_path / "log", "losses", "replay", loss.id, *where) as first:
        cluster.wait_until("the third write", lambda: stuck.hits)
        first.process.kill()
    assert 351 < len(cluster.records("t")) < 601
    assert b"More may be on broker 1" in run("losses", "replay", loss.id, *where).stderr
    assert content(cluster.records("t")) == content(OLD[:601])

    cluster.start(1)
    assert [(each.records, each.replayed_to) for each in cluster.wait_for_losses()] == [(550, [])]
    assert b"Replayed 300" in succeed("losses", "replay", loss.id, *where)
    assert content(cluster.records("t")) == content(OLD)


def test_the_entry_outlives_its_saved_records_and_says_so(forked):
    limits = {"floodmark.saved.tails.max.ms": 0, "floodmark.metadata.snapshot.entries": 2}
    cluster, where = forked(**limits)
    cluster.start()
    cluster.wait_for_losses()
    cluster.restart(*cluster.brokers)
    # Restarting may take another unclean election, which turns out to be harmless.
    (loss,) = cluster.wait_until(
        "expiry", cluster.losses, lambda seen: not seen[-1].saved_on and len(seen) == 1
    )
    assert (loss.status, loss.records) == ("expired", 550)
    assert "passed their limits" in fail("losses", "replay", loss.id, *where)


def test_replay_leaves_out_what_the_partition_has_again(start_cluster):
    cluster = start_cluster(config={"broker.session.timeout.ms": 2000})
    where = ("-b", cluster.bootstrap_servers)
    cluster.create_topic("t", assignments=[[1, 2, 3]], profile="available")
    retried = batch_of(b"retried", producer_id=7, producer_epoch=0, base_sequence=0)

    def lead_alone(broker):
        cluster.kill(*cluster.brokers)
        cluster.start(broker)
        cluster.wait_for_leader("t", broker=broker)
        return cluster.wire(broker)

    def replay_after_return_of(broker):
        cluster.start(broker)
        (loss,) = cluster.wait_until(
            "a report", lambda: [e for e in cluster.losses() if e.records]
        )[:1]
        succeed("losses", "replay", loss.id, *where)
        return [each.value for each in cluster.records("t")]

    cluster.kill(3)
    with cluster.wire(1) as wire:
        wire.produce("t", batch_of(b"lost"))
        wire.produce("t", retried)
    with lead_alone(3) as wire:
        wire.produce("t", retried)
    assert replay_after_return_of(2) == [b"retried", b"lost"]


def test_replay_leaves_out_what_a_later_election_brought_back(forked):
    cluster, where = forked()
    cluster.start(2)
    (loss,) = cluster.wait_until("broker 2's report", cluster.losses, lambda seen: seen[0].records)
    cluster.kill(2, 3)
    cluster.start(1)
    cluster.wait_for_leader("t", broker=1)
    cluster.start()
    assert b"already" in succeed("losses", "replay", loss.id, *where)
    assert content(cluster.records("t")) == content(OLD)
    cluster.alter_topic("t", {"cleanup.policy": "compact"})
    assert "--yes" in fail("losses", "replay", loss.id, *where)


@pytest.mark.parametrize("in_time", [True, False])
def test_flushing_clears_a_power_loss_only_if_it_was_on_before(start_cluster, in_time):
    cluster, flushing = start_cluster(brokers=2), {"flush.messages": 1}
    cluster.create_topic("t", assignments=[[1]], config=flushing if in_time else None)
    with cluster.wire(1) as wire:
        assert wire.produce("t", batch_of(b"x")).error_code == 0
    cluster.power_cut(1)
    cluster.alter_topic("t", flushing)
    cluster.start(1)
    cluster.wait_for_leader("t")
    assert (len(cluster.records("t")), len(cluster.losses())) == ((1, 0) if in_time else (0, 1))
