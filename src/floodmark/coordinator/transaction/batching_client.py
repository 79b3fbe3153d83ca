"""Sends the requests that one turn of the loop makes for a broker as one request."""

from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from floodmark.config.broker import BrokerConfig
from floodmark.host.broker_host import BrokerHost
from floodmark.metadata.metadata_log import MetadataLog
from floodmark.network.connection import Connection
from floodmark.protocol.extensions import VerifyTxnPartitionsRequest, WriteFencedTxnMarkersRequest
from floodmark.protocol.schema import Api, Resp
from floodmark.replication.inter_broker import InterBrokerClient

# A batch names at most this many partitions, unless it has a single transaction.
MAX_BATCHED_PARTITIONS = 500

Req = TypeVar("Req", VerifyTxnPartitionsRequest, WriteFencedTxnMarkersRequest)


class BatchingClient(InterBrokerClient, Generic[Req, Resp]):
    """`batched` carries a list of the requests of `single`. Older releases lack that API."""

    def __init__(
        self,
        config: BrokerConfig,
        host: BrokerHost,
        metadata_log: MetadataLog,
        purpose: str,
        single: Api[Req, Resp],
        batched: Api[Any, Any],
    ) -> None:
        super().__init__(config, host, metadata_log, purpose)
        self._single: Api[Req, Resp] = single
        self._batched = batched
        self._unsent: dict[int, deque[tuple[Req, Callable[[Resp | None], None]]]] = {}

    def send(self, broker: int, request: Req, done: Callable[[Resp | None], None]) -> None:
        """Have `done` called later with the response, or with None if the broker gave none."""
        if broker not in self._unsent:
            self._unsent[broker] = deque()
            self._host.tasks.spawn(self._send_batch(broker))
        self._unsent[broker].append((request, done))

    async def _send_batch(self, broker: int) -> None:
        try:
            connection = await self._pool.get(broker)
        except OSError:
            for _, done in self._unsent.pop(broker):
                done(None)
            return
        unsent = self._unsent[broker]
        batch = [unsent.popleft()]
        room = MAX_BATCHED_PARTITIONS - len(batch[0][0].partitions)
        if unsent and connection.supports(self._batched):
            while unsent and (room := room - len(unsent[0][0].partitions)) >= 0:
                batch.append(unsent.popleft())
        if unsent:
            self._host.tasks.spawn(self._send_batch(broker))
        else:
            del self._unsent[broker]
        responses = await self._exchange(connection, [request for request, _ in batch])
        for (_, done), response in zip(batch, responses, strict=True):
            done(response)

    async def _exchange(self, connection: Connection, requests: list[Req]) -> list[Resp | None]:
        timeout_ms = self._config.offsets_commit_timeout_ms + 1000
        try:
            if len(requests) == 1:
                return [await connection.request(self._single, requests[0], timeout_ms=timeout_ms)]
            batch = self._batched.request(requests)
            reply = await connection.request(self._batched, batch, timeout_ms=timeout_ms)
        except OSError:
            return [None] * len(requests)
        return list(reply.responses)
