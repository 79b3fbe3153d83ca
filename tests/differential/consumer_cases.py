"""These cases cover the consumer group protocol of KIP-848, in which the broker assigns."""

from floodmark.protocol import generated as api
from tests.differential.cases import case, show, start_joining
from tests.support import requests as make

HEARTBEAT = api.CONSUMER_GROUP_HEARTBEAT


def describe(t, group):
    t.ask(api.CONSUMER_GROUP_DESCRIBE, api.ConsumerGroupDescribeRequest([group], True))
    show(t, group)


@case
def two_consumers(t):
    (name, id), group = (topic := t.topic(partitions=2)), t.group()
    by_range = {"topics": [name], "server_assignor": "range"}
    describe(t, group)
    first = t.ask(HEARTBEAT, make.heartbeat(group, "a", 0, **by_range)).member_epoch
    t.ask(HEARTBEAT, make.heartbeat(group, "a", first, owned={id: [0, 1]}))
    describe(t, group)
    second = t.ask(HEARTBEAT, make.heartbeat(group, "b", 0, **by_range)).member_epoch
    kept = (
        t.ask(HEARTBEAT, make.heartbeat(group, "a", first))
        .assignment.topic_partitions[0]
        .partitions
    )
    t.ask(HEARTBEAT, make.heartbeat(group, "b", second))
    t.ask(HEARTBEAT, make.heartbeat(group, "a", first, owned={id: kept}))
    t.ask(HEARTBEAT, make.heartbeat(group, "b", second))
    for member, epoch in (("a", second), ("a", second + 1), ("x", second), ("", -1)):
        request = make.commit(group, topic, 1, generation=epoch, member=member)
        t.ask(api.OFFSET_COMMIT, request, since=9)
        (asker,) = (request := make.fetch_offsets(group, topic)).groups
        asker.member_id, asker.member_epoch = member or None, epoch
        t.ask(api.OFFSET_FETCH, request, since=9)
    t.ask(api.DELETE_GROUPS, api.DeleteGroupsRequest([group]))
    t.ask(api.OFFSET_DELETE, make.delete_offsets(group, topic))
    for member, epoch in (("a", 99), ("x", second), ("b", -1), ("b", -1), ("a", second)):
        t.ask(HEARTBEAT, make.heartbeat(group, member, epoch))
    describe(t, group)
    t.ask(HEARTBEAT, make.heartbeat(group, "a", -1))
    t.ask(api.DELETE_GROUPS, api.DeleteGroupsRequest([group]))
    describe(t, group)


@case
def a_consumer_that_says_it_owns_nothing_is_believed(t):
    """librdkafka can report owning nothing just before it takes up its first assignment."""
    (name, _), group = t.topic(partitions=2), t.group()
    by_range = {"topics": [name], "server_assignor": "range"}
    first = t.ask(HEARTBEAT, make.heartbeat(group, "a", 0, **by_range)).member_epoch
    second = t.ask(HEARTBEAT, make.heartbeat(group, "b", 0, **by_range)).member_epoch
    assert t.ask(HEARTBEAT, make.heartbeat(group, "a", first, owned={})).member_epoch == second
    assert t.ask(HEARTBEAT, make.heartbeat(group, "b", second)).assignment.topic_partitions


@case
def a_static_consumer(t):
    (name, _), group = t.topic(), t.group()
    for member, epoch in (("a", 0), ("b", 0), ("b", 2), ("a", -2), ("b", 0), ("a", 2), ("b", -1)):
        t.ask(HEARTBEAT, make.heartbeat(group, member, epoch, topics=[name], instance_id="i"))


@case
def refused_consumers(t):
    group, topics = t.group(), ["t"]
    for request in (
        make.heartbeat("", "a", 0, topics=topics),
        make.heartbeat(group, "a", 0),
        make.heartbeat(group, "a", 0, topics=topics, rebalance_timeout_ms=-1),
        make.heartbeat(group, "a", 0, topics=topics, server_assignor="none such"),
        make.heartbeat(group, "a", 0, topics=topics, instance_id=""),
        *(make.heartbeat(group, "a", epoch) for epoch in (1, -1, -2, -3)),
        make.heartbeat(group, "", 1),
    ):
        t.ask(HEARTBEAT, request)
    t.ask(HEARTBEAT, make.heartbeat(group, "a", 0, subscribed_topic_regex="("), since=1)


@case
def a_consumer_joins_a_classic_group_that_is_rebalancing(t):
    (name, _), group = t.topic(), t.group()
    start_joining(t, group, protocols=["range"], topics=[name])()
    t.ask(HEARTBEAT, make.heartbeat(group, "b", 0, topics=[name]))
