"""Real Floodmark processes for a test."""

import hashlib

from floodmark.admin.client import Target, parse_servers
from floodmark.local.plan import plan_cluster
from floodmark.local.supervisor import Supervisor
from tests.support.inspection import Inspection
from tests.support.programs import free_ports, wait_until


class Cluster(Supervisor, Inspection):
    def __init__(self, data, *, brokers=3, settings=None, zookeeper=None):
        # Tests write ancient timestamps, and those that want retention ask for it.
        settings = {"log.retention.check.interval.ms": 10**9} | (settings or {})
        overrides = {key: str(value) for key, value in settings.items()}
        port = free_ports(brokers)[0]
        super().__init__(
            plan_cluster(data, brokers=brokers, port=port, zookeeper=zookeeper, overrides=overrides)
        )
        self.ports = {each.id: each.port for each in self.plan.brokers}
        self.ids = list(self.ports)
        self.bootstrap = self.plan.bootstrap_servers
        self.target = Target(parse_servers(self.bootstrap))

    def __enter__(self):
        super().__enter__()
        try:
            self.start()
        except BaseException:
            super().__exit__()
            raise
        return self

    def __exit__(self, *_):
        super().__exit__()
        assert "Traceback" not in self.logs(), self.logs()

    def logs(self):
        return "".join(map(self.log, self.ids))

    def pid(self, broker):
        return self.processes[broker].pid

    def log(self, broker):
        return self.plan.brokers[broker - 1].log_file.read_text()

    def directory(self, broker):
        return self.plan.brokers[broker - 1].log_dir

    def segments(self, broker, topic):
        """A digest of each segment file, by its path in the data directory."""
        root = self.directory(broker)
        return {
            path.relative_to(root): hashlib.sha256(path.read_bytes()).digest()
            for path in root.glob(f"{topic}-*/*.log")
        }

    def wait_for_identical_replicas(self, topic):
        self.wait_for_isr(topic, *self.ids)

        def identical():
            first, *others = (self.segments(id, topic) for id in self.ids)
            return first and all(other == first for other in others)

        wait_until(identical, f"byte-identical replicas of {topic}")
