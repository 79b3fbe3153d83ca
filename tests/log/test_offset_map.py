"""Compaction's offset map, in C and in Python."""

import random
import tracemalloc

import pytest

from floodmark.log import offset_map
from floodmark.log.offset_map import LATEST, SUPERSEDED, UNDECIDED, OffsetMapInPython
from floodmark.protocol.batch import CONTROL_BIT, HEADER_BYTES, assign_offset, read_header
from floodmark.protocol.records import BatchRecord, build_batch
from tests.support.programs import require

SECRET = bytes(range(16))


def native_map():
    is_built = offset_map.OffsetMap is not OffsetMapInPython
    require("The C extension", is_built, "install a C compiler, then the package again")
    return offset_map.OffsetMap


@pytest.fixture(params=["C", "Python"])
def make_map(request):
    return native_map() if request.param == "C" else OffsetMapInPython


def batch_at(offset, *pairs, **options):
    records = [BatchRecord(0, 100 + n, *pair) for n, pair in enumerate(pairs)]
    batch = build_batch(records, **options)
    assign_offset(batch, read_header(batch), offset, 0)
    return batch


def records_of(*pairs):
    return memoryview(batch_at(0, *pairs))[HEADER_BYTES:]


def test_only_the_last_record_of_each_key_is_selected(make_map):
    keys = make_map(10, SECRET)
    records = records_of((b"", b"1"), (b"a", None), (None, b"2"), (b"b", b"3"), (b"b", b"4"))
    assert keys.add(records, 5, 20, 0) == (None, True)
    assert keys.add(records_of((b"b", b"5")), 1, 25, 0) == (None, False)
    assert len(keys) == 3
    first_two = records_of((b"", b"1"), (b"a", None))
    assert keys.select(records, 5, 20, 100, 21) == (first_two, 2, 101, -1)
    assert keys.select(records, 5, 20, 100, 22) == (records_of((b"", b"1")), 1, 100, 21)


def test_a_full_map_takes_no_new_key_and_says_where_it_stopped(make_map):
    records = records_of((b"a", b""), (b"b", b""), (b"a", b""), (b"c", None), (b"b", b""))
    assert (keys := make_map(2, SECRET)).add(records, 5, 10, 0) == (13, False)
    assert keys.select(records, 5, 10, 100, 0)[1] == 4
    assert make_map(2, SECRET).add(records, 5, 10, 13) == (None, True)


def test_whole_batches_are_mapped_and_classified(make_map):
    cases = [
        (SUPERSEDED, batch_at(0, (b"a", b""), (b"b", None))),
        (UNDECIDED, batch_at(2, (b"a", b""), (b"c", b""))),
        (LATEST, batch_at(4, (b"a", b""), (b"b", b""))),
        (UNDECIDED, batch_at(6, (b"d", None))),
        (UNDECIDED, batch_at(7, (None, b""))),
        (UNDECIDED, batch_at(8, (b"a", b""), compression=1)),
        (UNDECIDED, batch_at(9, (b"a", b""), flags=CONTROL_BIT)),
    ]
    batches = memoryview(b"".join(batch for _, batch in cases))
    assert (keys := make_map(10, SECRET)).add_batches(batches) == (None, True)
    assert list(keys.classify(batches)) == [verdict for verdict, _ in cases]
    assert make_map(2, SECRET).add_batches(batches) == (3, True)


def test_digests_depend_on_the_secret(make_map):
    digests = [make_map(1, secret).digest(b"key") for secret in (SECRET, SECRET, bytes(16))]
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    ("length", "expected"),
    [
        (0, "A3817F04BA25A8E66DF67214C7550293"),
        (1, "DA87C1D86B99AF44347659119B22FC45"),
        (7, "A1F1EBBED8DBC153C0B84AA61FF08239"),
        (8, "3B62A9BA6258F5610F83E264F31497B4"),
        (15, "5493E99933B0A8117E08EC0F97CFC3D9"),
        (63, "5150D1772F50834A503E069A973FBD7C"),
    ],
)
def test_the_digest_in_c_is_what_openssl_gives_for_siphash(length, expected):
    assert native_map()(1, SECRET).digest(bytes(range(length))) == bytes.fromhex(expected)


def test_a_full_map_in_python_stays_within_its_memory():
    records = records_of(*((b"%d" % n, b"") for n in range(5000)))
    tracemalloc.start()
    try:
        (keys := OffsetMapInPython(5000, SECRET)).add(records, 5000, 0, 0)
        used, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(keys) == 5000
    assert used <= 5000 * offset_map.BYTES_PER_KEY


def test_the_twins_agree_on_any_bytes():
    rng, outcomes = random.Random(5), set()

    def random_batch():
        keys, values = [None, b"", b"a", b"b", b"c", b"long" * 40], [None, b"", b"v" * 70]
        pairs = [(rng.choice(keys), rng.choice(values)) for _ in range(rng.randint(1, 3))]
        return batch_at(rng.choice([rng.randrange(20), 2**63 - 2]), *pairs)

    def damaged(data):
        data = data[: rng.choice([None, None, None, rng.randrange(len(data))])]
        for _ in range(rng.randrange(3) if data else 0):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 3, 0x80, 0xFF, rng.randrange(256)])
        return memoryview(data)

    def outcome(keys, method, arguments):
        try:
            return getattr(keys, method)(*arguments), len(keys)
        except ValueError:
            return None, len(keys)

    for _ in range(1000):
        max_keys = rng.randint(1, 8)
        in_c, in_python = native_map()(max_keys, SECRET), OffsetMapInPython(max_keys, SECRET)
        for _ in range(12):
            header = read_header(batch := random_batch())
            records = damaged(batch[HEADER_BYTES:]), header.record_count, header.base_offset
            method, arguments = rng.choice(
                [
                    ("add", (*records, rng.randrange(10))),
                    ("select", (*records, rng.choice([0, 2**63 - 1]), rng.randrange(20))),
                    ("add_batches", [damaged(batch + random_batch())]),
                    ("classify", [damaged(batch + random_batch())]),
                ]
            )
            found = outcome(in_c, method, arguments)
            assert found == outcome(in_python, method, arguments), (method, bytes(arguments[0]))
            outcomes.add((method, found[0] is None))
    assert len(outcomes) == 8
