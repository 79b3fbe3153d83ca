"""What macOS does differently. The tests run on Linux, with system calls that imitate macOS."""

import errno
import resource
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.commands import running, succeed
from tests.support.preload import environment_preloading
from tests.support.programs import free_ports

MAX_FILES_PER_PROCESS = 1000
BOOT_ID = "0F6B4C1E-58A2-4D0B-9C43-7E21A5D8B690"
PRELUDE = """
import fcntl, resource
fcntl.F_FULLFSYNC = 51
resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
"""
FLOODMARK = (sys.executable, "-c", f"{PRELUDE}from floodmark.cli.main import main; main()")
SYNC = f"""{PRELUDE}
from floodmark.host.system import SystemDisk
try:
    SystemDisk().sync(".")
except OSError as error:
    print(error.errno)
"""


@pytest.fixture(scope="module")
def macos(tmp_path_factory):
    source = Path(__file__).with_name("like_macos.c")
    return environment_preloading(source, tmp_path_factory.mktemp("macos")) | {
        "FULLFSYNC_ERRNO": "0",
        "MAXFILESPERPROC": str(MAX_FILES_PER_PROCESS),
        "BOOTSESSIONUUID": BOOT_ID,
    }


@pytest.fixture
def port():
    return free_ports(1)[0]


def run_broker(folder, port, environment):
    listeners = f"listeners=PLAINTEXT://127.0.0.1:{port}"
    options = {"program": FLOODMARK, "env": environment, "cwd": folder}
    return running(folder / "broker.log", "broker", "--override", listeners, **options)


@pytest.mark.parametrize(
    ("error", "output"),
    [
        (0, ""),
        (errno.ENOTSUP, "plain fsync"),
        (errno.ENOTTY, "plain fsync"),
        (errno.EINVAL, "plain fsync"),
        (errno.EIO, str(errno.EIO)),
        (errno.ENOSPC, str(errno.EIO)),
    ],
)
def test_a_plain_fsync_replaces_an_unsupported_full_one_but_no_failed_one(macos, error, output):
    environment = macos | {"FULLFSYNC_ERRNO": str(error)}
    printed = succeed(SYNC, program=(sys.executable, "-c"), env=environment)
    assert printed.decode().strip() == output


def test_a_broker_runs_on_a_file_system_without_full_fsync(macos, tmp_path, port):
    with run_broker(tmp_path, port, macos | {"FULLFSYNC_ERRNO": str(errno.ENOTSUP)}) as broker:
        broker.wait_for("serving on")
        succeed("produce", "t", "-b", f"127.0.0.1:{port}", stdin=b"x\n")
    assert broker.process.returncode == 0


def test_a_broker_takes_as_many_open_files_as_it_is_granted(macos, tmp_path, port):
    with run_broker(tmp_path, port, macos) as broker:
        broker.wait_for("serving on")
        limit, _ = psutil.Process(broker.process.pid).rlimit(resource.RLIMIT_NOFILE)
    assert limit == MAX_FILES_PER_PROCESS


def test_the_boot_id_comes_from_sysctl(macos):
    code = "from floodmark.host.system import SystemDisk; print(SystemDisk().cache_id())"
    assert succeed(code, program=(sys.executable, "-c"), env=macos).decode().strip() == BOOT_ID
