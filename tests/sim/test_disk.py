"""The simulated disk acts as the real one does, and forgets what POSIX lets a disk forget."""

from pathlib import PurePath
from random import Random

import pytest

from floodmark.host.files import read_file, replace_file, write_file
from floodmark.host.system import SystemDisk
from floodmark.sim.world.disk import FileSystem, ProcessDisk

ROOT = PurePath("/")


def simulated():
    return ProcessDisk(FileSystem())


@pytest.mark.parametrize("kind", ["real", "simulated"])
def test_contract(kind, tmp_path):
    disk, root = (SystemDisk(), tmp_path) if kind == "real" else (simulated(), ROOT)
    disk.make_directory(root / "a/b")
    file = disk.open(root / "a/b/f", create=True)
    file.write(2, b"xyz")
    file.truncate(4)
    disk.rename(root / "a/b", root / "c")
    file.write(0, b"1")
    assert (file.size(), file.read(3, 9), read_file(disk, root / "c/f")) == (4, b"y", b"1\0xy")
    assert (disk.list(root), disk.list(root / "a")) == (["a", "c"], [])
    with pytest.raises(OSError, match="not empty"):
        disk.rename(root / "a", root / "c")
    for _ in range(2):
        disk.remove(root / "c")
    for act in (disk.open, disk.sync, disk.list):
        with pytest.raises(FileNotFoundError):
            act(root / "c")
    file.close()


def after_power_loss(write):
    found = set()
    for seed in range(200):
        disk = simulated()
        replace_file(disk, ROOT / "old", b"old")
        write(disk)
        disk.files.lose_power(Random(seed))
        found.add((read_file(disk, ROOT / "old"), read_file(disk, ROOT / "new")))
    return found


def test_power_loss_may_drop_or_tear_what_was_not_fsynced():
    found = after_power_loss(lambda disk: write_file(disk, ROOT / "old", b"NEW"))
    assert {old for old, _ in found} == {b"old", b"Nld", b"NEd", b"NEW"}


def test_a_file_needs_its_directory_fsynced_too():
    def write(disk):
        write_file(disk, ROOT / "new", b"x")
        disk.sync(ROOT / "new")

    assert after_power_loss(write) == {(b"old", None), (b"old", b"x")}


def test_a_replaced_file_survives():
    assert after_power_loss(lambda disk: replace_file(disk, ROOT / "old", b"x")) == {(b"x", None)}
