"""What a topic's settings do to a produced batch before it is appended."""

from floodmark.config.setting import LONG_MAX
from floodmark.config.topic import TopicConfig
from floodmark.host.interface import Clock
from floodmark.protocol.batch import (
    HEADER_BYTES,
    BatchHeader,
    set_append_time,
    validate_produced,
    with_records,
)
from floodmark.protocol.compression import Allowance, Compression, decompress
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.records import outline_records


def take_in(
    batch: memoryview, config: TopicConfig, clock: Clock, allowance: Allowance, *, allow_zstd: bool
) -> tuple[memoryview, BatchHeader]:
    header = validate_produced(
        batch,
        max_bytes=config.max_message_bytes,
        require_keys=config.compact,
        allow_zstd=allow_zstd,
        allowance=allowance,
    )
    if config.log_append_time:
        set_append_time(batch, header, clock.wall_ms())
    else:
        _check_times(batch, header, config, clock.wall_ms())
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


def _check_times(batch: memoryview, header: BatchHeader, config: TopicConfig, now_ms: int) -> None:
    if header.max_timestamp - now_ms > config.timestamp_after_max_ms:
        raise _bad_time(header.max_timestamp, now_ms, "after")
    if config.timestamp_before_max_ms < LONG_MAX:
        for record in outline_records(batch):
            if (
                record.timestamp != -1
                and now_ms - record.timestamp > config.timestamp_before_max_ms
            ):
                raise _bad_time(record.timestamp, now_ms, "before")


def _bad_time(timestamp: int, now_ms: int, side: str) -> ApiError:
    return ApiError(
        ErrorCode.INVALID_TIMESTAMP,
        f"The timestamp {timestamp} is too far {side} the broker's time, {now_ms}. Correct the "
        f"producer's clock, or raise message.timestamp.{side}.max.ms.",
    )
