from collections.abc import Callable
from typing import Any

from floodmark.protocol.headers import RequestHeader
from floodmark.protocol.schema import Api, Chunks, Req, Resp

class Table:
    def __init__(
        self,
        description: tuple[str, bool, object],
        title: str,
        flexible: bool,
        max_elements: int,
        max_string_bytes: int,
        pass_through_bytes: int,
        /,
    ) -> None: ...
    def read(self, data: memoryview, position: int, /) -> tuple[Any, int, int]: ...
    def write(self, message: Any, out: bytearray, /) -> Chunks: ...

class Framer:
    def __init__(
        self,
        table_for: Callable[[Api[Any, Any], int, bool, type[Exception]], Table],
        api_versions: Api[Any, Any],
        request_header: Table,
        header_tags: Table,
        /,
    ) -> None: ...
    def decode_request(
        self, api: Api[Req, Any], frame: memoryview, /
    ) -> tuple[RequestHeader, Req, int]: ...
    def encode_request(
        self,
        api: Api[Req, Any],
        version: int,
        correlation_id: int,
        client_id: str | None,
        request: Req,
        /,
    ) -> Chunks: ...
    def decode_response(
        self, api: Api[Any, Resp], version: int, frame: memoryview, /
    ) -> tuple[int, Resp]: ...
    def encode_response(
        self, api: Api[Any, Resp], version: int, correlation_id: int, response: Resp, /
    ) -> Chunks: ...
