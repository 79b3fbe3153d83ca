"""What a handler may return in place of a response. Only the connection sends anything."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias

from msgspec import Struct

from floodmark.host.interface import Bytes
from floodmark.protocol.errors import ApiError
from floodmark.protocol.generated import SaslAuthenticateResponse, SaslHandshakeResponse
from floodmark.protocol.schema import Resp


@dataclass(frozen=True, slots=True)
class CloseConnection:
    reason: str  # This goes to the broker's log.
    last_response: SaslHandshakeResponse | SaslAuthenticateResponse | None = None


@dataclass(frozen=True, slots=True)
class EncodedResponse:
    """A whole frame, as from `encode_response`, for a handler that shares the work of encoding."""

    chunks: list[Bytes]


Complete: TypeAlias = Callable[[Resp | CloseConnection | None], None]


class DelayedResponse(Struct, Generic[Resp]):
    """The response to a request that waits without a task, as in Kafka's purgatory.

    The connection calls `start` as soon as the handler returns, and gives it a function to call
    once, at any time, with the response. That call writes the response to the socket, unless an
    earlier request is still unanswered.
    """

    start: Callable[[Complete[Resp]], None]
    cancel: Callable[[], None] | None = None  # The connection calls this if the client leaves.
    # A write with acks=all sets these two, and the connection paces its producer by them.
    uncommitted_bytes: int = 0
    is_window_full: bool = False


# None means that the client expects no response, as after a Produce request with acks=0.
Reply: TypeAlias = Resp | DelayedResponse[Resp] | EncodedResponse | CloseConnection | None


@contextmanager
def errors_into(result: Any) -> Iterator[None]:
    """Put an `ApiError` in the result of one item of a request, so that the other items go on."""
    try:
        yield
    except ApiError as error:
        result.error_code, result.error_message = error.code, error.message
