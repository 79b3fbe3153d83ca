"""Idle partitions in a fetch session (KIP-227) miss nothing, and cost nothing."""

import pytest

from floodmark.admin.topics import create_topic, delete_topic
from floodmark.broker.delayed_fetch import MAX_RESPONSE_BYTES
from floodmark.protocol import generated as api
from floodmark.protocol.batch import TRANSACTIONAL_BIT
from floodmark.protocol.errors import ErrorCode
from tests.sim.directed import DirectedRun
from tests.support.wire import BY_NAME, batch_of, fetch_request, produce_request, values_in
from tests.support.world import simulated


def test_a_waiting_fetch_returns_only_the_partition_that_changes(shared, name):
    shared.create_topic(name, assignments=[[1, 2, 3]] * 20)
    shared.wait_for_isr(name)
    whole = fetch_request(name, 0)
    whole.session_epoch = 0
    whole.topics[0].partitions = [
        fetch_request(name, 0, partition=index).topics[0].partitions[0] for index in range(20)
    ]
    with shared.wire(1) as reader, shared.wire(1) as writer:
        first = reader.ask(api.FETCH, whole, BY_NAME)
        assert len(first.responses[0].partitions) == 20

        def fetch_next(epoch, wait_ms=0, **more):
            request = api.FetchRequest(max_wait_ms=wait_ms, min_bytes=1, **more)
            request.session_id, request.session_epoch = first.session_id, epoch
            return reader.send(api.FETCH, request, BY_NAME)

        assert fetch_next(1)().responses == []
        waiting = fetch_next(2, 60_000)
        writer.produce(name, batch_of(b"news"), partition=7)
        (data,) = waiting().responses[0].partitions
        assert (data.partition_index, values_in(data.records)) == (7, [b"news"])
        waiting = fetch_next(3, 60_000, topics=fetch_request(name, 1, partition=7).topics)
        shared.target.run(lambda admin: delete_topic(admin, name))
        errors = {each.error_code for each in waiting().responses[0].partitions}
        assert errors and errors <= {
            ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
            ErrorCode.NOT_LEADER_OR_FOLLOWER,
        }


def test_a_follower_keeps_its_session_while_partitions_keep_arriving():
    """A new session names every partition, which would make creating many of them quadratic."""
    with simulated() as world:
        cluster, connections = world.cluster, set()
        route = (cluster.machine(2).name, world.machine.name)
        cluster.machine(2).start()
        world.start()
        for number in range(10):
            with cluster.admin([1]) as admin:
                cluster.complete(create_topic(admin, f"t{number}", assignments=[[1, 2]]))
            world.wait(0.1)
            connections |= {end for end in cluster.network.open_ends if end.route == route}
        assert connections == {end for end in cluster.network.open_ends if end.route == route}
        assert connections


@pytest.mark.parametrize("has_session", [False, True])
def test_no_partition_starves_under_the_bound_on_a_response(shared, name, has_session):
    count, size = 9, MAX_RESPONSE_BYTES // 5
    shared.create_topic(name, assignments=[[1, 2, 3]] * count)
    shared.wait_for_isr(name)
    request = fetch_request(name, 0, max_bytes=1 << 30)
    request.session_epoch = 0 if has_session else -1
    request.topics[0].partitions = [
        fetch_request(name, 0, partition=index).topics[0].partitions[0] for index in range(count)
    ]
    with shared.wire(1) as wire:
        for index in range(count):
            wire.produce(name, batch_of(bytes(size)), partition=index)
        served = []
        for _ in range(3):  # The offsets stay, as if every partition always had more.
            reply = wire.ask(api.FETCH, request, BY_NAME)
            served.append({p.partition_index for p in reply.responses[0].partitions if p.records})
            if has_session:
                request.session_id, request.topics = reply.session_id, []
                request.session_epoch += 1
    assert [len(each) for each in served] == [4, 4, 4]
    assert set.union(*served) == set(range(count))


def test_a_session_that_stops_asking_for_committed_records_gets_the_open_transaction():
    with simulated() as world:
        run = DirectedRun(world.cluster)
        world.machine.settings = {}
        run.begin()
        id, epoch = run.producer().id_and_epoch
        options = {"producer_id": id, "producer_epoch": epoch, "base_sequence": 0}
        write = produce_request("t", batch_of(b"open", flags=TRANSACTIONAL_BIT, **options))
        write.transactional_id = "a"
        run.do(run.client.ask(api.PRODUCE, write, 1, BY_NAME))
        request, seen = fetch_request("t", 0), []
        for request.session_epoch, request.isolation_level in enumerate([1, 1, 0]):
            reply = run.do(run.client.ask(api.FETCH, request, 1, BY_NAME))
            request.session_id, request.topics = reply.session_id, []
            seen.append([values_in(p.records) for t in reply.responses for p in t.partitions])
        assert seen == [[[]], [], [[b"open"]]]
