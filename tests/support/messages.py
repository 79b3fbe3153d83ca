"""Random messages that are well formed, and mean nothing."""

import random

from floodmark.protocol.codec import writer_for
from floodmark.protocol.layout import Array, Blob, layout_of
from floodmark.protocol.schema import Fixed


def arbitrary(shape, chance, name=""):
    if isinstance(shape, Fixed):
        if shape.code == "16s":
            return chance.randbytes(16)
        if name.endswith("time_ms"):  # kio keeps whole seconds of a date.
            return chance.randrange(100) * 1000
        return chance.random() < 0.5 if shape.code == "?" else chance.randrange(100)
    if shape.nullable and chance.random() < 0.3:
        return None
    if isinstance(shape, Blob):
        size = chance.choice([0, 3, 200])
        return "é" * size if shape.python_type is str else chance.randbytes(size * 100)
    if isinstance(shape, Array):
        return [arbitrary(shape.element, chance) for _ in range(chance.randrange(3))]
    on_wire = (field for field in shape.fields if field.on_wire)
    return shape.struct(**{f.name: arbitrary(f.shape, chance, f.name) for f in on_wire})


def examples(api, kind, version, count):
    chance, flexible = random.Random(version), version >= api.flexible_since
    for _ in range(count):
        message = arbitrary(layout_of(kind, version), chance)
        yield message, b"".join(writer_for(kind, version, flexible)(message, bytearray()))
