"""JAAS values and files, and config providers: whom a listener would admit."""

import pytest

from floodmark.config.setting import SettingError
from floodmark.config.sources import load_broker_config
from tests.support.secured import PLAIN_MODULE, PROVIDERS, SCRAM_MODULE, write_settings

SASL = {"listeners": "SASL_PLAINTEXT://127.0.0.1:0", "sasl.enabled.mechanisms": "PLAIN"}
KEY = "listener.name.sasl_plaintext.plain.sasl.jaas.config"
START = f'{PLAIN_MODULE} required username="admin" password="hunter2"'


def users(settings, environ=None, listener="SASL_PLAINTEXT"):
    config = load_broker_config(None, SASL | settings, environ or {})
    return config.security.by_listener[listener].plain_passwords


def refusal(settings, environ=None):
    with pytest.raises(SettingError) as raised:
        users(settings, environ)
    assert "hunter2" not in str(raised.value)
    return str(raised.value)


@pytest.fixture
def jaas_file(tmp_path):
    def environ_for(text):
        (tmp_path / "jaas.conf").write_text(text, newline="")
        return {"KAFKA_OPTS": f"-Xmx1g -Djava.security.auth.login.config={tmp_path}/jaas.conf"}

    return environ_for


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ('user_a="1" /* user_gone="b" */;', {"a": "1"}),
        ('user_a="1" /* x\n user_gone="b" **/ user_c=3;', {"a": "1", "c": "3"}),
        ('user_a="1" // user_gone="b"\n;', {"a": "1"}),
        ('user_a="1"; // user_gone="b"', {"a": "1"}),
        ('user_a="/* 1 */" user_b=\'";//\';', {"a": "/* 1 */", "b": '";//'}),
        (r'user_a="\t\101\"\\";', {"a": '\tA"\\'}),
        ('"user_a b" = "1" user_c@d.test="2";', {"a b": "1", "c@d.test": "2"}),
    ],
)
def test_a_value_is_read_by_its_grammar(options, expected):
    assert users({KEY: f"{START} {options}"}) == expected


@pytest.mark.parametrize(
    "value",
    [
        f'{START} user_a="hunter2"',
        f'{START}; user_gone="hunter2";',
        f'{START} /* user_gone="hunter2";',
        f'{START} # user_gone="hunter2";',
        f'{START} #user_a="1" user_gone="hunter2";',
        f'{START} user_a="hunter2;',
        f'{START} /\n user_gone="hunter2"\n;',
        f"{START} user_a=my hunter2;",
        f"{START}; {START};",
        f'{START} user_a="${{PASSWORD}}";',
        'com.example.LdapLoginModule required username="a" password="hunter2";',
        f'{PLAIN_MODULE} username="a" password="hunter2";',
        "username=a password=hunter2/more",
        f'{START}\u00a0user_a="hunter2";',
        f"{START} user_a=\u201chunter2\u201d;",
        f'{START} user_a="hunter2\udce4";',
    ],
)
def test_a_value_that_is_not_understood_is_refused_and_not_shown(value):
    assert KEY in refusal({KEY: value})


def test_a_file_gives_each_listener_its_section_and_each_mechanism_its_module(jaas_file):
    environ = jaas_file(
        f'\ufeff// Staff.\r\nKafkaServer {{\r\n {SCRAM_MODULE} required user_no="0";\r\n'
        f' {START}\r\n // user_gone="b"\r\n user_a="1";\r\n}};\r\n'
        f'out.KafkaServer {{ {PLAIN_MODULE} required user_b="2"; }};'
        'Client { org.apache.zookeeper.server.auth.DigestLoginModule required user_no="0"; };'
    )
    settings = {
        "listeners": "SASL_PLAINTEXT://127.0.0.1:0,OUT://127.0.0.1:0",
        "listener.security.protocol.map": "OUT:SASL_PLAINTEXT",
    }
    assert users(settings, environ) == {"a": "1"}
    assert users(settings, environ, "OUT") == {"b": "2"}
    assert users({KEY: f"{START} user_c=3;"}, environ) == {"c": "3"}


@pytest.mark.parametrize(
    "text",
    [
        f"KafkaServer {{ {START} }};",
        f"KafkaServer {{ {START}; }}",
        f"KafkaSever {{ {START}; }};",
        f"KafkaServer {{ {START}; }}; KafkaServer {{ {START}; }};",
        f"KafkaServer {{ {START}; }}; SASL_PLAINTEXT.KafkaServer {{ {START}; }};",
        f'KafkaServer {{ {START} user_a="${{a.password}}"; }};',
        f"KafkaServer {{ {START}; com.example.OtpLoginModule required; }};",
        "",
    ],
)
def test_a_file_that_is_not_understood_is_refused_by_name(jaas_file, text):
    assert "/jaas.conf " in refusal({}, jaas_file(text))


def test_a_missing_file_and_a_misspelt_option_are_named():
    option = "-Djava.security.auth.login.config"
    assert "Cannot read gone.conf" in refusal({}, {"KAFKA_OPTS": f"{option}==file:gone.conf"})
    assert f"Did you mean {option}" in refusal({}, {"KAFKA_OPTS": f"{option[:-1]}=x"})


def test_providers_fill_any_setting_from_any_source(tmp_path):
    secrets = write_settings(tmp_path / "secrets", {"a": "1", "id": "7"})
    (tmp_path / "b").write_text("${env:C}\n")
    file = write_settings(tmp_path / "server", PROVIDERS | SASL)
    listed = f'user_a="${{file:{secrets}:a}}" user_b="x${{dir:{tmp_path}:b}}" user_c="${{env:C}}"'
    environ = {"C": "3", "KAFKA_NODE_ID": f"${{file:{secrets}:id}}"}
    config = load_broker_config(file, {KEY: f"{START} {listed};"}, environ)
    listener = config.security.by_listener["SASL_PLAINTEXT"]
    assert listener.plain_passwords == {"a": "1", "b": "x${env:C}", "c": "3"}
    assert (config.broker_id, config.warnings) == (7, ())


@pytest.mark.parametrize(
    ("placeholder", "settings", "words"),
    [
        ("${file:HERE/secrets:b}", {}, "has no key 'b'"),
        ("${file:HERE/gone:a}", {}, "Cannot read"),
        ("${file:a}", {}, "lacks a path"),
        ("${dir:HERE:../secrets}", {}, "is a path"),
        ("${env:UNSET}", {}, "UNSET is not set"),
        ("${vault:hunter2}", {}, "names no provider"),
        ("${file:HERE/secrets:a}", {"config.providers": ""}, "names no provider"),
        ("x", {"config.providers.file.class": "com.example.Vault"}, "cannot run a Java class"),
        ("${env:A}", {"config.providers.env.param.allowlist.pattern": "B.*"}, "excludes A"),
        (
            "${dir:HERE/in/..:secrets}",
            {"config.providers.dir.param.allowed.paths": "HERE/in"},
            "outside",
        ),
        ("x", {"num.partitions": "${file:HERE/secrets:a}"}, "num.partitions cannot be what"),
    ],
)
def test_a_placeholder_that_cannot_be_filled_is_refused(tmp_path, placeholder, settings, words):
    write_settings(tmp_path / "secrets", {"a": "hunter2"})
    settings = PROVIDERS | settings | {KEY: f'{START} user_a="{placeholder}";'}
    placed = {key: value.replace("HERE", str(tmp_path)) for key, value in settings.items()}
    assert words in refusal(placed, {"A": "hunter2"})
