"""Passes of the cleaner over a log on a real disk: what they keep, and the work in each turn."""

import random
from itertools import chain

import pytest

from floodmark.config.topic import TopicConfig
from floodmark.host.system import SystemDisk, SystemFile
from floodmark.log import cleaner_io, compaction
from floodmark.log.cleaner_io import SLICE_BYTES, SLICE_DECOMPRESSED_BYTES, SLICE_RECORDS
from floodmark.log.offset_map import OffsetMapInPython
from floodmark.log.recovery import open_log
from floodmark.log.segment import DamageError, Segment, SegmentSummary
from floodmark.protocol.batch import TRANSACTIONAL_BIT, assign_offset, read_header
from floodmark.protocol.markers import Marker, marker_batch
from floodmark.protocol.records import BatchRecord, build_batch, read_records, split_batches


def log_of(directory, batches, segment_bytes=1 << 30):
    directory.mkdir(exist_ok=True)
    config = TopicConfig.resolve({"segment.bytes": str(segment_bytes)})
    log = open_log(SystemDisk(), directory, config, None)
    for number, batch in enumerate(map(bytearray, batches)):
        assign_offset(batch, header := read_header(batch), log.end_offset, number // 50)
        log.append(batch, header)
    log.roll()
    return log


def steps_of_a_pass(log, buffer_bytes=1 << 27, purge_below=0):
    cleaning = compaction.CleanerPass(log, log.segments[:-1], purge_below, buffer_bytes, bytes(16))
    yield from cleaning.build_offset_map()
    for group in cleaning.groups():
        summary = SegmentSummary(group[0].base_offset)
        draft = Segment.create_temporary(log.disk, log.directory / "draft", summary)
        try:
            yield from cleaning.rewrite(group, draft)
        finally:
            draft.release()
        log.replace_segments(group, draft)
        log.transactions.forget_markers(cleaning.purged_markers)
    log.start_state = cleaning.final_start_state(log.start_state, 0)


def clean(log, **options):
    for step in steps_of_a_pass(log, **options):
        if step:
            step()
    log.close()


def contents(log):
    return b"".join(segment.path.read_bytes() for segment in log.segments)


def records_in(log):
    batches = (batch for header, batch in split_batches(contents(log)) if not header.is_control)
    return list(chain.from_iterable(map(read_records, batches)))


def keyed(*keys, value=b"v", **options):
    return build_batch([BatchRecord(0, 0, b"%d" % key, value) for key in keys], **options)


def random_batches(rng):
    """Return batches of every kind, and the values that were aborted."""
    batches, aborted, pending = [], set(), {1: [], 2: []}
    codecs = rng.choice([[0], [0, 0, 0, 1, 2, 3, 4]])
    outcomes = rng.choice([[True], [True, False]])

    def end_transaction(producer):
        commit = rng.choice(outcomes)
        batches.append(marker_batch(Marker(producer, 0, commit, 0), 0)[0])
        aborted.update(() if commit else pending[producer])
        pending[producer].clear()

    for _ in range(200):
        producer = rng.choice([-1, -1, 0, 1, 2])
        is_transactional = producer in pending
        records = [
            BatchRecord(0, rng.randrange(1000), b"%d" % rng.randrange(120), rng.randbytes(12))
            for _ in range(rng.choice([1, 1, 1, 3, 20]))
        ]
        if is_transactional:
            pending[producer] += [record.value for record in records]
        elif rng.random() < 0.3:
            records[0].value = None
        options = {"compression": rng.choice(codecs), "flags": TRANSACTIONAL_BIT * is_transactional}
        if producer >= 0:
            options |= {"producer_id": producer, "producer_epoch": 0, "base_sequence": 0}
        batches.append(build_batch(records, **options))
        if is_transactional and rng.random() < 0.4:
            end_transaction(producer)
    for producer in pending:
        end_transaction(producer)
    return batches, aborted


@pytest.mark.parametrize("buffer_bytes", [400, 5000, 1 << 27])
@pytest.mark.parametrize("seed", range(6))
def test_passes_leave_the_last_committed_record_of_each_key(tmp_path, seed, buffer_bytes):
    batches, aborted = random_batches(random.Random(seed))
    log = log_of(tmp_path, batches, segment_bytes=8000)
    last = {each.key: each for each in records_in(log) if each.value not in aborted}
    expected = sorted(last.values(), key=lambda each: each.offset)
    while (before := log.start_state.first_dirty_offset) < log.end_offset:
        clean(log, buffer_bytes=buffer_bytes)
        assert log.start_state.first_dirty_offset > before
    assert records_in(log) == expected
    clean(log, purge_below=log.end_offset)
    assert records_in(log) == [each for each in expected if each.value is not None]


@pytest.mark.parametrize("seed", range(6))
def test_the_files_depend_on_neither_the_slices_nor_the_twin(tmp_path, monkeypatch, seed):
    batches, _ = random_batches(random.Random(seed))

    def cleaned(name):
        log = log_of(tmp_path / name, batches, segment_bytes=8000)
        clean(log, buffer_bytes=12_000)
        first = contents(log), log.start_state
        clean(log, purge_below=log.start_state.first_dirty_offset)
        return first, contents(log), log.start_state

    expected = cleaned("usual")
    monkeypatch.setattr(cleaner_io, "SLICE_BYTES", 300)
    monkeypatch.setattr(cleaner_io, "SLICE_RECORDS", 3)
    monkeypatch.setattr(cleaner_io, "SLICE_DECOMPRESSED_BYTES", 100)
    assert cleaned("sliced") == expected
    monkeypatch.setattr(compaction, "OffsetMap", OffsetMapInPython)
    assert cleaned("python") == expected


def test_a_batch_with_more_keys_than_the_buffer_holds_takes_several_passes(tmp_path):
    log, ends = log_of(tmp_path, [keyed(*range(25), 0, 24)]), []
    for _ in range(3):
        clean(log, buffer_bytes=400)
        ends.append(log.start_state.first_dirty_offset)
    assert ends == [10, 20, 27]
    assert [each.offset for each in records_in(log)] == [*range(1, 24), 25, 26]


@pytest.mark.parametrize(
    "position", [7, 11, 16, 40, 68], ids=["offset", "size", "magic", "time", "key"]
)
@pytest.mark.parametrize("value", [b"v", bytes(SLICE_BYTES)], ids=["small", "large"])
def test_a_damaged_batch_ends_the_pass_before_it_supersedes_anything(tmp_path, position, value):
    log = log_of(tmp_path, [keyed(1), keyed(2, value=value), keyed(3)])
    data = bytearray(contents(log))
    data[len(keyed(1)) + position] ^= 3
    log.segments[0].path.write_bytes(data)
    with pytest.raises(DamageError, match=f"byte {len(keyed(1))}"):
        clean(log)
    assert contents(log) == data


LOADS = {
    "one-record batches": lambda: [keyed(n % 100) for n in range(7000)],
    "small compressed batches": lambda: [
        keyed(0, n, value=bytes(9000), compression=1) for n in range(200)
    ],
    "many records in a batch": lambda: [keyed(*range(9000), 0)],
    "a large batch": lambda: [keyed(0, 1, 0, value=bytes(1 << 20))],
    "a batch that decompresses to much": lambda: [
        keyed(0, 1, 0, value=bytes(1 << 20), compression=4)
    ],
}


@pytest.mark.parametrize("load", LOADS)
def test_a_turn_of_the_loop_does_bounded_work(tmp_path, monkeypatch, load):
    log = log_of(tmp_path, LOADS[load]())
    keys = {each.key for each in records_in(log)}
    limits = {
        "read": SLICE_BYTES,
        "written": 2 * SLICE_BYTES,
        "decompressed": 2 * SLICE_DECOMPRESSED_BYTES,
        "digests": 2 * SLICE_RECORDS,
    }
    work = dict.fromkeys(limits, 0)

    def count(owner, name, kind, measure):
        real = getattr(owner, name)

        def counted(*arguments):
            result = real(*arguments)
            work[kind] += measure(arguments, result)
            return result

        monkeypatch.setattr(owner, name, counted)

    monkeypatch.setattr(compaction, "OffsetMap", OffsetMapInPython)
    count(OffsetMapInPython, "digest", "digests", lambda *_: 1)
    count(SystemFile, "read", "read", lambda _, data: len(data))
    count(SystemFile, "write", "written", lambda arguments, _: len(arguments[2]))
    count(cleaner_io, "decompress", "decompressed", lambda _, records: len(records))
    for step in chain(steps_of_a_pass(log), [None]):
        assert {kind: done for kind, done in work.items() if done > limits[kind]} == {}
        if step:
            step()
        work.update(dict.fromkeys(limits, 0))
    assert sorted(each.key for each in records_in(log)) == sorted(keys)
