"""`verify` writes and reads while someone breaks a live cluster, and then checks the whole log."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from msgspec import Struct

from floodmark.admin.client import Admin, Target
from floodmark.admin.groups import delete_group
from floodmark.admin.offsets import EARLIEST
from floodmark.admin.reading import OffsetRange, find_ranges, read_ranges
from floodmark.admin.topics import create_topic, delete_topic
from floodmark.errors import FloodmarkError
from floodmark.tools.verify.history import Anomaly, AnomalyKind
from floodmark.tools.verify.relay import TransactionalRelay
from floodmark.tools.verify.relay_history import RelayVerdict
from floodmark.tools.verify.workload import VerifyWorkload

# A deposed leader can report an end that is too early until it learns of its successor.
SHORT_LOG_RETRY_S = 10
_RETRY_S = 0.2


class VerifyReport(Struct, omit_defaults=True):
    topic: str
    acknowledged: int
    unknown: int  # These records were sent and never acknowledged.
    expired: int
    lost: int
    duplicated: int
    reordered: int
    divergent: int
    longest_write_gap_s: float
    anomalies: list[Anomaly]
    transactions: RelayVerdict | None = None


@contextmanager
def temporary_topic(target: Target, warn: Callable[[str], None]) -> Iterator[str]:
    """Create a topic with a partition for each broker to lead, and delete it afterwards."""
    name = f"floodmark-verify-{os.urandom(6).hex()}"

    async def create(admin: Admin) -> None:
        brokers = len((await admin.metadata([])).brokers)
        factor = min(brokers, 3)
        config = {"min.insync.replicas": str(min(factor, 2))}
        await create_topic(admin, name, partitions=brokers, factor=factor, config=config)
        # Apache Kafka's brokers learn of a topic some time after its creation.
        with suppress(TimeoutError):
            async with admin.host.clock.timeout(target.timeout_ms):
                while (await admin.metadata([name])).topics[0].error_code:
                    await admin.host.clock.sleep(50)

    target.run(create)
    try:
        yield name
    finally:
        try:
            target.run(lambda admin: delete_topic(admin, name))
        except FloodmarkError as error:
            warn(f"Topic {name} is left behind; delete it with `floodmark topic delete`. {error}")


def verify(
    target: Target,
    topic: str,
    *,
    keep_writing: Callable[[VerifyWorkload], bool],
    on_read_back: Callable[[], None] = lambda: None,
    consumers: int = 3,
    rate: int = 1000,
    timeout_s: float = 60,
    output: str | None = None,
) -> VerifyReport:
    """Write for as long as `keep_writing` says so, which is asked many times a second. Then check.

    If `output` names another new topic, the records are also relayed there in transactions.
    """
    spans = target.run(lambda admin: find_ranges(admin, topic, None, EARLIEST, timeout_s))
    starts = {partition: span.end for partition, span in spans.items()}
    with ExitStack() as held:
        workload = VerifyWorkload(target, topic, starts, consumers=consumers, rate=rate)
        held.callback(workload.close)
        relay = None
        if output:
            held.callback(_delete_group, target, output)
            (listed,) = target.run(lambda admin: admin.metadata([output])).topics
            relay = TransactionalRelay(target, workload, output, len(listed.partitions))
            held.callback(relay.close)
        while keep_writing(workload):
            workload.step()
            if relay:
                relay.read_output()
        on_read_back()
        deadline = time.monotonic() + timeout_s
        while workload.unanswered and time.monotonic() < deadline:
            workload.step(write=False)
        longest_gap_s = workload.longest_gap_s
        if relay:
            relay.finish(timeout_s)
    histories = workload.histories
    if not any(history.acknowledged for history in histories.values()):
        raise FloodmarkError(
            f"No write to {topic} was acknowledged, so nothing was verified "
            f"({workload.last_error or 'no answer'}). `floodmark topic describe` shows its state."
        )

    logs = _final_spans(target, workload, timeout_s)
    unread = {
        partition: OffsetRange(
            max(logs[partition].start, history.lowest_offset), logs[partition].end
        )
        for partition, history in histories.items()
        if history.lowest_offset is not None
    }
    for messages in read_ranges(target, topic, unread, timeout_s):
        for message in messages:
            history = histories[message.partition() or 0]
            history.read_back(workload.number_of(message), message.offset() or 0)
    verdicts = [h.judge(log_start=logs[p].start, log_end=logs[p].end) for p, h in histories.items()]
    anomalies = [anomaly for _, found in verdicts for anomaly in found]

    def count(kind: AnomalyKind) -> int:
        return sum(anomaly.count for anomaly in anomalies if anomaly.kind == kind)

    inputs = ((p, n) for p, each in histories.items() for n in each.acknowledged_numbers())
    return VerifyReport(
        topic,
        acknowledged=sum(history.acknowledged for history in histories.values()),
        unknown=sum(history.sent - history.acknowledged for history in histories.values()),
        expired=sum(history.expired for history in histories.values()),
        lost=sum(lost for lost, _ in verdicts),
        duplicated=count("duplicated"),
        reordered=count("reordered"),
        divergent=count("divergent"),
        longest_write_gap_s=round(longest_gap_s, 3),
        anomalies=anomalies,
        transactions=relay.history.judge(inputs) if relay else None,
    )


def _delete_group(target: Target, group: str) -> None:
    with suppress(FloodmarkError):  # The group expires with its topic anyway.
        target.run(lambda admin: delete_group(admin, group))


def _final_spans(
    target: Target, workload: VerifyWorkload, timeout_s: float
) -> dict[int, OffsetRange]:
    topic, histories = workload.topic, workload.histories
    deadline, retry_until = time.monotonic() + timeout_s, None
    while True:
        try:
            spans = target.run(lambda admin: find_ranges(admin, topic, None, EARLIEST, timeout_s))
        except FloodmarkError as error:
            if time.monotonic() > deadline:
                problem = f"Nothing was verified: reading back failed. {error}"
                raise FloodmarkError(problem) from None
        else:
            retry_until = retry_until or time.monotonic() + min(SHORT_LOG_RETRY_S, timeout_s)
            is_complete = all(spans[p].end >= h.acknowledged_end for p, h in histories.items())
            if is_complete or time.monotonic() > retry_until:
                return spans
        time.sleep(_RETRY_S)
