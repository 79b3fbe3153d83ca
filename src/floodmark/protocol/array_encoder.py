"""Encodes the elements of a response's large array apart, so they can be sliced or shared."""

from collections.abc import Sequence
from typing import Any, Generic

from msgspec import Struct
from msgspec.structs import replace

from floodmark.protocol import varint
from floodmark.protocol.schema import Api, Resp
from floodmark.protocol.wire import encode_response

_SIZE_BYTES = 4


class ArrayEncoder(Generic[Resp]):
    """An element's bytes depend only on the version, so responses of one version can share them."""

    def __init__(
        self,
        api: Api[Any, Resp],
        version: int,
        correlation_id: int,
        response: Resp,
        *,
        field: str,
        example: Struct,
    ) -> None:
        """`response` has all but the array `field`. `example` is any element of that array."""
        self._arguments = api, version, correlation_id
        self._response, self._field = response, field
        self._is_flexible = version >= api.flexible_since
        # The array's length is the first thing in which these two differ.
        empty, with_one = self._body([]), self._body([example])
        end = 1 + next(at for at, byte in enumerate(empty) if byte != with_one[at])
        self._before, self._after = empty[: end - len(self._length(0))], empty[end:]

    def encode(self, elements: Sequence[Struct]) -> bytes:
        body = self._body(elements)
        start = len(self._before) + len(self._length(len(elements)))
        return body[start : len(body) - len(self._after)]

    def frame(self, count: int, encoded: Sequence[bytes]) -> bytes:
        """Return the whole response with `count` elements, as `encode_response` would."""
        parts = self._before, self._length(count), *encoded, self._after
        return b"".join((sum(map(len, parts)).to_bytes(_SIZE_BYTES), *parts))

    def _body(self, elements: Sequence[Struct]) -> bytes:
        response = replace(self._response, **{self._field: list(elements)})
        return b"".join(encode_response(*self._arguments, response))[_SIZE_BYTES:]

    def _length(self, count: int) -> bytes:
        return bytes(varint.unsigned(count + 1)) if self._is_flexible else count.to_bytes(4)
