"""floodmark consume"""

import os
import re
import signal
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TYPE_CHECKING

import click
import msgspec

from floodmark.admin.client import Target
from floodmark.admin.group_consumer import read_as_member
from floodmark.admin.offsets import EARLIEST, LATEST
from floodmark.admin.reading import NO_END, OffsetRange, find_ranges, read_ranges
from floodmark.cli.options import TEXT, json_option, partition_option, seconds_option
from floodmark.cli.output import print_lines
from floodmark.cli.remote import talks_to_cluster

if TYPE_CHECKING:
    from confluent_kafka import Message


def _start(ctx: click.Context, param: click.Parameter, text: str) -> int:
    named = {"beginning": EARLIEST, "earliest": EARLIEST, "end": LATEST, "latest": LATEST}
    if text.lower() not in named and not re.fullmatch("[0-9]{1,18}", text):
        raise click.BadParameter("Use beginning, end or an offset.")
    return named.get(text.lower()) or int(text)


@click.command()
@click.argument("topic", type=TEXT)
@partition_option
@click.option(
    "--from",
    "start",
    default="beginning",
    show_default=True,
    metavar="beginning|end|OFFSET",
    callback=_start,
)
@click.option(
    "--group",
    type=TEXT,
    help="Join this group, go on from its offsets, and commit what is printed. To take only some "
    "records, use -n: all that fits into a pipe counts as printed.",
)
@click.option("-f", "--follow", is_flag=True, help="Go on waiting for new records.")
@click.option("-n", "--max-messages", type=click.IntRange(1), metavar="N", help="Stop after N.")
@click.option("--key-separator", metavar="TEXT", help="Print each key and this before its value.")
@seconds_option("--timeout", "Fail if records that exist cannot be read for this long.")
@json_option
@talks_to_cluster(passes_settings_on=True)
def consume(
    target: Target,
    topic: str,
    partition: int | None,
    start: int,
    group: str | None,
    follow: bool,
    max_messages: int | None,
    key_separator: str | None,
    timeout: float,
    as_json: bool,
) -> None:
    """Print a topic's records, one a line, up to where it ends now."""
    remaining = max_messages or NO_END
    if group is not None and (partition is not None or start >= 0 or not group):
        raise click.UsageError(
            "--group needs a name, and chooses partitions and offsets itself. "
            "`floodmark group reset` moves it."
        )
    ranges = target.run(lambda admin: find_ranges(admin, topic, partition, start, timeout))
    if group is None:
        if follow:
            ranges = {index: OffsetRange(span.start, NO_END) for index, span in ranges.items()}
        reading = read_ranges(target, topic, ranges, float("inf") if follow else timeout, remaining)
    else:
        reading = read_as_member(
            target,
            topic,
            group,
            from_end=start == LATEST,
            ends={index: span.end for index, span in ranges.items()},
            limit=remaining,
            timeout_s=None if follow else timeout,
        )
    render = _as_json if as_json else _as_line(os.fsencode(key_separator or ""))
    # SIGTERM must raise an exception, so that the consumer closes and leaves its group.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(*([KeyboardInterrupt] if follow else [])), closing(reading):
        for messages in reading:
            print_lines(list(map(render, messages)))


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
