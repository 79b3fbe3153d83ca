"""What a topic's settings do to a produced batch before it is appended."""

from itertools import islice

from floodmark.config.setting import LONG_MAX
from floodmark.config.topic import TopicConfig
from floodmark.host.interface import Clock
from floodmark.protocol.batch import (
    HEADER_BYTES,
    BatchHeader,
    MissingKeyError,
    set_append_time,
    set_create_time,
    validate_produced,
    with_records,
)
from floodmark.protocol.compression import Allowance, Compression, decompress
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.records import outline_records

_NO_TIMESTAMP = -1
_NO_KEY = "A record of a compacted topic needs a key."
_NOT_CREATE_TIME = "Only a broker may set the log append time."


class BadRecordsError(ApiError):
    """A refusal that says which records of the batch are at fault, and why."""

    def __init__(self, cause: ApiError, reasons: dict[int, str]) -> None:
        super().__init__(cause.code, cause.message)
        self.reasons = reasons  # The key is the record's index in the batch.


def validate_batch(
    batch: memoryview, config: TopicConfig, clock: Clock, allowance: Allowance, *, allow_zstd: bool
) -> tuple[memoryview, BatchHeader]:
    now_ms = clock.wall_ms()
    try:
        header = validate_produced(
            batch,
            max_bytes=config.max_message_bytes,
            require_keys=config.compact,
            allow_zstd=allow_zstd,
            allowance=allowance,
        )
    except MissingKeyError as error:
        raise _name_bad_records(error, batch, error.header, config, now_ms, allowance) from None
    if fault := _first_time_fault(batch, header, config, now_ms):
        cause = ApiError(ErrorCode.INVALID_TIMESTAMP, fault)
        raise _name_bad_records(cause, batch, header, config, now_ms, allowance)
    if config.log_append_time:
        set_append_time(batch, header, now_ms)
    elif header.has_log_append_time:  # The batch may have been copied from another topic.
        set_create_time(batch, header)
    if config.compression is None:
        return batch, header
    codec = Compression[config.compression]
    if codec == header.compression:
        return batch, header
    records = decompress(header.compression, batch[HEADER_BYTES:])
    batch = memoryview(with_records(header, records, codec, config.compression_level))
    if header.size > config.max_message_bytes:
        raise ApiError(
            ErrorCode.MESSAGE_TOO_LARGE,
            f"With the topic's compression.type the batch has {header.size} bytes, but "
            f"max.message.bytes is {config.max_message_bytes}.",
        )
    return batch, header


def _first_time_fault(
    batch: memoryview, header: BatchHeader, config: TopicConfig, now_ms: int
) -> str | None:
    fault = _time_fault(header.max_timestamp, header, config, now_ms)
    if fault or config.log_append_time or config.timestamp_before_max_ms == LONG_MAX:
        return fault
    faults = (
        _time_fault(each.timestamp, header, config, now_ms) for each in outline_records(batch)
    )
    return next(filter(None, faults), None)


def _time_fault(
    timestamp: int, header: BatchHeader, config: TopicConfig, now_ms: int
) -> str | None:
    if config.log_append_time or timestamp == _NO_TIMESTAMP:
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
