"""The HTTP routes /metrics, /health and /ready.

uvicorn serves them on a thread of its own, so that a probe gets an answer even if the broker's loop
is stuck. This module accepts the connections, since uvicorn's own server limits neither how many
are open nor how long a client may take to ask.
"""

import asyncio
import socket
import threading
from http import HTTPStatus
from typing import Any, NamedTuple

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import Metric
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from uvicorn import Config
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from floodmark.broker.broker import Broker
from floodmark.broker.metrics import Metrics
from floodmark.broker.stats import BrokerStats
from floodmark.config.listeners import Endpoint, format_address
from floodmark.errors import FloodmarkError, describe_os_error

MAX_CONNECTIONS = 8  # Further clients wait in the listening socket's backlog.
ANSWER_LIMIT_S = 8
CLIENT_LIMIT_S = 2  # A client has this long to ask, and at least as long to read the answer.
_HEADERS = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8", "Connection": "close"}


class _Collected(NamedTuple):
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return [*self.metrics, *ProcessCollector(registry=None).collect()]


class _HttpConnection(H11Protocol):
    def __init__(self, config: Config, slots: asyncio.Semaphore) -> None:
        super().__init__(config, ServerState(), {})
        self._slots = slots

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._timer = self.loop.call_later(CLIENT_LIMIT_S, self._close_unless_asked)

    def _close_unless_asked(self) -> None:
        grace_s = ANSWER_LIMIT_S + CLIENT_LIMIT_S if self.cycle else 0
        self._timer = self.loop.call_later(grace_s, self.transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._slots.release()
        super().connection_lost(exc)


class MetricsServer:
    def __init__(self, where: Endpoint, broker: Broker, stats: BrokerStats) -> None:
        self._broker = broker
        self._metrics = Metrics(broker, stats)
        self._broker_loop = asyncio.get_running_loop()
        self._socket = socket.socket(socket.AF_INET6 if ":" in where.host else socket.AF_INET)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.setblocking(False)
        try:
            self._socket.bind((where.host, where.port))
            self._socket.listen(64)
        except OSError as error:
            raise FloodmarkError(
                f"Cannot serve metrics on {format_address(where.host, where.port)}: "
                f"{describe_os_error(error)}. Choose another floodmark.metrics.listener."
            ) from None

    def start(self) -> None:
        """Serve until the process ends."""
        threading.Thread(target=asyncio.run, args=[self._accept()], daemon=True).start()

    async def _accept(self) -> None:
        app = Route("/{path:path}", self._respond)
        config = Config(app, ws="none", lifespan="off", log_config=None, log_level="error")
        loop, slots = asyncio.get_running_loop(), asyncio.Semaphore(MAX_CONNECTIONS)
        while await slots.acquire():
            try:
                client, _ = await loop.sock_accept(self._socket)
                await loop.connect_accepted_socket(lambda: _HttpConnection(config, slots), client)
            except OSError:  # The client has left, or the process is out of files for a moment.
                loop.call_later(0.1, slots.release)

    async def _respond(self, request: Request) -> Response:
        path, problem = request.scope["path"], "it is stopping"
        if path not in ("/metrics", "/health", "/ready"):
            return Response("Ask for /metrics, /health or /ready.\n", 404, _HEADERS)
        if not self._broker_loop.is_closed():
            asking = asyncio.run_coroutine_threadsafe(self._ask_broker(path), self._broker_loop)
            try:
                answer = await asyncio.wait_for(asyncio.wrap_future(asking), ANSWER_LIMIT_S)
            except TimeoutError:
                problem = f"no answer from the broker in {ANSWER_LIMIT_S} s"
            except asyncio.CancelledError:
                pass  # The broker's loop cancels its tasks when it ends.
            else:
                if isinstance(answer, _Collected):
                    return Response(generate_latest(answer), HTTPStatus.OK, _HEADERS)
                problem = answer
        status = HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK
        return Response(f"{problem or 'ok'}\n", status, _HEADERS)

    async def _ask_broker(self, path: str) -> _Collected | str:
        """Run on the broker's loop. Return the metrics, or why a probe fails if it does."""
        if path == "/metrics":
            return _Collected(await self._metrics.gather())
        return self._broker.why_not_ready() if path == "/ready" else ""
