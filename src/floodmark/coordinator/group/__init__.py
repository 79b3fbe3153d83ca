"""Consumer groups: coordinators as state machines over the partitions of `__consumer_offsets`."""
