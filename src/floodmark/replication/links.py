"""Connections to the brokers, this one too, for one kind of request."""

import asyncio
from contextlib import suppress

from floodmark.client.connection import Connection
from floodmark.protocol.schema import Api, Req, Resp
from floodmark.replication.context import Context


class Links:
    """Replies come in order, so kinds that may wait for each other must not share one."""

    def __init__(self, context: Context, purpose: str) -> None:
        self._context = context
        self._purpose = purpose
        self._opening: dict[int, asyncio.Task[object]] = {}
        self._open: dict[int, Connection] = {}

    async def ask(self, broker: int, api: Api[Req, Resp], request: Req) -> Resp:
        """Raises `OSError`."""
        if broker not in self._open or self._open[broker].is_closed:
            if broker not in self._opening:
                self._opening[broker] = self._context.tasks.spawn(self._connect(broker))
            await asyncio.shield(self._opening[broker])
        if broker not in self._open:
            raise ConnectionError(f"broker {broker} cannot be reached")
        timeout_ms = self._context.config.offsets_commit_timeout_ms + 1000
        return await self._open[broker].request(api, request, timeout_ms=timeout_ms)

    async def _connect(self, broker: int) -> None:
        context = self._context
        self._open.pop(broker, None)
        with suppress(OSError):
            if context.journal.image.is_running(broker):
                peer = context.journal.image.brokers[broker]
                timeout_ms = context.config.session_timeout_ms // 2
                self._open[broker] = await context.connect(peer, self._purpose, timeout_ms)
        del self._opening[broker]
