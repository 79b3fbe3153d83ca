"""Noticing a crashed broker at once, without waiting for its session to end.

Each broker keeps an idle connection to every other. A peer has crashed if that connection is lost,
and a new one is refused or reaches another process.
"""

import asyncio
from contextlib import closing

from floodmark.broker.broker import Broker
from floodmark.metadata.model import BrokerInfo
from floodmark.network.backoff import Backoff
from floodmark.protocol.extensions import IDENTIFY, IdentifyRequest
from floodmark.replication.inter_broker import InterBrokerClient

FIRST_RETRY_MS = 5
MAX_RETRY_MS = 2000
MAX_DOUBLINGS = 7


class CrashDetector:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._config = broker.config
        self._host = broker.host
        self._client = InterBrokerClient(broker.config, broker.host, broker.metadata_log, "watch")
        # For each peer, these hold the broker epoch that is watched and the task that does it,
        # and the incarnation that was last taken for crashed and how many times it was.
        self._watches: dict[int, tuple[int, asyncio.Task[object]]] = {}
        self._suspicions: dict[int, tuple[str, int]] = {}

    def update(self) -> None:
        running = {info.id: info for info in self._broker.image.running_brokers()}
        for id, (epoch, _) in list(self._watches.items()):
            if id not in running or running[id].epoch != epoch:
                self._watches.pop(id)[1].cancel()
        for info in running.values():
            if info.id not in (self._config.broker_id, *self._watches):
                self._watches[info.id] = info.epoch, self._host.tasks.spawn(self._watch(info))

    async def _watch(self, peer: BrokerInfo) -> None:
        incarnation, count = self._suspicions.get(peer.id, ("", 0))
        count = count if incarnation == peer.incarnation else 0
        if count:
            # The peer was alive last time. Back off, or a firewall could make the cluster flap.
            delay_ms = self._config.session_timeout_ms << min(count - 1, MAX_DOUBLINGS)
            await self._host.clock.sleep(delay_ms)
        reason = await self._await_crash(peer)
        self._suspicions[peer.id] = peer.incarnation, count + 1
        # Fencing needs a task of its own, since this one is cancelled once the peer is fenced.
        self._host.tasks.spawn(self._broker.lifecycle.fence(peer, reason))

    async def _await_crash(self, peer: BrokerInfo) -> str:
        timeout_ms = self._config.session_timeout_ms
        was_connected, backoff = False, Backoff(FIRST_RETRY_MS, MAX_RETRY_MS)
        while True:
            try:
                connection = await self._client.connect(peer, timeout_ms)
                with closing(connection):
                    who = await connection.request(
                        IDENTIFY, IdentifyRequest(), timeout_ms=timeout_ms
                    )
                    if who.incarnation == peer.incarnation:
                        was_connected = True
                        backoff.reset()
                        await connection.wait_closed()
                    elif was_connected:
                        return "another process answers at its address"
            except ConnectionRefusedError:
                if was_connected:
                    return "its process is gone"
            except OSError:
                pass
            await self._host.clock.sleep(backoff.next_ms())
