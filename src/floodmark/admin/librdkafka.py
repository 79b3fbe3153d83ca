"""Producers and consumers for the tools, from confluent-kafka."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from floodmark.admin.client import Target
from floodmark.config.credentials import Credentials
from floodmark.errors import FloodmarkError

T = TypeVar("T")

_SHARED = {
    "log_level": 0,  # It logs every lost connection, which it then repairs.
    "reconnect.backoff.ms": 20,
    "reconnect.backoff.max.ms": 500,
    "retry.backoff.ms": 20,
    "retry.backoff.max.ms": 500,
    # A frozen leader must be given up on well before its records time out.
    "socket.timeout.ms": 12_000,
}
PRODUCER_DEFAULTS = {"acks": "all", "request.timeout.ms": 10_000}
# Once Metadata has dropped its group's coordinator, `send_offsets_to_transaction` ignores its
# timeout, and looks again only when some connection opens or closes. So let idle ones close.
TRANSACTIONAL_DEFAULTS = PRODUCER_DEFAULTS | {"connections.max.idle.ms": 3000}
CONSUMER_DEFAULTS = {"isolation.level": "read_uncommitted", "fetch.queue.backoff.ms": 5}
# librdkafka wants a group even for assigned partitions. It is never joined.
WITHOUT_GROUP = {"group.id": "floodmark-tools", "enable.auto.commit": False}


def new_client(
    kind: Callable[[dict[str, Any]], T],
    target: Target,
    *,
    defaults: Mapping[str, object],
    fixed: Mapping[str, object],
) -> T:
    """The user's settings lie above `defaults` and below `fixed`."""
    from confluent_kafka import KafkaException

    where = {"bootstrap.servers": str(target), "client.id": target.client_id}
    own = {k: v for k, v in target.client_settings.items() if k not in Credentials.KEYS}
    own |= target.credentials.for_librdkafka()
    try:
        return kind({**_SHARED, **defaults, **own, **fixed, **where})
    except KafkaException as error:
        raise FloodmarkError(
            f"librdkafka refuses the client settings: {error.args[0].str()}. Correct "
            "--command-config."
        ) from None
