"""These helpers write keyed batches for compaction, and read a log one Fetch response at a time."""

from floodmark.protocol.records import BatchRecord, build_batch, read_records, split_batches
from tests.support.wire import BY_NAME


def keyed(key, value, timestamp=1000, **options):
    return build_batch([BatchRecord(0, timestamp, key, value)], **options)


def replies(wire, topic, offset=0, version=BY_NAME, **options):
    """Return each response up to the log's end, as a list of (header, batch) pairs."""
    found = []
    while records := (data := wire.fetch(topic, offset, version, **options)).records:
        found.append(list(split_batches(records)))
        offset = found[-1][-1][0].next_offset
    assert data.error_code == 0
    return found


def offsets_in(found):
    return [each.offset for reply in found for _, batch in reply for each in read_records(batch)]


def empty_batches_in(found):
    return [header for reply in found for header, _ in reply if not header.record_count]
