"""Asking a running cluster, Floodmark or Apache Kafka, about itself."""

from floodmark.admin.client import Target, parse_servers
from floodmark.admin.groups import describe_group
from floodmark.admin.topics import alter_topic, create_topic
from floodmark.errors import FloodmarkError
from tests.support.programs import wait_until
from tests.support.wire import Wire


class Inspection:
    """For a class with `ports` by broker id, and a `target`."""

    def via(self, broker):
        if broker is None:
            return self.target
        return Target(parse_servers(f"127.0.0.1:{self.ports[broker]}"))

    def wire(self, broker=1):
        return Wire(self.ports[broker])

    def create_topic(self, name, **shape):
        self.target.run(lambda admin: create_topic(admin, name, **shape))
        self.wait_for(name, lambda partition: partition.leader_id >= 0, "a first leader")
        return name

    def alter_topic(self, name, changes, via=None):
        self.via(via).run(lambda admin: alter_topic(admin, name, changes))

    def group(self, name):
        return self.target.run(lambda admin: describe_group(admin, name))

    def partitions(self, topic, via=None):
        return self.via(via).run(lambda admin: admin.metadata([topic])).topics[0].partitions

    def partition(self, topic, via=None):
        return min(self.partitions(topic, via), key=lambda each: each.partition_index)

    def wait_for(self, topic, holds, what, *, via=None, timeout_s=60):
        """Until every partition of the topic is so."""

        def check():
            try:
                partitions = self.partitions(topic, via)
            except FloodmarkError:
                return False
            return partitions and all(map(holds, partitions))

        wait_until(check, f"{what} of {topic}", timeout_s)

    def wait_for_isr(self, topic, *ids, via=None):
        self.wait_for(topic, lambda p: sorted(p.isr_nodes) == sorted(ids), f"ISR {ids}", via=via)

    def wait_for_leader(self, topic, id, via=None):
        self.wait_for(topic, lambda p: p.leader_id == id, f"leader {id}", via=via)
