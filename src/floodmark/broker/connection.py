"""One incoming connection: requests take effect in order, and responses leave in order.

A client that sends faster than it is served, or does not read, is simply not read from.
"""

import asyncio
import socket
import traceback
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from types import CoroutineType
from typing import Any, cast

from msgspec import Struct

from floodmark.broker.api.api_versions import unsupported_version
from floodmark.broker.auth_session import MAX_BYTES_BEFORE_LOGIN, AuthSession
from floodmark.broker.broker import Broker
from floodmark.broker.fetch_session import FetchSession
from floodmark.broker.partition_lookup import await_new_logs
from floodmark.broker.request import HANDLERS, Handler, RequestContext, StaleMetadata
from floodmark.broker.response import DelayedResponse, EncodedResponse, Reply
from floodmark.events import ConnectionDropped, HandlerCrashed
from floodmark.host.interface import Bytes
from floodmark.network.tls import TlsError
from floodmark.protocol import generated as wire
from floodmark.protocol.acls import ResourceType
from floodmark.protocol.codec import MalformedMessageError
from floodmark.protocol.frames import FrameBuffer
from floodmark.protocol.refusal import refusal
from floodmark.protocol.wire import decode_request, encode_request, encode_response, peek_request
from floodmark.replication.commit_window import FETCHES_AHEAD

MAX_PENDING_REQUESTS = 256
LINGER_MS = 500
BYTES_PER_ELEMENT = 300  # A decoded element and its share of the response take about this much.
# The memory pool is not told of a change in what a connection holds until it is this large.
UNREPORTED_BYTES = 16 * 1024
MAX_UNREAD_BYTES = 64 * 1024  # This much is still received while no further request may start.


class _PendingRequest(Struct, eq=False):
    """A request that has started, and whose response has not been written yet."""

    context: RequestContext
    is_bare_token: bool
    began_ms: int = 0
    weight: int = 0  # This estimates the bytes of memory that the request holds while it waits.
    uncommitted_bytes: int = 0
    delayed: DelayedResponse[Any] | None = None
    chunks: list[Bytes] | None = None  # The encoded response waits here for earlier ones.


class ClientConnection(asyncio.BufferedProtocol):
    _transport: asyncio.Transport
    _auth: AuthSession
    _loop: asyncio.AbstractEventLoop

    def __init__(self, broker: Broker, listener: str) -> None:
        self._broker = broker
        self._listener = listener
        self.requests = 0
        self.fetch_session: FetchSession | None = None
        self._quotas = broker.quotas
        self._frames = FrameBuffer(MAX_BYTES_BEFORE_LOGIN)
        self._received = self._written = self._weight = self._reported_weight = 0
        self._needs_memory_check = False  # The receive buffer may have changed its size.
        # A transport that is behind keeps whole responses, even the parts that it has sent.
        self._written_when_drained = 0
        self._is_admitted = False  # The client has logged in, or need not.
        self._pending: deque[_PendingRequest] = deque()
        self._uncommitted_bytes = 0
        self._awaits_commit = False  # No request starts until the oldest one has been answered.
        self._peer = ""
        self._closed = False
        self._leaving = False  # The peer has closed its side.
        self._is_processing = False
        self._reading = True
        self._writable = True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._loop = asyncio.get_running_loop()
        host, port = (transport.get_extra_info("peername") or ("?", 0))[:2]
        self._peer = f"{host}:{port}"
        self._auth = AuthSession(self._broker, host, self._listener)
        if reason := self._quotas.register(self, host, self._listener):
            self._drop(reason)
        elif endpoint := transport.get_extra_info("socket"):
            # Without keep-alive, the connection of a peer that vanished would stay for ever.
            with suppress(OSError):
                endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    def connection_lost(self, exc: Exception | None) -> None:
        if isinstance(exc, TlsError):
            self._broker.host.emit(ConnectionDropped(self._peer, str(exc)))
        self._cancel_requests()
        self._quotas.unregister(self)
        # With TLS this object is part of a cycle, and its buffer must not wait for the collector.
        self._frames = FrameBuffer(0)

    def close(self) -> None:
        """Close the connection. Responses that are already written still go out."""
        self._cancel_requests()
        self._transport.close()

    def _drop(self, reason: str) -> None:
        if not self._closed:
            self._broker.host.emit(ConnectionDropped(self._peer, reason))
            self.close()

    def _drop_after_linger(self, reason: str) -> None:
        """Some clients overlook a last response if the connection ends right behind it."""
        self._broker.host.emit(ConnectionDropped(self._peer, reason))
        self._cancel_requests()
        self._transport.pause_reading()
        self._broker.clock.call_later(LINGER_MS, self._transport.close)

    # `ConnectionQuotas` uses these methods.

    def abort(self, reason: str) -> None:
        if reason:
            self._drop(reason)
        self._cancel_requests()
        self._writable = True
        self._transport.abort()
        self._quotas.set_held_bytes(self, 0)

    @property
    def transferred_bytes(self) -> int:
        unsent = 0 if self._writable else self._transport.get_write_buffer_size()
        return self._received + self._written - unsent

    @property
    def backlog_bytes(self) -> int:
        return self._weight + (0 if self._writable else self._written - self._written_when_drained)

    @property
    def is_unauthenticated(self) -> bool:
        return not self._auth.is_authenticated

    @property
    def is_mid_request(self) -> bool:
        return bool(self._frames.unread) and self._may_start_request()

    @property
    def is_waiting(self) -> bool:
        return bool(self._pending) and self._writable

    @property
    def is_appending(self) -> bool:
        context = self._pending[-1].context if self._pending else None
        if context is None or context.api is not wire.PRODUCE:
            return False
        return context.blocks_next_request and self._pending[-1].chunks is None

    def report_memory(self, *, shrink: bool = False) -> None:
        if shrink and not self._is_processing:
            self._frames.shrink(0)
        self._reported_weight = self._weight
        held = self.backlog_bytes + (0 if self._closed else self._frames.taken)
        if self in self._quotas.connections:
            self._quotas.set_held_bytes(self, held)

    def _cancel_requests(self) -> None:
        self._closed, self._weight = True, 0
        while self._pending:
            if (delayed := self._pending.popleft().delayed) and delayed.cancel:
                delayed.cancel()
        if self.fetch_session:
            self.fetch_session.close()

    # The transport calls these methods.

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._frames.space()

    def buffer_updated(self, nbytes: int) -> None:
        self._received += nbytes
        self._frames.received(nbytes)
        self.process_requests()

    def eof_received(self) -> bool:
        # A producer with acks=0 may send and leave; what it sent must still be appended.
        self._leaving = True
        self.process_requests()
        return True

    def pause_writing(self) -> None:
        self._writable = False

    def resume_writing(self) -> None:
        self._writable = True
        self.report_memory()
        self._process_soon()

    # Starting requests

    def _may_start_request(self) -> bool:
        queue = self._pending
        if not (queue and self._writable):
            return self._writable
        is_blocked = queue[-1].context.blocks_next_request or self._awaits_commit
        return not is_blocked and len(queue) < MAX_PENDING_REQUESTS

    def process_requests(self) -> None:
        """Start every received request that may start, and decide whether to receive more."""
        frames, self._is_processing = self._frames, True
        try:
            while frames.unread and not self._closed and self._may_start_request():
                frame = frames.pop() if self._is_admitted else self._pop_before_login()
                if frame is None:
                    break
                self._start_request(frame)
        except Exception as error:
            self._close_after(error)
        self._is_processing = False
        is_partial = frames.unread > 0
        if not self._closed and (
            is_partial
            or self._needs_memory_check
            or self._leaving
            or not (self._reading and self._writable)
            or abs(self._weight - self._reported_weight) > UNREPORTED_BYTES
        ):
            self._needs_memory_check = is_partial
            self._regulate_reading()

    def _regulate_reading(self) -> None:
        self._frames.shrink()
        self.report_memory(shrink=self._quotas.is_memory_short)
        self._quotas.enforce()
        if self._leaving:
            if not self._has_work_left():
                self.close()
            return
        if (wanted := self._make_room()) != self._reading:
            self._reading = wanted
            (self._transport.resume_reading if wanted else self._transport.pause_reading)()

    def _make_room(self) -> bool:
        """Grow the receive buffer if it is full. Return False if no more may be received now."""
        growth, may_start = self._frames.growth, self._may_start_request()
        if not (growth and may_start):
            self._quotas.stop_waiting(self)
            return not growth and (may_start or self._frames.unread < MAX_UNREAD_BYTES)
        if is_granted := self._quotas.may_grow(self, growth, self._frames.needed):
            self._frames.space()
            self.report_memory()
        return is_granted

    def _has_work_left(self) -> bool:
        """True if a request has yet to take effect. A peer that has left needs no responses."""
        if self._pending and self._pending[-1].context.blocks_next_request:
            return self._pending[-1].delayed is None
        return bool(self._frames.unread) and not self._may_start_request()

    def _process_soon(self) -> None:
        # Requests must not start now, since the caller may be inside another connection's request.
        if not self._is_processing and (self._frames.unread or self._leaving):
            self._loop.call_soon(self.process_requests)

    def _pop_before_login(self) -> memoryview | None:
        """Return the next request, if it is whole and the client may send it."""
        auth, frames = self._auth, self._frames
        self._is_admitted = auth.is_authenticated
        if auth.is_authenticated or not auth.security.mechanisms:
            frames.max_frame_bytes = self._broker.config.socket_request_max_bytes
        frame = frames.pop()
        if frame is None or auth.is_authenticated:
            return frame
        if auth.sends_bare_tokens:
            token = wire.SaslAuthenticateRequest(bytes(frame))
            chunks = encode_request(wire.SASL_AUTHENTICATE, 0, 0, "", token)
            frame = memoryview(b"".join(chunks))[4:]
        certificate = self._transport.get_extra_info("peercert")
        if reason := auth.admit_unauthenticated(peek_request(frame)[0], certificate):
            self._drop(reason)
            return None
        return frame

    def _start_request(self, frame: memoryview) -> None:
        self.requests += 1
        broker, auth = self._broker, self._auth
        key, version, correlation_id = peek_request(frame)
        handler = HANDLERS.get(key)
        if handler is None:
            raise MalformedMessageError(f"API key {key} is not supported")
        api, needs = handler.api, handler.needs
        context = RequestContext(api, version, correlation_id, self._listener, auth, self, needs)
        pending = _PendingRequest(context, auth.sends_bare_tokens)
        if broker.stats:
            pending.began_ms = broker.clock.monotonic_ms()
        self._pending.append(pending)
        if not api.min_version <= version <= api.max_version:
            if api is not wire.API_VERSIONS:
                raise MalformedMessageError(f"{api.name} version {version} is not supported")
            self._respond(pending, unsupported_version())
            return
        after_ms = 0
        if handler.before_serving or broker.takes_requests.is_set():
            try:
                self._serve(handler, pending, frame)
                return
            except StaleMetadata as stale:
                after_ms = stale.after_ms
        self._set_weight(pending, self._keep(frame))
        self._spawn(partial(self._serve_after_refresh, handler, pending, frame, after_ms))

    def _serve(self, handler: Handler, pending: _PendingRequest, frame: memoryview) -> None:
        api, context = handler.api, pending.context
        header, request, elements = decode_request(api, frame)
        context.client_id = header.client_id or ""
        if handler.needs_cluster_right and (denial := context.denial(ResourceType.CLUSTER)):
            self._respond(pending, refusal(api.response, request, denial.code))
            return
        reply = handler.serve(self._broker, context, request)
        if isinstance(reply, CoroutineType):
            held_bytes = self._keep(frame) if api is wire.PRODUCE else len(frame)
            self._set_weight(pending, elements * BYTES_PER_ELEMENT + held_bytes)
            # A task that is cancelled before its first step would leave the coroutine unclosed.
            task = self._spawn(partial(self._await_reply, pending, reply, held_bytes))
            task.add_done_callback(lambda _: reply.close())
            return
        if isinstance(reply, DelayedResponse):
            # A waiting Produce request has appended its batches, and no longer holds them.
            held_bytes = 0 if api is wire.PRODUCE else len(frame)
            self._set_weight(pending, elements * BYTES_PER_ELEMENT + held_bytes)
        self._respond(pending, reply)

    def _keep(self, frame: memoryview) -> int:
        """Keep the frame valid without copying it. Return the bytes of memory that this holds."""
        self._frames.detach()
        return memoryview(frame.obj).nbytes

    async def _await_reply(
        self, pending: _PendingRequest, work: Awaitable[Reply[Any]], held_bytes: int
    ) -> None:
        reply = await work
        if pending.context.api is wire.PRODUCE:  # It has appended its batches.
            self._set_weight(pending, pending.weight - held_bytes)
        self._respond(pending, reply)
        self.report_memory()
        self._process_soon()

    async def _serve_after_refresh(
        self, handler: Handler, pending: _PendingRequest, frame: memoryview, after_ms: int
    ) -> None:
        if after_ms:
            await self._broker.clock.sleep(after_ms)
        await self._broker.takes_requests.wait()
        await self._broker.metadata.refresh()
        if pending.context.awaits_new_logs:
            await await_new_logs(self._broker)
        if not self._closed:
            pending.context.refreshed = True
            self._serve(handler, pending, frame)
            self._process_soon()

    def _spawn(self, work: Callable[[], Awaitable[None]]) -> asyncio.Task[object]:
        """Run part of a request in a task. An exception ends this connection, not the broker."""

        async def run() -> None:
            try:
                await work()
            except Exception as error:
                self._close_after(error)

        return self._broker.host.tasks.spawn(run())

    def _close_after(self, error: Exception) -> None:
        if isinstance(error, MalformedMessageError):
            self._drop(f"malformed request: {error}")
        else:
            trace = "".join(traceback.format_exception(error))
            self._broker.host.emit(HandlerCrashed(self._peer, trace))
            self.close()

    def _set_weight(self, pending: _PendingRequest, weight: int) -> None:
        if not self._closed:
            self._weight += weight - pending.weight
            pending.weight = weight

    # Sending responses

    def _respond(self, pending: _PendingRequest, reply: Reply[Any]) -> None:
        """Act on what a handler has returned, or on the result of its `DelayedResponse`."""
        if isinstance(reply, DelayedResponse):
            if reply.uncommitted_bytes:
                self._pace_by_commits(pending, reply)
            reply.start(partial(self._respond, pending))
            if pending.chunks is None:
                pending.delayed = reply
        elif pending.is_bare_token and isinstance(reply, wire.SaslAuthenticateResponse):
            self._send(pending, [len(reply.auth_bytes).to_bytes(4) + reply.auth_bytes])
        elif isinstance(reply, Struct):
            context = pending.context
            chunks = encode_response(context.api, context.version, context.correlation_id, reply)
            self._send(pending, chunks)
        elif isinstance(reply, EncodedResponse):
            self._send(pending, reply.chunks)
        elif reply is None:
            self._send(pending, [])
        elif reply.last_response is None:
            self._drop(reply.reason)
        else:
            if not pending.is_bare_token:  # A bare token has no room for an error.
                self._respond(pending, reply.last_response)
            self._drop_after_linger(reply.reason)

    def _pace_by_commits(self, pending: _PendingRequest, write: DelayedResponse[Any]) -> None:
        """Make a producer wait for its commits once the followers have enough to copy."""
        pending.uncommitted_bytes = write.uncommitted_bytes
        self._uncommitted_bytes += write.uncommitted_bytes
        # Partitions share a follower's fetch, so the sum over them needs a bound too.
        limit = FETCHES_AHEAD * self._broker.config.replica_fetch_response_max_bytes
        self._awaits_commit = write.is_window_full or self._uncommitted_bytes >= limit

    def _send(self, pending: _PendingRequest, chunks: list[Bytes]) -> None:
        """Queue the response, and write every response that no earlier request holds back."""
        queue = self._pending
        pending.chunks, pending.delayed = chunks, None
        if chunks and queue and queue[0] is not pending:
            self._set_weight(pending, sum(map(len, chunks)))
        if self._writable:
            self._written_when_drained = self._written
        while queue and (oldest := queue[0].chunks) is not None:
            done = queue.popleft()
            # The loop sends all that a turn has written to a connection with one system call.
            for chunk in () if self._transport.is_closing() else oldest:
                self._written += len(chunk)
                self._transport.write(chunk)
            self._weight -= done.weight
            self._uncommitted_bytes -= done.uncommitted_bytes
            self._awaits_commit = False
            if stats := self._broker.stats:
                elapsed_ms = self._broker.clock.monotonic_ms() - done.began_ms
                stats.served(done.context.api.name, elapsed_ms)
        if not self._is_processing:
            if not self._writable or abs(self._weight - self._reported_weight) > UNREPORTED_BYTES:
                self.report_memory()
            if self._frames.unread or self._leaving:
                self._process_soon()
