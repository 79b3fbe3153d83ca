"""Making many paths durable with one `syncfs`, where that is as good as an fsync of each."""

import ctypes
import errno
import os
import sys
from types import SimpleNamespace

import pytest

from floodmark.host import kernel
from floodmark.host.system import SYNCFS_MIN_PATHS, SystemDisk

EXT4, FUSE = 0xEF53, 0x65735546
MANY = SYNCFS_MIN_PATHS


def imitate(monkeypatch, *, release="6.1.0", kind=EXT4, error=0):
    """Return a list that gets the names of the calls that reach the kernel."""
    calls = []

    def fstatfs(_, status):
        status[0] = kind
        return 0

    def syncfs(_):
        calls.append("syncfs")
        ctypes.set_errno(error)
        return -1 if error else 0

    libc = SimpleNamespace(fstatfs=fstatfs, syncfs=syncfs)
    monkeypatch.setattr(ctypes, "CDLL", lambda *_, **__: libc)
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(release=release))
    monkeypatch.setattr(kernel, "fsync", lambda _: calls.append("fsync"))
    return calls


@pytest.mark.parametrize(
    ("paths", "system", "expected"),
    [
        (MANY, {}, ["syncfs", "fsync"]),
        (MANY, {"release": "5.10.0-generic"}, ["syncfs", "fsync"]),
        (MANY - 1, {}, ["fsync"] * (MANY - 1)),
        (MANY, {"release": "5.7.19"}, ["fsync"] * MANY),
        (MANY, {"kind": FUSE}, ["fsync"] * MANY),
        (MANY, {"error": errno.ENOSYS}, ["syncfs"] + ["fsync"] * MANY),
    ],
)
def test_syncfs_replaces_fsyncs_only_where_it_may(monkeypatch, tmp_path, paths, system, expected):
    calls = imitate(monkeypatch, **system)
    SystemDisk().sync_all([tmp_path] * paths)
    assert calls == expected


def test_a_failed_syncfs_is_a_failed_disk_and_is_not_retried(monkeypatch, tmp_path):
    calls = imitate(monkeypatch, error=errno.ENOSPC)
    with pytest.raises(OSError, match="syncfs failed") as failure:
        SystemDisk().sync_all([tmp_path] * MANY)
    assert (failure.value.errno, calls) == (errno.EIO, ["syncfs"])
