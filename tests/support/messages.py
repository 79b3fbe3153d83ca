"""These helpers generate random messages that are well formed but mean nothing."""

import random

from floodmark.protocol.codec import implementation
from floodmark.protocol.layout import Array, Blob, layout_of
from floodmark.protocol.schema import Fixed


def arbitrary(shape, rng, name=""):
    if isinstance(shape, Fixed):
        if shape.code == "16s":
            return rng.randbytes(16)
        if name.endswith("time_ms"):  # kio keeps whole seconds of a date.
            return rng.randrange(100) * 1000
        return rng.random() < 0.5 if shape.code == "?" else rng.randrange(100)
    if shape.nullable and rng.random() < 0.3:
        return None
    if isinstance(shape, Blob):
        size = rng.choice([0, 3, 200])
        return "é" * size if shape.python_type is str else rng.randbytes(size * 100)
    if isinstance(shape, Array):
        return [arbitrary(shape.element, rng) for _ in range(rng.randrange(3))]
    on_wire = (field for field in shape.fields if field.on_wire)
    return shape.struct(**{f.name: arbitrary(f.shape, rng, f.name) for f in on_wire})


def examples(api, kind, version, count, codec=implementation):
    rng, flexible = random.Random(version), version >= api.flexible_since
    for _ in range(count):
        message = arbitrary(layout_of(kind, version), rng)
        yield message, b"".join(codec.writer_for(kind, version, flexible)(message, bytearray()))
