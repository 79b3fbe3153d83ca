"""TLS between a transport and a protocol, for either end.

asyncio's own TLS does not suit a broker. It hides a connection until the handshake ends, so no
limit could count that connection. It gives each connection a quarter megabyte at once. And it drops
the alert that tells a client why it was refused.
"""

import asyncio
import re
import ssl
from contextlib import suppress
from typing import Any, cast

from floodmark.host.interface import Bytes

_FLUSH_BYTES = 128 * 1024  # OpenSSL's buffers never shrink, so it gets only this much at a time.
_WRONG_HOST = (62, 64)  # OpenSSL gives these codes for a wrong host name and a wrong address.


class TlsError(ConnectionError):
    pass


class CertificateError(TlsError):
    """One end refused the other's certificate, or required a certificate and got none."""


class TlsLayer(asyncio.BufferedProtocol):
    """This layer is the protocol of the socket's transport, and the transport of `protocol`."""

    _transport: asyncio.Transport

    def __init__(
        self, protocol: asyncio.BufferedProtocol, context: ssl.SSLContext, server: str | None = None
    ) -> None:
        """A client gives the host name that it expects as `server`. A server gives None."""
        self._protocol = protocol
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server is None, server)
        self._held_writes: list[bytes] | None = []  # This becomes None after the handshake.
        self._space = memoryview(b"")
        self._failure: TlsError | None = None
        self._is_paused = self._has_ended = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._protocol.connection_made(cast(asyncio.Transport, self))
        self.buffer_updated(0)

    def connection_lost(self, exc: Exception | None) -> None:
        self._space = memoryview(b"")
        self._protocol.connection_lost(self._failure or exc)

    def get_buffer(self, sizehint: int) -> memoryview:
        # The cipher text borrows the protocol's buffer, and the plain text then overwrites it.
        self._space = cast(memoryview, self._protocol.get_buffer(sizehint))[:_FLUSH_BYTES]
        return self._space

    def buffer_updated(self, nbytes: int) -> None:
        self._incoming.write(self._space[:nbytes])
        self._space = memoryview(b"")
        try:
            if self._held_writes is not None:
                self._tls.do_handshake()
                held, self._held_writes = self._held_writes, None
                self.write(b"".join(held))
            while not (self._is_paused or self._transport.is_closing()) and self._decrypt():
                pass
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            self._failure = _failure_of(error)
        self._flush()
        if self._failure:
            self._transport.close()

    def _decrypt(self) -> bool:
        """Fill the protocol's buffer with plain text. Return True if more may be waiting."""
        space, filled = cast(memoryview, self._protocol.get_buffer(-1)), 0
        with suppress(ssl.SSLWantReadError):
            while filled < len(space) and not self._has_ended:
                count = self._read_into(space[filled:])
                filled, self._has_ended = filled + count, not count
        if filled:
            self._protocol.buffer_updated(filled)
        if self._has_ended:  # OpenSSL would buffer without limit whatever follows the TLS close.
            self.pause_reading()
            if not self._protocol.eof_received():
                self._transport.close()
        return filled == len(space)

    def _read_into(self, space: memoryview) -> int:
        with suppress(ssl.SSLZeroReturnError):
            return cast(int, self._tls.read(len(space), cast(bytearray, space)))
        return 0

    def eof_received(self) -> bool | None:
        return self._protocol.eof_received()

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()

    def pause_reading(self) -> None:
        self._is_paused = True
        self._transport.pause_reading()

    def resume_reading(self) -> None:
        if self._has_ended:
            return
        self._is_paused = False
        self._transport.resume_reading()
        asyncio.get_running_loop().call_soon(self.buffer_updated, 0)

    def write(self, data: Bytes) -> None:
        if self._held_writes is not None:
            self._held_writes.append(bytes(data))
            return
        rest = memoryview(data)
        while rest and not self._transport.is_closing():
            try:
                rest = rest[self._tls.write(rest[:_FLUSH_BYTES]) :]
            except ssl.SSLError:
                self._transport.abort()  # The peer has ended the session.
            if not rest or self._outgoing.pending >= _FLUSH_BYTES:
                self._flush()

    def _flush(self) -> None:
        if self._outgoing.pending and not self._transport.is_closing():
            self._transport.write(self._outgoing.read())

    def get_extra_info(self, name: str) -> Any:
        if name == "peercert":
            return None if self._held_writes is not None else self._tls.getpeercert()
        return self._transport.get_extra_info(name)

    def get_write_buffer_size(self) -> int:
        return self._transport.get_write_buffer_size()

    def is_closing(self) -> bool:
        return self._transport.is_closing()

    def close(self) -> None:
        self._transport.close()

    def abort(self) -> None:
        self._transport.abort()


def _failure_of(error: ssl.SSLError) -> TlsError:
    reason = _reason(error)
    if isinstance(error, ssl.SSLCertVerificationError):
        fault = "is for another host" if error.verify_code in _WRONG_HOST else "is not trusted"
        return CertificateError(f"TLS failed: its certificate {fault} ({reason})")
    if re.search("alert .*(certificate|unknown ca)", reason):
        return CertificateError(f"TLS failed: it wants a certificate that it trusts ({reason})")
    return TlsError(f"TLS failed: {reason}")


def _reason(error: ssl.SSLError) -> str:
    detail = getattr(error, "verify_message", None) or error.reason or "unknown error"
    return detail.lower().replace("_", " ").rstrip(".")


def certificate_as_seen(client: ssl.SSLContext, server: ssl.SSLContext) -> Any:
    """Return the client's certificate as the server sees it in a handshake, or raise `TlsError`."""
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = client.wrap_bio(back, there), server.wrap_bio(there, back, server_side=True)
    try:
        for end in ends * 3:
            with suppress(ssl.SSLWantReadError):
                end.do_handshake()
    except ssl.SSLError as error:
        raise TlsError(_reason(error)) from None
    return ends[1].getpeercert()
