"""Whatever framing a broker accepts, Kafka's Java client reads the same records from it."""

import random
from pathlib import Path
from zlib import crc32

from floodmark.protocol.batch import read_header, validate_produced
from floodmark.protocol.errors import ApiError
from floodmark.protocol.records import read_records
from tests.support import apache_kafka
from tests.support.framings import FRAMINGS, mutated


def is_accepted(batch):
    try:
        validate_produced(memoryview(batch), max_bytes=1 << 20, require_keys=False, allow_zstd=True)
    except ApiError:
        return False
    return True


def test_java_reads_every_batch_that_is_accepted(tmp_path):
    rng = random.Random(0)
    offered = FRAMINGS | {f"mutant {number}": mutated(rng) for number in range(5000)}
    accepted = {name: batch for name, batch in offered.items() if is_accepted(batch)}
    mutants = (batch for name, batch in accepted.items() if name not in FRAMINGS)
    assert {read_header(batch).compression for batch in mutants} == {1, 2, 3, 4}

    path = tmp_path / "batches"
    path.write_bytes(b"".join(len(batch).to_bytes(4) + batch for batch in accepted.values()))
    printed = apache_kafka.run(
        apache_kafka.java(Path(__file__).with_name("ReadBatches.java"), path)
    )
    misread = {
        name: line
        for (name, batch), line in zip(accepted.items(), printed.splitlines(), strict=True)
        if line != str(crc32(b"".join(record.value or b"" for record in read_records(batch))))
    }
    assert misread == {}
