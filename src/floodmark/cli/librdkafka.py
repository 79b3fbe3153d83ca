"""What `produce` and `consume` share in their use of confluent-kafka."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from floodmark.cli.remote import Remote
from floodmark.errors import FloodmarkError

T = TypeVar("T")

MAX_RECORD_BYTES = 64 * 2**20

_SHARED = {
    "log_level": 0,  # It logs every lost connection, which it then repairs.
    "reconnect.backoff.ms": 20,
    "reconnect.backoff.max.ms": 500,
    "retry.backoff.ms": 20,
    "retry.backoff.max.ms": 500,
}


def new_client(
    kind: Callable[[dict[str, Any]], T],
    remote: Remote,
    *,
    defaults: Mapping[str, object],
    fixed: Mapping[str, object],
) -> T:
    """The user's settings lie above `defaults` and below `fixed`."""
    from confluent_kafka import KafkaException

    where = {"bootstrap.servers": str(remote.target), "client.id": remote.target.client_id}
    try:
        return kind({**_SHARED, **defaults, **remote.client_settings, **fixed, **where})
    except KafkaException as error:
        raise FloodmarkError(
            f"librdkafka refuses the client settings: {error.args[0].str()}. Correct "
            "--command-config."
        ) from None
