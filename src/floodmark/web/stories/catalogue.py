"""The catalogue names the stories, in the order in which they build on each other."""

from functools import cache

from floodmark.web.stories import commit_order, one_cluster, side_by_side
from floodmark.web.stories.story import Recording, record

STORIES = {
    "commit": one_cluster.COMMIT,
    "failover": one_cluster.FAILOVER,
    "slow-follower": one_cluster.SLOW_FOLLOWER,
    "session-expiry": one_cluster.SESSION_EXPIRY,
    "min-insync": one_cluster.MIN_INSYNC,
    "acks-1": side_by_side.ACKS_1,
    "unclean-election": side_by_side.UNCLEAN_ELECTION,
    "commit-order": commit_order.COMMIT_ORDER,
}


@cache
def recording(name: str) -> Recording:
    return record(name, STORIES[name])
