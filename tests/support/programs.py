"""These helpers find real programs, choose ports for them, and wait for them."""

import fcntl
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

CHECKOUT = Path(__file__).resolve().parents[2]

# These ports lie below the ephemeral range of Linux and macOS, so no outgoing connection takes one.
PORTS = range(20_000, 32_000)
POLL_INTERVAL_S = 0.02


def require(what: str, found: bool, cure: str) -> None:
    """Skip a test for want of something, except in CI, where a skip would pass unnoticed."""
    if found:
        return
    import pytest  # Benchmarks use the rest of this module without it.

    reason = f"{what} is missing: {cure}"
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def require_program(name: str) -> str:
    path = shutil.which(name) or ""
    require(name, bool(path), "install it and put it on PATH")
    return path


def free_ports(n: int) -> list[int]:
    """Return consecutive loopback ports that nothing listens on.

    All of a user's test processes advance one cursor, so a port is not given out again until the
    range wraps around, even while its server has yet to start or is down for a restart.
    """
    path = Path(tempfile.gettempdir(), f"floodmark-test-ports-{os.getuid()}")
    with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+b") as cursor:
        fcntl.flock(cursor, fcntl.LOCK_EX)
        start = int.from_bytes(cursor.read(4))
        for step in range(len(PORTS)):
            index = (start + step) % len(PORTS)
            ports = PORTS[index : index + n]
            if len(ports) == n and all(map(_is_free, ports)):
                cursor.seek(0)
                cursor.write((index + n).to_bytes(4))
                return list(ports)
    raise RuntimeError(f"No {n} consecutive ports are free from {PORTS[0]} to {PORTS[-1]}")


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def wait_until(condition: Callable[[], T | None], what: str, timeout_s: float = 30) -> T:
    """Poll until the condition gives something truthy, and return that."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Gave up after {timeout_s:g} s of waiting for {what}")
        time.sleep(POLL_INTERVAL_S)
    return result
