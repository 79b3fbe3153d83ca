"""Searches by time, indexes, and the bytes that they read between two waits."""

import random
import struct
from itertools import pairwise

import pytest

from floodmark.config.topic import TopicConfig
from floodmark.host.system import SystemDisk, SystemFile
from floodmark.log import search
from floodmark.log.flush import Flush
from floodmark.log.index import SegmentIndex
from floodmark.log.open_segments import OpenSegments
from floodmark.log.recovery import open_log
from floodmark.log.segment import DamageError, LostIndexError
from floodmark.log.skip import NO_LIMIT, skip_in_python
from floodmark.protocol.batch import assign_offset, gap_batch, read_header
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.records import BatchRecord, build_batch
from tests.support.programs import wait_until
from tests.support.seeking import seek
from tests.support.wire import batch_of, values_in


def opened(path, settings=None):
    return open_log(SystemDisk(), path, TopicConfig.resolve(settings or {}), lambda *_: None)


def append(log, *timestamps, size=1, is_emptied=False, **options):
    """Return the (offset, timestamp) of each record."""
    batch = build_batch([BatchRecord(0, each, None, bytes(size)) for each in timestamps], **options)
    batch, first = gap_batch(read_header(batch)) if is_emptied else batch, log.end_offset
    assign_offset(batch, header := read_header(batch), first, 0)
    log.append(batch, header)
    return [] if is_emptied else list(enumerate(timestamps, first))


def checkpoint(log):
    flush = Flush(log, checkpoint=True)
    flush.run()
    flush.finish()


@pytest.fixture
def reads(monkeypatch):
    sizes, real = [], SystemFile.read

    def read(*arguments):
        sizes.append(len(data := real(*arguments)))
        return data

    monkeypatch.setattr(SystemFile, "read", read)
    return sizes


@pytest.mark.parametrize("seed", range(12))
def test_searches_skip_deleted_records_and_empty_batches(tmp_path, seed, monkeypatch):
    monkeypatch.setattr(search, "STEP_BYTES", 300)
    rng, records, ends = random.Random(seed), [], []
    log = opened(tmp_path, {"segment.bytes": "3000", "index.interval.bytes": "200"})
    for number in range(120):
        times = [2000 + number * (seed % 3 - 1) * 9 + rng.randrange(200) for _ in range(3)]
        records += append(log, *times, is_emptied=rng.random() < 0.2, compression=number % 2)
        ends.append(log.end_offset)
    for start in sorted(rng.sample(range(log.end_offset + 1), 12)):
        log.start_offset = start
        below = max(rng.choice(ends[60:]), log.start_offset)
        below = next(each for each in ends if each >= below)
        kept = [each for each in records if log.start_offset <= each[0] < below]
        assert seek(log, None, below) == max(kept, key=lambda each: each[1], default=None)
        for time in rng.sample(range(800, 3400), 6):
            assert seek(log, time, below) == next((r for r in kept if r[1] >= time), None)


def test_a_search_starts_at_the_log_start_offset(tmp_path, reads):
    log = opened(tmp_path)
    for time in range(20_000):
        append(log, time)
    log.start_offset = 19_000
    reads.clear()
    assert [seek(log, time, 20_000) for time in (0, None)] == [(19_000,) * 2, (19_999,) * 2]
    assert sum(reads) < log.size / 20


@pytest.mark.parametrize("time", [2000, None])
def test_a_search_that_no_index_helps_reads_little_between_waits(tmp_path, reads, time):
    log, totals = opened(tmp_path), [0]
    for each in (9000, *[1000] * 20_000, 2000):
        append(log, each)
    log.start_offset = 1
    reads.clear()
    assert seek(log, time, 20_002, lambda: totals.append(sum(reads))) == (20_001, 2000)
    assert totals[-1] > log.size * 0.9
    assert max(b - a for a, b in pairwise(totals)) < 2 * search.STEP_BYTES


@pytest.mark.parametrize("time", [5, None])
@pytest.mark.parametrize("waits", range(6))
def test_records_that_are_deleted_during_a_search_are_not_found(tmp_path, time, waits):
    log, seen = opened(tmp_path, {"segment.bytes": "200"}), []
    for times in ((1, 1), (1, 9), (1, 1), (1, 1), (1, 8), (7, 1)):
        append(log, *times, size=60, compression=1)

    def delete():
        seen.append(None)
        if len(seen) == waits + 1:
            log.start_offset = 7
            log.drop_segments_below(log.segments[log.segment_number(7)].base_offset)

    found = seek(log, time, 12, delete)
    assert found == ((9, 8) if log.start_offset else (3, 9))


def test_a_search_ends_when_its_leader_resigns(tmp_path):
    append(log := opened(tmp_path), 1)
    with pytest.raises(ApiError) as raised:
        seek(log, 1, 1, has_resigned=lambda: True)
    assert raised.value.code == ErrorCode.NOT_LEADER_OR_FOLLOWER


def test_a_damaged_header_is_not_skipped(tmp_path):
    log = opened(tmp_path)
    for time in (1, 1, 1, 5, 9):
        append(log, time)
    log.segments[0].file.write(log.size // 5 + 23, (2).to_bytes(4))  # This is a last offset delta.
    with pytest.raises(DamageError):
        seek(log, 5, 5)


def test_index_files_have_kafkas_layouts():
    index, rows = SegmentIndex(), [(7, 4100, 2**40 + 3, 5), (2**31 - 1, 2**30, 2**62 + 2**31, 99)]
    for row in rows:
        index.add(*row)
    files = index.encode(index.lengths())
    assert files[0] == b"".join(struct.pack(">ii", *row[:2]) for row in rows)
    assert files[1] == b"".join(struct.pack(">qi", *row[2:]) for row in rows)
    assert vars(SegmentIndex.decode(*files)) == vars(index)


def large_segments(path):
    log, rng = opened(path, {"segment.bytes": str(3 << 20)}), random.Random(0)
    while log.size < 5.5 * 2**20:
        append(log, log.end_offset + rng.randrange(50), size=rng.choice([1, 300, 300, 9000]))
    checkpoint(log)
    log.close()
    return log, {each: each.read_bytes() for each in path.glob("*index")}


def test_lost_indexes_of_large_segments_are_restored_when_the_log_opens(tmp_path):
    _, files = large_segments(tmp_path)
    old, _, active, _ = sorted(files)
    old.unlink()
    active.write_bytes(bytes(len(files[active])))
    assert opened(tmp_path).needs_checkpoint
    assert {each: each.read_bytes() for each in files} == files


def test_a_read_leaves_a_large_rebuild_to_a_worker(tmp_path, reads):
    log, files = large_segments(tmp_path)
    segment = log.segments[0]
    expected = segment.find(500)
    log.bound_open_files(OpenSegments(10))
    min(files).unlink()
    reads.clear()
    with pytest.raises(LostIndexError):
        segment.find(500)
    assert sum(reads) < segment.summary.size / 100
    segment.adopt_index(segment.index_builder()())
    assert segment.find(500) == expected


def test_a_broker_rebuilds_an_index_that_is_lost_while_it_runs(start_cluster):
    cluster = start_cluster(brokers=1)
    cluster.create_topic("t", config={"segment.bytes": 3 << 20})
    with cluster.wire() as wire:
        for number in range(40):
            assert not wire.produce("t", batch_of(bytes([number]) * 100_000)).error_code
    cluster.stop(1)
    cluster.start(1)
    path = min((cluster.data_directory(1) / "t-0").glob("*.index"))
    saved = path.read_bytes()
    with cluster.wire() as wire:
        wait_until(lambda: not wire.offset("t", -1).error_code, "a leader")
        path.unlink()
        assert wire.fetch("t", 20).error_code == ErrorCode.KAFKA_STORAGE_ERROR
        records = wait_until(lambda: wire.fetch("t", 20).records, "the records")
    assert values_in(records)[0] == bytes([20]) * 100_000
    wait_until(lambda: path.exists() and path.read_bytes() == saved, "the index")
    assert "damaged" not in cluster.logs()


def test_both_ways_of_skipping_agree_on_valid_and_damaged_batches():
    native = pytest.importorskip("floodmark.log._skip").skip_batches
    rng, stops = random.Random(0), set()
    for _ in range(3000):
        data, offset = bytearray(), rng.choice([0, 5, NO_LIMIT - 40])
        first = offset
        for _ in range(rng.randrange(8)):
            batch = batch_of(*[b"x"] * rng.randint(1, 3), timestamp=rng.randrange(-1, 50))
            batch = gap_batch(read_header(batch)) if rng.random() < 0.2 else batch
            assign_offset(batch, header := read_header(batch), offset, 0)
            data, offset = data + batch, header.next_offset
        for _ in range(rng.choice([0, 0, 1, 9]) if data else 0):
            data[rng.randrange(len(data))] = rng.choice([0, 0x7F, 0x80, 0xFF, rng.randrange(256)])
        arguments = (
            bytes(data[: rng.choice([len(data), rng.randrange(len(data) + 1)])]),
            rng.choice([first] * 9 + [-1]),
            rng.choice([len(data), len(data), 200, -1, NO_LIMIT]),
            rng.choice([NO_LIMIT, NO_LIMIT, first + rng.randrange(12), -NO_LIMIT]),
            rng.choice([NO_LIMIT, 45]),
            rng.random() < 0.5,
        )
        result = skip_in_python(*arguments)
        assert native(*arguments) == result
        stops.add(result[0])
    assert len(stops) > 20
