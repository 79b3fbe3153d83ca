"""Compiles a layout into one flat function that writes it.

Neighbouring values of a fixed size, lengths included, are written by a single `pack`.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager

from floodmark.protocol import varint
from floodmark.protocol.layout import (
    PASS_THROUGH_BYTES,
    Array,
    Blob,
    FieldLayout,
    Layout,
    StructLayout,
    is_text,
    length_code,
)
from floodmark.protocol.schema import Fixed, Writer
from floodmark.protocol.source import FunctionSource


def compile_writer(layout: StructLayout, *, flexible: bool, title: str) -> Writer:
    source = FunctionSource("message, out", pack=struct.pack, varint=varint.unsigned)
    emitter = _WriteEmitter(source, flexible)
    source.add("chunks = [out]")
    emitter.write(layout, "message")
    emitter.add("if len(chunks) > 1 and not out: chunks.pop()", "return chunks")
    writer: Writer = source.compile(f"write {title}")
    return writer


class _WriteEmitter:
    def __init__(self, source: FunctionSource, flexible: bool) -> None:
        self._source = source
        self._flexible = flexible
        self._pending: list[tuple[str, str]] = []  # Each is a `struct` code and an expression.
        self._tag_depth = 0

    def add(self, *lines: str) -> None:
        """Add statements, after the values that wait to be packed."""
        if self._pending:
            codes, values = zip(*self._pending, strict=True)
            pack = self._source.constant("pack", struct.Struct(">" + "".join(codes)).pack)
            self._source.add(f"out += {pack}({', '.join(values)})")
            self._pending.clear()
        self._source.add(*lines)

    @contextmanager
    def _block(self, opening: str) -> Iterator[None]:
        self.add()
        with self._source.block(opening):
            yield
            self.add()

    def write(self, shape: Layout, expression: str) -> None:
        if isinstance(shape, Fixed):
            self._pending.append((shape.code, expression))
            return
        value = expression if expression.isidentifier() else self._name(expression)
        if not shape.nullable:
            self._content(shape, value)
            return
        with self._block(f"if {value} is None:"):
            if self._flexible and not isinstance(shape, StructLayout):
                self.add("out.append(0)")
            else:
                self._pending.append((length_code(shape), "-1"))
        with self._block("else:"):
            self._content(shape, value)

    def _name(self, expression: str) -> str:
        # An assignment writes nothing, so it need not end the run of values that wait to be packed.
        name = self._source.variable("value")
        self._source.add(f"{name} = {expression}")
        return name

    def _content(self, shape: Blob | Array | StructLayout, value: str) -> None:
        if isinstance(shape, Blob):
            self._blob(shape, value)
        elif isinstance(shape, Array):
            self._array(shape, value)
        else:
            self._struct(shape, value)

    def _length(self, shape: Blob | Array, value: str) -> None:
        if self._flexible:
            self.add(
                f"size = len({value}) + 1",
                "if size < 0x80: out.append(size)",
                "else: out += varint(size)",
            )
        else:
            self._pending.append((length_code(shape), f"len({value})"))

    def _blob(self, blob: Blob, value: str) -> None:
        if blob.python_type is str:
            value = self._name(f"{value}.encode()")
        self._length(blob, value)
        # A tag's size goes in front of it afterwards, so its content stays in one buffer.
        if blob.python_type is memoryview and not self._tag_depth:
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

    def _struct(self, layout: StructLayout, value: str) -> None:
        if layout.nullable:
            self._pending.append(("b", "1"))
        for field in layout.in_line():
            self._field(field, value)
        if self._flexible:
            self._tags(layout, value)

    def _field(self, field: FieldLayout, owner: str) -> None:
        expression = f"{owner}.{field.name}"
        if field.lacks_null and not isinstance(field.shape, StructLayout):
            expression += " or ''" if is_text(field.shape) else " or b''"
        self.write(field.shape, expression)

    def _tags(self, layout: StructLayout, owner: str) -> None:
        tagged = layout.tagged()
        if not tagged:
            if self._pending:
                self._pending.append(("b", "0"))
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

    def _tagged_field(self, tag: int, field: FieldLayout, owner: str) -> None:
        start = self._source.variable("start")
        self.add(f"out += {bytes(varint.unsigned(tag))!r}", f"{start} = len(out)")
        self._tag_depth += 1
        self._field(field, owner)
        self._tag_depth -= 1
        self.add(f"out[{start}:{start}] = varint(len(out) - {start})")


def _differs_from_default(field: FieldLayout, owner: str) -> str:
    operator = "is not" if field.default is None else "!="
    return f"({owner}.{field.name} {operator} {field.default!r})"
