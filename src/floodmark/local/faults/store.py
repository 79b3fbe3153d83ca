"""This wrapper makes the metadata store unreachable while its broker is isolated."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from floodmark.errors import FloodmarkError
from floodmark.metadata.stores.interface import MetadataStore, Snapshot, StoreUnavailableError

T = TypeVar("T")

_POLL_S = 0.02


class FaultyStore:
    def __init__(self, new_store: Callable[[], MetadataStore], session_timeout_ms: int) -> None:
        self._new_store = new_store
        self._store = new_store()
        self._timeout_ms = session_timeout_ms
        self._on_growth: Callable[[], None] = lambda: None
        self._calls = 0
        self._healed = asyncio.Event()
        self._healed.set()
        self._outage: asyncio.Task[None] | None = None

    def cut(self, is_cut: bool) -> None:
        (self._healed.clear if is_cut else self._healed.set)()
        if is_cut and self._outage is None:
            self._outage = asyncio.create_task(self._simulate_outage())

    async def _simulate_outage(self) -> None:
        while not self._healed.is_set():
            try:
                await asyncio.wait_for(self._healed.wait(), self._timeout_ms / 1000)
            except TimeoutError:
                await self._lose_session()
        self._outage = None
        self._on_growth()

    async def _lose_session(self) -> None:
        # Close the store, or ZooKeeper's client would keep the session alive from its own thread.
        while self._calls:
            await asyncio.sleep(_POLL_S)
        while True:
            await self._store.close()
            await self._healed.wait()
            self._store = self._new_store()
            try:
                return await self._store.open(self._on_growth)
            except FloodmarkError:
                await asyncio.sleep(_POLL_S)

    async def _call(self, ask: Callable[[MetadataStore], Awaitable[T]]) -> T:
        if self._outage:
            raise StoreUnavailableError("this broker has been isolated")
        self._calls += 1
        try:
            return await ask(self._store)
        finally:
            self._calls -= 1

    @property
    def location(self) -> str:
        return self._store.location

    async def open(self, on_growth: Callable[[], None]) -> None:
        self._on_growth = on_growth
        await self._call(lambda store: store.open(on_growth))

    async def append(self, position: int, entry: bytes) -> bool:
        return await self._call(lambda store: store.append(position, entry))

    async def read(self, position: int) -> list[bytes]:
        return await self._call(lambda store: store.read(position))

    async def save_snapshot(self, snapshot: Snapshot, *, trim_through: int) -> None:
        await self._call(lambda store: store.save_snapshot(snapshot, trim_through=trim_through))

    async def load_snapshot(self) -> Snapshot | None:
        return await self._call(lambda store: store.load_snapshot())

    async def renew_session(self, name: str) -> int:
        self._timeout_ms = await self._call(lambda store: store.renew_session(name))
        return self._timeout_ms

    async def list_sessions(self) -> frozenset[str]:
        return await self._call(lambda store: store.list_sessions())

    async def close(self) -> None:
        if self._outage:
            self._outage.cancel()
        await self._store.close()
