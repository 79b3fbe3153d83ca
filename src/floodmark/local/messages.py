"""What a supervisor and a broker say to each other over their lifeline: one JSON object a line."""

from typing import Literal

import msgspec

Effect = Literal["error", "delay", "drop"]
HARNESS_CLIENT_ID = "floodmark-harness"  # Its requests meet no request fault.


class RequestFault(msgspec.Struct, frozen=True):
    api_key: int
    effect: Effect
    value: int  # The error code, or the milliseconds.
    topic: str | None
    times: int
    tally: str  # A file that grows by a byte for each match, so that all brokers count together.


class Faults(msgspec.Struct, frozen=True, tag=True):
    """All that is to be wrong with one broker from now on."""

    serial: int = 0
    cut_from: tuple[int, ...] = ()
    cut_from_store: bool = False
    cut_from_clients: bool = False
    delay_ms: int = 0
    requests: tuple[RequestFault, ...] = ()
    ended: tuple[int, ...] = ()  # These have just died, and what a cut held of theirs with them.


class Orders(msgspec.Struct):
    """The supervisor's first line. `Faults` follow, and perhaps one `StartServing`."""

    settings: dict[str, str]
    unsynced_file: str
    has_own_machine: bool
    faults: Faults
    holds_requests: bool  # Whether requests wait for `StartServing`.


class StartServing(msgspec.Struct, tag=True):
    """Every broker has registered. Create these topics unless they exist, and then serve."""

    topics: dict[str, int | None]  # With the number of partitions, unless it is the default.


class News(msgspec.Struct, omit_defaults=True):
    """From the broker; or from the nursery, which sees it pause and end."""

    awaited: tuple[int, ...] = ()  # The brokers whose copies an open restore waits for.
    registered: bool = False  # Only a broker that holds requests says so.
    partition_counts: dict[str, int] = {}  # Of the topics in `StartServing`.
    topic_error: str = ""  # Why one of those cannot be created. The broker then never serves.
    serving: bool = False
    applied: int = 0  # The serial of the faults that are now in force.
    failure: str = ""
    paused: bool = False
    exit_status: int | None = None


def as_line(message: msgspec.Struct) -> bytes:
    return msgspec.json.encode(message) + b"\n"
