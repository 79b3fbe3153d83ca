import pytest

from tests.support.commands import fail, report, run, succeed
from tests.support.programs import free_ports


@pytest.mark.parametrize("system", ["shared", "kafka"])
def test_a_topic_is_created_altered_described_and_deleted(request, system, name):
    cluster = request.getfixturevalue(system)
    where = ("-b", cluster.bootstrap_servers)
    succeed("topic", "create", name, "--unclean", "--config", "flush.ms=9", *where)
    assert "already exists" in fail("topic", "create", name, *where)
    succeed("topic", "create", name, "--if-not-exists", *where)
    succeed("produce", name, *where, stdin=b"a\nb\n")
    succeed("topic", "alter", name, "--partitions", 2, "--delete-config", "flush.ms", *where)
    assert name in report("topic", "list", *where)
    (view,) = report("topic", "describe", name, *where)
    assert view["config"] == {"unclean.leader.election.enable": "true"}
    assert (len(view["partitions"]), view["partitions"][0]["high_watermark"]) == (2, 2)
    assert (b"END-OFFSETS" in succeed("topic", "describe", name, *where)) == (system == "shared")
    assert "Nothing was changed" in fail("topic", "delete", name, *where, stdin=b"n\n")
    succeed("topic", "delete", name, *where, stdin=b"y\n")
    assert "does not exist" in fail("topic", "describe", name, *where)


def test_a_partly_invalid_alteration_changes_nothing(shared, topic):
    where = ("-b", shared.bootstrap_servers)
    before = report("topic", "describe", topic, *where)
    fail("topic", "alter", topic, "--partitions", 1, "--config", "flush.ms=1", *where)
    fail("topic", "alter", topic, "--partitions", 2, "--config", "flush.ms=x", *where)
    assert report("topic", "describe", topic, *where) == before


def test_settings_that_do_less_than_they_say_get_a_warning(shared, name):
    settings = ("--config", "preallocate=true", "--min-insync-replicas", 5)
    warnings = run("topic", "create", name, *settings, "-b", shared.bootstrap_servers).stderr
    assert b"without effect in Floodmark: preallocate" in warnings
    assert b"acts as 3" in warnings


def test_usage_and_addresses(tmp_path):
    assert "printable" in fail("topic", "create", "\x1b[2J", status=2)
    assert "KEY=VALUE" in fail("topic", "create", "t", "--config", "x", status=2)
    assert "not an address" in fail("topic", "list", "-b", "host:port")
    assert "floodmark up" in fail("topic", "list", "-b", f"127.0.0.1:{free_ports(1)[0]}")
    (tmp_path / "client").write_text("security.protocol = sasl_ssl\r\n")
    assert "takes a login" in fail("topic", "list", "--command-config", tmp_path / "client")
