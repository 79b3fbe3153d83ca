"""What the broker's life cycle tells the partitions that it leads."""

from dataclasses import dataclass

from floodmark.host.interface import NEVER


@dataclass(slots=True)
class BrokerSession:
    # Until this monotonic time the session holds, so nobody has fenced the broker for silence.
    expires_ms: int = NEVER
    is_stopping: bool = False  # A controlled shutdown has begun, so leaders hand over.
