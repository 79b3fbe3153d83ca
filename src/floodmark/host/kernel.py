"""The system calls that differ between Linux and macOS."""

import errno
import fcntl
import os
import re
import resource
import sys
from contextlib import suppress
from pathlib import Path, PurePath

# These errors mean that the file system lacks the operation, so no write was tried and lost.
_UNSUPPORTED = (errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY, errno.EINVAL, errno.ENOSYS)
_MAX_BOOT_ID_BYTES = 64
_SYNCFS_REPORTS_ERRORS_SINCE = [5, 8]  # This is a version of Linux.
# These are the `statfs` types of ext4, XFS and Btrfs. On some others, such as FUSE, `syncfs`
# promises less than an fsync.
_SYNCFS_TYPES = (0xEF53, 0x58465342, 0x9123683E)
_STATFS_WORDS = 64  # This is more than `struct statfs` takes. Its first word is the type.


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


def sync_file_system(path: PurePath) -> bool:
    """Write back the whole file system with `syncfs`. False if that cannot replace fsyncs here."""
    version = [int(number) for number in re.findall(r"\d+", os.uname().release)[:2]]
    if sys.platform != "linux" or version < _SYNCFS_REPORTS_ERRORS_SINCE:
        return False
    import ctypes

    libc, status = ctypes.CDLL(None, use_errno=True), (ctypes.c_ulong * _STATFS_WORDS)()
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if libc.fstatfs(descriptor, status) != 0 or status[0] not in _SYNCFS_TYPES:
            return False
        if libc.syncfs(descriptor) == 0:
            return True
        if (code := ctypes.get_errno()) in (errno.ENOSYS, errno.EPERM):
            return False  # A sandbox does not offer the call, so no write was tried and lost.
        # The kernel may have dropped the pages, so callers must not take this for a full disk.
        raise OSError(errno.EIO, f"syncfs failed ({os.strerror(code)})", str(path))
    finally:
        os.close(descriptor)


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
