"""The coordinators' quick encoders give the bytes of the general ones."""

from random import Random

import pytest

from floodmark.coordinator.group import records
from floodmark.coordinator.group.records import Commit, GroupKey, OffsetKey
from floodmark.protocol.batch import CONTROL_BIT, TRANSACTIONAL_BIT, read_header
from floodmark.protocol.batch_builder import BatchBuilder
from floodmark.protocol.markers import Marker, marker_batch, read_marker
from floodmark.protocol.records import BatchRecord, build_batch


def test_a_built_batch_equals_a_producers():
    random, builder, added = Random(1), BatchBuilder(), []
    for _ in range(100):
        sizes = [random.choice([0, 1, 63, 64, 9000]) for _ in range(random.randint(1, 3))]
        write = [(random.randbytes(n), random.choice([None, b"", bytes(n)])) for n in sizes]
        assert not builder.add(write, 1)
        assert builder.add(write)
        added += [BatchRecord(0, 77, key, value) for key, value in write]
    batch, header = builder.build(77, 5, 6, TRANSACTIONAL_BIT)
    expected = build_batch(added, producer_id=5, producer_epoch=6, flags=TRANSACTIONAL_BIT)
    assert (batch, header) == (expected, read_header(expected))


def test_offsets_encoded_together_equal_those_encoded_alone():
    random, changes = Random(2), []

    def mostly(usual, other):
        return usual if random.random() < 0.9 else other

    for index in range(2000):
        key = OffsetKey(mostly("g", "grüppe"), mostly("t", "u" * 249), index)
        commit = Commit(
            *(random.randrange(-1, 2**63), random.randrange(-1, 2**31), mostly("", "é" * 200)),
            *(mostly(5, 6), mostly(b"i" * 16, bytes(16)), mostly(-1, 9)),
        )
        changes.append(mostly((key, mostly(commit, None)), (GroupKey("g"), None)))
    alone = [(records.encode(key), value and records.encode(value)) for key, value in changes]
    size = sum(len(key) + len(value or b"") for key, value in alone)
    assert records.encode_all(changes, size) == alone
    assert records.encode_all(changes, size - 1) is None


@pytest.mark.parametrize("commit", [False, True])
def test_a_marker_is_read_in_the_usual_layout_and_in_a_longer_one(commit):
    marker = Marker(2**40, 300, commit, 70_000)

    def general(extra):
        record = BatchRecord(0, 9, bytes([0, 0, 0, commit]), (70_000).to_bytes(6) + extra)
        flags = TRANSACTIONAL_BIT | CONTROL_BIT
        return build_batch([record], producer_id=2**40, producer_epoch=300, flags=flags)

    assert marker_batch(marker, 9)[0] == general(b"")
    assert read_marker(general(b"")) == read_marker(general(b"more")) == marker
