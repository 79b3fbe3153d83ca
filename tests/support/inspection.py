"""What our own tests ask of a cluster, Floodmark's or Apache Kafka's, beyond the public API."""

from floodmark.admin.client import Target, parse_servers
from floodmark.admin.groups import describe_group
from tests.support.wire import Wire


class Inspection:
    """For an `Observer` with `bootstrap_servers` and `address`."""

    @property
    def target(self):
        return Target(parse_servers(self.bootstrap_servers), credentials=self._credentials)

    def port(self, broker):
        return int(self.address(broker).rpartition(":")[2])

    def wire(self, broker=1, **options):
        return Wire(self.port(broker), **options)

    def group(self, name):
        return self.target.run(lambda admin: describe_group(admin, name))

    def listed(self, topic, via=1):
        """Its partitions, as one broker's Metadata has them."""
        target = Target(parse_servers(self.address(via)), credentials=self._credentials)
        return target.run(lambda admin: admin.metadata([topic])).topics[0].partitions
