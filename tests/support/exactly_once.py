"""An application copies `in` to `out` in transactions, while it and the brokers are killed.

Its arguments are the bootstrap servers and a group protocol. Its group id and its transactional id
are both `relay`.
"""

import subprocess
from contextlib import closing

from confluent_kafka import Producer

from floodmark.protocol.generated import FIND_COORDINATOR, FindCoordinatorRequest

GROUP, TRANSACTION = 0, 1
SETTINGS = {
    "group.min.session.timeout.ms": 100,
    "group.consumer.session.timeout.ms": 3000,
    "group.consumer.heartbeat.interval.ms": 200,
}


class RestartableProcess:
    """`keep_running` restarts this process if it has ended, as a service manager would."""

    def __init__(self, *command):
        self._command = list(map(str, command))
        self._process = subprocess.Popen(self._command)
        self.restarts = 0

    def keep_running(self):
        if self._process.poll() is not None:
            self._process = subprocess.Popen(self._command)
            self.restarts += 1

    def close(self):
        self._process.kill()
        self._process.wait()


def coordinator(cluster, kind, key):
    request = FindCoordinatorRequest(key_type=kind, coordinator_keys=[key])
    return cluster._run(lambda admin: admin.ask(FIND_COORDINATOR, request)).coordinators[0].node_id


def check_relay(cluster, program, protocol):
    for name in ("in", "out"):
        cluster.create_topic(name, partitions=3)
    feeder = Producer(
        {"bootstrap.servers": cluster.bootstrap_servers, "enable.idempotence": True, "log_level": 0}
    )
    sent = []

    def results(**options):
        application.keep_running()
        return sorted(each.value for each in cluster.records("out", **options))

    def get_busy():
        """Feed new input, and return while the application is in the middle of processing it."""
        before = len(sent)
        sent.extend(b"%06d" % number for number in range(before, before + 150))
        for value in sent[before:]:
            feeder.produce("in", value, value)
        assert feeder.flush(60) == 0
        cluster.wait_until("progress", lambda: len(results()), before.__lt__, timeout=120)

    victims = [
        lambda: coordinator(cluster, TRANSACTION, "relay"),
        lambda: coordinator(cluster, GROUP, "relay"),
        lambda: cluster.partition("out").leader,
    ]
    with closing(RestartableProcess(*program, cluster.bootstrap_servers, protocol)) as application:
        get_busy()
        cluster.wait_until("every result", results, sent.__eq__, timeout=120)
        assert application.restarts == 0  # Nothing has been broken yet.
        for victim in victims:
            get_busy()
            cluster.kill(victim())
            get_busy()
            cluster.start()
            for topic in ("in", "out", "__consumer_offsets", "__transaction_state"):
                cluster.wait_for_isr(topic)
        for _ in range(10):  # Repeat until a kill has hit an open transaction.
            get_busy()
            application.close()
            cluster.wait_until(
                "every result", lambda: set(results()), set(sent).__eq__, timeout=120
            )
            if len(results(read_committed=False)) > len(sent):
                break
        assert len(results(read_committed=False)) > len(sent)
        assert results() == sent
        assert cluster.group("relay").type == protocol
