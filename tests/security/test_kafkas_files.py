"""Real brokers that are started from the files and variables that people have for Kafka."""

import os
from contextlib import contextmanager

from confluent_kafka.admin import AdminClient

from tests.support import commands
from tests.support.programs import free_ports
from tests.support.secured import PLAIN_MODULE, PROVIDERS, WITH_ACLS, jaas, write_settings


@contextmanager
def broker(folder, settings, variables=None):
    file = write_settings(folder / "server.properties", {"log.dirs": folder / "data"} | settings)
    environ = os.environ | (variables or {})
    with commands.running(folder / "log", "broker", file, env=environ) as running:
        running.wait_for("serving on")
        yield running


def create_topic(folder, port, user, password):
    """Run `floodmark topic create`, and return what it prints."""
    settings = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN"}
    file = write_settings(
        folder / "client", settings | {"sasl.username": user, "sasl.password": password}
    )
    done = commands.run(
        "topic", "create", user, "-b", f"127.0.0.1:{port}", "--command-config", file
    )
    return "created" if done.returncode == 0 else done.stderr.decode()


def test_only_the_users_that_kafka_admits_get_in(tmp_path):
    (port,) = free_ports(1)
    secrets = write_settings(tmp_path / "secrets", {"admin": "hunter2"})
    placeholder = f"${{file:{secrets}:admin}}"
    settings = PROVIDERS | {
        "listeners": f"SASL_PLAINTEXT://127.0.0.1:{port}",
        "sasl.enabled.mechanisms": "PLAIN",
        "super.users": "User:admin",
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": f"{PLAIN_MODULE} required "
        f'username="admin" password="{placeholder}" user_admin="{placeholder}" '
        'user_alice="a" /* user_gone="b" */;',
    }
    variables = {"KAFKA_CFG_AUTHORIZER_CLASS_NAME": WITH_ACLS["authorizer.class.name"]}
    with broker(tmp_path, settings, variables) as running:
        said = [
            create_topic(tmp_path, port, *login)
            for login in (
                ("admin", placeholder),
                ("gone", "b"),
                ("alice", "a"),
                ("admin", "hunter2"),
            )
        ]
    assert ["is refused" in each for each in said[:2]] == [True, True], said
    assert "User:alice" in said[2] and said[3] == "created", said
    assert "hunter2" not in running.output


def test_the_users_of_the_jaas_file_in_kafka_opts_log_in(tmp_path):
    (port,) = free_ports(1)
    (tmp_path / "jaas.conf").write_text(
        f'KafkaServer {{\n {PLAIN_MODULE} required username="admin" password="x"\n'
        f' user_admin="x"\n user_alice="hunter2";\n}};\n'
        f"KafkaClient {{ {jaas('alice', 'hunter2', 'PLAIN')} }};\n"
    )
    variables = {"KAFKA_OPTS": f"-Djava.security.auth.login.config={tmp_path}/jaas.conf"}
    settings = {
        "listeners": f"SASL_PLAINTEXT://127.0.0.1:{port}",
        "sasl.enabled.mechanisms": "PLAIN",
    }
    client = {
        "bootstrap.servers": f"127.0.0.1:{port}",
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "PLAIN",
    }
    options = ("--command-config", write_settings(tmp_path / "tools", client))
    with broker(tmp_path, settings, variables) as running:
        commands.succeed("produce", "t", *options, stdin=b"hello\n", env=os.environ | variables)
        assert "is refused" in create_topic(tmp_path, port, "alice", "x")
    assert "hunter2" not in running.output


def test_one_broker_on_zookeeper_creates_topics_with_kafkas_stock_factors(tmp_path, zookeeper):
    (port,) = free_ports(1)
    settings = {
        "broker.id": 0,
        "listeners": f"PLAINTEXT://127.0.0.1:{port}",
        "zookeeper.connect": zookeeper.fresh_path(),
        "offsets.topic.replication.factor": 1,
    }
    with broker(tmp_path, settings):
        commands.succeed("produce", "new", "-b", f"127.0.0.1:{port}", stdin=b"hello\n")


def test_the_log_says_why_topics_are_not_created(tmp_path):
    (port,) = free_ports(1)
    settings = {"listeners": f"PLAINTEXT://127.0.0.1:{port}", "default.replication.factor": 3}
    with broker(tmp_path, settings) as running:
        for topic in ("a", "b"):
            commands.fail("produce", topic, "-b", f"127.0.0.1:{port}")
    (line,) = [line for line in running.output.splitlines() if "factor of 3 cannot be met" in line]
    assert "default.replication.factor" in line


def test_brokers_from_variables_without_a_factor_use_the_brokers_there_are(tmp_path, zookeeper):
    ports, store = free_ports(2), zookeeper.fresh_path()
    where = ("-b", f"127.0.0.1:{ports[0]}")

    def start(number, variable):
        (folder := tmp_path / str(number)).mkdir()
        settings = {"broker.id": number, "listeners": f"PLAINTEXT://127.0.0.1:{ports[number]}"}
        return broker(folder, settings, {variable: store})

    with start(0, "KAFKA_ZOOKEEPER_CONNECT"):
        commands.succeed("produce", "first", *where, stdin=b"hello\n")
        commands.succeed("topic", "create", "second", *where)
        with start(1, "KAFKA_CFG_ZOOKEEPER_CONNECT"):
            commands.succeed("cluster", "wait", "--brokers", 2, *where)
            commands.succeed("produce", "third", *where, stdin=b"hello\n")
            admin = AdminClient({"bootstrap.servers": where[1]})
            topics = admin.list_topics(timeout=30).topics
    factors = {name: len(topic.partitions[0].replicas) for name, topic in topics.items()}
    assert factors == {"first": 1, "second": 1, "third": 2}


def test_a_user_who_may_not_write_is_not_sent_to_the_replicas(tmp_path):
    (port,) = free_ports(1)
    settings = WITH_ACLS | {
        "listeners": f"PLAINTEXT://127.0.0.1:{port}",
        "allow.everyone.if.no.acl.found": "true",
    }
    where = ("-b", f"127.0.0.1:{port}")
    with broker(tmp_path, settings):
        commands.succeed("topic", "create", "t", *where)
        commands.succeed("acl", "add", "--user", "*", "--operation", "read", "--topic", "t", *where)
        line = commands.fail("produce", "t", *where, stdin=b"hello\n")
    assert "acl add" in line and "replicas" not in line
