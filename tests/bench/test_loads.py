"""The load generator counts what it sent, and fails if the cluster holds anything else."""

import pytest

from bench.loads import LOADS, Load, RoundError, run_round
from bench.systems import Floodmark, check_source
from tests.support.wire import batch_of

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Floodmark(tmp_path_factory.mktemp("bench"), tls=True) as started:
        yield started


def test_a_paced_load_sends_its_whole_schedule(cluster):
    load = Load("", "-producers 3 -rate 200 -readers 2 -ramp 0", uses_tls=True)
    figures = run_round(load, cluster, "paced", 0.25)
    assert figures["operations"] == 50
    # Before the window, each producer wrote one record to each partition.
    assert sum(each.high_watermark for each in cluster.partitions("paced")) == 50 + 3 * 3


@pytest.mark.parametrize("name", ["transactions", "commits"])
def test_a_topic_serves_a_second_round(cluster, name):
    for _ in range(2):
        assert run_round(LOADS[name], cluster, name, 0.1)["operations"] > 0


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("-wait", "ends at offset"),
        ("-readers=1", "has record 0 of producer 0"),
        ("-transaction=2", "has record 0 of producer 0"),
    ],
)
def test_a_duplicate_fails_the_round(cluster, flags, complaint):
    topic = f"duplicate{flags.replace('=', '')}"

    def repeat_first_record():
        with cluster.wire(cluster.wait_for_leader(topic)) as wire:
            assert not wire.produce(topic, batch_of(bytes(200))).error_code

    load = Load("", f"-partitions 1 -rate 50 {flags}")
    with pytest.raises(RoundError, match=complaint):
        run_round(load, cluster, topic, 0.1, when_ready=repeat_first_record)


def test_a_source_that_python_would_not_run_is_refused(tmp_path):
    with pytest.raises(SystemExit, match="which is not in"):
        check_source(tmp_path)


def test_a_source_without_its_extension_is_refused(tmp_path):
    (tmp_path / "floodmark/protocol").mkdir(parents=True)
    for name in ("__init__.py", "protocol/_scan.pyi"):
        (tmp_path / "floodmark" / name).touch()
    with pytest.raises(SystemExit, match="is not fully built"):
        check_source(tmp_path)
