"""What comes before the message in a frame."""

from msgspec import Struct

from floodmark.protocol.schema import Int16, Int32


class RequestHeader(Struct):
    """The client id keeps its two-byte length even in a flexible header."""

    api_key: Int16
    version: Int16
    correlation_id: Int32
    client_id: str | None


class HeaderTags(Struct):
    """The tagged fields that end a flexible header. None is defined yet."""
