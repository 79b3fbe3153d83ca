"""Properties that must hold for any bytes. Seeded tests and the fuzzer both check them."""

import ctypes
import random
import struct
import tempfile
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, structs

from floodmark.config.topic import TopicConfig
from floodmark.host.system import SystemDisk
from floodmark.log.flush import Flush
from floodmark.log.recovery import open_log
from floodmark.log.segment import DamageError
from floodmark.protocol import extensions, generated, native_codec, python_codec, scan
from floodmark.protocol.batch import (
    HEADER_BYTES,
    accept_batch,
    accept_batch_in_python,
    accept_header,
    accept_header_in_python,
    assign_offset,
    intact_headers,
    intact_headers_in_python,
    is_intact,
    read_header,
    validate_produced,
    write_header,
)
from floodmark.protocol.compression import Allowance, Compression
from floodmark.protocol.errors import ApiError, MalformedMessageError
from floodmark.protocol.headers import RequestHeader
from floodmark.protocol.records import BatchRecord, build_batch, read_records
from floodmark.protocol.schema import Api
from tests.support.messages import examples

CODECS = native_codec, python_codec
MESSAGES = [
    (api, kind, version)
    for api in (*vars(generated).values(), *vars(extensions).values())
    if isinstance(api, Api)
    for kind in (api.request, api.response)
    for version in range(api.min_version, api.max_version + 1)
]


def codec(data):
    """A frame is refused as malformed, or survives being written again. Both codecs agree."""
    api, kind, version = MESSAGES[int.from_bytes(data[:2]) % len(MESSAGES)]
    frame = _exact_copy(data[2:])
    decoded, twin = (_decode(each, api, kind, version, frame) for each in CODECS)
    assert _comparable(decoded) == _comparable(twin)
    if decoded is None:
        return "refused"
    if kind is api.request:
        decoded[0].api_key = api.key  # The caller has chosen the API by it, so it is not checked.
    again, twin = (_encode(each, api, kind, version, *decoded[:2]) for each in CODECS)
    assert again == twin
    frame = memoryview(b"".join(again))[4:]
    assert _comparable(_decode(native_codec, api, kind, version, frame)[:2]) == _comparable(
        decoded[:2]
    )
    return "accepted"


def _decode(codec, api, kind, version, frame):
    with suppress(MalformedMessageError):
        if kind is api.request:
            return codec.decode_request(api, frame)
        return codec.decode_response(api, version, frame)
    return None


def _encode(codec, api, kind, version, header, message):
    if kind is api.request:
        return codec.encode_request(
            api, header.version, header.correlation_id, header.client_id, message
        )
    return codec.encode_response(api, version, header, message)


def _comparable(value):
    """Return the value with its types, and with each float as bytes, since NaN equals nothing."""
    if isinstance(value, Struct):
        return type(value), _comparable(structs.astuple(value))
    if isinstance(value, list | tuple):
        return type(value), [_comparable(each) for each in value]
    return type(value), struct.pack("d", value) if isinstance(value, float) else value


def _exact_copy(data):
    """The copy has no spare byte behind it, so that a sanitizer sees a read beyond the end."""
    return memoryview((ctypes.c_ubyte * len(data)).from_buffer_copy(data)).cast("B")


def codec_samples():
    for number, (api, kind, version) in enumerate(MESSAGES):
        header = RequestHeader(api.key, version, 7, "client") if kind is api.request else 7
        for message, _ in examples(api, kind, version, 1):
            chunks = _encode(python_codec, api, kind, version, header, message)
            yield number.to_bytes(2) + b"".join(chunks)[4:]


def batch(data):
    """A batch is refused with an error code, or any reader can read it. Both scans agree."""
    given = bytearray(data)
    if len(given) >= HEADER_BYTES:
        header = read_header(given)
        exact = _exact_copy(given[HEADER_BYTES:])
        arguments = exact, header.record_count, header.base_timestamp, bool(header.crc & 1)
        assert scan.scan(*arguments) == scan.scan_in_python(*arguments)
        if header.leader_epoch % 8:  # Without a new checksum, nearly every input would be refused.
            header.size = len(given)
            write_header(given, header)
    whole = memoryview((ctypes.c_ubyte * len(given)).from_buffer_copy(given)).cast("B")
    assert intact_headers(whole) == intact_headers_in_python(whole)
    assert accept_header(whole, 1 << 20) == accept_header_in_python(whole, 1 << 20)
    limits = 1 << 20, False, 3, 2**40
    assert accept_batch(whole, *limits) == accept_batch_in_python(whole, *limits)
    (allowance := Allowance()).remaining = 1 << 20
    try:
        header, _, _ = validate_produced(
            memoryview(given),
            max_bytes=1 << 20,
            require_keys=False,
            allow_zstd=True,
            allowance=allowance,
        )
    except ApiError:
        return "refused"
    assert is_intact(given, read_header(given))
    records = list(read_records(given))
    assert [each.offset for each in records] == list(range(header.record_count))
    return "accepted"


def batch_samples():
    records = [
        BatchRecord(0, 5, b"k", b"v" * 9, [("h", b"x"), ("n", None)]),
        BatchRecord(1, -1, None, None),
    ]
    for compression in Compression:
        for numbers in ({}, {"producer_id": 1, "producer_epoch": 0, "base_sequence": 0}):
            yield bytes(build_batch(records, compression=compression, **numbers))


class _NoSyncDisk(SystemDisk):
    def sync(self, path):
        """No power is lost here, and fsync would take most of the time."""


_CONFIG = TopicConfig.resolve({"segment.bytes": "1024", "index.interval.bytes": "200"})


def recovery(data):
    """However a log's files are damaged, it opens, and serves only what was written, in place.

    The input is the log's length, where it has a checkpoint, and then five bytes for each damage.
    """
    count, checkpoint_at = data[:2].ljust(2, b"\0")
    with tempfile.TemporaryDirectory() as name:
        written = _write_log(folder := Path(name), count % 24, checkpoint_at % 32)
        for at in range(2, min(len(data) - 4, 40), 5):
            _damage(sorted(folder.iterdir()), *data[at : at + 5])
        log = open_log(_NoSyncDisk(), folder, _CONFIG, lambda *_: None)
        assert log.end_offset <= len(written)
        outcome = "accepted" if log.end_offset == len(written) else "refused"
        for offset, expected in enumerate(written[: log.end_offset]):
            with suppress(DamageError):  # Below a checkpoint, damage is found on reading.
                found = log.locate(offset, below=log.end_offset, max_bytes=1, at_least_one=True)
                # The epoch alone has no checksum. Comparing with a leader finds a wrong epoch.
                assert _without_epoch(log.read(found, offset)) == _without_epoch(expected)
        log.close()
        assert open_log(_NoSyncDisk(), folder, _CONFIG, None).end_offset == log.end_offset
    return outcome


def _without_epoch(batch):
    return batch[:12] + batch[16:]


def _write_log(folder, count, checkpoint_at):
    log, written = open_log(_NoSyncDisk(), folder, _CONFIG, None), []
    for offset in range(count):
        if offset == checkpoint_at:
            (flush := Flush(log, checkpoint=True)).run()
            flush.finish()
        numbers = {"producer_id": offset % 2, "producer_epoch": 0, "base_sequence": offset // 2}
        made = build_batch([BatchRecord(0, offset, None, b"%d" % offset * 50)], **numbers)
        assign_offset(made, header := read_header(made), offset, offset // 5)
        log.append(made, header)
        written.append(bytes(made))
    log.close()
    return written


def _damage(paths, which, how, high, low, value):
    if not paths:
        return
    path = paths[which % len(paths)]
    old = path.read_bytes()
    at = (high << 8 | low) % (len(old) + 1)
    if how % 6 == 5:
        path.unlink()
        return
    other = paths[value % len(paths)].read_bytes()
    one, run = bytes([value]), bytes(value)
    tails = [one + old[at + 1 :], b"", run + old[at + value :], other, other + old[at:]]
    path.write_bytes(old[:at] + tails[how % 6])


def recovery_samples():
    rng = random.Random(0)
    return (rng.randbytes(size) for size in (2, 7, 12, 22) for _ in range(8))


PROPERTIES = {
    "codec": (codec, codec_samples),
    "batch": (batch, batch_samples),
    "recovery": (recovery, recovery_samples),
}
