"""A cure names settings that the client's own library has."""

import inspect
import re
from types import SimpleNamespace
from typing import get_args

import aiokafka
import kafka
import pytest

from floodmark.admin.librdkafka import unsupported_keys
from floodmark.tools.client_settings import Change, cure

LIBRARIES = ("librdkafka", "aiokafka", "kafka-python", "franz-go", "sarama", "kafkajs", None)


def all_cures(library):
    return " ".join(cure(SimpleNamespace(library=library), each) for each in get_args(Change))


def test_the_python_libraries_have_the_settings_that_their_cures_name():
    of_aiokafka = [aiokafka.AIOKafkaProducer, aiokafka.AIOKafkaConsumer]
    known = {
        "aiokafka": {name for each in of_aiokafka for name in inspect.signature(each).parameters},
        "kafka-python": {*kafka.KafkaProducer.DEFAULT_CONFIG, *kafka.KafkaConsumer.DEFAULT_CONFIG},
    }
    for library, settings in known.items():
        named = set(re.findall(r"(\w+)=", text := all_cures(library)))
        named |= set(re.findall(r"max_\w+|\w+_ms", text))
        assert len(named) == 8
        assert named <= settings


@pytest.mark.parametrize("library", ["librdkafka", "confluent-kafka-go", "node-rdkafka"])
def test_librdkafka_has_the_settings_that_the_cures_of_its_wrappers_name(library):
    named = re.findall(r"\w+(?:\.\w+)+", all_cures(library))
    assert len(named) == 6
    assert unsupported_keys(dict.fromkeys(named, "1")) == []


def test_every_library_has_every_cure_and_an_unknown_one_gets_those_of_java():
    assert len({all_cures(each) for each in LIBRARIES}) == len(LIBRARIES) - 1  # Two are Python's.
    assert all_cures("unheard-of") == all_cures("apache-kafka-java") == all_cures(None)
    assert "commitSync" in cure(None, "manual_commits")
