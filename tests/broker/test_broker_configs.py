"""A request that names a broker changes only what was set through that name."""

from floodmark.admin.topics import alter_settings, settings_in_force
from floodmark.protocol import generated as api
from floodmark.protocol.resources import ConfigResourceType, ConfigSource
from tests.support.commands import succeed

RETENTION = "log.retention.ms"
THROTTLE = "leader.replication.throttled.rate"


def replace_all(cluster, name, settings):
    """Replace all settings of this broker name, with the non-incremental AlterConfigs."""
    shapes = api.AlterConfigsRequest
    configs = [shapes.AlterableConfig(*each) for each in settings.items()]
    request = shapes([shapes.AlterConfigsResource(ConfigResourceType.BROKER, name, configs)])
    with cluster.wire(1) as wire:
        (result,) = wire.ask(api.ALTER_CONFIGS, request).responses
    assert not result.error_code, result.error_message


def edit(cluster, name, settings):
    cluster.target.run(
        lambda admin: alter_settings(admin, ConfigResourceType.BROKER, name, settings)
    )


def in_force(cluster):
    return cluster.target.run(lambda admin: settings_in_force(admin, "t"))["retention.ms"]


def described(cluster, name):
    """Return the values of the retention that were set at run time, in order of precedence."""
    shapes = api.DescribeConfigsRequest
    request = shapes(
        [shapes.DescribeConfigsResource(ConfigResourceType.BROKER, name, [RETENTION])], True
    )
    with cluster.wire(int(name or 1)) as wire:
        (result,) = wire.ask(api.DESCRIBE_CONFIGS, request).results
    dynamic = (ConfigSource.ALTERED_BROKER, ConfigSource.ALTERED_DEFAULT)
    layers = (layer for config in result.configs for layer in config.synonyms)
    return [(each.value, each.source) for each in layers if each.source in dynamic]


def test_each_broker_name_changes_only_what_was_set_through_it(start_cluster):
    cluster = start_cluster(brokers=2, config={"floodmark.metadata.snapshot.entries": 2})
    cluster.create_topic("t", assignments=[[1]])
    own, shared = ConfigSource.ALTERED_BROKER, ConfigSource.ALTERED_DEFAULT
    edit(cluster, "", {RETENTION: "-1"})
    replace_all(cluster, "1", {THROTTLE: "1000"})
    replace_all(cluster, "1", {})
    edit(cluster, "1", {RETENTION: None})
    assert in_force(cluster) == "-1"

    edit(cluster, "1", {RETENTION: "111"})
    replace_all(cluster, "2", {RETENTION: "222"})
    cluster.restart(1, 2)
    assert in_force(cluster) == "222"
    assert described(cluster, "1") == [("222", shared), ("111", own), ("-1", shared)]
    assert described(cluster, "") == [("-1", shared)]
    replace_all(cluster, "2", {THROTTLE: "1000"})
    assert in_force(cluster) == "111"
    replace_all(cluster, "", {})
    assert (in_force(cluster), described(cluster, "")) == ("111", [])
    edit(cluster, "", {RETENTION: "333"})
    assert in_force(cluster) == "333"

    edit(cluster, "2", {RETENTION: "444"})
    cluster.stop(2)
    succeed("cluster", "forget", 2, "-b", cluster.address(1))
    assert (in_force(cluster), described(cluster, "")) == ("444", [("444", shared)])
