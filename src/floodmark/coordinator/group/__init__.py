"""The group coordinator keeps group membership and committed offsets in `__consumer_offsets`."""
