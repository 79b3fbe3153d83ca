"""The settings that slow the copying of replicas outside the ISR. Rates exist only at run time."""

from floodmark.config.setting import LONG_MAX, Integer, Setting

ALL_BROKERS = -1
LEADER_RATE = "leader.replication.throttled.rate"
FOLLOWER_RATE = "follower.replication.throttled.rate"
LEADER_REPLICAS = "leader.replication.throttled.replicas"
FOLLOWER_REPLICAS = "follower.replication.throttled.replicas"
THROTTLED_REPLICAS = (LEADER_REPLICAS, FOLLOWER_REPLICAS)

_RATE = Integer(0, LONG_MAX)

THROTTLE_SETTINGS = {
    setting.name: setting
    for setting in (
        Setting(LEADER_RATE, _RATE, None, "Bytes a second that a broker sends, when throttled."),
        Setting(FOLLOWER_RATE, _RATE, None, "Bytes a second that a broker copies, when throttled."),
        Setting(
            "replica.alter.log.dirs.io.max.bytes.per.second",
            _RATE,
            None,
            "Accepted without effect: replicas do not move between directories.",
            effective=False,
            honoured=(),
        ),
    )
}
