"""The simulated metadata store can be down, slow or unreachable, lose replies and append late."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar, cast

from floodmark.metadata.stores.interface import (
    MAX_ENTRIES_PER_READ,
    Snapshot,
    StoreUnavailableError,
    TrimmedError,
)
from floodmark.sim.world.network import SimNetwork
from floodmark.sim.world.scheduler import MS, SECOND, Loop, resolve

STORE = "store"  # This is the store's name on the network.
CALL_LIMIT = 3 * SECOND

T = TypeVar("T")


class StoreContents(NamedTuple):
    head: int = 0
    entries: tuple[tuple[int, bytes], ...] = ()
    snapshot: Snapshot | None = None

    def is_same_history_as(self, other: "StoreContents") -> bool:
        """Ignore snapshots, since saving one changes the contents but adds no entry."""
        return (self.head, self.entries[-1:]) == (other.head, other.entries[-1:])


@dataclass
class Store:
    network: SimNetwork
    on_append: Callable[[bytes], None] = lambda entry: None
    on_send: Callable[[str], None] = lambda machine: None
    is_down: bool = False
    lost_reply_odds: float = 0
    # The appends of these machines are held on their way to the store, until `release`.
    held_appends: dict[str, list[Callable[[], None]]] = field(default_factory=dict)
    replacements: int = 0
    head: int = 0
    entries: dict[int, bytes] = field(default_factory=dict)
    snapshot: Snapshot | None = None
    deadlines: dict[str, int] = field(default_factory=dict)
    clients: "dict[StoreClient, None]" = field(default_factory=dict)

    def contents(self) -> StoreContents:
        return StoreContents(self.head, tuple(self.entries.items()), self.snapshot)

    def replace(self, contents: StoreContents) -> None:
        """Become a different store, which requests that were sent to the old store never reach."""
        self.head, self.snapshot = contents.head, contents.snapshot
        self.entries, self.deadlines = dict(contents.entries), {}
        self.replacements += 1

    def append(self, position: int, entry: bytes) -> bool:
        if position != self.head + 1:
            self.network.trace.count("append lost its position")
            return False
        self.head, self.entries[position] = position, entry
        self.network.trace.add_to_digest(entry)
        self.on_append(entry)
        for client in self.clients:
            client.notify_of_append()
        return True

    def read(self, position: int) -> list[bytes]:
        if position <= self.head and position not in self.entries:
            self.network.trace.count("reader fell behind a snapshot")
            raise TrimmedError
        return [self.entries[p] for p in range(position, self.head + 1)[:MAX_ENTRIES_PER_READ]]

    def save_snapshot(self, snapshot: Snapshot, trim_through: int) -> None:
        if self.snapshot is None or snapshot.position > self.snapshot.position:
            self.snapshot = snapshot
        self.entries = {p: entry for p, entry in self.entries.items() if p > trim_through}

    def release(self, machine: str) -> None:
        for arrive in self.held_appends.pop(machine, ()):
            arrive()


class StoreClient:
    location = "simulated store"

    def __init__(self, store: Store, machine: str, loop: Loop, session_timeout_ms: int) -> None:
        self._store = store
        self._network = store.network
        self._machine = machine
        self._loop = loop
        self._timeout_ms = session_timeout_ms
        self._session = ""
        self._is_disconnected = False
        self._on_growth: Callable[[], None] = lambda: None

    def notify_of_append(self) -> None:
        route = (STORE, self._machine)
        if not self._network.is_blocked(route):
            self._loop.after(self._network.delay(route), self._on_growth)

    async def open(self, on_growth: Callable[[], None]) -> None:
        self._on_growth = on_growth
        self._store.clients[self] = None

    async def append(self, position: int, entry: bytes) -> bool:
        if not self._is_disconnected:
            self._store.on_send(self._machine)
        return await self._call(lambda: self._store.append(position, entry), is_append=True)

    async def read(self, position: int) -> list[bytes]:
        return await self._call(lambda: self._store.read(position))

    async def save_snapshot(self, snapshot: Snapshot, *, trim_through: int) -> None:
        await self._call(lambda: self._store.save_snapshot(snapshot, trim_through))

    async def load_snapshot(self) -> Snapshot | None:
        return await self._call(lambda: self._store.snapshot)

    async def renew_session(self, name: str) -> int:
        self._session = name

        def renew() -> int:
            self._store.deadlines[name] = self._network.scheduler.now + self._timeout_ms * MS
            return self._timeout_ms

        return await self._call(renew)

    async def list_sessions(self) -> frozenset[str]:
        ends, scheduler = self._store.deadlines, self._network.scheduler
        return await self._call(lambda: frozenset(s for s in ends if ends[s] > scheduler.now))

    async def close(self) -> None:
        if not (self._is_disconnected or self._store.is_down):
            self.end_session()
        self.disconnect()

    def end_session(self) -> None:
        self._store.deadlines.pop(self._session, None)

    def disconnect(self) -> None:
        self._is_disconnected = True
        self._store.clients.pop(self, None)

    async def _call(self, work: Callable[[], T], *, is_append: bool = False) -> T:
        store, network, loop = self._store, self._network, self._loop
        there, back = (self._machine, STORE), (STORE, self._machine)
        reply, replacements = loop.create_future(), store.replacements

        def arrive() -> None:
            if is_append and self._machine in store.held_appends:
                store.held_appends[self._machine].append(arrive)
                return
            if store.is_down or network.is_blocked(there) or store.replacements != replacements:
                return
            try:
                result: object = work()
            except TrimmedError as error:
                result = error
            if is_append and result is True and reply.done():
                network.trace.count("append landed after its writer gave up")
            if is_append and network.rng.random() < store.lost_reply_odds:
                network.trace.count("reply to an append was lost")
            elif not network.is_blocked(back):
                loop.after(network.delay(back), resolve, reply, result)

        if not self._is_disconnected:
            network.scheduler.after(network.delay(there), arrive)
        limit = loop.after(CALL_LIMIT, lambda: resolve(reply, StoreUnavailableError("no answer")))
        try:
            return cast(T, await reply)
        finally:
            limit.cancel()
