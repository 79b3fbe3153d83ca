"""Our tests ask these things of a Floodmark or Apache Kafka cluster, beyond the public API."""

from floodmark.admin.client import Target, parse_servers
from tests.support.wire import WireClient


class Inspection:
    """This mixin needs an `Observer` that has `bootstrap_servers` and `address`."""

    @property
    def target(self):
        return Target(parse_servers(self.bootstrap_servers), credentials=self._credentials)

    def port(self, broker):
        return int(self.address(broker).rpartition(":")[2])

    def wire(self, broker=1, **options):
        return WireClient(self.port(broker), **options)

    def listed(self, topic, via=1):
        """Return the topic's partitions, from the Metadata response of the broker `via`."""
        target = Target(parse_servers(self.address(via)), credentials=self._credentials)
        return target.run(lambda admin: admin.metadata([topic])).topics[0].partitions
