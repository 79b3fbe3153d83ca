"""The reader and the writer for each version of a message, compiled on first use."""

from functools import cache

from msgspec import Struct

from floodmark.protocol.errors import MalformedMessageError
from floodmark.protocol.layout import layout_of
from floodmark.protocol.reader import MAX_ELEMENTS, MAX_REQUEST_ELEMENTS, Reader, compile_reader
from floodmark.protocol.writer import Chunks, Writer, compile_writer

__all__ = ["Chunks", "MalformedMessageError", "reader_for", "writer_for"]


@cache
def reader_for(message: type[Struct], version: int, flexible: bool) -> Reader:
    title = f"{message.__name__} v{version}"
    is_from_client = message.__name__.endswith(("Request", "Subscription"))
    budget = MAX_REQUEST_ELEMENTS if is_from_client else MAX_ELEMENTS
    layout = layout_of(message, version)
    return compile_reader(layout, flexible=flexible, title=title, budget=budget)


@cache
def writer_for(message: type[Struct], version: int, flexible: bool) -> Writer:
    title = f"{message.__name__} v{version}"
    return compile_writer(layout_of(message, version), flexible=flexible, title=title)
