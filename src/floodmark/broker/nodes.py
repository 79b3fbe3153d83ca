"""The addresses at which the clients of one listener can reach the brokers."""

from typing import NamedTuple

from floodmark.metadata.image import Image
from floodmark.metadata.topics import find_partition, find_topic
from floodmark.protocol.errors import ApiError


class Node(NamedTuple):
    id: int
    host: str
    port: int
    rack: str | None


def nodes_on(image: Image, listener: str, *, include_fenced: bool = False) -> dict[int, Node]:
    return {
        info.id: Node(info.id, address.host, address.port, info.rack)
        for _, info in sorted(image.brokers.items())
        if (include_fenced or not info.fenced) and (address := info.listeners.get(listener))
    }


def current_leader(
    image: Image, listener: str, topic: str | bytes, partition: int
) -> tuple[Node, int] | None:
    """Return the leader and its epoch, which spare a client a Metadata request (KIP-951)."""
    try:
        state = find_partition(find_topic(image, topic), partition)
    except ApiError:
        return None
    node = nodes_on(image, listener).get(state.leader)
    return (node, state.leader_epoch) if node else None
