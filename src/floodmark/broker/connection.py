"""One incoming connection: requests take effect in order, and replies leave in order.

A client that sends faster than it is served, or does not read, is simply not read from.
"""

import asyncio
import socket
import traceback
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from inspect import iscoroutine
from typing import cast

from msgspec import Struct

from floodmark.broker.api.api_versions import refuse_version
from floodmark.broker.call import HANDLERS, Call, Handler, RefreshFirst
from floodmark.broker.services import Services
from floodmark.events import ConnectionDropped, HandlerCrashed
from floodmark.host.interface import Bytes
from floodmark.protocol.codec import MalformedMessageError
from floodmark.protocol.frames import FrameBuffer
from floodmark.protocol.generated import API_VERSIONS
from floodmark.protocol.wire import decode_request, peek_request

MAX_WAITING_CALLS = 256
MAX_UNREAD_BYTES = 64 * 1024  # Received while no further request may start.


class ClientConnection(asyncio.BufferedProtocol):
    _transport: asyncio.Transport

    def __init__(
        self, services: Services, listener: str, registry: dict["ClientConnection", None]
    ) -> None:
        self.services = services
        self.listener = listener
        self._registry = registry
        self._frames = FrameBuffer(services.config.socket_request_max_bytes)
        self._calls: deque[Call] = deque()
        self.peer = ""
        self._closed = False
        self._leaving = False
        self._in_pump = False
        self._reading = True
        self._writable = True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.peer = ":".join(map(str, (transport.get_extra_info("peername") or ("?",))[:2]))
        self._registry[self] = None
        if len(self._registry) > (limit := self.services.config.max_connections):
            self.drop(f"{limit} connections are open already; raise max.connections or ulimit -n")
        elif endpoint := transport.get_extra_info("socket"):
            # Or the connection of a peer that vanished would stay for ever.
            with suppress(OSError):
                endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    def connection_lost(self, exc: Exception | None) -> None:
        self._abandon_calls()
        del self._registry[self]

    def close(self) -> None:
        """Replies that are already written still go out."""
        self._abandon_calls()
        self._transport.close()

    def drop(self, reason: str) -> None:
        if not self._closed:
            self.services.context.emit(ConnectionDropped(self.peer, reason))
            self.close()

    def _abandon_calls(self) -> None:
        self._closed = True
        while self._calls:
            if abandon := self._calls.popleft().on_abandon:
                abandon()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._frames.space()

    def buffer_updated(self, nbytes: int) -> None:
        self._frames.received(nbytes)
        self._pump()

    def eof_received(self) -> bool:
        # A producer with acks=0 may send and leave; what it sent must still be appended.
        self._leaving = True
        self._pump()
        return True

    def pause_writing(self) -> None:
        self._writable = False

    def resume_writing(self) -> None:
        self._writable = True
        self._pump_soon()

    def _may_start_call(self) -> bool:
        calls = self._calls
        return self._writable and (
            not calls or (not calls[-1].holds_back_later and len(calls) < MAX_WAITING_CALLS)
        )

    def _pump(self) -> None:
        self._in_pump = True
        try:
            while not self._closed and self._may_start_call():
                frame = self._frames.pop()
                if frame is None:
                    break
                self._start_call(frame)
        except Exception as error:
            self._break(error)
        self._in_pump = False
        if self._closed:
            return
        self._frames.shrink()
        if self._leaving:
            if not self._has_work_left():
                self.close()
            return
        wanted = self._may_start_call() or self._frames.unread < MAX_UNREAD_BYTES
        if wanted != self._reading:
            self._reading = wanted
            (self._transport.resume_reading if wanted else self._transport.pause_reading)()

    def _has_work_left(self) -> bool:
        """Anything but waiting for something to say to a peer that has left."""
        if self._calls and self._calls[-1].holds_back_later:
            return self._calls[-1].on_abandon is None
        return bool(self._frames.unread) and not self._may_start_call()

    def _pump_soon(self) -> None:
        # Not now: the caller may be in the middle of another connection's request.
        if not self._in_pump and (self._frames.unread or self._leaving):
            asyncio.get_running_loop().call_soon(self._pump)

    def _start_call(self, frame: memoryview) -> None:
        key, version, correlation_id = peek_request(frame)
        handler = HANDLERS.get(key)
        if handler is None:
            raise MalformedMessageError(f"API key {key} is not supported")
        api = handler.api
        call = Call(self, self.services, api, version, correlation_id)
        self._calls.append(call)
        if not api.min_version <= version <= api.max_version:
            if api is not API_VERSIONS:
                raise MalformedMessageError(f"{api.name} version {version} is not supported")
            refuse_version(call)
            return
        after_ms = 0
        if handler.before_serving or self.services.serving.is_set():
            try:
                self._serve(handler, call, frame)
                return
            except RefreshFirst as postponed:
                after_ms = postponed.after_ms
        kept = memoryview(bytearray(frame))
        self._spawn(lambda: self._serve_refreshed(handler, call, kept, after_ms))

    def _serve(self, handler: Handler, call: Call, frame: memoryview) -> None:
        header, request = decode_request(handler.api, frame)
        call.client_id = header.client_id or ""
        result = handler.serve(call, request)
        if iscoroutine(result):

            async def reply() -> None:
                if (response := await result) is not None:
                    call.reply(response)
                self._pump_soon()

            self._spawn(reply).add_done_callback(lambda _: result.close())
        elif isinstance(result, Struct):
            call.reply(result)

    async def _serve_refreshed(
        self, handler: Handler, call: Call, frame: memoryview, after_ms: int
    ) -> None:
        if after_ms:
            await self.services.clock.sleep(after_ms)
        await self.services.serving.wait()
        await self.services.refresh()
        if call.awaits_new_logs:
            await self.services.await_new_logs()
        if not self._closed:
            call.refreshed = True
            self._serve(handler, call, frame)
            self._pump_soon()

    def _spawn(self, work: Callable[[], Awaitable[None]]) -> asyncio.Task[object]:
        async def guarded() -> None:
            try:
                await work()
            except Exception as error:
                self._break(error)

        return self.services.context.tasks.spawn(guarded())

    def _break(self, error: Exception) -> None:
        if isinstance(error, MalformedMessageError):
            self.drop(f"malformed request: {error}")
        else:
            trace = "".join(traceback.format_exception(error))
            self.services.context.emit(HandlerCrashed(self.peer, trace))
            self.close()

    def call_finished(self) -> None:
        calls = self._calls
        ready: list[Bytes] = []
        while calls and (chunks := calls[0].chunks) is not None:
            ready += chunks
            calls.popleft()
        if ready and not self._transport.is_closing():
            for chunk in ready:
                self._transport.write(chunk)
        self._pump_soon()
