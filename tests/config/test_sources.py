import pytest

from floodmark.config.listeners import Endpoint
from floodmark.config.setting import SettingError
from floodmark.config.sources import load_broker_config

KAFKA_4_STOCK_SETTINGS = """
process.roles=broker,controller
node.id=1
controller.quorum.bootstrap_servers.servers=localhost:9093
listeners=PLAINTEXT://:9092,CONTROLLER://:9093
inter.broker.listener.name=PLAINTEXT
advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,\\
    SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL
num.network.threads=3
num.io.threads=8
socket.send.buffer.bytes=102400
socket.receive.buffer.bytes=102400
socket.request.max.bytes=104857600
log.dirs=/tmp/kraft-combined-logs
num.partitions=1
num.recovery.threads.per.data.dir=1
offsets.topic.replication.factor=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
log.retention.hours=168
log.segment.bytes=1073741824
log.retention.check.interval.ms=300000
"""


@pytest.fixture
def load(tmp_path):
    def load(content=b"", environ=None, overrides=None):
        file = tmp_path / "server.properties"
        file.write_bytes(content)
        return load_broker_config(file, overrides or {}, environ or {})

    return load


def test_kafkas_stock_file_makes_a_standalone_broker(load):
    config = load(KAFKA_4_STOCK_SETTINGS.encode())
    assert config.standalone
    assert config.listeners == (Endpoint("PLAINTEXT", "", 9092),)
    assert config.advertised_listeners == (Endpoint("PLAINTEXT", "localhost", 9092),)
    without_effect, closed, exposed = config.warnings
    assert "0.0.0.0:9092 is open beyond this machine without authentication" in exposed
    assert "num.io.threads" in without_effect and "log.retention" not in without_effect
    assert "CONTROLLER" in closed


def test_a_higher_layer_wins_under_any_name(load):
    content = b"broker.id=1\nlog.roll.ms=5"
    environ = {"KAFKA_NODE_ID": "2", "KAFKA_LOG_ROLL_HOURS": "1"}
    assert load(content, environ).broker_id == 2
    assert load(content, environ).topic_defaults == {"segment.ms": "3600000"}
    assert load(content, environ, {"broker.id": "3"}).broker_id == 3


def test_unrelated_variables_are_skipped(load):
    names = ["OPTS", "HEAP_OPTS", "HOME", "LOG4J_OPTS", "BOOTSTRAP_SERVERS", "TOPIC", "PORT"]
    config = load(environ={f"KAFKA_{name}": "x" for name in names})
    assert (config.given, config.warnings) == ({}, ())


def test_a_misspelt_variable_is_only_a_warning(load):
    [warning] = load(environ={"KAFKA_MIN_INSYNC_REPLICA": "3"}).warnings
    assert "Did you mean KAFKA_MIN_INSYNC_REPLICAS" in warning


def test_an_unsafe_variable_is_refused(load):
    with pytest.raises(SettingError, match=r"authorizer\.class\.name"):
        load(environ={"KAFKA_AUTHORIZER_CLASS_NAME": "Standard"})


def test_a_bad_value_names_its_source(load):
    with pytest.raises(SettingError, match=r"server\.properties: num\.partitions"):
        load(b"num.partitions=3 # plenty")
    with pytest.raises(SettingError, match=r"environment variables: num\.partitions"):
        load(environ={"KAFKA_NUM_PARTITIONS": "many"})


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfbroker.id=7\r\nbroker.rack=Z\xc3\xbcrich\r\n",
        b"# caf\xe9\n  broker.id : 7  \n! note\nbroker.rack Z\\u00fcrich",
    ],
)
def test_files_as_editors_and_java_write_them(load, content):
    config = load(content)
    assert (config.broker_id, config.rack) == (7, "Zürich")


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("broker.id=7".encode("utf-16"), 1),
        (b'broker.id=7\n\n"hunter2";', 3),
        (b"broker.id=7\nssl.key.password=hunter2\xe4", 2),
        (b"broker.id=7\nlog.dirs=C:\\users\\hunter2", 2),
    ],
)
def test_a_line_that_is_no_setting_is_refused_by_number(load, content, line):
    with pytest.raises(SettingError, match=f"Line {line} of") as refusal:
        load(content)
    assert "hunter2" not in str(refusal.value)
