"""One handler per API. Each translates between the wire and the owner of the rule.

Importing a module registers its handler, and so advertises its API.
"""

from floodmark.broker.api import (  # noqa: F401
    alter_configs,
    api_versions,
    create_partitions,
    create_topics,
    delete_groups,
    delete_records,
    delete_topics,
    describe_cluster,
    describe_configs,
    describe_groups,
    describe_log_dirs,
    describe_replicas,
    elect_leaders,
    fetch,
    find_coordinator,
    heartbeat,
    identify,
    init_producer_id,
    join_group,
    leave_group,
    list_groups,
    list_offsets,
    losses,
    metadata,
    offset_commit,
    offset_delete,
    offset_fetch,
    offset_for_leader_epoch,
    produce,
    reassignments,
    sync_group,
    unregister_broker,
)
