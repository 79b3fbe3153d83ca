"""One handler per API. Each translates between the wire and the owner of the rule.

Importing a module registers its handler, and so advertises its API.
"""

from floodmark.broker.api import (  # noqa: F401
    alter_configs,
    api_versions,
    create_partitions,
    create_topics,
    delete_topics,
    describe_cluster,
    describe_configs,
    describe_replicas,
    elect_leaders,
    fetch,
    find_coordinator,
    identify,
    init_producer_id,
    list_offsets,
    metadata,
    offset_for_leader_epoch,
    produce,
)
