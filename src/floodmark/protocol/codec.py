"""The reader and the writer for each version of a message: in C if that was built, else in Python.

For any input, the two must give the same message or bytes, or must both refuse it.
"""

from typing import TYPE_CHECKING

from floodmark.protocol.errors import MalformedMessageError
from floodmark.protocol.schema import Chunks

__all__ = ["Chunks", "MalformedMessageError", "implementation", "reader_for", "writer_for"]

if TYPE_CHECKING:
    from floodmark.protocol import native_codec as implementation
else:
    try:
        from floodmark.protocol import native_codec as implementation
    except ImportError:
        from floodmark.protocol import python_codec as implementation

reader_for = implementation.reader_for
writer_for = implementation.writer_for
