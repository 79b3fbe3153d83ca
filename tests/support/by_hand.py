"""These helpers change a stopped cluster's files as an operator would, and check the outcome."""

import shutil
from contextlib import closing, contextmanager

from kazoo.client import KazooClient

from tests.support.programs import wait_until
from tests.support.wire import batch_of


def write(cluster, topic, numbers, partition=0):
    with cluster.wire(cluster.wait_for_leader(topic, partition)) as wire:
        batch = batch_of(*(b"%d" % number for number in numbers))
        wait_until(
            lambda: not wire.produce(topic, batch, partition=partition).error_code, "a write"
        )


def numbers_in(cluster, topic, partition=0):
    cluster.wait_for_isr(topic, partition)
    return [int(each.value) for each in cluster.records(topic, partition)]


def properties(cluster, broker=1):
    return cluster.data_directory(broker).with_suffix(".properties")


class StoreEditor:
    """This class copies, deletes and restores a cluster's metadata store, SQLite or ZooKeeper."""

    def __init__(self, cluster):
        self._folder = cluster.data_directory(1).parent
        self._zookeeper = cluster._zookeeper

    def copy(self):
        if not self._zookeeper:
            return {path: path.read_bytes() for path in self._files() if "-shm" not in path.name}
        with self._client() as client:
            paths = ["/head", "/snapshot"]
            paths += [f"/{f}/{name}" for f in ("log", "parts") for name in client.get_children(f)]
            return {path: client.get(path) for path in paths}

    def lose(self):
        for path in self._files():
            path.unlink()
        if self._zookeeper:
            with self._client() as client:
                for name in client.get_children("/"):
                    client.delete(name, recursive=True)

    def put_back(self, copy):
        self.lose()
        if not self._zookeeper:
            for path, data in copy.items():
                path.write_bytes(data)
            return
        with self._client() as client:
            for path, (data, status) in copy.items():
                client.create(path, data, makepath=True)
                for _ in range(status.version):  # The head node's version says where the log ends.
                    client.set(path, data)

    def _files(self):
        return [path for path in self._folder.glob("metadata.db*") if path.is_file()]

    @contextmanager
    def _client(self):
        with closing(KazooClient(f"{self._zookeeper}/floodmark")) as client:
            client.start()
            try:
                yield client
            finally:
                client.stop()


@contextmanager
def out_of_reach(cluster, *brokers):
    """Hide these brokers' data directories, as if they were on other machines."""
    moves = [(path := cluster.data_directory(id), path.with_suffix(".away")) for id in brokers]
    for home, away in moves:
        home.rename(away)
    yield
    for home, away in moves:
        away.rename(home)


def put_back(copy, target):
    shutil.rmtree(target)
    shutil.copytree(copy, target)
