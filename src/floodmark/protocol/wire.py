"""Encodes and decodes whole requests and responses, each of which is a header and a message.

A frame to decode comes without its four-byte size; encoded chunks begin with it. Decoding raises
only `MalformedMessageError`. Bytes after the message are ignored, as Apache Kafka ignores them:
librdkafka sends some. Decoded `records` are views of the frame, and large ones are encoded by
reference, so neither buffer may be reused while they are in use.
"""

import struct
from typing import Any

from msgspec import Struct

from floodmark.protocol.codec import Chunks, MalformedMessageError, reader_for, writer_for
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.generated import API_VERSIONS, ApiVersionsResponse
from floodmark.protocol.schema import Api, Int16, Int32, Req, Resp

_INT32 = struct.Struct(">i")
_REQUEST_START = struct.Struct(">hhi")
_RESPONSE_START = struct.Struct(">4xi")
_FLEXIBLE_RESPONSE_START = struct.Struct(">4xix")
_UNSUPPORTED_VERSION = ErrorCode.UNSUPPORTED_VERSION.to_bytes(2)


class RequestHeader(Struct):
    api_key: Int16
    version: Int16
    correlation_id: Int32
    client_id: str | None


class _HeaderTags(Struct):
    """The tagged fields that end a flexible header. None is defined yet."""


def peek_request(frame: memoryview) -> tuple[int, int, int]:
    """Return the API key, version and correlation id, which every request starts with."""
    try:
        return _REQUEST_START.unpack_from(frame)
    except struct.error:
        raise MalformedMessageError(f"{len(frame)} bytes are too few for a request") from None


def decode_request(api: Api[Req, Any], frame: memoryview) -> tuple[RequestHeader, Req, int]:
    """Return the header, the request, and the number of array elements and tags in the request."""
    # The client id keeps its two-byte length even in a flexible header.
    header, position, _ = reader_for(RequestHeader, 1, False)(frame, 0)
    version = header.version
    if not api.min_version <= version <= api.max_version:
        raise MalformedMessageError(_no_such_version(api, version))
    flexible = version >= api.flexible_since
    if flexible:
        position = _skip_header_tags(frame, position)
    request, _, elements = reader_for(api.request, version, flexible)(frame, position)
    return header, request, elements


def encode_request(
    api: Api[Req, Any], version: int, correlation_id: int, client_id: str | None, request: Req
) -> Chunks:
    start = bytearray(_INT32.size)
    header = RequestHeader(api.key, version, correlation_id, client_id)
    writer_for(RequestHeader, 1, False)(header, start)
    if version >= api.flexible_since:
        start.append(0)
    return _encode(api, version, api.request, request, start)


def decode_response(api: Api[Any, Resp], version: int, frame: memoryview) -> tuple[int, Resp]:
    """Return the correlation id and the response."""
    position = _INT32.size
    if len(frame) < position:
        raise MalformedMessageError(f"{len(frame)} bytes are too few for a response")
    if _has_response_header_tags(api, version):
        position = _skip_header_tags(frame, position)
    elif api.key == API_VERSIONS.key and frame[position : position + 2] == _UNSUPPORTED_VERSION:
        version = 0
    read = reader_for(api.response, version, version >= api.flexible_since)
    return _INT32.unpack_from(frame)[0], read(frame, position)[0]


def encode_response(
    api: Api[Any, Resp], version: int, correlation_id: int, response: Resp
) -> Chunks:
    if (
        isinstance(response, ApiVersionsResponse)
        and response.error_code == ErrorCode.UNSUPPORTED_VERSION
    ):
        version = 0  # A client of any age can read version 0.
    start = _FLEXIBLE_RESPONSE_START if _has_response_header_tags(api, version) else _RESPONSE_START
    return _encode(api, version, api.response, response, bytearray(start.pack(correlation_id)))


def _encode(
    api: Api[Any, Any], version: int, kind: type[Struct], message: Struct, start: bytearray
) -> Chunks:
    if not api.min_version <= version <= api.max_version:
        raise ValueError(_no_such_version(api, version))
    chunks = writer_for(kind, version, version >= api.flexible_since)(message, start)
    size = len(start) if len(chunks) == 1 else sum(map(len, chunks))
    _INT32.pack_into(start, 0, size - _INT32.size)
    return chunks


def _has_response_header_tags(api: Api[Any, Any], version: int) -> bool:
    # A client reads the ApiVersions header before it knows what the broker speaks.
    return version >= api.flexible_since and api.key != API_VERSIONS.key


def _skip_header_tags(frame: memoryview, position: int) -> int:
    if position < len(frame) and not frame[position]:
        return position + 1
    return reader_for(_HeaderTags, 0, True)(frame, position)[1]


def _no_such_version(api: Api[Any, Any], version: int) -> str:
    return f"{api.name} has versions {api.min_version} to {api.max_version}, not {version}"
