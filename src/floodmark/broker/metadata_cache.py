"""The encoded topics that large Metadata responses share."""

import asyncio
from copy import copy

from msgspec.structs import replace

from floodmark.metadata.image import Image

MAX_CACHED_BYTES = 16 << 20
_ENTRY_BYTES = 200  # An entry takes about this much beside its encoded topic.

# These are the listener, the version, the topic's id, and the client's authorised operations.
Key = tuple[str, int, bytes, int]


class MetadataCache:
    """Hold `lock` while using this. One response is built at a time, for the next to reuse."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self._image: Image | None = None
        self._encoded: dict[Key, bytes] = {}
        self._size = 0

    def image_as_of(self, sequence: int, current: Image) -> Image:
        """Return the image of the cached topics, which has every entry up to `sequence`.

        Its brokers and topics never change, so a response that takes many turns is consistent.
        Requests that have queued up share it, even while the cluster goes on changing.
        """
        if self._image is None or self._image.sequence < sequence:
            self._image = image = copy(current)
            image.brokers = dict(current.brokers)
            image.topics = {
                id: replace(topic, partitions=topic.partitions.copy())
                for id, topic in current.topics.items()
            }
            image.topics_by_name = {topic.name: topic for topic in image.topics.values()}
            self._encoded, self._size = {}, 0
        return self._image

    def get(self, key: Key) -> bytes | None:
        return self._encoded.get(key)

    def put(self, key: Key, encoded: bytes) -> None:
        self._size += len(encoded) + _ENTRY_BYTES
        if self._size > MAX_CACHED_BYTES:
            self._encoded, self._size = {}, len(encoded) + _ENTRY_BYTES
        self._encoded[key] = encoded
