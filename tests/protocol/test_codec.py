"""kio, an independent codec, must read what we write and write the same bytes back."""

import contextlib
import io
import random
import struct

import pytest
from kio.index import load_request_schema, load_response_schema
from kio.serial import entity_reader, entity_writer

from floodmark.protocol import generated
from floodmark.protocol.codec import MalformedMessageError, reader_for
from floodmark.protocol.frames import FrameBuffer
from floodmark.protocol.schema import Api
from scripts.generate_protocol import TARGET, generate
from tests.support import apache_kafka
from tests.support.messages import examples

APIS = [api for api in vars(generated).values() if isinstance(api, Api)]


@pytest.mark.parametrize("api", APIS, ids=lambda api: api.name)
def test_every_version_agrees_with_kio(api):
    served_from = 3 if api is generated.PRODUCE else api.min_version
    for version in range(served_from, api.max_version + 1):
        for kind, load in (
            (api.request, load_request_schema),
            (api.response, load_response_schema),
        ):
            theirs, read = (
                load(api.key, version),
                reader_for(kind, version, version >= api.flexible_since),
            )
            for message, data in examples(api, kind, version, 10):
                entity, size = entity_reader(theirs)(data, 0)
                again = io.BytesIO()
                entity_writer(theirs)(again, entity)
                assert (size, again.getvalue()) == (len(data), data), (kind, version)
                assert read(memoryview(data), 0)[:2] == (message, len(data))


@pytest.mark.parametrize("api", APIS, ids=lambda api: api.name)
def test_damaged_requests_raise_only_malformed(api):
    rng = random.Random(1)
    for version in (api.min_version, api.max_version):
        read = reader_for(api.request, version, version >= api.flexible_since)
        for _, data in examples(api, api.request, version, 20):
            if not data:
                continue
            with pytest.raises(MalformedMessageError):
                read(memoryview(data[:-1]), 0)
            for _ in range(50):
                damaged = bytearray(data)
                damaged[rng.randrange(min(len(data), 64))] = rng.choice([0, 0x7F, 0x80, 0xFF])
                with contextlib.suppress(MalformedMessageError):
                    read(memoryview(damaged), 0)


def test_a_forged_array_length_is_refused_before_any_work():
    with pytest.raises(MalformedMessageError, match="elements"):
        reader_for(generated.MetadataRequest, 1, False)(memoryview(struct.pack(">i", 2**31 - 1)), 0)


def test_frames_survive_any_splitting_of_the_stream():
    rng = random.Random(2)
    sent = [rng.randbytes(rng.choice([0, 5, 70_000, 300_000])) for _ in range(60)]
    stream = io.BytesIO(b"".join(len(frame).to_bytes(4) + frame for frame in sent))
    frames, received = FrameBuffer(1 << 20), []
    while count := stream.readinto(frames.space()[: rng.choice([1, 3, 5000, 1 << 20])]):
        frames.received(count)
        while (frame := frames.pop()) is not None:
            received.append(bytes(frame))
    assert received == sent


def test_a_claimed_size_takes_no_memory():
    frames = FrameBuffer(1 << 30)
    frames.space()[:4] = (1 << 30).to_bytes(4)
    frames.received(4)
    assert frames.pop() is None
    assert len(frames.space().obj) < 100_000


def test_the_generated_module_is_current():
    assert TARGET.read_text() == generate(apache_kafka.jar("kafka-clients"), apache_kafka.VERSION)
