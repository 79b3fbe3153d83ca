"""Encodes and decodes whole requests and responses, each of which is a header and a message.

A frame to decode comes without its four-byte size; encoded chunks begin with it. Decoding raises
only `MalformedMessageError`. Bytes after the message are ignored, as Apache Kafka ignores them:
librdkafka sends some. Decoded `records` are views of the frame, and large ones are encoded by
reference, so neither buffer may be reused while they are in use.
"""

import struct

from floodmark.protocol.codec import MalformedMessageError, implementation

_REQUEST_START = struct.Struct(">hhi")

# These are not wrapped, so that each is a single call into C. python_codec.py documents them.
decode_request = implementation.decode_request
encode_request = implementation.encode_request
decode_response = implementation.decode_response
encode_response = implementation.encode_response


def peek_request(frame: memoryview) -> tuple[int, int, int]:
    """Return the API key, version and correlation id, which every request starts with."""
    try:
        return _REQUEST_START.unpack_from(frame)
    except struct.error:
        raise MalformedMessageError(f"{len(frame)} bytes are too few for a request") from None
