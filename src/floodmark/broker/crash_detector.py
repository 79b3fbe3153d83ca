"""Noticing a crashed broker at once, without waiting for its session to end.

Each broker keeps an idle connection to every other. Losing it and then being refused, or finding
another process there, is what a crash looks like.
"""

import asyncio
from contextlib import closing

from floodmark.broker.lifecycle import BrokerLifecycle
from floodmark.metadata.model import BrokerInfo
from floodmark.protocol.extensions import IDENTIFY, IdentifyRequest
from floodmark.replication.context import Context
from floodmark.replication.inter_broker import InterBrokerClient

FIRST_RETRY_MS = 5
MAX_RETRY_MS = 2000
MAX_DOUBLINGS = 7


class CrashDetector:
    def __init__(self, context: Context, lifecycle: BrokerLifecycle) -> None:
        self._context = context
        self._lifecycle = lifecycle
        self._watches: dict[int, tuple[int, asyncio.Task[object]]] = {}  # With the broker epoch.
        self._accusations: dict[int, tuple[str, int]] = {}  # How often, against which process.

    def update(self) -> None:
        running = {info.id: info for info in self._context.metadata_log.image.running_brokers()}
        for id, (epoch, _) in list(self._watches.items()):
            if id not in running or running[id].epoch != epoch:
                self._watches.pop(id)[1].cancel()
        for info in running.values():
            if info.id not in (self._context.config.broker_id, *self._watches):
                self._watches[info.id] = (
                    info.epoch,
                    self._context.host.tasks.spawn(self._watch(info)),
                )

    async def _watch(self, peer: BrokerInfo) -> None:
        incarnation, count = self._accusations.get(peer.id, ("", 0))
        count = count if incarnation == peer.incarnation else 0
        if count:
            # It outlived our accusation. Something like a firewall must not make the cluster flap.
            doubt_ms = self._context.config.session_timeout_ms << min(count - 1, MAX_DOUBLINGS)
            await self._context.host.clock.sleep(doubt_ms)
        reason = await self._await_crash(peer)
        self._accusations[peer.id] = peer.incarnation, count + 1
        # A task of its own, since this one is cancelled as soon as the peer is fenced.
        self._context.host.tasks.spawn(self._lifecycle.fence(peer, reason))

    async def _await_crash(self, peer: BrokerInfo) -> str:
        timeout_ms = self._context.config.session_timeout_ms
        was_connected, retry_ms = False, FIRST_RETRY_MS
        while True:
            try:
                connection = await InterBrokerClient(
                    self._context.config, self._context.host, self._context.metadata_log, "watch"
                ).connect(peer, timeout_ms)
                with closing(connection):
                    who = await connection.request(
                        IDENTIFY, IdentifyRequest(), timeout_ms=timeout_ms
                    )
                    if who.incarnation == peer.incarnation:
                        was_connected, retry_ms = True, FIRST_RETRY_MS
                        await connection.wait_closed()
                    elif was_connected:
                        return "another process answers at its address"
            except ConnectionRefusedError:
                if was_connected:
                    return "its process is gone"
            except OSError:
                pass
            await self._context.host.clock.sleep(retry_ms)
            retry_ms = min(retry_ms * 2, MAX_RETRY_MS)
