"""A leader that has been replaced tells no client of an end that its successor has passed."""

from floodmark.protocol.errors import ErrorCode
from tests.support.by_hand import write


def test_an_isolated_leader_gives_no_old_offsets(start_cluster):
    cluster = start_cluster(config={"broker.session.timeout.ms": 2000})
    cluster.create_topic("t", assignments=[[1, 2, 3]])
    write(cluster, "t", range(10))
    with cluster.wire(1) as old:
        assert old.offset("t", -1).offset == 10
        cluster.isolate(1)
        cluster.wait_for_leader("t", broker=2)
        write(cluster, "t", range(10, 90))
        assert old.offset("t", -1).error_code == ErrorCode.NOT_LEADER_OR_FOLLOWER
        # OFFSET_OUT_OF_RANGE would make the consumer start again from the beginning or the end.
        assert old.fetch("t", 90).error_code == ErrorCode.NOT_LEADER_OR_FOLLOWER
