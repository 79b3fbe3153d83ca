"""A log on a real disk, compared with a plain list of its batches."""

import random
from itertools import chain

import pytest

from floodmark.config.topic import TopicConfig
from floodmark.host.system import SystemDisk
from floodmark.log.compaction import CleanerPass
from floodmark.log.flush import Flush
from floodmark.log.recovery import open_log, truncate_log
from floodmark.log.segment import DamageError, Segment, SegmentSummary
from floodmark.protocol.batch import assign_offset, read_header
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.records import BatchRecord, build_batch, outline_records
from floodmark.replication.rules.truncation import TailStatus, Truncation, allow_for_cleanup
from tests.support.seeking import seek
from tests.support.wire import batch_of

CONFIG = TopicConfig.resolve({"segment.bytes": "3000", "index.interval.bytes": "300"})


class Model:
    def __init__(self, directory, seed=0):
        self.directory = directory
        self.rng = random.Random(seed)
        self.batches = []
        self.saved = []
        self.epoch = 0
        self.log = open_log(SystemDisk(), directory, CONFIG, self.save)

    def save(self, offset, files):
        self.saved.append((offset, b"".join(path.read_bytes()[at:] for path, at in files)))

    def append(self, count):
        rng = self.rng
        for _ in range(count):
            self.epoch += rng.random() < 0.1
            records = [
                BatchRecord(timestamp=rng.randrange(10_000), value=rng.randbytes(rng.randrange(90)))
                for _ in range(rng.randint(1, 4))
            ]
            batch = build_batch(
                records, producer_id=rng.randrange(3), producer_epoch=0, base_sequence=0
            )
            header = read_header(batch)
            assign_offset(batch, header, self.log.end_offset, self.epoch)
            self.log.append(batch, header)
            self.batches.append(bytes(batch))

    def checkpoint(self):
        flush = Flush(self.log, checkpoint=True)
        flush.run()
        flush.finish()

    def reopen(self):
        self.log.close()
        self.log = open_log(SystemDisk(), self.directory, CONFIG, self.save)

    def truncate(self):
        index = self.rng.randrange(len(self.batches))
        header = read_header(self.batches[index])
        self.log = truncate_log(self.log, header.last_offset, self.save)
        assert self.saved[-1] == (header.base_offset, b"".join(self.batches[index:]))
        del self.batches[index:]

    def check(self):
        log, headers = self.log, [read_header(batch) for batch in self.batches]
        assert log.end_offset == (headers[-1].next_offset if headers else 0)
        files = sorted(self.directory.glob("*.log"))
        assert b"".join(path.read_bytes() for path in files) == b"".join(self.batches)
        for batch, header in zip(self.batches, headers, strict=True):
            found = log.locate(
                header.last_offset, below=log.end_offset, max_bytes=1, at_least_one=True
            )
            assert log.read(found, header.last_offset) == batch
            assert log.epochs.epoch_at(header.base_offset) == header.leader_epoch
        for producer in range(3):
            offsets = [h.base_offset for h in headers if h.producer_id == producer][-5:]
            known = log.producers.by_id.get(producer)
            assert [offset for *_, offset in (known.batches if known else [])] == offsets
        if headers:
            below = self.rng.choice(headers).next_offset
            records = [
                r for batch in self.batches for r in outline_records(batch) if r.offset < below
            ]
            for time in self.rng.sample(range(11_000), 10):
                expected = next((r for r in records if r.timestamp >= time), None)
                assert seek(log, time, below) == (expected and expected[:2])
            assert seek(log, None, below) == max(records, key=lambda r: r.timestamp)[:2]


@pytest.mark.parametrize("seed", range(8))
def test_appends_truncations_and_restarts_in_any_order(tmp_path, seed):
    model = Model(tmp_path, seed)
    for _ in range(30):
        model.append(model.rng.randint(1, 20))
        model.rng.choice([model.checkpoint, model.checkpoint, model.reopen, model.truncate])()
        model.check()


@pytest.mark.parametrize("suffix", ["index", "timeindex", "checkpoint"])
@pytest.mark.parametrize("damage", [None, b"", b"garbage" * 9])
def test_derived_files_are_rebuilt(tmp_path, suffix, damage):
    model = Model(tmp_path)
    model.append(60)
    model.checkpoint()
    paths = list(tmp_path.glob(f"*.{suffix}"))
    assert paths
    for path in paths:
        path.unlink() if damage is None else path.write_bytes(damage)
    model.reopen()
    model.check()


@pytest.mark.parametrize("seed", range(20))
def test_a_torn_write_leaves_the_batches_before_it_and_saves_the_rest(tmp_path, seed):
    model = Model(tmp_path, seed)
    model.append(40)
    path = model.rng.choice(sorted(tmp_path.glob("*.log")))
    data = path.read_bytes()
    at = model.rng.randrange(len(data))
    torn = data[:at] + (b"" if seed % 2 else b"\xfe" * 64 + data[at + 64 :])
    path.write_bytes(torn)
    position = at + sum(p.stat().st_size for p in tmp_path.glob("*.log") if p < path)
    while sum(map(len, model.batches)) > position:
        model.batches.pop()
    model.reopen()
    model.check()
    assert [offset for offset, _ in model.saved] == [model.log.end_offset]
    model.append(5)
    model.check()


def test_sequences(tmp_path):
    log = Model(tmp_path).log

    def produce(sequence, epoch=0, producer=1):
        batch = batch_of(
            b"a", b"b", producer_id=producer, producer_epoch=epoch, base_sequence=sequence
        )
        header = read_header(batch)
        try:
            earlier = log.producers.check(header, first_sequence=sequence if log.end_offset else 0)
        except ApiError as error:
            return error.code
        if earlier is None:
            assign_offset(batch, header, log.end_offset, 0)
            log.append(batch, header)
        return "new" if earlier is None else f"at {earlier}"

    gap = ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert [produce(2), produce(0), produce(0), produce(4), produce(2)] == [
        gap,
        "new",
        "at 0",
        gap,
        "new",
    ]
    assert [produce(4, epoch=1), produce(0, epoch=1)] == [gap, "new"]
    assert produce(4) == ErrorCode.INVALID_PRODUCER_EPOCH
    assert [produce(2**31 - 1, producer=2), produce(1, producer=2)] == ["new", "new"]
    log.producers.expire_idle(11, limit_ms=10, spared=())
    assert produce(50) == "new"


def test_truncating_into_an_unfinished_compaction_empties_the_log(tmp_path):
    log = Model(tmp_path).log
    for key in b"abaz":
        batch = build_batch([BatchRecord(0, 0, bytes([key]), b"value")])
        assign_offset(batch, header := read_header(batch), log.end_offset, 0)
        log.append(batch, header)
        log.roll()
    cleaning, group = CleanerPass(log, log.segments[:-1], 0, 1200, bytes(16)), log.segments[:1]
    cleaned = Segment.create_temporary(log.disk, tmp_path / "cleaned", SegmentSummary(0))
    list(chain(cleaning.build_offset_map(), cleaning.rewrite(group, cleaned)))
    log.start_state = cleaning.start_state_before_replacing(log.start_state)
    log.replace_segments(group, cleaned)
    # Keeping offsets 0 and 1 would leave the log without any value for the first key.
    planned = Truncation(2, TailStatus.NEVER_COMMITTED)
    fully = allow_for_cleanup(planned, cleaned_below=log.cleaned_below, first_lost_offset=None)[2]
    assert truncate_log(log, 2, lambda *_: None, fully=fully).end_offset == 0


def test_a_file_that_is_shortened_under_its_newest_batch_is_damage(tmp_path):
    log = Model(tmp_path).log
    batch = build_batch([BatchRecord(0, 0, b"key", b"value")])
    assign_offset(batch, header := read_header(batch), 0, 0)
    log.append(batch, header)
    log.segments[-1].file.truncate(0)
    with pytest.raises(DamageError):
        log.read(log.locate(0, below=1, max_bytes=1000, at_least_one=True), 0)


@pytest.mark.parametrize("seed", range(5))
def test_batches_appended_together_make_the_same_segments(tmp_path, seed):
    config = TopicConfig.resolve({"segment.bytes": "3000", "segment.ms": "6000"})
    folders = [tmp_path / name for name in ("singly", "together")]
    for folder in folders:
        folder.mkdir()
    model = Model(folders[0], seed)
    model.log.config = config
    model.append(300)
    log, rest = open_log(SystemDisk(), folders[1], config, model.save), model.batches
    while rest:
        count = model.rng.randint(1, 12)
        some, rest = rest[:count], rest[count:]
        log.append_all(memoryview(b"".join(some)), [read_header(each) for each in some])
    first, second = ({f.name: f.read_bytes() for f in each.glob("*.log")} for each in folders)
    assert first == second and len(first) > 10
    assert [each.summary for each in log.segments] == [each.summary for each in model.log.segments]
    assert log.producers.by_id == model.log.producers.by_id
