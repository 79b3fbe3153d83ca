"""One broker's view of the metadata log: it keeps the image current, and appends decisions.

An entry is appended only at the position right after the image that it was decided on. So a
decision is never applied to a cluster other than the one it saw, and needs no version checks.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

import msgspec

from floodmark.errors import FloodmarkError
from floodmark.events import EventSink, StoreBack, StoreLost
from floodmark.host.interface import Host
from floodmark.host.tasks import Wakeup
from floodmark.metadata.image import Image, Touched
from floodmark.metadata.records import Entry, Record, decode_stored
from floodmark.metadata.stores.interface import (
    MAX_ENTRY_BYTES,
    MetadataStore,
    Snapshot,
    StoreUnavailableError,
    TrimmedError,
)
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.ids import id_text, new_id

RETRY_MS = 200

Decision = Callable[[Image], Sequence[Record]]


class OutcomeUnknownError(Exception):
    """The entry's position is taken and trimmed. The image shows whatever came of it."""


class Observer(Protocol):
    """Hears of each change of the image before anything acts on it."""

    def entry_applied(self, data: bytes) -> None: ...

    def snapshot_loaded(self) -> None: ...


class MetadataLog:
    def __init__(
        self,
        host: Host,
        store: MetadataStore,
        emit: EventSink,
        *,
        snapshot_entries: int,
        on_change: Callable[[Touched], None],
        trusted_time_ms: Callable[[], int] | None = None,
    ) -> None:
        self.image = Image()
        self._trusted_time_ms = trusted_time_ms or host.clock.wall_ms
        self.trouble = ""  # Why the store last failed; empty while it works.
        # The image holds every entry that was stored before this monotonic time.
        self.current_as_of_ms: int | None = None
        self.observer: Observer | None = None
        self._writer = id_text(new_id(host.random))
        self._host = host
        self._store = store
        self._emit = emit
        self._snapshot_entries = snapshot_entries
        self._on_change = on_change
        self._grown = Wakeup(host.clock)
        self._snapshot_due = Wakeup(host.clock)
        self._reading = asyncio.Lock()
        self._reads_begun = 0
        self._last_read_done = 0
        self._read_began_ms: int | None = None  # Of the oldest read that has not succeeded.
        self._proposing = asyncio.Lock()
        self._contested_position = 0
        self._winner_id: str | None = None

    async def open(self) -> None:
        await self._store.open(self._grown.ring)

    async def follow(self) -> None:
        while True:
            await self._grown.wait()
            with suppress(StoreUnavailableError):
                await self.catch_up()

    def is_stalled(self, limit_ms: int) -> bool:
        began = self._read_began_ms
        return began is not None and self._host.clock.monotonic_ms() - began >= limit_ms

    async def catch_up(self) -> None:
        """Apply every entry that was stored before this call. Callers share one read."""
        needed = self._reads_begun + 1
        async with self._reading:
            if self._last_read_done >= needed:
                return
            self._reads_begun += 1
            began_ms = self._host.clock.monotonic_ms()
            if self._read_began_ms is None:
                self._read_began_ms = began_ms
            try:
                await self._read_to_end()
            except StoreUnavailableError as error:
                self._note_trouble(str(error))
                raise
            self._last_read_done, self._read_began_ms = self._reads_begun, None
            self.current_as_of_ms = began_ms
            # While an append is stuck, reads that work are no news.
            if not self._contested_position:
                self._note_trouble("")

    async def read_afresh(self) -> None:
        """For a broker that has not joined yet, since a restore replaces the image as a whole."""
        self.image = Image()
        await self.catch_up()

    async def _read_to_end(self) -> None:
        while True:
            position = self.image.position + 1
            try:
                entries = await self._store.read(position)
            except TrimmedError:
                self._adopt(await self._store.load_snapshot())
                continue
            if not entries:
                return
            self._apply(position, entries)

    def _adopt(self, snapshot: Snapshot | None) -> None:
        if snapshot is None or snapshot.position <= self.image.position:
            raise StoreUnavailableError("the log is trimmed, but its snapshot is not visible yet")
        old, new = self.image, Image.from_snapshot(snapshot.data)
        self._check_cluster(new.cluster_id, new.restore_epoch_base)
        # While a restore is open, any starting broker may replace the image with a newer copy.
        if not (old.open_restore or new.lineage.continues(old.lineage)):
            raise self._went_back()
        self.image = new
        if self.observer:
            self.observer.snapshot_loaded()
        self._on_change(dict.fromkeys([*old.topics, *new.topics]))

    def _apply(self, first_position: int, entries: list[bytes]) -> None:
        touched: Touched = {}
        before = self.image.position
        # Our own append and a read can both deliver an entry.
        for data in entries[before + 1 - first_position :]:
            entry = decode_stored(data, Entry)
            self._check_cluster(entry.cluster_id, entry.restore_epoch_base)
            if self.image.open_restore and entry.restore_epoch_base > self.image.restore_epoch_base:
                # That entry follows a snapshot which was saved after this image was read.
                self.image = Image()
                return
            last_id = self.image.last_entry_id
            if (
                entry.restore_epoch_base == self.image.restore_epoch_base
                and last_id
                and entry.follows not in ("", last_id)
            ):
                raise self._went_back()
            self.image.apply(entry, touched)
            if self.observer:
                self.observer.entry_applied(data)
            if self.image.position == self._contested_position:
                self._winner_id = entry.id
        if self.image.position > before:
            self._on_change(touched)

    def _went_back(self) -> FloodmarkError:
        return FloodmarkError(
            f"The {self._store.location} has lost changes that this broker has acted on, and has "
            "gone on from an older state. Stop every broker, and run `floodmark metadata restore`."
        )

    def _check_cluster(self, cluster_id: str, restore_epoch_base: int) -> None:
        if (
            self.image.position
            and restore_epoch_base > self.image.restore_epoch_base
            and not self.image.open_restore
        ):
            raise FloodmarkError("The metadata was restored from a backup. Start the broker again.")
        if self.image.cluster_id not in ("", cluster_id):
            raise FloodmarkError(
                f"The {self._store.location} now holds cluster {cluster_id}, but this broker "
                f"belongs to {self.image.cluster_id}. Restore the store's data."
            )

    async def propose(self, decide: Decision) -> bool:
        """Run `decide` on the latest image and append its records. False if it gave none.

        `decide` runs again only once its last records are known never to land. This waits out any
        outage, and returns when the image shows the result. If the caller gives up first, the
        records may still land.
        """
        async with self._proposing:
            while True:
                try:
                    await self.catch_up()
                except StoreUnavailableError:
                    await self._host.clock.sleep(RETRY_MS)
                    continue
                records = list(decide(self.image))
                if not records:
                    return False
                if await self._append(records):
                    return True

    async def _append(self, records: list[Record]) -> bool:
        random = self._host.random
        cluster_id = self.image.cluster_id or id_text(new_id(random))
        entry = Entry(
            *(self.image.format, cluster_id, id_text(new_id(random)), records),
            *(self._host.clock.wall_ms(), self.image.restore_epoch_base),
            trusted_time_ms=self._trusted_time_ms(),
            writer=self._writer,
            follows=self.image.last_entry_id,
        )
        data = msgspec.json.encode(entry)
        if len(data) > MAX_ENTRY_BYTES:
            raise ApiError(
                ErrorCode.POLICY_VIOLATION,
                f"This change takes {len(data)} bytes of metadata, and the limit is "
                f"{MAX_ENTRY_BYTES}. Make it in smaller steps.",
            )
        position = self.image.position + 1
        self._contested_position, self._winner_id = position, None
        try:
            in_doubt = await self._fill(position, data)
        finally:
            self._contested_position = 0
        self._note_trouble("")
        if self._winner_id is None and in_doubt:
            raise OutcomeUnknownError
        won = self._winner_id == entry.id
        if won and position % self._snapshot_entries == 0:
            self._snapshot_due.ring()
        return won

    async def _fill(self, position: int, data: bytes) -> bool:
        """Try until some entry holds the position. True if ours may be the one."""
        # An append that timed out can land at any later time, so not finding it proves nothing.
        # Only another entry in its place does.
        may_be_ours = False
        while self.image.position < position:
            try:
                if await self._store.append(position, data):
                    may_be_ours = True
                    self._apply(position, [data])
                    continue
                await self.catch_up()
                if self.image.position < position:
                    raise StoreUnavailableError(
                        f"the {self._store.location} no longer ends at entry {position - 1}; "
                        "it may have lost data"
                    )
            except StoreUnavailableError as error:
                may_be_ours = True
                self._note_trouble(str(error))
                await self._host.clock.sleep(RETRY_MS)
        return may_be_ours

    async def save_snapshots(self) -> None:
        """Whoever appends a round-numbered entry takes the snapshot; a missed one is no harm."""
        while True:
            await self._snapshot_due.wait()
            snapshot = Snapshot(self.image.position, self.image.to_snapshot())
            # Leave some entries, so that brokers a moment behind need not load the snapshot.
            trim_through = snapshot.position - self._snapshot_entries // 2
            with suppress(StoreUnavailableError):
                await self._store.save_snapshot(snapshot, trim_through=trim_through)

    def _note_trouble(self, reason: str) -> None:
        if bool(reason) != bool(self.trouble):
            self._emit(StoreLost(reason) if reason else StoreBack())
        self.trouble = reason
