"""Each case is a sequence of requests, played in every API's lowest version and in its highest."""

from floodmark.protocol import generated as api
from floodmark.protocol.batch import read_header, write_header
from floodmark.protocol.records import BatchRecord, build_batch
from floodmark.protocol.schema import ZERO_UUID
from tests.support import requests as make
from tests.support.programs import wait_until
from tests.support.wire import batch_of

NO_SUCH_ID = b"no such topic id"
FAR_FUTURE_MS = 2**43
CASES = []


def case(function):
    CASES.append(function)
    return function


@case
def cluster(t):
    t.ask(api.API_VERSIONS, api.ApiVersionsRequest("test", "1"))
    t.ask(api.API_VERSIONS, api.ApiVersionsRequest("bad name!", "1"), since=3)
    for endpoint_type in (1, 2, 3):
        t.ask(api.DESCRIBE_CLUSTER, api.DescribeClusterRequest(True, endpoint_type, True))
    group = t.group()
    for key_type in (0, 9):
        t.ask(api.FIND_COORDINATOR, api.FindCoordinatorRequest(group, key_type, [group, ""]))


@case
def metadata(t):
    name, id = t.topic(partitions=2)
    topic = api.MetadataRequest.MetadataRequestTopic
    t.ask(api.METADATA, api.MetadataRequest([topic(name=name)] * 2, True, True, True))
    t.ask(api.METADATA, api.MetadataRequest([]), since=1)
    t.ask(api.METADATA, api.MetadataRequest([topic(name=f"{name}-absent")], False), since=4)
    t.ask(api.METADATA, api.MetadataRequest([topic(name="bad name"), topic(name="")]))
    t.ask(api.METADATA, api.MetadataRequest([topic(id, None), topic(NO_SUCH_ID, None)]), since=12)

    def keep(reply):
        reply.topics = [each for each in reply.topics if each.name in (name, "__consumer_offsets")]

    t.group()
    t.ask(api.METADATA, api.MetadataRequest(None), since=1, keep=keep)


@case
def creating_topics(t):
    shapes, name = api.CreateTopicsRequest, t.prefix
    placed, setting = shapes.CreatableReplicaAssignment, shapes.CreatableTopicConfig
    for wanted in (
        [shapes.CreatableTopic(name, -1, -1)],
        [shapes.CreatableTopic(name, 3, 1, configs=[setting("retention.ms", "5")])],
        [shapes.CreatableTopic(name, 1, 1)] * 2,
        *([shapes.CreatableTopic(name, *shape)] for shape in ((0, 1), (-2, 1), (1, 0), (1, 2))),
        *([shapes.CreatableTopic(bad, 1, 1)] for bad in ("", "..", "a b", "x" * 250)),
        *(
            [shapes.CreatableTopic(name, -1, -1, [placed(*each) for each in assignments])]
            for assignments in ([(0, [1])], [(1, [1])], [(0, [])], [(0, [1, 1])], [(0, [7])])
        ),
        [shapes.CreatableTopic(name, 1, 1, [placed(0, [1])])],
        *(
            [shapes.CreatableTopic(name, 1, 1, configs=[setting(*bad)])]
            for bad in (
                ("nonsense", "1"),
                ("flush.ms", "x"),
                ("flush.ms", None),
                ("segment.ms", "0"),
            )
        ),
        [],
    ):
        t.ask(api.CREATE_TOPICS, shapes(wanted, validate_only=True))
    for _ in range(2):
        t.ask(api.CREATE_TOPICS, shapes([shapes.CreatableTopic(name, 1, 1)]))


@case
def growing_and_deleting_topics(t):
    name, _ = t.topic()
    shapes = api.CreatePartitionsRequest
    for topic, count, brokers in (
        *((name, 1, None), (name, 0, None), (f"{name}-absent", 2, None)),
        *((name, 3, [[1]]), (name, 2, [[7]]), (name, 2, []), (name, 2, [[1]]), (name, 4, None)),
    ):
        placed = brokers and [shapes.CreatePartitionsAssignment(each) for each in brokers]
        t.ask(
            api.CREATE_PARTITIONS,
            shapes([shapes.CreatePartitionsTopic(topic, count, placed)], 9000),
        )
    _, other_id = t.topic("-other")
    state = api.DeleteTopicsRequest.DeleteTopicState
    for names in ([name, name], [name], [name], []):
        t.ask(api.DELETE_TOPICS, api.DeleteTopicsRequest([state(n) for n in names], names, 9000))
    for wanted in (
        state(name, other_id),
        state(None, ZERO_UUID),
        state(None, other_id),
        state(None, NO_SUCH_ID),
    ):
        t.ask(api.DELETE_TOPICS, api.DeleteTopicsRequest([wanted], [], 9000), since=6)


@case
def settings(t):
    name, _ = t.topic(retention_ms=1234567)

    def describe(kind, resource, keys=None):
        wanted = [api.DescribeConfigsRequest.DescribeConfigsResource(kind, resource, keys)]
        return api.DescribeConfigsRequest(wanted)

    for request in (
        *(describe(2, name), describe(2, name, ["flush.ms", "nonsense"]), describe(2, name, [])),
        *(
            describe(2, f"{name}-absent"),
            describe(2, "bad name"),
            describe(4, ""),
            describe(4, "7"),
        ),
        describe(4, "1", ["num.partitions", "message.max.bytes", "log.cleanup.policy"]),
    ):
        t.ask(api.DESCRIBE_CONFIGS, request)

    def await_and_show(key, value):
        request = describe(2, name, [key])
        wait_until(
            lambda: (
                t.ask_unrecorded(api.DESCRIBE_CONFIGS, request).results[0].configs[0].value == value
            ),
            key,
        )
        t.ask(api.DESCRIBE_CONFIGS, request)

    shapes = api.IncrementalAlterConfigsRequest
    for resource, *edits in (
        (name, ("flush.ms", 0, "x")),
        (name, ("flush.ms", 0, None)),
        (name, ("flush.ms", 2, "1")),
        (name, ("nonsense", 0, "1")),
        (name, ("flush.ms", 0, "1"), ("flush.ms", 1, None)),
        (f"{name}-absent", ("flush.ms", 0, "1")),
        (name,),
        (name, ("retention.ms", 1, None), ("cleanup.policy", 2, "compact")),
    ):
        changes = [shapes.AlterableConfig(*each) for each in edits]
        t.ask(
            api.INCREMENTAL_ALTER_CONFIGS,
            shapes([shapes.AlterConfigsResource(2, resource, changes)]),
        )
    await_and_show("cleanup.policy", "delete,compact")
    shapes = api.AlterConfigsRequest
    for edit in (("nonsense", "1"), ("flush.ms", "x"), ("flush.ms", "7")):
        t.ask(
            api.ALTER_CONFIGS,
            shapes([shapes.AlterConfigsResource(2, name, [shapes.AlterableConfig(*edit)])]),
        )
    await_and_show("cleanup.policy", "delete")


def altered(batch, **fields):
    header = read_header(batch)
    for name, value in fields.items():
        setattr(header, name, value)
    write_header(batch, header)
    return batch


@case
def producing(t):
    topic = t.topic(max_message_bytes=500)
    for batch in (
        *(batch_of(b"a", None, b"", compression=codec) for codec in range(5)),
        build_batch([BatchRecord(0, -1, b"k", b"v", [("h", None), ("h", b"x")])]),
        altered(batch_of(b"a"), max_timestamp=-1, leader_epoch=9),
        altered(batch_of(b"a"), base_offset=5),
        altered(batch_of(b"a", b"b"), last_offset_delta=5),
        altered(batch_of(b"a"), attributes=0x20),
        batch_of(b"a", timestamp=FAR_FUTURE_MS),
        batch_of(bytes(500)),
        batch_of(b"a")[:-1] + b"\x01",
        batch_of(b"a") + batch_of(b"b"),
        b"",
    ):
        t.ask(api.PRODUCE, make.produce(topic, batch), since=3)
    for target, options in (
        *((topic, {"acks": 1}), (topic, {"acks": 2}), (topic, {"partition": 1})),
        ((f"{t.prefix}-absent", NO_SUCH_ID), {}),
    ):
        t.ask(api.PRODUCE, make.produce(target, batch_of(b"x"), **options), since=3)
    t.ask(api.FETCH, make.fetch(topic, 0), since=10)


@case
def a_fetch_session(t):
    topic = t.topic(partitions=2)
    both = make.fetch(topic, 0)
    both.topics[0].partitions += make.fetch(topic, 0, partition=1).topics[0].partitions
    both.session_epoch = 0
    id = t.ask(api.FETCH, both, since=7).session_id

    def go_on(epoch, offset=None, forget=None):
        request = api.FetchRequest(min_bytes=1) if offset is None else make.fetch(topic, offset)
        request.session_id, request.session_epoch = id, epoch
        if forget is not None:
            request.forgotten_topics_data = [request.ForgottenTopic(*topic, [forget])]
        t.ask(api.FETCH, request, since=7)

    def write(partition):
        t.ask(api.PRODUCE, make.produce(topic, batch_of(b"x"), partition=partition), since=3)

    go_on(1)
    write(0)
    go_on(2)
    go_on(3)
    go_on(4, offset=1)
    go_on(9)
    go_on(5, forget=1)
    write(1)
    go_on(6)
    go_on(-1)
    go_on(7)


@case
def a_fetch_session_on_another_connection(t):
    topic = t.topic()
    (request := make.fetch(topic, 0)).session_epoch = 0
    id = t.ask(api.FETCH, request, since=7).session_id
    t.ask(api.FETCH, api.FetchRequest(session_id=id, session_epoch=1), since=7, wire=t.connect())


@case
def growing_the_offsets_topic(t):
    t.group()
    shapes = api.CreatePartitionsRequest
    wanted = [shapes.CreatePartitionsTopic("__consumer_offsets", 9, None)]
    t.ask(api.CREATE_PARTITIONS, shapes(wanted, 9000, validate_only=True))


@case
def changing_a_broker_setting(t):
    shapes = api.IncrementalAlterConfigsRequest
    for broker in ("", "1"):
        for name, value in (
            ("log.retention.ms", "5000"),
            ("leader.replication.throttled.rate", "5000"),
            ("max.connections", "5000"),
            ("auto.create.topics.enable", "false"),
        ):
            wanted = [
                shapes.AlterConfigsResource(4, broker, [shapes.AlterableConfig(name, 0, value)])
            ]
            t.ask(api.INCREMENTAL_ALTER_CONFIGS, shapes(wanted, validate_only=True))


@case
def topic_settings_at_work(t):
    for number, config in enumerate(
        (
            {"message_timestamp_type": "LogAppendTime"},
            {"message_timestamp_before_max_ms": 60_000},
            {"cleanup_policy": "compact"},
            *(
                {"compression_type": codec}
                for codec in ("uncompressed", "gzip", "snappy", "lz4", "zstd")
            ),
        )
    ):
        topic = t.topic(f"-{number}", **config)
        for batch in (
            batch_of(b"a", b"b"),
            build_batch([BatchRecord(0, -1, b"k", b"v")], compression=1),
        ):
            t.ask(api.PRODUCE, make.produce(topic, batch), since=3)
        t.ask(api.FETCH, make.fetch(topic, 0))
        t.ask(api.DELETE_RECORDS, make.delete_records(topic, 0))


@case
def idempotence(t):
    topic = t.topic()
    wait_until(
        lambda: (
            not t.ask_unrecorded(api.INIT_PRODUCER_ID, api.InitProducerIdRequest(None)).error_code
        ),
        "ids",
    )
    t.ask(api.INIT_PRODUCER_ID, api.InitProducerIdRequest(None, 0, 5, -1), since=3)
    id = t.ask(api.INIT_PRODUCER_ID, api.InitProducerIdRequest(None)).producer_id
    for epoch, sequence in ((0, 0), (0, 1), (0, 0), (0, 3), (1, 2), (1, 0), (0, 2), (1, -1)):
        batch = batch_of(b"x", producer_id=id, producer_epoch=epoch, base_sequence=sequence)
        t.ask(api.PRODUCE, make.produce(topic, batch), since=3)


@case
def reading_and_deleting_records(t):
    topic, absent = t.topic(), (f"{t.prefix}-absent", NO_SUCH_ID)

    def look():
        for offset in (-1, 0, 1, 3, 4, 5):
            t.ask(api.FETCH, make.fetch(topic, offset))
        for time in (-7, -6, -5, -4, -3, -2, -1, 0, 15, 40, 41):
            t.ask(api.LIST_OFFSETS, make.list_offsets(topic, time))
        for epoch in (-1, 0, 1):
            t.ask(api.OFFSET_FOR_LEADER_EPOCH, make.epoch_end(topic, epoch))

    look()
    for times in ((10, 40, 20), (30,)):
        t.ask_unrecorded(
            api.PRODUCE, make.produce(topic, build_batch([BatchRecord(timestamp=x) for x in times]))
        )
    look()
    for options in (
        {"max_bytes": 1},
        {"current_leader_epoch": 1},
        {"partition": 1},
        {"isolation": 1},
    ):
        t.ask(api.FETCH, make.fetch(topic, 0, **options))
    t.ask(api.FETCH, make.fetch(absent, 0))
    t.ask(api.FETCH, api.FetchRequest())
    t.ask(api.FETCH, api.FetchRequest(session_id=77, session_epoch=3), since=7)
    t.ask(api.LIST_OFFSETS, make.list_offsets(absent, -1))
    t.ask(api.OFFSET_FOR_LEADER_EPOCH, make.epoch_end(absent, 0))
    for wanted in ([api.DescribeLogDirsRequest.DescribableLogDirTopic(topic[0], [0, 1])], []):
        t.ask(api.DESCRIBE_LOG_DIRS, api.DescribeLogDirsRequest(wanted))
    for target, offset in ((absent, 0), (topic, 5), (topic, -2), (topic, 1), (topic, 0)):
        t.ask(api.DELETE_RECORDS, make.delete_records(target, offset))
    look()
    for kind, name, index in (
        (0, topic[0], 0),
        (1, topic[0], 0),
        (0, topic[0], 1),
        (0, absent[0], 0),
    ):
        wanted = [api.ElectLeadersRequest.TopicPartitions(name, [index])]
        t.ask(api.ELECT_LEADERS, api.ElectLeadersRequest(kind, wanted))


def show(t, group):
    def keep(reply):
        reply.groups = [each for each in reply.groups if each.group_id == group]

    t.ask(api.DESCRIBE_GROUPS, api.DescribeGroupsRequest([group], True))
    t.ask(api.LIST_GROUPS, api.ListGroupsRequest(), keep=keep)
    t.ask(api.LIST_GROUPS, api.ListGroupsRequest(["stable"], ["Classic"]), keep=keep)


def start_joining(t, group, wire=None, since=0, **options):
    """Start to join the group, and return a function that waits for the generation."""
    member = ""
    if t.version(api.JOIN_GROUP, since) >= 4 and "instance" not in options:
        member = t.ask(api.JOIN_GROUP, make.join(group, **options), since=since).member_id
    return t.send(api.JOIN_GROUP, make.join(group, member, **options), wire=wire, since=since)


@case
def offsets_without_members(t):
    topic, group, absent = t.topic(partitions=2), t.group(), (f"{t.prefix}-absent", NO_SUCH_ID)
    show(t, group)
    t.ask(api.OFFSET_FETCH, make.fetch_offsets(group, topic))
    t.ask(api.OFFSET_DELETE, make.delete_offsets(group, topic))
    t.ask(api.DELETE_GROUPS, api.DeleteGroupsRequest([group]))
    for target, options in (
        *((topic, {"generation": 1}), (absent, {}), (topic, {"partition": 2})),
        *(
            (topic, {"text": "é"}),
            (topic, {"text": "x" * 4097}),
            (topic, {"partition": 1, "text": None}),
        ),
        (topic, {"generation": 1, "member": "x"}),
    ):
        t.ask(api.OFFSET_COMMIT, make.commit(group, target, 5, **options))
    show(t, group)
    for target in (topic, absent):
        t.ask(api.OFFSET_FETCH, make.fetch_offsets(group, target))
        t.ask(api.OFFSET_DELETE, make.delete_offsets(group, target))
    t.ask(api.OFFSET_FETCH, make.fetch_offsets(group, None), since=2)
    t.ask(api.DELETE_GROUPS, api.DeleteGroupsRequest([group, group]))
    t.ask(api.OFFSET_FETCH, make.fetch_offsets(group, topic))
    show(t, group)


@case
def refused_members(t):
    group = t.group()
    for request in (
        *(make.join(""), make.join(group, "stranger"), make.join(group, protocols=[])),
        *(make.join(group, session_ms=5999), make.join(group, session_ms=1_800_001)),
        make.join(group, kind=""),
    ):
        t.ask(api.JOIN_GROUP, request)
    t.ask(api.DESCRIBE_GROUPS, api.DescribeGroupsRequest([group]))
    t.ask(api.SYNC_GROUP, make.sync(group, 1, "x", protocol=None), since=5)
    for name in ("", f"{group}-absent"):
        t.ask(api.HEARTBEAT, api.HeartbeatRequest(name, 1, "x"))
        t.ask(api.SYNC_GROUP, make.sync(name, 1, "x"))
        t.ask(api.LEAVE_GROUP, make.leave(name, "x"))


@case
def a_rebalance(t):
    topic, group, other = t.topic(), t.group(), t.connect()
    subscribed = {"topics": [topic[0]]}
    a = start_joining(t, group, protocols=["x", "y"], **subscribed)().member_id

    def probe(generation):
        show(t, group)
        for id_and_epoch, member in (
            (generation, a),
            (generation + 1, a),
            (generation, "x"),
            (-1, ""),
        ):
            t.ask(api.HEARTBEAT, api.HeartbeatRequest(group, id_and_epoch, member))
            t.ask(
                api.OFFSET_COMMIT,
                make.commit(group, topic, 1, generation=id_and_epoch, member=member),
            )
        t.ask(api.SYNC_GROUP, make.sync(group, generation + 1, a))
        t.ask(api.DELETE_GROUPS, api.DeleteGroupsRequest([group]))

    probe(1)
    for _ in range(2):
        t.ask(api.SYNC_GROUP, make.sync(group, 1, a, {a: b"all"}))
    probe(1)
    t.ask(api.OFFSET_DELETE, make.delete_offsets(group, topic))
    t.ask(api.JOIN_GROUP, make.join(group, protocols=["z"]))
    t.ask(api.JOIN_GROUP, make.join(group, kind="connect"))
    second = start_joining(t, group, other, protocols=["y"], **subscribed)
    wait_until(lambda: len(t.described(group).members) == 2, "the second member")
    t.ask(api.SYNC_GROUP, make.sync(group, 1, a))
    t.ask(api.HEARTBEAT, api.HeartbeatRequest(group, 1, a))
    t.ask(api.OFFSET_COMMIT, make.commit(group, topic, 2, generation=1, member=a))
    t.ask(api.JOIN_GROUP, make.join(group, a, protocols=["x", "y"], **subscribed))
    b = second().member_id
    waiting = t.send(api.SYNC_GROUP, make.sync(group, 2, b, protocol="y"), wire=other)
    t.ask(api.SYNC_GROUP, make.sync(group, 2, a, {a: b"all", "stranger": b"x"}, protocol="y"))
    waiting()
    t.ask(api.JOIN_GROUP, make.join(group, b, protocols=["y"], **subscribed))
    probe(2)
    for member in (a, a, b):
        t.ask(api.LEAVE_GROUP, make.leave(group, member))
    show(t, group)
    t.ask(api.OFFSET_FETCH, make.fetch_offsets(group, topic))


@case
def a_static_member(t):
    topic, group = t.topic(), t.group()
    old = start_joining(t, group, since=5, instance="i")().member_id
    t.ask(api.SYNC_GROUP, make.sync(group, 1, old, {old: b"all"}, instance="i"), since=3)
    new = start_joining(t, group, since=5, instance="i")().member_id
    for member, instance in ((old, "i"), (new, "j"), (new, "i")):
        t.ask(api.SYNC_GROUP, make.sync(group, 1, member, instance=instance), since=3)
        t.ask(api.HEARTBEAT, api.HeartbeatRequest(group, 1, member, instance), since=3)
        t.ask(
            api.OFFSET_COMMIT,
            make.commit(group, topic, 1, generation=1, member=member, instance=instance),
            since=7,
        )
    t.ask(api.JOIN_GROUP, make.join(group, old, instance="i"), since=5)
    show(t, group)
    for member, instance in ((old, "i"), ("", "j"), ("", "i")):
        t.ask(api.LEAVE_GROUP, make.leave(group, member, instance), since=3)
    show(t, group)


@case
def reassignments(t):
    name, _ = t.topic()
    shapes = api.AlterPartitionReassignmentsRequest
    for topic, index, replicas in (
        *((name, 0, each) for each in ([1], None, [], [1, 1], [7], [-1])),
        (name, 5, [1]),
        ("no-such-topic", 0, [1]),
    ):
        wanted = [shapes.ReassignableTopic(topic, [shapes.ReassignablePartition(index, replicas)])]
        t.ask(api.ALTER_PARTITION_REASSIGNMENTS, shapes(topics=wanted))
    listing = api.ListPartitionReassignmentsRequest
    for topics in (None, [], [listing.ListPartitionReassignmentsTopics(name, [0, 9])]):
        t.ask(api.LIST_PARTITION_REASSIGNMENTS, listing(topics=topics))
    t.ask(api.UNREGISTER_BROKER, api.UnregisterBrokerRequest(7))


def generated(t, rng):
    """Send a random sequence of record and group requests, many of which are invalid."""
    topic, group, pick = t.topic(partitions=2), t.group(), rng.choice
    member, generation = "", -1
    t.ask(api.OFFSET_COMMIT, make.commit(group, topic, 0))
    for step in range(150):
        where = {"partition": pick([0, 0, 0, 1, 2, -1])}
        id_and_epoch, who = (
            pick([generation] * 4 + [generation + 1, -1]),
            pick([member] * 5 + ["", "x"]),
        )
        records = [
            BatchRecord(0, rng.randrange(50), pick([None, b"k"]), pick([None, b"", b"v"]))
            for _ in range(rng.randint(1, 3))
        ]
        batch = build_batch(records, compression=rng.randrange(5))
        offset = rng.randrange(-1, 2 + step // 4)
        kind, request = pick(
            [
                *[(api.PRODUCE, make.produce(topic, batch, acks=pick([-1, 1]), **where))] * 2,
                (api.FETCH, make.fetch(topic, offset, **where)),
                (
                    api.LIST_OFFSETS,
                    make.list_offsets(topic, pick([-2, -1, offset, 30, 60]), **where),
                ),
                (
                    api.DELETE_RECORDS,
                    make.delete_records(topic, rng.randrange(2 + step // 20), **where),
                ),
                (api.JOIN_GROUP, make.join(group, member, protocols=pick([["x"], ["x", "y"], []]))),
                (api.SYNC_GROUP, make.sync(group, id_and_epoch, who, {member: b"%d" % step})),
                (api.HEARTBEAT, api.HeartbeatRequest(group, id_and_epoch, who)),
                (api.LEAVE_GROUP, make.leave(group, pick([who or "x", "x", "x"]))),
                (
                    api.OFFSET_COMMIT,
                    make.commit(group, topic, step, generation=id_and_epoch, member=who, **where),
                ),
                (api.OFFSET_FETCH, make.fetch_offsets(group, topic)),
                (api.OFFSET_DELETE, make.delete_offsets(group, topic)),
                (api.DESCRIBE_GROUPS, api.DescribeGroupsRequest([group])),
            ]
        )
        reply = t.ask(kind, request, since={api.PRODUCE: 3, api.FETCH: 10}.get(kind, 0))
        if kind is api.JOIN_GROUP and reply.error_code in (0, 79):
            member, generation = reply.member_id, reply.generation_id
        elif kind is api.LEAVE_GROUP and request.member_id == member:
            member = ""
