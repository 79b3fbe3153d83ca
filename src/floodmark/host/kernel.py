"""The system calls that differ between Linux and macOS."""

import errno
import fcntl
import os
import resource
from contextlib import suppress
from pathlib import Path

# These errors mean that the file system lacks the operation, so no write was tried and lost.
_UNSUPPORTED = (errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY, errno.EINVAL, errno.ENOSYS)
_MAX_BOOT_ID_BYTES = 64


def fsync(descriptor: int) -> None:
    # On macOS a plain fsync stops at the drive's cache, but network shares offer nothing better.
    if hasattr(fcntl, "F_FULLFSYNC"):
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            # After a real failure the kernel may have dropped the pages, and a second attempt
            # would then report success.
            if error.errno not in _UNSUPPORTED:
                raise
    os.fsync(descriptor)


def boot_id() -> str:
    """Return an id that changes whenever the machine boots, or "" if the system has none."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    import ctypes

    sysctl = getattr(ctypes.CDLL(None), "sysctlbyname", None)
    value = ctypes.create_string_buffer(_MAX_BOOT_ID_BYTES)
    size, no_new_value = ctypes.c_size_t(len(value)), (None, ctypes.c_size_t(0))
    if sysctl and sysctl(b"kern.bootsessionuuid", value, ctypes.byref(size), *no_new_value) == 0:
        return value.value.decode()
    return ""


def raise_open_file_limit(wanted: int) -> None:
    """Raise this process's limit on open files as near to `wanted` as the system allows."""
    granted, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if granted == resource.RLIM_INFINITY:
        return
    # macOS calls its hard limit infinite, yet refuses any value above kern.maxfilesperproc. A
    # binary search finds the highest value that it accepts.
    highest = attempt = wanted if hard == resource.RLIM_INFINITY else min(hard, wanted)
    while granted < highest:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (attempt, hard))
            granted = attempt
        except (ValueError, OSError):
            highest = attempt - 1
        attempt = (granted + highest + 1) // 2
