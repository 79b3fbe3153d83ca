from dataclasses import dataclass

import pytest

from floodmark.config.broker_settings import BROKER_SETTINGS
from floodmark.config.setting import ConfigDef, Integer, SettingError, Text, parse_fields
from floodmark.config.topic import TOPIC_SETTINGS, TopicConfig, topic_setting, without_effect


@pytest.mark.parametrize(
    ("name", "text", "canonical"),
    [
        ("unclean.leader.election.enable", " TRUE ", "true"),
        ("min.insync.replicas", "+03", "3"),
        ("retention.ms", "-1", "-1"),
        ("min.cleanable.dirty.ratio", "1e-5", "0.00001"),
        ("min.cleanable.dirty.ratio", "1", "1.0"),
        ("message.timestamp.type", "logappendtime", "LogAppendTime"),
        ("cleanup.policy", "Compact , delete,compact", "compact,delete"),
        ("leader.replication.throttled.replicas", "0:1, 1:2", "0:1,1:2"),
    ],
)
def test_values_get_one_spelling(name, text, canonical):
    assert topic_setting(name).canonical(text) == canonical


@pytest.mark.parametrize(
    ("name", "text", "cure"),
    [
        ("unclean.leader.election.enable", "yes", "true or false"),
        ("min.insync.replicas", "0", "from 1"),
        ("min.insync.replicas", "1_0", "whole number"),
        ("min.insync.replicas", "", "whole number"),
        ("segment.bytes", str(2**31), "to 2^31-1"),
        pytest.param("flush.ms", "9" * 5000, "to 2^63-1", id="thousands of digits"),
        ("min.cleanable.dirty.ratio", "nan", "from 0 to 1"),
        ("cleanup.policy", "compact,purge", "delete or compact"),
    ],
)
def test_a_bad_value_names_the_setting_and_the_cure(name, text, cure):
    with pytest.raises(SettingError) as refusal:
        topic_setting(name).canonical(text)
    message = str(refusal.value)
    assert name in message and cure in message and len(message) < 400


def test_a_secret_is_left_out_of_the_repr_of_its_dataclass():
    table = ConfigDef()

    @dataclass(kw_only=True)
    class Declared:
        size: int = table.define("size", Integer(0), 5).doc("A number.")
        password: str = table.define("password", Text("any"), secret=True).doc("A secret.")

    declared = Declared(**parse_fields(Declared, table.defaults() | {"password": "hunter2"}))
    assert (declared.size, declared.password) == (5, "hunter2")
    assert "hunter2" not in repr(declared)


def test_every_default_is_canonical():
    for setting in [*TOPIC_SETTINGS.values(), *BROKER_SETTINGS.values()]:
        if setting.default is not None:
            assert setting.canonical(setting.default) == setting.default


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("min.insync.replica", "min.insync.replicas"), ("message.max.bytes", "max.message.bytes")],
)
def test_an_unknown_key_gets_a_suggestion(typed, meant):
    with pytest.raises(SettingError, match=f"Did you mean {meant}"):
        topic_setting(typed)


def test_the_first_layer_with_a_key_wins():
    config = TopicConfig.resolve(
        {"min.insync.replicas": "3"},
        {"min.insync.replicas": "1", "cleanup.policy": "delete,compact"},
    )
    assert (config.min_insync_replicas, config.compact) == (3, True)
    assert config.unclean_leader_election is False


def test_only_values_that_ask_for_something_missing_are_without_effect():
    met = {"preallocate": "false", "cleanup.policy": "compact", "flush.messages": "1"}
    unmet = {"preallocate": "true", "segment.jitter.ms": "5", "remote.storage.enable": "true"}
    assert without_effect(met) == []
    assert without_effect(unmet) == list(unmet)
