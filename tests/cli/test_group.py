import pytest

from floodmark.protocol.records import BatchRecord, build_batch
from tests.support.commands import fail, report, run, running, succeed
from tests.support.programs import wait_until

NOON_MS = 1_700_049_600_000  # 2023-11-15T12:00Z


@pytest.mark.parametrize("system", ["shared", pytest.param("kafka", marks=pytest.mark.long)])
def test_a_group_is_described_reset_and_deleted(request, system, name, tmp_path):
    cluster = request.getfixturevalue(system)
    cluster.create_topic(name, assignments=[cluster.brokers])
    records = [BatchRecord(0, NOON_MS + n * 1000, None, b"%d" % n) for n in range(4)]
    with cluster.wire(1) as wire:
        wait_until(lambda: not wire.produce(name, build_batch(records)).error_code, "a write")
    where = ("-b", cluster.bootstrap_servers)
    consume, reset = ("consume", name, "--group", name, *where), ("group", "reset", name, *where)

    assert "does not exist" in fail("group", "describe", name, *where)
    late = ("consume", name, "--group", f"{name}-late", "--from", "end", *where)
    assert succeed(*late) == b""
    assert report("group", "describe", f"{name}-late", *where)["offsets"][0]["committed"] == 4
    assert succeed(*consume, "-n", 1) == b"0\n"
    assert report("group", "describe", name, *where)["lag"] == 3
    assert succeed(*consume) == b"1\n2\n3\n"
    for to, offset in (
        ("earliest", 0),
        ("99", 4),
        ("2023-11-15T12:00:01.5Z", 2),
        ("2999-01-01", 4),
    ):
        (planned,) = report(*reset, "--to", to, "--dry-run")
        assert (planned["old_offset"], planned["new_offset"]) == (4, offset)
    assert b"nearest end" in run(*reset, "--to", 20250131, "--dry-run").stderr
    assert "not 1" in fail(*reset, "--to", 0, "--topic", f"{name}:1")
    succeed(*reset, "--to", 3)

    with running(tmp_path / "out", *consume, "--follow") as member:
        member.wait_for("^3\n")
        (shown,) = report("group", "describe", name, *where)["members"]
        assert shown["partitions"] == [f"{name}-0"]
        assert "has members" in fail(*reset, "--to", "latest")
        assert "has members" in fail("group", "delete", name, "--yes", *where)
    assert f"{name} Empty" in " ".join(succeed("group", "list", *where).decode().split())
    succeed("group", "delete", name, "--yes", *where)
    assert name not in [each["group"] for each in report("group", "list", *where)]
