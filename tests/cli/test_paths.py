"""A path either works, or is refused before anything is written."""

import os
import tempfile

import pytest

from floodmark.errors import FloodmarkError
from floodmark.testing import Cluster
from tests.support.commands import fail, running, succeed
from tests.support.programs import free_ports

ODD_NAMES = " Smith, J /${env:HOME}/back\\slash \\u12/%2C #?[*]='\"/line\nbreak 数据🌊 "
NOT_UTF_8 = os.fsdecode(b"caf\xe9")


@pytest.fixture
def port():
    return free_ports(3)[0]


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.mark.parametrize(
    "name", ["Smith, J/data", ODD_NAMES, " a\\b %41 #?🌊 "], ids=["comma", "as-url", "as-it-is"]
)
def test_every_command_follows_an_odd_data_path(tmp_path, home, port, name):
    data, where = home / name, ("-b", f"127.0.0.1:{port}")
    properties = data / "broker-1.properties"
    shape = ("--no-ui", "--brokers", 1, "--port", port, "--topic", "t")
    with running(tmp_path / "up.log", "up", *shape, "--data", name, cwd=home) as up:
        up.wait_for("is ready")
        succeed("produce", "t", *where, stdin=b"kept\n")
        succeed("fault", "pause", 1, "--data", data)
    with running(tmp_path / "broker.log", "broker", properties, cwd=home) as broker:
        broker.wait_for("serving on")
        assert succeed("consume", "t", *where) == b"kept\n"
    assert b"Saved cluster" in succeed("metadata", "backup", properties, data / NOT_UTF_8, cwd=home)
    assert (data / "broker-1/t-0").is_dir()
    assert [each for each in home.rglob("*") if data not in (each, *each.parents)] == [
        each for each in reversed(data.parents) if home in each.parents
    ]


@pytest.mark.parametrize(
    ("path", "words"),
    [
        (f"new/{NOT_UTF_8}", "not UTF-8"),
        ("new/" + "x" * 256, "too long"),
        ("/".join(["x" * 200] * 3), "too long"),
    ],
    ids=["not-utf-8", "long-name", "long-path"],
)
def test_a_data_path_that_cannot_work_is_refused(home, port, path, words):
    assert words in fail("up", "--no-ui", "--port", port, "--data", path, cwd=home)
    assert list(home.iterdir()) == []


def test_the_other_commands_refuse_such_paths_too(home, port):
    broker = ("broker", "--override", f"listeners=PLAINTEXT://127.0.0.1:{port}")
    for key in ("log.dirs", "metadata.store"):
        assert "not UTF-8" in fail(*broker, "--override", f"{key}={NOT_UTF_8}", cwd=home)
    assert "empty" in fail("up", "--no-ui", "--port", port, "--data", "", status=2, cwd=home)
    assert "too long" in fail("demo", "--export", "x" * 256, status=2, cwd=home)
    assert list(home.iterdir()) == []
    (home / "loop").symlink_to("loop")
    assert "No `floodmark up`" in fail("fault", "status", "--data", "loop", cwd=home)


def test_a_link_leads_to_a_directory_whose_name_is_not_utf_8(tmp_path, home, port):
    (home / NOT_UTF_8).mkdir()
    (home / "link").symlink_to(NOT_UTF_8)
    shape = ("--no-ui", "--brokers", 1, "--port", port, "--topic", "t")
    with running(tmp_path / "up.log", "up", *shape, "--data", home / "link") as up:
        up.wait_for("is ready")
    assert (home / NOT_UTF_8 / "broker-1/t-0").is_dir()


def test_a_test_cluster_in_an_odd_temporary_directory(home, monkeypatch):
    odd = home / ODD_NAMES
    odd.mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(odd))
    monkeypatch.chdir(home)
    before = set(home.rglob("*"))
    with Cluster(brokers=1) as cluster:
        cluster.create_topic("t")
        cluster.pause(1)
        assert (cluster.data_directory(1) / "floodmark.json").exists()
    assert set(home.rglob("*")) == before

    monkeypatch.setattr(tempfile, "tempdir", str(home / NOT_UTF_8))
    (home / NOT_UTF_8).mkdir()
    with pytest.raises(FloodmarkError, match=r"TMPDIR .* not UTF-8"), Cluster(brokers=1):
        pass
    assert list((home / NOT_UTF_8).iterdir()) == []
