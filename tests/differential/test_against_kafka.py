"""The same requests go to Apache Kafka and to Floodmark, and the replies are compared."""

import os
import random

import pytest

import floodmark.broker.api  # noqa: F401
from floodmark.broker.call import HANDLERS
from floodmark.protocol.extensions import FIRST_KEY
from tests.differential import consumer_cases, transaction_cases  # noqa: F401
from tests.differential.cases import CASES, generated
from tests.differential.known import KNOWN
from tests.differential.recorder import Recorder
from tests.differential.security_cases import differences_in_rights
from tests.support.apache_kafka import KafkaCluster
from tests.support.cluster import Cluster
from tests.support.programs import CHECKOUT
from tests.support.rights import OPEN_UNTIL_NAMED

SETTINGS = {
    "group.initial.rebalance.delay.ms": 0,
    "offsets.topic.num.partitions": 2,
    "transaction.state.log.num.partitions": 2,
    "group.consumer.heartbeat.interval.ms": 5000,
    "min.insync.replicas": 1,
    **OPEN_UNTIL_NAMED,
}
AT_ONCE = {
    "group.consumer.assignment.interval.ms": 0,
    "group.consumer.assignor.offload.enable": "false",
}
WALKS = int(os.environ.get("DIFFERENTIAL_WALKS", 6))


def differences(clusters, name, play, make_picker):
    recorded = []
    for cluster in clusters:
        with Recorder(cluster, name, make_picker()) as recorder:
            play(recorder)
        recorded.append(recorder.replies)
    for (kind, version, request, ours), (*_, theirs) in zip(*recorded, strict=True):
        yield kind, version, None
        for path in sorted(ours.keys() & theirs.keys()):
            if ours[path] != theirs[path]:
                yield kind, version, (f"{kind.name}{path}", ours[path], theirs[path], request)


def plays():
    for case in CASES:
        yield f"{case.__name__}-lowest", case, lambda: lambda kind: kind.min_version
        yield f"{case.__name__}-highest", case, lambda: lambda kind: kind.max_version
    for seed in range(WALKS):

        def any_version(seed=seed):
            chance = random.Random(seed)
            return lambda kind: chance.randint(kind.min_version, kind.max_version)

        yield f"walk-{seed}", lambda t, seed=seed: generated(t, random.Random(seed)), any_version


@pytest.mark.timeout(900)
def test_every_difference_is_documented(tmp_path):
    covered, used, unknown = set(), set(), []
    with (
        Cluster(brokers=1, config=SETTINGS) as ours,
        KafkaCluster(tmp_path / "kafka", brokers=1, settings=SETTINGS | AT_ONCE) as theirs,
    ):
        for name, play, make_picker in plays():
            for kind, version, found in differences([ours, theirs], name, play, make_picker):
                covered.add((kind.key, version))
                if found:
                    reasons = [title for title, explains in KNOWN.items() if explains(*found)]
                    used.update(reasons)
                    if not reasons:
                        path, mine, kafkas, request = found
                        unknown.append(
                            f"{name} v{version} {path}: {mine!r}, Kafka {kafkas!r} <- {request}"
                        )
        unknown += differences_in_rights(ours, theirs)
    assert not unknown, "\n".join(line[:420] for line in unknown)
    assert used == set(KNOWN)
    for key, (kind, *_) in HANDLERS.items():
        lowest = 3 if kind.name == "Produce" else kind.min_version
        assert key >= FIRST_KEY or {(key, lowest), (key, kind.max_version)} <= covered


def test_the_page_lists_every_api_and_every_known_difference():
    page = (CHECKOUT / "docs/compatibility.md").read_text()
    for key, (kind, *_) in HANDLERS.items():
        assert key >= FIRST_KEY or f"{kind.name} {kind.min_version}-{kind.max_version}" in page
    assert [title for title in KNOWN if f"| {title} |" not in page] == []
