"""The codec in Python: compiles a reader and a writer for each version, on first use."""

import struct
from functools import cache
from typing import Any

from msgspec import Struct

from floodmark.protocol.errors import ErrorCode, MalformedMessageError
from floodmark.protocol.generated import API_VERSIONS, ApiVersionsResponse
from floodmark.protocol.headers import HeaderTags, RequestHeader
from floodmark.protocol.layout import layout_of, max_elements_of
from floodmark.protocol.reader import compile_reader
from floodmark.protocol.schema import Api, Chunks, Reader, Req, Resp, Writer
from floodmark.protocol.writer import compile_writer

_INT32 = struct.Struct(">i")
_RESPONSE_START = struct.Struct(">4xi")
_FLEXIBLE_RESPONSE_START = struct.Struct(">4xix")
_UNSUPPORTED_VERSION = ErrorCode.UNSUPPORTED_VERSION.to_bytes(2)


@cache
def reader_for(message: type[Struct], version: int, flexible: bool) -> Reader:
    title = f"{message.__name__} v{version}"
    layout = layout_of(message, version)
    return compile_reader(layout, flexible=flexible, title=title, budget=max_elements_of(message))


@cache
def writer_for(message: type[Struct], version: int, flexible: bool) -> Writer:
    title = f"{message.__name__} v{version}"
    return compile_writer(layout_of(message, version), flexible=flexible, title=title)


def decode_request(api: Api[Req, Any], frame: memoryview) -> tuple[RequestHeader, Req, int]:
    """Return the header, the request, and the number of array elements and tags in the request."""
    header, position, _ = reader_for(RequestHeader, 1, False)(frame, 0)
    version = header.version
    api.check_version(version, MalformedMessageError)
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
    api.check_version(version, ValueError)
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
    api.check_version(version, ValueError)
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
    return reader_for(HeaderTags, 0, True)(frame, position)[1]
