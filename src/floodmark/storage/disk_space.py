"""How much room one log directory has, and which writes may still use it.

As a disk fills, these stop in turn, so that reads, retention, deletion and the store never do:

    below the reserve         producers
    below half of it          followers whose leader goes on taking writes
    below the spare's size    all followers of users' topics; the spare file is given up
    below half of that        the group and transaction coordinators

The spare file only holds space, for the day when another program takes all the rest.
"""

from contextlib import suppress
from pathlib import PurePath

from floodmark.host.files import is_disk_full, write_file
from floodmark.host.interface import Host

MAX_DEFAULT_RESERVE_BYTES = 256 << 20
MAX_SPARE_BYTES = 4 << 20
_SPARE_FILE, _PROBE_FILE = ".spare", ".probe"
_MEASUREMENTS_PER_RESERVE = 32
_CHECKS_UNTIL_ALL_KNOW = 3


def default_reserve(total_bytes: int) -> int:
    # A small disk needs a large share, since the store and the writes under way do not shrink with
    # it. On a large one a share would refuse writes while gigabytes are free.
    return min(total_bytes // 5, MAX_DEFAULT_RESERVE_BYTES)


class DiskSpace:
    def __init__(self, host: Host, path: PurePath, reserve_bytes: int | None) -> None:
        self.path = path
        self.has_failed_write = False  # A quota shows in no other way. A probe resets this.
        self._checks_while_full = 0
        self._host = host
        self._given_reserve = reserve_bytes
        # All three stay 0 on a file system that does not tell its size.
        self._free_bytes = self._reserve_bytes = self._spare_bytes = 0
        self._is_below_reserve = False
        self._unmeasured_bytes = 0

    @property
    def is_full(self) -> bool:
        """True while producers are refused."""
        return self._is_below_reserve or self.has_failed_write

    @property
    def has_stayed_full(self) -> bool:
        """True once any broker that shares this disk has had the time to notice too."""
        return self.is_full and self._checks_while_full >= _CHECKS_UNTIL_ALL_KNOW

    @property
    def needed_bytes(self) -> int:
        """Writes resume only somewhat above the reserve, or they would stop again at once."""
        return self._reserve_bytes + self._reserve_bytes // 8

    def describe(self) -> str:
        if not self._is_below_reserve:
            return "a write found no space"
        free, needed = self._free_bytes / 2**20, self.needed_bytes / 2**20
        return f"{free:.1f} MiB is free, and writes resume at {needed:.1f} MiB"

    def has_room_to_copy(self, *, leader_is_full: bool) -> bool:
        # A leader on a full disk has only its last writes to pass on, and they must commit.
        floor = self._spare_bytes if leader_is_full else self._reserve_bytes // 2
        if self._free_bytes < floor:
            self.measure_now()
        return self._free_bytes >= floor

    def has_room_to_coordinate(self) -> bool:
        # This measures every time, since a coordinator whose append fails goes offline.
        self.measure_now()
        return self._free_bytes >= self._spare_bytes // 2

    def note_append(self, size: int) -> None:
        """A fast producer could use up the reserve between two calls of `check`."""
        self._unmeasured_bytes += size
        if self._unmeasured_bytes > self._reserve_bytes // _MEASUREMENTS_PER_RESERVE > 0:
            self.measure_now()

    def measure_now(self) -> None:
        self._note(*self._measure())

    async def release_spare_if_needed(self) -> None:
        run = self._host.workers.run
        self._note(*await run(self._measure))
        is_needed = self._free_bytes < self._spare_bytes or self.has_failed_write
        if is_needed and self._spare_bytes:
            await run(self._remove_spare)
            self._note(*await run(self._measure))

    async def check(self) -> None:
        """Call now and then, once the directory is claimed: other programs use the disk too."""
        run = self._host.workers.run
        await self.release_spare_if_needed()
        has_room = not self.is_full and self._free_bytes > self.needed_bytes + self._spare_bytes
        if has_room and self._spare_bytes:
            await run(self._keep_spare)
        if self.has_failed_write and await run(self._probe):
            self.has_failed_write = False
        self._checks_while_full = self._checks_while_full + 1 if self.is_full else 0

    def _measure(self) -> tuple[int, int]:
        try:
            return self._host.disk.space(self.path)
        except OSError:
            return -1, -1  # A broken disk shows itself to the next read or write.

    def _note(self, total_bytes: int, free_bytes: int) -> None:
        self._unmeasured_bytes = 0
        if total_bytes > 0:
            given = self._given_reserve
            self._reserve_bytes = default_reserve(total_bytes) if given is None else given
            self._spare_bytes = min(self._reserve_bytes // 8, MAX_SPARE_BYTES)
            limit = self.needed_bytes if self._is_below_reserve else self._reserve_bytes
            self._free_bytes, self._is_below_reserve = free_bytes, free_bytes < limit

    def _keep_spare(self) -> None:
        disk, path = self._host.disk, self.path / _SPARE_FILE
        with suppress(OSError):
            if not disk.exists(path):
                # Zeros would hold no space on a file system that compresses.
                write_file(disk, path, self._host.secret(self._spare_bytes))

    def _remove_spare(self) -> None:
        with suppress(OSError):
            self._host.disk.remove(self.path / _SPARE_FILE)

    def _probe(self) -> bool:
        """True if there is space to write to."""
        disk, path = self._host.disk, self.path / _PROBE_FILE
        try:
            write_file(disk, path, bytes(4096))
            disk.remove(path)
        except OSError as error:
            return not is_disk_full(error)
        return self._free_bytes >= self._spare_bytes // 2
