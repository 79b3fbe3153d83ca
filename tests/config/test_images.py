"""The variables of Kafka's container images, and the files of older Kafka versions."""

import pytest

from floodmark.config.listeners import Endpoint
from floodmark.config.sources import load_broker_config
from tests.support.secured import write_settings


def load(text, file=None):
    return load_broker_config(file, {}, dict(pair.split("=", 1) for pair in text.split()))


def test_bitnamis_variables_take_effect():
    config = load(
        "KAFKA_CFG_NODE_ID=0 KAFKA_CFG_PROCESS_ROLES=controller,broker KAFKA_CFG_LOG_DIRS=b "
        "KAFKA_CFG_LISTENERS=PLAINTEXT://127.0.0.1:1,CONTROLLER://127.0.0.1:2 KAFKA_LOG_DIRS=a "
        "KAFKA_CFG_CONTROLLER_LISTENER_NAMES=CONTROLLER KAFKA_CFG_SUPER_USERS=User:ANONYMOUS "
        "KAFKA_CFG_AUTHORIZER_CLASS_NAME=kafka.security.authorizer.AclAuthorizer"
    )
    assert (config.broker_id, config.listeners) == (0, (Endpoint("PLAINTEXT", "127.0.0.1", 1),))
    assert config.security.checks_acls
    assert str(config.log_dirs[0]) == "b" and "KAFKA_LOG_DIRS is ignored" in config.warnings[0]


def test_bitnamis_users_get_their_listeners(tmp_path):
    (tmp_path / "passwords").write_text('x"\\,y\n')
    by_listener = load(
        "KAFKA_CFG_LISTENERS=IN://127.0.0.1:1,OUT://127.0.0.1:2 KAFKA_CLIENT_USERS=a,b "
        "KAFKA_CFG_LISTENER_SECURITY_PROTOCOL_MAP=IN:SASL_PLAINTEXT,OUT:SASL_PLAINTEXT "
        f"KAFKA_CFG_INTER_BROKER_LISTENER_NAME=IN KAFKA_CLIENT_PASSWORDS_FILE={tmp_path}/passwords "
        "KAFKA_INTER_BROKER_USER=peer KAFKA_INTER_BROKER_PASSWORD=z"
    ).security.by_listener
    assert by_listener["OUT"].plain_passwords == {"a": 'x"\\', "b": "y"}
    assert by_listener["IN"].plain_passwords == {"a": 'x"\\', "b": "y", "peer": "z"}


@pytest.mark.parametrize(
    ("text", "bound", "advertised"),
    [
        (
            "KAFKA_ADVERTISED_LISTENERS=A://localhost:1,B_C://[::1]:2 KAFKA_LISTENERS= "
            "FLOODMARK_DEFAULT_LISTENERS=PLAINTEXT://:9092",
            [("A", "0.0.0.0", 1), ("B_C", "0.0.0.0", 2)],
            [("A", "localhost", 1), ("B_C", "::1", 2)],
        ),
        (
            "KAFKA_CFG_ADVERTISED_LISTENERS=PLAINTEXT://localhost:1",
            [("PLAINTEXT", "0.0.0.0", 9092)],
            [("PLAINTEXT", "localhost", 1)],
        ),
        (
            "KAFKA_ADVERTISED_HOST_NAME=localhost KAFKA_PORT=tcp://127.0.0.1:1",
            [("PLAINTEXT", "0.0.0.0", 9092)],
            [("PLAINTEXT", "localhost", 9092)],
        ),
        (
            "KAFKA_ADVERTISED_HOST_NAME=localhost KAFKA_ADVERTISED_PORT=2 "
            "KAFKA_LISTENERS=PLAINTEXT://127.0.0.1:1",
            [("PLAINTEXT", "127.0.0.1", 1)],
            [("PLAINTEXT", "localhost", 2)],
        ),
        ("KAFKA_PORT=1", [("PLAINTEXT", "127.0.0.1", 1)], []),
        ("FLOODMARK_DEFAULT_LISTENERS=PLAINTEXT://:1", [("PLAINTEXT", "", 1)], []),
    ],
)
def test_listeners_are_derived_as_the_images_do(text, bound, advertised):
    config = load(text)
    assert (list(config.listeners), list(config.advertised_listeners)) == (bound, advertised)


def test_derived_listeners_never_widen_those_of_a_file(tmp_path):
    file = write_settings(tmp_path / "server", {"listeners": "PLAINTEXT://127.0.0.1:1"})
    config = load("KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://localhost:2", file)
    assert config.listeners == (Endpoint("PLAINTEXT", "127.0.0.1", 1),)


@pytest.mark.parametrize(
    "variable",
    [
        *("KAFKA_CREATE_TOPICS", "KAFKA_CFG_MAX_REQUEST_SIZE", "KAFKA_BROKER_ID_COMMAND"),
        *("KAFKA_KRAFT_CLUSTER_ID", "HOSTNAME_COMMAND", "CLUSTER_ID", "KAFKA_ZOOKEEPER_PASSWORD"),
    ],
)
def test_a_variable_that_is_ignored_is_named_without_its_value(variable):
    (warning,) = load(f"{variable}=hunter2").warnings
    assert variable in warning and "hunter2" not in warning


@pytest.mark.parametrize(
    ("offsets", "given", "factor"), [(1, "", 1), (2, "", 2), (5, "", 3), (1, 2, 2)]
)
def test_an_unset_default_factor_follows_a_lower_one_for_offsets(offsets, given, factor):
    text = f"KAFKA_ZOOKEEPER_CONNECT=localhost KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR={offsets} "
    config = load(text + (given and f"KAFKA_DEFAULT_REPLICATION_FACTOR={given}"))
    assert config.default_replication_factor == factor


@pytest.mark.parametrize("key", ["DEFAULT", "OFFSETS_TOPIC"])
def test_a_given_factor_is_not_lowered_to_fit_the_cluster(key):
    text = "KAFKA_CFG_ZOOKEEPER_CONNECT=localhost"
    assert load(text).default_factor_fits_cluster
    assert not load(f"{text} KAFKA_CFG_{key}_REPLICATION_FACTOR=3").default_factor_fits_cluster
