"""Tests that need an exact order, or much time, send single requests to a simulated broker."""

from contextlib import contextmanager

from floodmark.admin.topics import create_topic
from floodmark.protocol import generated as api
from floodmark.sim.cluster import SimCluster
from floodmark.sim.world.scheduler import SECOND
from tests.support import requests as make


class SimulatedBroker:
    def __init__(self, cluster):
        self.cluster = cluster
        self.machine = cluster.machine(1)
        self.machine.settings = {
            "default.replication.factor": "1",
            "offsets.topic.num.partitions": "1",
            "offsets.topic.segment.bytes": "1024",
            "offsets.retention.minutes": "2",
            "offsets.retention.check.interval.ms": "5000",
            "group.max.size": "3",
        }

    def start(self, **settings):
        self.machine.settings |= {key.replace("_", "."): str(v) for key, v in settings.items()}
        self.machine.start()
        self.wait(1)
        self.ask(api.FIND_COORDINATOR, api.FindCoordinatorRequest(coordinator_keys=["g"]))

    def create(self, name):
        with self.cluster.admin([1]) as admin:
            return name, self.cluster.complete(create_topic(admin, name)).topic_id

    def wait(self, seconds):
        self.cluster.scheduler.run_for(int(seconds * SECOND))

    def send(self, kind, request):
        return self.cluster.spawn(self.cluster.client(10**7).ask(kind, request, 1))

    def ask(self, kind, request):
        return self.cluster.complete(self.cluster.client(10**7).ask(kind, request, 1))

    def join(self, **options):
        member = self.ask(api.JOIN_GROUP, make.join("g", **options)).member_id
        return self.send(api.JOIN_GROUP, make.join("g", member, **options))

    def join_and_sync(self, **options):
        joining = self.join(**options)
        self.wait(0.1)
        joined = joining.result()
        self.ask(api.SYNC_GROUP, make.sync("g", joined.generation_id, joined.member_id))
        return joined.member_id

    def state(self):
        (group,) = self.ask(api.DESCRIBE_GROUPS, api.DescribeGroupsRequest(["g"])).groups
        return group.group_state, len(group.members)

    def commit(self, topic, offset, **options):
        reply = self.ask(api.OFFSET_COMMIT, make.commit("g", topic, offset, **options))
        return reply.topics[0].partitions[0].error_code

    def offsets(self):
        (group,) = self.ask(api.OFFSET_FETCH, make.fetch_offsets("g", None)).groups
        return sorted(topic.partitions[0].committed_offset for topic in group.topics)


@contextmanager
def simulated():
    cluster = SimCluster(seed=0)
    with cluster.running():
        yield SimulatedBroker(cluster)
    assert cluster.violation is None
