"""How partitions are named, and random 16-byte ids in Kafka's spelling."""

import base64
from random import Random

TopicPartition = tuple[str, int]  # This is the topic's name and the partition's index.
TopicIdPartition = tuple[bytes, int]  # This is the topic's id and the partition's index.


def new_id(random: Random) -> bytes:
    # Like Kafka, avoid ids whose text starts with "-": tools would take them for flags.
    while id_text(candidate := random.randbytes(16)).startswith("-"):
        pass
    return candidate


def id_text(id: bytes) -> str:
    return base64.urlsafe_b64encode(id).decode().rstrip("=")


def id_from_text(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")
