"""These types hold one run's figures, which are also the command's JSON, and say what they mean."""

from typing import NamedTuple

from msgspec import Struct

from floodmark.tools.profiles import Acks

BROKERS = 5
RECORD_BYTES = 1024
ROUNDS = 3
ROUND_S = 0.4
SLOW_MS = 100
VERY_SLOW_MS = 20_000
TIMEOUT_MS = 3000  # This is both the session timeout and replica.lag.time.max.ms.
DOWNTIME_S = 3
SHARED, ONLY_IN_SYNC, AFTERWARDS = 351, 550, 100


class Row(Struct):
    profile: str
    acks: Acks
    throughput_mb_s: float = 0
    p50_ms: float = 0
    p99_ms: float = 0
    disk_per_byte: float = 0
    write_gap_s: float = 0
    lost_with_leader: int = 0
    lost_with_isr: int = 0
    forked_offsets: int = 0
    written_without_isr: int = 0
    slow_inside_isr_ms: float = 0
    slow_outside_isr_ms: float = 0


class Measurements(Struct):
    machine: str
    time: str
    seconds: float
    rounds: int
    rows: list[Row]


class Measure(NamedTuple):
    field: str
    group: str
    title: str
    unit: str
    style: str
    method: str


MEASURES = (
    Measure(
        *("throughput_mb_s", "Healthy", "Throughput", "MB/s", "{:.0f}"),
        f"One producer writes {RECORD_BYTES}-byte records to one partition as fast as it can for "
        f"{ROUND_S} s. The clock stops when every replica has every record, whatever its acks. "
        "The median of the run's rounds, taken in turn with the other rows'.",
    ),
    Measure(
        *("p50_ms", "Healthy", "p50", "ms", "{:.2f}"),
        "The median time from sending one record to its answer, one at a time. With acks=0 there "
        "is no answer, so it ends when the record has been handed to the socket.",
    ),
    Measure("p99_ms", "Healthy", "p99", "ms", "{:.2f}", "The 99th percentile of the same."),
    Measure(
        *("disk_per_byte", "Healthy", "Disk", "per byte", "{:.1f}"),
        "The size of all replicas' logs, for each byte of value that was written.",
    ),
    Measure(
        *("slow_inside_isr_ms", "A slow follower", "In the ISR", "p50 ms", "{:.1f}"),
        f"The median latency while all that one follower sends is delayed by {SLOW_MS} ms.",
    ),
    Measure(
        *("slow_outside_isr_ms", "A slow follower", "Outside it", "p50 ms", "{:.1f}"),
        f"The same with a delay of {VERY_SLOW_MS // 1000} s, once that follower has left the ISR.",
    ),
    Measure(
        *("write_gap_s", "The leader is killed", "Write gap", "s", "{:.2f}"),
        f"Under steady writes the leader gets kill -9, and is started {DOWNTIME_S} s later. The "
        "longest time between two appends in the final log, the client's own delays included.",
    ),
    Measure(
        *("lost_with_leader", "The leader is killed", "Lost", "records", "{}"),
        "Records that the producer was told had been written, and that the final log lacks. It "
        "depends on what is in flight at that instant, so 0 is luck unless acks is all.",
    ),
    Measure(
        *("lost_with_isr", "The whole ISR is killed", "Lost", "records", "{}"),
        f"All replicas get {SHARED} records. The ISR falls to its minimum; {ONLY_IN_SYNC} more "
        f"are written and read. Then the ISR gets kill -9, the stale replicas start, {AFTERWARDS} "
        "new records are offered, and everyone returns. Records that were read and are now gone. "
        "No disk is harmed.",
    ),
    Measure(
        *("forked_offsets", "The whole ISR is killed", "Forked", "offsets", "{}"),
        "Offsets that now hold another record than the one that was read there.",
    ),
    Measure(
        *("written_without_isr", "The whole ISR is killed", "Accepted", f"of {AFTERWARDS}", "{}"),
        "How many of the new records were written while the old ISR was down.",
    ),
)

SETUP = (
    f"{BROKERS} brokers and the client, confluent-kafka, share one machine and talk over loopback, "
    "so copying costs processor time and almost no network time. Session and lag timeouts are "
    f"{TIMEOUT_MS // 1000} s. Producers with acks=all are idempotent."
)
