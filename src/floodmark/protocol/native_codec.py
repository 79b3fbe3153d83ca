"""The codec in C: describes each layout, on first use, as the table that `_codec.c` follows.

Importing this raises `ImportError` if the package was installed without a compiler.
"""

from functools import cache
from typing import Any

from msgspec import Struct

from floodmark.protocol._codec import Framer, Table
from floodmark.protocol.generated import API_VERSIONS
from floodmark.protocol.headers import HeaderTags, RequestHeader
from floodmark.protocol.layout import (
    MAX_STRING_BYTES,
    PASS_THROUGH_BYTES,
    Array,
    Blob,
    FieldLayout,
    Layout,
    StructLayout,
    layout_of,
    max_elements_of,
)
from floodmark.protocol.schema import Api, Fixed, Reader, Writer

# These letters, and the `struct` codes of numbers, are the kinds in codec_table.h.
_BLOB_KINDS = {str: "T", bytes: "B", memoryview: "R"}
_UUID, _ARRAY, _STRUCT = "U", "A", "S"


@cache
def reader_for(message: type[Struct], version: int, flexible: bool) -> Reader:
    return _table(message, version, flexible).read


@cache
def writer_for(message: type[Struct], version: int, flexible: bool) -> Writer:
    return _table(message, version, flexible).write


def _table_for(api: Api[Any, Any], version: int, is_request: bool, error: type[Exception]) -> Table:
    api.check_version(version, error)
    message: type[Struct] = api.request if is_request else api.response
    return _table(message, version, version >= api.flexible_since)


@cache
def _table(message: type[Struct], version: int, flexible: bool) -> Table:
    return Table(
        _describe(layout_of(message, version)),
        f"{message.__name__} v{version}",
        flexible,
        max_elements_of(message),
        MAX_STRING_BYTES,
        PASS_THROUGH_BYTES,
    )


def _describe(shape: Layout) -> tuple[str, bool, object]:
    """Return the kind of a value, whether it can be null, and what it holds."""
    if isinstance(shape, Fixed):
        return _UUID if shape.code == "16s" else shape.code, False, None
    if isinstance(shape, Blob):
        return _BLOB_KINDS[shape.python_type], shape.nullable, None
    if isinstance(shape, Array):
        return _ARRAY, shape.nullable, _describe(shape.element)
    in_line, tagged = shape.in_line(), [field for _, field in shape.tagged()]
    absent = [field for field in shape.fields if not field.on_wire]
    fields = tuple(map(_describe_field, in_line + tagged + absent))
    return _STRUCT, shape.nullable, (shape.struct, fields, len(in_line), len(tagged))


def _describe_field(field: FieldLayout) -> tuple[object, ...]:
    none_is_empty = field.lacks_null and not isinstance(field.shape, StructLayout)
    return field.name, field.default, field.tag or 0, none_is_empty, _describe(field.shape)


_FRAMER = Framer(
    _table_for, API_VERSIONS, _table(RequestHeader, 1, False), _table(HeaderTags, 0, True)
)
decode_request = _FRAMER.decode_request
encode_request = _FRAMER.encode_request
decode_response = _FRAMER.decode_response
encode_response = _FRAMER.encode_response
