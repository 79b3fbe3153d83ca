"""The codec in C agrees with its twin, and keeps no reference. tests/fuzz gives both bad bytes."""

import gc
import random
import struct
import subprocess
import sys
from contextlib import suppress
from itertools import pairwise

import pytest
from msgspec import Struct, structs

from floodmark.protocol import generated, native_codec, python_codec
from floodmark.protocol.errors import MalformedMessageError
from floodmark.protocol.layout import PASS_THROUGH_BYTES, layout_of
from tests.fuzz.properties import MESSAGES
from tests.support.messages import arbitrary


def test_both_codecs_agree_on_random_messages():
    rng = random.Random(3)
    for api, kind, version in MESSAGES:
        shape, layout = (kind, version, version >= api.flexible_since), layout_of(kind, version)
        for _ in range(3):
            message = arbitrary(layout, rng)
            chunks = native_codec.writer_for(*shape)(message, bytearray())
            assert chunks == python_codec.writer_for(*shape)(message, bytearray())
            data = memoryview(b"".join(chunks))
            decoded = native_codec.reader_for(*shape)(data, 0)
            assert decoded == python_codec.reader_for(*shape)(data, 0)
            assert decoded[:2] == (message, len(data))


def parts_of(value):
    yield value
    if isinstance(value, Struct | list):
        for each in value if isinstance(value, list) else structs.astuple(value):
            yield from parts_of(each)


@pytest.mark.parametrize(
    "api", [generated.FETCH, generated.PRODUCE, generated.API_VERSIONS], ids=lambda api: api.name
)
@pytest.mark.parametrize("is_request", [True, False])
def test_neither_success_nor_failure_leaks(api, is_request):
    rng, version = random.Random(4), api.max_version
    layout = layout_of(api.request if is_request else api.response, version)
    messages = [arbitrary(layout, rng) for _ in range(8)]
    parts = [part for message in messages for part in parts_of(message)]
    for part in parts:
        if hasattr(part, "records"):
            part.records = rng.choice([b"", b"small", bytes(PASS_THROUGH_BYTES)])

    def encode(message):
        if is_request:
            return native_codec.encode_request(api, version, 1000, "client", message)
        return native_codec.encode_response(api, version, 1000, message)

    def decode(frame):
        if is_request:
            return native_codec.decode_request(api, frame)
        return native_codec.decode_response(api, version, frame)

    def work():
        for message in messages:
            frame = bytearray().join(encode(message))[4:]
            decode(memoryview(frame))
            for at in (*range(min(len(frame), 100)), *range(max(len(frame) - 100, 0), len(frame))):
                with pytest.raises(MalformedMessageError):
                    decode(memoryview(frame)[:at])
                frame[at] ^= 0x81
                with suppress(MalformedMessageError):
                    decode(memoryview(frame))
                frame[at] ^= 0x81
            frame.clear()  # This fails while anything still holds the buffer.
            for part in parts_of(message):
                for name in getattr(part, "__struct_fields__", ()):
                    value = getattr(part, name)
                    setattr(part, name, wrong)
                    with suppress(TypeError, AttributeError, struct.error):
                        encode(message)
                    setattr(part, name, value)

    def measure():
        work()
        gc.collect()
        return sys.getallocatedblocks(), [sys.getrefcount(each) for each in watched]

    wrong = object()
    owned = [each for each in parts if isinstance(each, Struct | list) or len(repr(each)) > 20]
    watched = [wrong, api, *owned, *map(type, messages)]
    measure()
    # A leak shows in every round, but Python's own caches and other threads only in some.
    for (blocks, references), (later_blocks, later_references) in pairwise(
        measure() for _ in range(10)
    ):
        assert later_references == references
        if later_blocks - blocks < len(messages):
            break
    assert later_blocks - blocks < len(messages)


def test_a_list_that_shrinks_while_it_is_written_is_an_error():
    class Emptying:
        def __index__(self):
            topic.partitions.clear()
            return 0

    topic = generated.FetchRequest.ForgottenTopic(partitions=[Emptying(), 1000])
    with pytest.raises(IndexError):
        native_codec.writer_for(type(topic), 12, True)(topic, bytearray())


def test_the_twin_is_not_imported_beside_it():
    ask = "import sys, floodmark.protocol.wire; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", ask], text=True).split()
    assert native_codec.__name__ in modules
    assert not {python_codec.__name__, "floodmark.protocol.source"} & set(modules)
