"""floodmark produce"""

import os
import select
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

import click

from floodmark.admin.client import Admin, Target, UnreachableError
from floodmark.admin.librdkafka import PRODUCER_DEFAULTS, ConnectionErrors, new_client
from floodmark.admin.topics import check_listed, check_partition
from floodmark.cli.options import SECONDS, TEXT, partition_option
from floodmark.cli.output import note
from floodmark.cli.remote import talks_to_cluster
from floodmark.errors import FloodmarkError
from floodmark.protocol.errors import ErrorCode

if TYPE_CHECKING:
    from confluent_kafka import KafkaError, Message

MAX_RECORD_BYTES = 64 * 2**20
_READ_BYTES = 256 * 1024
_POLL_S = 0.1
_QUEUE_KIB = 96 * 1024
_CREATION_TRIES = 20


@click.command()
@click.argument("topic", type=TEXT)
@partition_option
@click.option("--key-separator", metavar="TEXT", help="Split each line into a key and a value.")
@click.option(
    "--acks",
    type=click.Choice(["all", "1", "0"], case_sensitive=False),
    help="With all, retries neither double nor reorder records.  [default: all]",
)
@click.option(
    "--compression",
    type=click.Choice(["none", "gzip", "snappy", "lz4", "zstd"], case_sensitive=False),
)
@click.option(
    "--timeout",
    type=SECONDS,
    metavar="SECONDS",
    help="Give up on a record after this long.  [default: 60]",
)
@talks_to_cluster(passes_settings_on=True)
def produce(
    target: Target,
    topic: str,
    partition: int | None,
    key_separator: str | None,
    acks: str | None,
    compression: str | None,
    timeout: float | None,
) -> None:
    """Write each line of standard input as a record.

    Only the newline is removed, so `consume` gives the same bytes back.
    """
    if key_separator == "":
        raise click.UsageError("--key-separator cannot be empty.")
    flags = {
        "acks": acks,
        "compression.type": compression,
        "delivery.timeout.ms": timeout and max(int(timeout * 1000), 100),
    }
    sender = _Sender(target, topic, partition, {k: v for k, v in flags.items() if v is not None})
    with closing(sender):
        target.run(lambda admin: _check_target(admin, topic, partition))
        if sys.stdin.isatty():
            note("Type one record a line. Ctrl-D ends.")
        try:
            for lines in _read_lines():
                sender.send(lines, os.fsencode(key_separator or ""))
        finally:
            sender.finish()
    note(f"Wrote {sender.sent} record(s) to {topic}.")


async def _check_target(admin: Admin, topic: str, partition: int | None) -> None:
    # Apache Kafka calls a topic unknown while it is creating it.
    retriable = (ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, ErrorCode.LEADER_NOT_AVAILABLE)
    for _ in range(_CREATION_TRIES):
        (listed,) = (await admin.metadata([topic], auto_create=True)).topics
        if listed.error_code not in retriable:
            break
        await admin.host.clock.sleep(100)
    check_listed(listed)
    check_partition(topic, partition, len(listed.partitions))
    # The leaders may have other addresses and certificates than the broker that was named.
    leaders = {p.leader_id for p in listed.partitions if partition in (None, p.partition_index)}
    for leader in sorted(leaders):
        with suppress(UnreachableError):
            await admin.connect(leader)


def _read_lines() -> Iterator[list[bytes]]:
    """Yield lists of lines. Quiet input yields empty lists, so that failures show at once."""
    source, rest = sys.stdin.fileno(), bytearray()
    while True:
        if not select.select([source], [], [], _POLL_S)[0]:
            yield []
            continue
        chunk = os.read(source, _READ_BYTES)
        if not chunk:
            break
        *lines, last = chunk.split(b"\n")
        if lines:
            lines[0], rest = bytes(rest) + lines[0], bytearray()
            yield lines
        rest += last
        if len(rest) > MAX_RECORD_BYTES:
            raise FloodmarkError(f"A line is longer than {MAX_RECORD_BYTES} bytes. Split it.")
    if rest:
        yield [bytes(rest)]


class _Sender:
    def __init__(
        self, target: Target, topic: str, partition: int | None, flags: dict[str, Any]
    ) -> None:
        from confluent_kafka import Producer

        self.sent = 0
        self._topic = topic
        self._partition = -1 if partition is None else partition
        self._failures = 0
        self._first_failure = ""
        self._connection_errors = ConnectionErrors()
        acks = str(flags.get("acks") or target.client_settings.get("acks", "all"))
        defaults = {
            **PRODUCER_DEFAULTS,
            "enable.idempotence": acks in ("all", "-1"),
            "delivery.timeout.ms": 60_000,
            "message.max.bytes": MAX_RECORD_BYTES + _READ_BYTES * 2,  # The topic's limit decides.
            "queue.buffering.max.kbytes": _QUEUE_KIB,
            "partitioner": "murmur2_random",  # A key goes where Kafka's own producer sends it.
        }
        reports = {
            "delivery.report.only.error": True,
            "on_delivery": self._failed,
            "error_cb": self._connection_errors,
        }
        self._producer = new_client(Producer, target, defaults=defaults, fixed=flags | reports)

    def send(self, lines: list[bytes], separator: bytes) -> None:
        from confluent_kafka import KafkaException

        key = None
        for value in lines:
            if separator:
                key, found, value = value.partition(separator)
                if not found:
                    raise FloodmarkError(
                        f"Line {self.sent + 1} has no key separator, so only the lines before it "
                        "were written."
                    )
            while True:
                try:
                    self._producer.produce(self._topic, value, key, self._partition)
                    break
                except BufferError:
                    self._poll(0.005)
                except KafkaException as error:
                    raise FloodmarkError(
                        f"Line {self.sent + 1} was not sent: {error.args[0].str()}."
                    ) from None
            self.sent += 1
        self._poll(0)

    def _poll(self, timeout_s: float) -> None:
        self._producer.poll(timeout_s)
        if self._failures:
            raise self._delivery_error()

    def finish(self) -> None:
        # After a refused login the queued records would only wait for their timeout.
        while not self._connection_errors.has_raised and self._producer.flush(_POLL_S):
            if self._failures:
                self._producer.purge(in_queue=True, in_flight=False, blocking=False)
        if self._failures:
            raise self._delivery_error()

    def close(self) -> None:
        # Dropping the producer joins librdkafka's threads. A thread that is in a TLS handshake
        # while the process exits and frees OpenSSL would crash the process.
        del self._producer

    def _failed(self, error: "KafkaError | None", message: "Message") -> None:
        if error is not None:
            self._failures += 1
            self._first_failure = self._first_failure or _explain(
                error, message, self._connection_errors.latest
            )

    def _delivery_error(self) -> FloodmarkError:
        return FloodmarkError(
            f"{self._failures} of {self.sent} record(s) were not acknowledged, and no more were "
            f"read. {self._first_failure}"
        )


def _explain(error: "KafkaError", message: "Message", connection_error: str) -> str:
    value = message.value() or b""
    cure = f"`floodmark topic describe {message.topic()}` shows whether enough replicas are up."
    if error.code() == ErrorCode.MESSAGE_TOO_LARGE:
        cure = "Raise the topic's max.message.bytes, or shorten the line."
    elif error.code() == ErrorCode.INVALID_RECORD and message.key() is None:
        cure = (
            "A compacted topic takes only records with a key. Give them one with --key-separator."
        )
    elif error.code() == ErrorCode.TOPIC_AUTHORIZATION_FAILED:
        cure = "This user may not write to the topic. `floodmark acl add` gives that right."
    elif connection_error and error.code() < 0:  # librdkafka's own codes are negative.
        cure = f"The last connection error was: {connection_error}. {cure}"
    start = value[:40].decode(errors="replace")
    return f"The first has {len(value)} bytes and starts {start!r}: {error.str()}. {cure}"
