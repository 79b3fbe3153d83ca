"""What a topic's settings do to a produced batch before it is appended.

Nothing here touches a broker's state, so it may run in a worker thread.
"""

from itertools import islice

from floodmark.config.setting import LONG_MAX
from floodmark.config.topic import TopicConfig
from floodmark.protocol.batch import (
    BatchHeader,
    MissingKeyError,
    accept_batch,
    set_create_time,
    validate_produced,
    with_records,
)
from floodmark.protocol.compression import Allowance, Compression, TooCostlyError
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.records import outline_records
from floodmark.protocol.scan import NO_TIMESTAMP

# These costs are in the unit of `Allowance`.
_NAMED_RECORD_COST = 2048
_COMPRESSOR_COST = 128 * 1024
_RECOMPRESSED_BYTE_COST = 64
# Above this level, merely setting up a zstd compressor can take many milliseconds.
_MAX_CHEAP_ZSTD_LEVEL = 6
_ZSTD_SETUP_COST = 64 * 1024 * 1024

_NO_KEY = "A record of a compacted topic needs a key."
_NOT_CREATE_TIME = "Only a broker may set the log append time."


class BadRecordsError(ApiError):
    """A refusal that says which records of the batch are at fault, and why."""

    def __init__(self, cause: ApiError, reasons: dict[int, str]) -> None:
        super().__init__(cause.code, cause.message)
        self.reasons = reasons  # The key is the record's index in the batch.


def validate_batch(
    batch: memoryview, config: TopicConfig, now_ms: int, allowance: Allowance, *, allow_zstd: bool
) -> tuple[memoryview, BatchHeader]:
    """Return the batch to append, which lacks only its offset and any log append time.

    After `TooCostlyError`, the same batch and allowance may be passed again.
    """
    max_bytes = config.max_message_bytes
    if allowance.max_step_cost < len(batch) <= max_bytes:
        raise TooCostlyError
    earliest = now_ms - config.timestamp_before_max_ms
    latest = now_ms + config.timestamp_after_max_ms
    header = accept_batch(batch, max_bytes, config.compact, earliest, latest)
    if header and config.compression in (None, "NONE"):
        return batch, header
    remaining = allowance.remaining
    try:
        return _validate_in_full(batch, config, now_ms, allowance, allow_zstd=allow_zstd)
    except TooCostlyError:
        allowance.remaining = remaining
        raise


def _validate_in_full(
    batch: memoryview, config: TopicConfig, now_ms: int, allowance: Allowance, *, allow_zstd: bool
) -> tuple[memoryview, BatchHeader]:
    try:
        header, records, early = validate_produced(
            batch,
            max_bytes=config.max_message_bytes,
            require_keys=config.compact,
            allow_zstd=allow_zstd,
            earliest=now_ms - config.timestamp_before_max_ms,
            allowance=allowance,
        )
    except MissingKeyError as error:
        error.with_traceback(None)  # Its frames hold the decompressed records.
        raise _name_bad_records(error, batch, error.header, config, now_ms, allowance) from None
    fault = _time_fault(header.max_timestamp, header, config, now_ms)
    # With the log append time set, the records' own timestamps do not count.
    if not (fault or early == NO_TIMESTAMP or header.has_log_append_time):
        fault = _time_fault(early, header, config, now_ms)
    if fault:
        del records  # Naming decompresses them again.
        cause = ApiError(ErrorCode.INVALID_TIMESTAMP, fault)
        raise _name_bad_records(cause, batch, header, config, now_ms, allowance)
    if config.compression and (codec := Compression[config.compression]) != header.compression:
        batch = _recompress(header, records, codec, config, allowance)
    # This comes last, since it changes how a second try would judge the batch.
    if header.has_log_append_time:  # The batch may have been copied from another topic.
        set_create_time(batch, header)
    return batch, header


def _recompress(
    header: BatchHeader, records: memoryview, codec: int, config: TopicConfig, allowance: Allowance
) -> memoryview:
    level = config.compression_level
    if codec == Compression.ZSTD and level and level > _MAX_CHEAP_ZSTD_LEVEL:
        allowance.spend(_ZSTD_SETUP_COST)
    if codec:
        allowance.spend(_COMPRESSOR_COST + len(records) * _RECOMPRESSED_BYTE_COST)
    batch = with_records(header, records, codec, level)
    if header.size > config.max_message_bytes:
        raise ApiError(
            ErrorCode.MESSAGE_TOO_LARGE,
            f"With the topic's compression.type the batch has {header.size} bytes, but "
            f"max.message.bytes is {config.max_message_bytes}.",
        )
    return memoryview(batch)


def _time_fault(
    timestamp: int, header: BatchHeader, config: TopicConfig, now_ms: int
) -> str | None:
    if config.log_append_time or timestamp == NO_TIMESTAMP:
        return _NOT_CREATE_TIME if header.has_log_append_time else None
    if timestamp - now_ms > config.timestamp_after_max_ms:
        side = "after"
    elif config.timestamp_before_max_ms < min(now_ms - timestamp, LONG_MAX):
        side = "before"
    else:
        return None
    return (
        f"The timestamp {timestamp} is too far {side} the broker's time, {now_ms}. Correct the "
        f"producer's clock, or raise message.timestamp.{side}.max.ms."
    )


def _name_bad_records(
    cause: ApiError,
    batch: memoryview,
    header: BatchHeader,
    config: TopicConfig,
    now_ms: int,
    allowance: Allowance,
) -> BadRecordsError:
    """As in Kafka, a record's key is checked before its time, and any bad time decides the code."""
    count = min(header.record_count, allowance.records_to_examine)
    allowance.spend(count * _NAMED_RECORD_COST)
    allowance.records_to_examine -= count
    reasons = {}
    for index, record in enumerate(islice(outline_records(batch), count)):
        if config.compact and record.key is None:
            reasons[index] = _NO_KEY
        elif fault := _time_fault(record.timestamp, header, config, now_ms):
            reasons[index] = fault
            if cause.code != ErrorCode.INVALID_TIMESTAMP:
                cause = ApiError(ErrorCode.INVALID_TIMESTAMP, fault)
    return BadRecordsError(cause, reasons)
