"""Compiles a layout into one flat function that writes it.

Neighbouring values of a fixed size, lengths included, are written by a single `pack`.
"""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from floodmark.protocol import varint
from floodmark.protocol.layout import Array, Blob, Field, Group, Shape
from floodmark.protocol.schema import Fixed
from floodmark.protocol.source import FunctionSource

# Below this, a copy costs less than one more chunk for the socket.
PASS_THROUGH_BYTES = 16 * 1024

Chunks = list[bytes | bytearray | memoryview]
# Takes a message and a buffer to continue; returns that buffer and any chunks that follow it.
Writer = Callable[[Any, bytearray], Chunks]


def compile_writer(layout: Group, *, flexible: bool, title: str) -> Writer:
    source = FunctionSource("message, out", pack=struct.pack, varint=varint.unsigned)
    emitter = _Emitter(source, flexible)
    source.add("chunks = [out]")
    emitter.write(layout, "message")
    emitter.add("if len(chunks) > 1 and not out: chunks.pop()", "return chunks")
    writer: Writer = source.compile(f"write {title}")
    return writer


class _Emitter:
    def __init__(self, source: FunctionSource, flexible: bool) -> None:
        self._source = source
        self._flexible = flexible
        self._unpacked: list[tuple[str, str]] = []  # Struct code and expression.
        self._open_tags = 0

    def add(self, *lines: str) -> None:
        """Add statements, after the values that wait to be packed."""
        if self._unpacked:
            codes, values = zip(*self._unpacked, strict=True)
            pack = self._source.constant("pack", struct.Struct(">" + "".join(codes)).pack)
            self._source.add(f"out += {pack}({', '.join(values)})")
            self._unpacked.clear()
        self._source.add(*lines)

    @contextmanager
    def _block(self, opening: str) -> Iterator[None]:
        self.add()
        with self._source.block(opening):
            yield
            self.add()

    def write(self, shape: Shape, expression: str) -> None:
        if isinstance(shape, Fixed):
            self._unpacked.append((shape.code, expression))
            return
        value = expression if expression.isidentifier() else self._name(expression)
        if not shape.nullable:
            self._content(shape, value)
            return
        with self._block(f"if {value} is None:"):
            if self._flexible and not isinstance(shape, Group):
                self.add("out.append(0)")
            else:
                self._unpacked.append((_length_code(shape), "-1"))
        with self._block("else:"):
            self._content(shape, value)

    def _name(self, expression: str) -> str:
        # This writes nothing, so it need not end the run of values that wait to be packed.
        name = self._source.variable("value")
        self._source.add(f"{name} = {expression}")
        return name

    def _content(self, shape: Blob | Array | Group, value: str) -> None:
        if isinstance(shape, Blob):
            self._blob(shape, value)
        elif isinstance(shape, Array):
            self._array(shape, value)
        else:
            self._group(shape, value)

    def _length(self, shape: Blob | Array, value: str) -> None:
        if self._flexible:
            self.add(
                f"size = len({value}) + 1",
                "if size < 0x80: out.append(size)",
                "else: out += varint(size)",
            )
        else:
            self._unpacked.append((_length_code(shape), f"len({value})"))

    def _blob(self, blob: Blob, value: str) -> None:
        if blob.python_type is str:
            value = self._name(f"{value}.encode()")
        self._length(blob, value)
        # A tag's size goes in front of it afterwards, so its content stays in one buffer.
        if blob.python_type is memoryview and not self._open_tags:
            self.add(
                f"if len({value}) < {PASS_THROUGH_BYTES}: out += {value}",
                f"else: out = bytearray(); chunks += {value}, out",
            )
        else:
            self.add(f"out += {value}")

    def _array(self, array: Array, value: str) -> None:
        self._length(array, value)
        element = array.element
        if isinstance(element, Fixed) and len(element.code) == 1:
            self.add(f"if {value}: out += pack(f'>{{len({value})}}{element.code}', *{value})")
            return
        item = self._source.variable("item")
        with self._block(f"for {item} in {value}:"):
            self.write(element, item)

    def _group(self, group: Group, value: str) -> None:
        if group.nullable:
            self._unpacked.append(("b", "1"))
        for field in group.in_line():
            self._field(field, value)
        if self._flexible:
            self._tags(group, value)

    def _field(self, field: Field, owner: str) -> None:
        expression = f"{owner}.{field.name}"
        if field.lacks_null and not isinstance(field.shape, Group):
            is_text = isinstance(field.shape, Blob) and field.shape.python_type is str
            expression += " or ''" if is_text else " or b''"
        self.write(field.shape, expression)

    def _tags(self, group: Group, owner: str) -> None:
        tagged = group.tagged()
        if not tagged:
            if self._unpacked:
                self._unpacked.append(("b", "0"))
            else:
                self.add("out.append(0)")
            return
        tests = [_differs_from_default(field, owner) for _, field in tagged]
        with self._block(f"if not ({' or '.join(tests)}):"):
            self.add("out.append(0)")
        with self._block("else:"):
            self.add(f"out += varint({' + '.join(tests)})")
            for test, (tag, field) in zip(tests, tagged, strict=True):
                with self._block(f"if {test}:"):
                    self._tagged_field(tag, field, owner)

    def _tagged_field(self, tag: int, field: Field, owner: str) -> None:
        start = self._source.variable("start")
        self.add(f"out += {bytes(varint.unsigned(tag))!r}", f"{start} = len(out)")
        self._open_tags += 1
        self._field(field, owner)
        self._open_tags -= 1
        self.add(f"out[{start}:{start}] = varint(len(out) - {start})")


def _length_code(shape: Blob | Array | Group) -> str:
    if isinstance(shape, Group):
        return "b"
    return "h" if isinstance(shape, Blob) and shape.python_type is str else "i"


def _differs_from_default(field: Field, owner: str) -> str:
    operator = "is not" if field.default is None else "!="
    return f"({owner}.{field.name} {operator} {field.default!r})"
