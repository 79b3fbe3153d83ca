"""A local cluster creates the topics of `--topic` before it serves its first client."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from floodmark.broker.services import Services
from floodmark.metadata.image import Image
from floodmark.metadata.records import Record
from floodmark.metadata.topics import create_by_default
from floodmark.protocol.ids import new_id

CREATION_LIMIT_MS = 30_000


async def create_missing_topics(
    services: Services, topics: Mapping[str, int | None]
) -> dict[str, int]:
    """Return each topic's number of partitions, or raise `ApiError`.

    Every broker runs this function, so that each knows all the topics by the time that it serves.
    """
    partition_counts = {}

    def decide(name: str, image: Image) -> list[Record]:
        if name in image.topics_by_name:
            return []
        partitions = topics[name] or services.config.num_partitions
        config = replace(services.config, num_partitions=partitions)
        return [create_by_default(image, new_id(services.context.host.random), name, config)]

    for name in topics:
        await services.change(partial(decide, name), services.deadline(CREATION_LIMIT_MS))
        partition_counts[name] = len(services.image.topics_by_name[name].partitions)
    return partition_counts
