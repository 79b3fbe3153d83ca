from collections import Counter

import pytest

from floodmark.metadata.model import BrokerInfo
from floodmark.metadata.placement import place_replicas


def brokers(racks, fenced=()):
    return [
        BrokerInfo(id, 1, "", "", {}, "", rack, fenced="down" if id in fenced else "")
        for id, rack in enumerate(racks, start=1)
    ]


def spread(ids, count):
    loads = Counter(ids)
    return max(loads.values()) - min(loads[id] for id in range(1, count + 1))


@pytest.mark.parametrize("count", range(1, 9))
def test_replicas_are_distinct_and_even(count):
    for factor in range(1, count + 1):
        for partitions in range(1, 25):
            placed = place_replicas(
                brokers([None] * count), partitions=partitions, factor=factor, start_index=3
            )
            assert all(len(set(replicas)) == factor for replicas in placed)
            assert spread([replicas[0] for replicas in placed], count) <= 1
            assert spread([id for replicas in placed for id in replicas], count) <= 1, placed


def test_small_topics_take_turns():
    placed = [
        place_replicas(brokers([None] * 5), partitions=1, factor=3, start_index=t)[0]
        for t in range(20)
    ]
    assert spread([id for replicas in placed for id in replicas], 5) == 0


def test_the_survivors_share_a_dead_brokers_leadership():
    placed = place_replicas(brokers([None] * 3), partitions=12, factor=3, start_index=0)
    assert set(Counter(replicas[:2] for replicas in placed).values()) == {2}


@pytest.mark.parametrize("racks", ["aabbcc", "aaab", "abcabc", "aaabbc"])
@pytest.mark.parametrize("factor", [2, 3])
def test_each_partition_spans_as_many_racks_as_it_can(racks, factor):
    for replicas in place_replicas(brokers(racks), partitions=12, factor=factor, start_index=0):
        assert len({racks[id - 1] for id in replicas}) == min(factor, len(set(racks)))


def test_a_fenced_broker_is_a_last_resort_and_never_preferred():
    cluster = brokers([None] * 3, fenced=[2])
    assert all(
        2 not in each for each in place_replicas(cluster, partitions=6, factor=2, start_index=0)
    )
    assert all(
        2 in each[1:] for each in place_replicas(cluster, partitions=6, factor=3, start_index=0)
    )
