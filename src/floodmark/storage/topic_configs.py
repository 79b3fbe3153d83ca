"""The settings in force for a topic's logs. Topics with the same settings share the result."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from floodmark.config.broker import BrokerConfig
from floodmark.config.topic import TopicConfig
from floodmark.metadata.image import Image
from floodmark.metadata.model import Topic

MAX_CACHED = 256


class TopicConfigs(NamedTuple):
    usual: TopicConfig
    flushing: TopicConfig  # This is for a partition that must fsync every write.


def configs_of(topic: Topic, image: Image, broker: BrokerConfig) -> TopicConfigs:
    layers = *image.config_layers(topic), broker.topic_defaults
    return _resolve(*(tuple(layer.items()) for layer in layers))


@lru_cache(MAX_CACHED)
def _resolve(*layers: tuple[tuple[str, str], ...]) -> TopicConfigs:
    usual = TopicConfig.resolve(*map(dict, layers))
    return TopicConfigs(usual, replace(usual, flush_messages=1))
