"""Compiles a layout into one flat function that reads it.

Work is bounded by the bytes that are there and by a budget of elements. No length is checked
against the frame as it is read: a slice past the end allocates nothing, and the next read or the
final check fails.
"""

import struct
from itertools import groupby

from floodmark.protocol import varint
from floodmark.protocol.errors import MalformedMessageError
from floodmark.protocol.layout import (
    MAX_STRING_BYTES,
    Array,
    Blob,
    Layout,
    StructLayout,
    length_code,
)
from floodmark.protocol.schema import Fixed, Reader
from floodmark.protocol.source import FunctionSource


def compile_reader(layout: StructLayout, *, flexible: bool, title: str, budget: int) -> Reader:
    source = FunctionSource(
        "data, at",
        Malformed=MalformedMessageError,
        StructError=struct.error,
        unpack_from=struct.unpack_from,
        read_varint=varint.read_unsigned,
    )
    with source.block("try:"):
        source.add(f"budget = {budget}")
        _ReadEmitter(source, flexible, budget).read(layout, "message")
        source.add("if at > len(data): raise IndexError")
    with source.block("except (IndexError, StructError):"):
        source.add(f"raise Malformed({title!r} ' is cut short') from None")
    with source.block("except ValueError as error:"):
        source.add(f"raise Malformed({title!r} f' is malformed: {{error}}') from None")
    source.add(f"return message, at, {budget} - budget")
    reader: Reader = source.compile(f"read {title}")
    return reader


class _ReadEmitter:
    def __init__(self, source: FunctionSource, flexible: bool, budget: int) -> None:
        self._budget = budget
        self._source = source
        self._flexible = flexible

    def read(self, shape: Layout, target: str) -> None:
        if isinstance(shape, Fixed):
            self._unpack(shape.code, [target])
            return
        self._length(shape)
        if not shape.nullable:
            if not isinstance(shape, StructLayout):
                self._refuse("size < 0", "a null or negative length where a value is required")
            self._content(shape, target)
            return
        with self._source.block("if size < 0:"):
            self._refuse("size != -1", "a negative length")
            self._source.add(f"{target} = None")
        with self._source.block("else:"):
            self._content(shape, target)

    def _length(self, shape: Blob | Array | StructLayout) -> None:
        if self._flexible and not isinstance(shape, StructLayout):
            self._varint("size")
            self._source.add("size -= 1")
        elif shape.nullable or not isinstance(shape, StructLayout):
            self._unpack(length_code(shape), ["size"])

    def _content(self, shape: Blob | Array | StructLayout, target: str) -> None:
        if isinstance(shape, Blob):
            self._blob(shape, target)
        elif isinstance(shape, Array):
            self._array(shape.element, target)
        else:
            self._struct(shape, target)

    def _blob(self, blob: Blob, target: str) -> None:
        value = "data[at:at + size]"
        if blob.python_type is str:
            if self._flexible:
                self._refuse(f"size > {MAX_STRING_BYTES}", "a string is too long")
            value = f"str({value}, 'utf-8')"
        elif blob.python_type is bytes:
            value = f"{value}.tobytes()"
        self._source.add(f"{target} = {value}", "at += size")

    def _array(self, element: Layout, target: str) -> None:
        source = self._source
        self._spend("size")
        if isinstance(element, Fixed) and len(element.code) == 1:
            source.add(
                f"{target} = [*unpack_from(f'>{{size}}{element.code}', data, at)] if size else []",
                f"at += size * {struct.calcsize('>' + element.code)}",
            )
            return
        item = source.variable("item")
        source.add(f"{target} = []")
        with source.block("for _ in range(size):"):
            self.read(element, item)
            source.add(f"{target}.append({item})")

    def _struct(self, layout: StructLayout, target: str) -> None:
        source = self._source
        values = {
            field.name: source.variable(field.name) if field.on_wire else repr(field.default)
            for field in layout.fields
        }
        for is_fixed, run in groupby(layout.in_line(), lambda f: isinstance(f.shape, Fixed)):
            fields = list(run)
            if is_fixed:
                codes = "".join(f.shape.code for f in fields if isinstance(f.shape, Fixed))
                self._unpack(codes, [values[field.name] for field in fields])
            else:
                for field in fields:
                    self.read(field.shape, values[field.name])
        for _, field in layout.tagged():
            source.add(f"{values[field.name]} = {field.default!r}")
        if self._flexible:
            self._tags(layout, values)
        constructor = source.constant(layout.struct.__name__, layout.struct)
        source.add(f"{target} = {constructor}({', '.join(values.values())})")

    def _tags(self, layout: StructLayout, values: dict[str, str]) -> None:
        source = self._source
        tag, end = source.variable("tag"), source.variable("end")
        with source.block("if not data[at]:"):
            source.add("at += 1")
        with source.block("else:"):
            self._varint("size")
            self._spend("size")
            with source.block("for _ in range(size):"):
                self._varint(tag)
                self._varint(end)
                source.add(f"{end} += at")
                for number, field in layout.tagged():
                    with source.block(f"if {tag} == {number}:"):
                        self.read(field.shape, values[field.name])
                        self._refuse(f"at > {end}", "a tagged field overruns its size")
                source.add(f"at = {end}")

    def _unpack(self, codes: str, targets: list[str]) -> None:
        layout = struct.Struct(">" + codes)
        unpack = self._source.constant("unpack", layout.unpack_from)
        self._source.add(f"{', '.join(targets)}, = {unpack}(data, at)", f"at += {layout.size}")

    def _varint(self, target: str) -> None:
        self._source.add(
            f"{target} = data[at]",
            f"if {target} < 0x80: at += 1",
            f"else: {target}, at = read_varint(data, at)",
        )

    def _spend(self, elements: str) -> None:
        self._source.add(f"budget -= {elements}")
        self._refuse("budget < 0", f"more than {self._budget} elements")

    def _refuse(self, condition: str, reason: str) -> None:
        self._source.add(f"if {condition}: raise ValueError({reason!r})")
