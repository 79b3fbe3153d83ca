"""/metrics, /health and /ready. Threads speak HTTP, and ask the broker's loop for each answer."""

import asyncio
import socket
import sys
import threading
from collections.abc import Coroutine
from concurrent.futures import CancelledError
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from typing import Any, NamedTuple, TypeVar

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import Metric

from floodmark.broker.metrics import Metrics
from floodmark.broker.services import Services
from floodmark.broker.stats import BrokerStats
from floodmark.config.listeners import Endpoint, format_address
from floodmark.errors import FloodmarkError, describe_os_error

THREADS = 8  # Also the most connections that are served at once.
ANSWER_LIMIT_S = 8
READ_LIMIT_S = 2

T = TypeVar("T")


class _Gathered(NamedTuple):
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return [*self.metrics, *ProcessCollector(registry=None).collect()]


class MetricsServer(TCPServer):
    allow_reuse_address = True
    request_queue_size = 64

    def __init__(self, where: Endpoint, broker: Services, stats: BrokerStats) -> None:
        self._broker = broker
        self._metrics = Metrics(broker, stats)
        self._loop = asyncio.get_running_loop()
        self.address_family = socket.AF_INET6 if ":" in where.host else socket.AF_INET
        try:
            super().__init__((where.host, where.port), _Request)
        except OSError as error:
            raise FloodmarkError(
                f"Cannot serve metrics on {format_address(where.host, where.port)}: "
                f"{describe_os_error(error)}. Choose another floodmark.metrics.listener."
            ) from None

    def start(self) -> None:
        """It serves until the process ends."""

        def serve() -> None:
            while True:
                self.handle_request()

        for _ in range(THREADS):
            threading.Thread(target=serve, name="monitor", daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        has_left = isinstance(sys.exception(), OSError | CancelledError)
        if not (has_left or self._loop.is_closed()):
            super().handle_error(request, client_address)

    def answer(self, path: str) -> tuple[HTTPStatus, bytes]:
        try:
            if path == "/metrics":
                gathered = _Gathered(self._on_loop(self._metrics.gather()))
                return HTTPStatus.OK, generate_latest(gathered)
            if path not in ("/health", "/ready"):
                return HTTPStatus.NOT_FOUND, b"Ask for /metrics, /health or /ready.\n"
            objection = self._on_loop(self._objection(path))
        except TimeoutError:
            objection = f"no answer from the broker in {ANSWER_LIMIT_S} s"
        status = HTTPStatus.SERVICE_UNAVAILABLE if objection else HTTPStatus.OK
        return status, f"{objection or 'ok'}\n".encode()

    async def _objection(self, path: str) -> str:
        return self._broker.why_unready if path == "/ready" else ""

    def _on_loop(self, work: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result(ANSWER_LIMIT_S)
        finally:
            future.cancel()


class _Request(BaseHTTPRequestHandler):
    server: MetricsServer
    timeout = READ_LIMIT_S

    def handle(self) -> None:
        def stop_reading() -> None:
            with suppress(OSError):
                self.connection.shutdown(socket.SHUT_RD)

        # The socket's own timeout begins anew with every byte.
        (deadline := threading.Timer(READ_LIMIT_S, stop_reading)).start()
        try:
            super().handle()
        finally:
            deadline.cancel()

    def do_GET(self) -> None:
        status, body = self.server.answer(self.path.partition("?")[0])
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        """Probes come every few seconds, and are no news."""
