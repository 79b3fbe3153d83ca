"""floodmark consume"""

import os
import re
import sys
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import click
import msgspec

from floodmark.admin.client import Admin, UnreachableError
from floodmark.admin.offsets import EARLIEST, LATEST, list_offsets
from floodmark.admin.topics import check_listed
from floodmark.cli.librdkafka import new_client
from floodmark.cli.options import INT32_MAX, SECONDS, TEXT, json_option
from floodmark.cli.output import printable
from floodmark.cli.remote import Remote, talks_to_cluster
from floodmark.errors import FloodmarkError

if TYPE_CHECKING:
    from confluent_kafka import Message

_POLL_S = 0.05
_POLL_RECORDS = 2000
_NO_END = 2**63


@dataclass
class _Span:
    start: int
    end: int


def _start(ctx: click.Context, param: click.Parameter, text: str) -> int:
    named = {"beginning": EARLIEST, "earliest": EARLIEST, "end": LATEST, "latest": LATEST}
    if text.lower() not in named and not re.fullmatch("[0-9]{1,18}", text):
        raise click.BadParameter("Use beginning, end or an offset.")
    return named.get(text.lower()) or int(text)


@click.command()
@click.argument("topic", type=TEXT)
@click.option("--partition", type=click.IntRange(0, INT32_MAX), metavar="N")
@click.option(
    "--from",
    "start",
    default="beginning",
    show_default=True,
    metavar="beginning|end|OFFSET",
    callback=_start,
)
@click.option("-f", "--follow", is_flag=True, help="Go on waiting for new records.")
@click.option("-n", "--max-messages", type=click.IntRange(1), metavar="N", help="Stop after N.")
@click.option("--key-separator", metavar="TEXT", help="Print each key and this before its value.")
@click.option(
    "--timeout",
    type=SECONDS,
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="Fail if records that exist cannot be read for this long.",
)
@json_option
@talks_to_cluster(passes_settings_on=True)
def consume(
    remote: Remote,
    topic: str,
    partition: int | None,
    start: int,
    follow: bool,
    max_messages: int | None,
    key_separator: str | None,
    timeout: float,
    as_json: bool,
) -> None:
    """Print a topic's records, one a line, up to where it ends now."""
    spans = remote.run(lambda admin: _find_spans(admin, topic, partition, start, timeout))
    if follow:
        spans = {index: _Span(span.start, _NO_END) for index, span in spans.items()}
    render = _as_json if as_json else _as_line(os.fsencode(key_separator or ""))
    output, remaining = sys.stdout.buffer, max_messages or _NO_END
    reading = _read(remote, topic, spans, float("inf") if follow else timeout)
    with suppress(*([KeyboardInterrupt] if follow else [])), closing(reading):
        for messages in reading:
            lines = [render(message) for message in messages[:remaining]]
            if output.isatty():
                lines = [printable(line.decode(errors="replace")).encode() for line in lines]
            output.write(b"\n".join([*lines, b""]))
            output.flush()
            if not (remaining := remaining - len(lines)):
                break


async def _find_spans(
    admin: Admin, topic: str, partition: int | None, start: int, timeout_s: float
) -> dict[int, _Span]:
    deadline = time.monotonic() + timeout_s
    metadata = await admin.metadata([topic])
    while True:
        (listed,) = metadata.topics
        check_listed(listed)
        count = len(listed.partitions)
        if partition is not None and partition >= count:
            raise FloodmarkError(f"Topic {topic} has partitions 0 to {count - 1}, not {partition}.")
        firsts = await list_offsets(admin, metadata, EARLIEST, timeout_ms=2000)
        ends = await list_offsets(admin, metadata, LATEST, timeout_ms=2000)
        keys = [(topic, index) for index in range(count) if partition in (None, index)]
        silent = [key[1] for key in keys if key not in firsts or key not in ends]
        if not silent:
            return {key[1]: _span(key, start, firsts[key], ends[key]) for key in keys}
        if time.monotonic() > deadline:
            raise _unreadable(topic, silent, timeout_s)
        await admin.host.clock.sleep(50)
        with suppress(UnreachableError):
            metadata = await admin.metadata([topic])


def _span(key: tuple[str, int], start: int, first: int, end: int) -> _Span:
    start = {EARLIEST: first, LATEST: end}.get(start, start)
    if not first <= start <= end:
        raise FloodmarkError(
            f"{key[0]}-{key[1]} has no offset {start}. Give --from one from {first} to {end}."
        )
    return _Span(start, end)


def _read(
    remote: Remote, topic: str, spans: dict[int, _Span], timeout_s: float
) -> "Generator[list[Message], None, None]":
    from confluent_kafka import Consumer, KafkaError, TopicPartition

    ends = {index: span.end for index, span in spans.items() if span.start < span.end}
    fixed = {
        "group.id": "floodmark-consume",  # Required, though the group is never joined.
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "error",
    }
    defaults = {"isolation.level": "read_uncommitted", "fetch.queue.backoff.ms": 5}
    with closing(new_client(Consumer, remote, defaults=defaults, fixed=fixed)) as consumer:
        consumer.assign([TopicPartition(topic, index, spans[index].start) for index in ends])
        deadline = time.monotonic() + timeout_s
        while ends:
            records, failure = [], None
            for message in consumer.consume(_POLL_RECORDS, _POLL_S):
                index, offset, error = (
                    message.partition() or 0,
                    message.offset() or 0,
                    message.error(),
                )
                if error is None:
                    if offset < ends.get(index, 0):
                        records.append(message)
                    offset += 1
                elif error.code() != KafkaError._PARTITION_EOF:
                    failure = error
                    break
                if offset >= ends.get(index, _NO_END):
                    del ends[index]
            if records:
                yield records
                deadline = time.monotonic() + timeout_s
            if failure is not None:
                raise FloodmarkError(f"Cannot go on reading {topic}: {failure.str()}.")
            if ends and time.monotonic() > deadline:
                raise _unreadable(topic, list(ends), timeout_s)


def _unreadable(topic: str, partitions: list[int], timeout_s: float) -> FloodmarkError:
    return FloodmarkError(
        f"{topic}-{partitions[0]} could not be read for {timeout_s:g} s. "
        f"`floodmark topic describe {topic}` says why."
    )


def _as_line(separator: bytes) -> "Callable[[Message], bytes]":
    if separator:
        return lambda message: separator.join((message.key() or b"", message.value() or b""))
    return lambda message: message.value() or b""


def _as_json(message: "Message") -> bytes:
    def text(data: bytes | str | None) -> str | None:
        return data.decode(errors="backslashreplace") if isinstance(data, bytes) else data

    return msgspec.json.encode(
        {
            "partition": message.partition(),
            "offset": message.offset(),
            "timestamp": message.timestamp()[1],
            "key": text(message.key()),
            "value": text(message.value()),
            "headers": [[header[0], text(header[1])] for header in message.headers() or ()],
        }
    )
