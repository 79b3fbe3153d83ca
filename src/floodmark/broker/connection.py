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
from floodmark.broker.auth_session import MAX_BYTES_BEFORE_LOGIN, AuthSession
from floodmark.broker.fetch_session import FetchSession
from floodmark.broker.request import HANDLERS, Handler, RequestContext, StaleMetadata
from floodmark.broker.services import Services
from floodmark.events import ConnectionDropped, HandlerCrashed
from floodmark.host.interface import Bytes
from floodmark.network.tls import TlsError
from floodmark.protocol.acls import Kind
from floodmark.protocol.codec import MalformedMessageError
from floodmark.protocol.frames import FrameBuffer
from floodmark.protocol.generated import (
    API_VERSIONS,
    PRODUCE,
    SASL_AUTHENTICATE,
    SaslAuthenticateRequest,
)
from floodmark.protocol.wire import decode_request, encode_request, peek_request
from floodmark.replication.commit_window import FETCHES_AHEAD

MAX_WAITING_CALLS = 256
LINGER_MS = 500
BYTES_PER_ELEMENT = 300  # What a decoded element and its share of the reply take, roughly.
MAX_UNREAD_BYTES = 64 * 1024  # Received while no further request may start.


class ClientConnection(asyncio.BufferedProtocol):
    _transport: asyncio.Transport

    auth: AuthSession

    def __init__(self, services: Services, listener: str) -> None:
        self.services = services
        self.listener = listener
        self.requests = 0
        self.fetch_session: FetchSession | None = None
        self._quotas = services.quotas
        self._frames = FrameBuffer(MAX_BYTES_BEFORE_LOGIN)
        self._received = self._written = self._weight = 0
        self._calls: deque[RequestContext] = deque()
        self._uncommitted_bytes = 0
        self._awaits_commit = False  # No request starts until the oldest one has been answered.
        self.peer = ""
        self._closed = False
        self._leaving = False
        self._in_pump = False
        self._reading = True
        self._writable = True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        host, port = (transport.get_extra_info("peername") or ("?", 0))[:2]
        self.peer = f"{host}:{port}"
        self.auth = AuthSession(
            self.services.config.security.guards[self.listener], host, self.listener
        )
        if refusal := self._quotas.admit(self, host, self.listener):
            self.drop(refusal)
        elif endpoint := transport.get_extra_info("socket"):
            # Or the connection of a peer that vanished would stay for ever.
            with suppress(OSError):
                endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    def connection_lost(self, exc: Exception | None) -> None:
        if isinstance(exc, TlsError):
            self.services.context.host.emit(ConnectionDropped(self.peer, str(exc)))
        self._abandon_calls()
        self._quotas.forget(self)
        # With TLS this object is part of a cycle, and its buffer must not wait for the collector.
        self._frames = FrameBuffer(0)

    def close(self) -> None:
        """Replies that are already written still go out."""
        self._abandon_calls()
        self._transport.close()

    def drop(self, reason: str) -> None:
        if not self._closed:
            self.services.context.host.emit(ConnectionDropped(self.peer, reason))
            self.close()

    def turn_away(self, reason: str) -> None:
        """Some clients overlook a last reply if the connection ends right behind it."""
        self.services.context.host.emit(ConnectionDropped(self.peer, reason))
        self._abandon_calls()
        self._transport.pause_reading()
        self.services.clock.call_later(LINGER_MS, self._transport.close)

    # For the warden

    def expel(self, reason: str) -> None:
        if reason:
            self.drop(reason)
        self._abandon_calls()
        self._writable = True
        self._transport.abort()
        self._quotas.note(self, 0)

    @property
    def _unsent(self) -> int:
        return 0 if self._writable else self._transport.get_write_buffer_size()

    @property
    def moved(self) -> int:
        return self._received + self._written - self._unsent

    @property
    def backlog(self) -> int:
        return self._weight + self._unsent

    @property
    def is_unauthenticated(self) -> bool:
        return not self.auth.is_known

    @property
    def is_mid_request(self) -> bool:
        return bool(self._frames.unread) and self._may_start_call()

    @property
    def is_waiting(self) -> bool:
        return bool(self._calls) and self._writable

    def take_stock(self, *, shrink: bool = False) -> None:
        if shrink and not self._in_pump:
            self._frames.shrink(0)
        held = self.backlog + (0 if self._closed else self._frames.taken)
        if self in self._quotas.accounts:
            self._quotas.note(self, held)

    def _abandon_calls(self) -> None:
        self._closed, self._weight = True, 0
        while self._calls:
            if abandon := self._calls.popleft().on_abandon:
                abandon()
        if self.fetch_session:
            self.fetch_session.close()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._frames.space()

    def buffer_updated(self, nbytes: int) -> None:
        self._received += nbytes
        self._frames.received(nbytes)
        self.pump()

    def eof_received(self) -> bool:
        # A producer with acks=0 may send and leave; what it sent must still be appended.
        self._leaving = True
        self.pump()
        return True

    def pause_writing(self) -> None:
        self._writable = False

    def resume_writing(self) -> None:
        self._writable = True
        self.take_stock()
        self._pump_soon()

    def _may_start_call(self) -> bool:
        calls = self._calls
        return self._writable and (
            not calls
            or not (
                calls[-1].holds_back_later or self._awaits_commit or len(calls) >= MAX_WAITING_CALLS
            )
        )

    def note_uncommitted(self, call: RequestContext, size: int, *, is_window_full: bool) -> None:
        """Pace a producer by its commits once the followers have enough to copy."""
        call.uncommitted_bytes = size
        self._uncommitted_bytes += size
        # Partitions share a follower's fetch, so the sum over them needs a bound too.
        limit = FETCHES_AHEAD * self.services.config.replica_fetch_response_max_bytes
        self._awaits_commit = is_window_full or self._uncommitted_bytes >= limit

    def pump(self) -> None:
        self._in_pump = True
        try:
            while not self._closed and self._may_start_call():
                if self.auth.is_known or not self.auth.guard.mechanisms:
                    self._frames.max_frame_bytes = self.services.config.socket_request_max_bytes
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
        self.take_stock(shrink=self._quotas.is_pressed)
        self._quotas.enforce()
        if self._leaving:
            if not self._has_work_left():
                self.close()
            return
        if (wanted := self._make_room()) != self._reading:
            self._reading = wanted
            (self._transport.resume_reading if wanted else self._transport.pause_reading)()

    def _make_room(self) -> bool:
        """False if no more may be received now."""
        growth, may_start = self._frames.growth, self._may_start_call()
        if not (growth and may_start):
            self._quotas.stop_waiting(self)
            return not growth and (may_start or self._frames.unread < MAX_UNREAD_BYTES)
        if is_granted := self._quotas.may_grow(self, growth, self._frames.needed):
            self._frames.space()
            self.take_stock()
        return is_granted

    def _has_work_left(self) -> bool:
        """Anything but waiting for something to say to a peer that has left."""
        if self._calls and self._calls[-1].holds_back_later:
            return self._calls[-1].on_abandon is None
        return bool(self._frames.unread) and not self._may_start_call()

    def _pump_soon(self) -> None:
        # Not now: the caller may be in the middle of another connection's request.
        if not self._in_pump and (self._frames.unread or self._leaving):
            asyncio.get_running_loop().call_soon(self.pump)

    def _start_call(self, frame: memoryview) -> None:
        self.requests += 1
        auth = self.auth
        if auth.sends_bare_tokens:
            token = SaslAuthenticateRequest(bytes(frame))
            frame = memoryview(b"".join(encode_request(SASL_AUTHENTICATE, 0, 0, "", token)))[4:]
        key, version, correlation_id = peek_request(frame)
        if not auth.is_known and (
            objection := auth.objection(key, self._transport.get_extra_info("peercert"))
        ):
            self.drop(objection)
            return
        handler = HANDLERS.get(key)
        if handler is None:
            raise MalformedMessageError(f"API key {key} is not supported")
        api = handler.api
        call = RequestContext(self, self.services, api, version, correlation_id, handler.needs)
        if self.services.stats:
            call.began_ms = self.services.clock.monotonic_ms()
        self._calls.append(call)
        if not api.min_version <= version <= api.max_version:
            if api is not API_VERSIONS:
                raise MalformedMessageError(f"{api.name} version {version} is not supported")
            refuse_version(call)
            return
        after_ms = 0
        if handler.before_serving or self.services.takes_requests.is_set():
            try:
                self._serve(handler, call, frame)
                return
            except StaleMetadata as postponed:
                after_ms = postponed.after_ms
        kept = memoryview(bytearray(frame))
        self._weigh(call, len(kept))
        self._spawn(lambda: self._serve_refreshed(handler, call, kept, after_ms))

    def _serve(self, handler: Handler, call: RequestContext, frame: memoryview) -> None:
        header, request, elements = decode_request(handler.api, frame)
        call.client_id = header.client_id or ""
        if Kind.CLUSTER in handler.needs and (denial := call.denial(Kind.CLUSTER)):
            call.reply(call.refuse(request, denial))
            return
        result = handler.serve(call, request)
        if call.chunks is None:
            # An append is done with its bytes, unless it has to wait for a coordinator.
            has_bytes = call.api is not PRODUCE or iscoroutine(result)
            self._weigh(call, elements * BYTES_PER_ELEMENT + has_bytes * len(frame))
        if iscoroutine(result):

            async def reply() -> None:
                if (response := await result) is not None:
                    call.reply(response)
                self._pump_soon()

            self._spawn(reply).add_done_callback(lambda _: result.close())
        elif isinstance(result, Struct):
            call.reply(result)

    def _weigh(self, call: RequestContext, weight: int) -> None:
        if not self._closed:
            self._weight += weight - call.weight
            call.weight = weight

    async def _serve_refreshed(
        self, handler: Handler, call: RequestContext, frame: memoryview, after_ms: int
    ) -> None:
        if after_ms:
            await self.services.clock.sleep(after_ms)
        await self.services.takes_requests.wait()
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

        return self.services.context.host.tasks.spawn(guarded())

    def _break(self, error: Exception) -> None:
        if isinstance(error, MalformedMessageError):
            self.drop(f"malformed request: {error}")
        else:
            trace = "".join(traceback.format_exception(error))
            self.services.context.host.emit(HandlerCrashed(self.peer, trace))
            self.close()

    def call_finished(self, call: RequestContext) -> None:
        calls = self._calls
        if call.chunks and calls and calls[0] is not call:
            self._weigh(call, sum(map(len, call.chunks)))
        ready: list[Bytes] = []
        while calls and (chunks := calls[0].chunks) is not None:
            ready += chunks
            call = calls.popleft()
            self._weight -= call.weight
            self._uncommitted_bytes -= call.uncommitted_bytes
            self._awaits_commit = False
            if stats := self.services.stats:
                stats.served(call.api.name, self.services.clock.monotonic_ms() - call.began_ms)
        if ready and not self._transport.is_closing():
            for chunk in ready:
                self._written += len(chunk)
                self._transport.write(chunk)
        if not self._in_pump:
            self.take_stock()
        self._pump_soon()
