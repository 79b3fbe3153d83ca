"""Sends the requests that one turn of the loop makes for a broker as one request."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeAlias, TypeVar

from floodmark.config.broker import BrokerConfig
from floodmark.host.broker_host import BrokerHost
from floodmark.metadata.metadata_log import MetadataLog
from floodmark.network.connection import Connection
from floodmark.protocol.extensions import VerifyTxnPartitionsRequest, WriteFencedTxnMarkersRequest
from floodmark.protocol.schema import Api, Resp
from floodmark.replication.inter_broker import InterBrokerClient
from floodmark.storage.change_queue import ChangeQueue

# A batch names at most this many partitions, unless it has a single transaction.
MAX_BATCHED_PARTITIONS = 500

Req = TypeVar("Req", VerifyTxnPartitionsRequest, WriteFencedTxnMarkersRequest)
Answered: TypeAlias = Callable[[Resp | None], None]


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
        self._unsent: dict[int, list[tuple[Req, Answered[Resp]]]] = {}
        self._connections: dict[int, Connection] = {}
        self._end_of_turn = ChangeQueue(self._send_unsent)

    def send(self, broker: int, request: Req, done: Answered[Resp]) -> None:
        """Have `done` called later with the response, or with None if the broker gave none."""
        if broker not in self._unsent:
            self._unsent[broker] = []
            self._end_of_turn.add(broker)
        self._unsent[broker].append((request, done))

    def _send_unsent(self, brokers: Iterable[int]) -> None:
        for broker in brokers:
            connection = self._connections.get(broker)
            if connection and not connection.is_closed:
                self._send_in_batches(connection, self._unsent.pop(broker))
            else:
                self._host.tasks.spawn(self._connect_and_send(broker))

    async def _connect_and_send(self, broker: int) -> None:
        try:
            connection = self._connections[broker] = await self._pool.get(broker)
        except OSError:
            for _, done in self._unsent.pop(broker):
                done(None)
        else:
            self._send_in_batches(connection, self._unsent.pop(broker))

    def _send_in_batches(
        self, connection: Connection, unsent: list[tuple[Req, Answered[Resp]]]
    ) -> None:
        limit = MAX_BATCHED_PARTITIONS if connection.supports(self._batched) else 0
        start = partitions = 0
        for end, (request, _) in enumerate(unsent):
            if end > start and partitions + len(request.partitions) > limit:
                self._send_batch(connection, unsent[start:end])
                start, partitions = end, 0
            partitions += len(request.partitions)
        self._send_batch(connection, unsent[start:])

    def _send_batch(self, connection: Connection, batch: list[tuple[Req, Answered[Resp]]]) -> None:
        def on_reply(reply: Any) -> None:
            if isinstance(reply, OSError):
                responses = [None] * len(batch)
            else:
                responses = reply.responses if len(batch) > 1 else [reply]
            for (_, done), response in zip(batch, responses, strict=True):
                done(response)

        timeout_ms = self._config.offsets_commit_timeout_ms + 1000
        try:
            if len(batch) > 1:
                requests = self._batched.request([request for request, _ in batch])
                version = connection.required_version(self._batched)
                connection.call(self._batched, version, requests, timeout_ms, on_reply)
            else:
                version = connection.required_version(self._single)
                connection.call(self._single, version, batch[0][0], timeout_ms, on_reply)
        except OSError as error:
            on_reply(error)
