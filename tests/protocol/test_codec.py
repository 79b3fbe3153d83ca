"""What holds for the codec in C and for the one in Python alike."""

import contextlib
import gc
import io
import random
import struct
from typing import Annotated

import pytest
from kio.index import load_request_schema, load_response_schema
from kio.serial import entity_reader, entity_writer
from msgspec import Struct, field

from floodmark.protocol import generated, native_codec, python_codec, varint
from floodmark.protocol.errors import ErrorCode, MalformedMessageError
from floodmark.protocol.frames import FrameBuffer
from floodmark.protocol.headers import RequestHeader
from floodmark.protocol.layout import PASS_THROUGH_BYTES
from floodmark.protocol.schema import Api, Int8, Int16, Int32, Int64, Records, Uint16, Wire
from scripts.generate_protocol import TARGET, generate
from tests.support import apache_kafka
from tests.support.messages import examples

APIS = [api for api in vars(generated).values() if isinstance(api, Api)]
Partition = generated.FetchResponse.PartitionData


@pytest.fixture(params=[native_codec, python_codec], ids=["C", "Python"])
def codec(request):
    return request.param


def body_of(chunks):
    frame = bytearray().join(chunks)
    assert int.from_bytes(frame[:4]) == len(frame) - 4
    return memoryview(frame)[4:]


def fetch_response(*record_sets):
    partitions = [Partition(index, records=each) for index, each in enumerate(record_sets)]
    topic = generated.FetchResponse.FetchableTopicResponse(partitions=partitions)
    return generated.FetchResponse(responses=[topic])


@pytest.mark.parametrize("api", APIS, ids=lambda api: api.name)
def test_every_version_agrees_with_kio(codec, api):
    """kio, an independent codec, must read what we write and write the same bytes back."""
    served_from = 3 if api is generated.PRODUCE else api.min_version
    for version in range(served_from, api.max_version + 1):
        for kind, load in (
            (api.request, load_request_schema),
            (api.response, load_response_schema),
        ):
            theirs, read = (
                load(api.key, version),
                codec.reader_for(kind, version, version >= api.flexible_since),
            )
            for message, data in examples(api, kind, version, 10, codec):
                entity, size = entity_reader(theirs)(data, 0)
                again = io.BytesIO()
                entity_writer(theirs)(again, entity)
                assert (size, again.getvalue()) == (len(data), data), (kind, version)
                assert read(memoryview(data), 0)[:2] == (message, len(data))


@pytest.mark.parametrize("api", APIS, ids=lambda api: api.name)
def test_damaged_requests_raise_only_malformed(codec, api):
    rng = random.Random(1)
    for version in (api.min_version, api.max_version):
        read = codec.reader_for(api.request, version, version >= api.flexible_since)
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


def test_a_forged_array_length_is_refused_before_any_work(codec):
    with pytest.raises(MalformedMessageError, match="elements"):
        codec.reader_for(generated.MetadataRequest, 1, False)(
            memoryview(struct.pack(">i", 2**31 - 1)), 0
        )


def test_the_budget_counts_array_elements_and_tags(codec):
    def request(topics, tags):
        names = b"\x01\x00" * topics
        data = (
            bytes(varint.unsigned(topics + 1)) + names + bytes([0, 0, 0, tags]) + b"\x07\x00" * tags
        )
        return codec.reader_for(generated.MetadataRequest, 9, True)(memoryview(data), 0)

    assert request(249_998, 2)[2] == 250_000
    with pytest.raises(MalformedMessageError, match=r"MetadataRequest v9 .* 250000 elements"):
        request(249_998, 3)


@pytest.mark.parametrize(
    ("version", "header"),
    [
        (8, b"\x00\x03\x00\x08\xff\xff\xff\xfe\x00\x02me"),
        (9, b"\x00\x03\x00\x09\xff\xff\xff\xfe\x00\x02me\x00"),
    ],
)
def test_a_request_starts_with_its_header(codec, version, header):
    request = generated.MetadataRequest([generated.MetadataRequest.MetadataRequestTopic(name="t")])
    frame = body_of(codec.encode_request(generated.METADATA, version, -2, "me", request))
    message = codec.writer_for(type(request), version, version == 9)(request, bytearray(header))
    assert [frame] == message
    decoded = codec.decode_request(generated.METADATA, memoryview(bytes(frame) + b"ignored"))
    assert decoded == (RequestHeader(3, version, -2, "me"), request, 1)


def test_unknown_tags_in_a_header_are_skipped(codec):
    tags, response = b"\x02\x05\x01x\x06\x00", generated.HeartbeatResponse(error_code=27)
    frame = body_of(codec.encode_response(generated.HEARTBEAT, 4, 7, response))
    tagged = memoryview(bytes(frame[:4]) + tags + frame[5:])
    assert codec.decode_response(generated.HEARTBEAT, 4, tagged) == (7, response)
    request = generated.HeartbeatRequest("group")
    frame = body_of(codec.encode_request(generated.HEARTBEAT, 4, 7, None, request))
    tagged = memoryview(bytes(frame[:10]) + tags + frame[11:])
    assert codec.decode_request(generated.HEARTBEAT, tagged)[1:] == (request, 0)


def test_api_versions_has_no_header_tags_and_refuses_in_version_0(codec):
    api, refusal = generated.API_VERSIONS, ErrorCode.UNSUPPORTED_VERSION
    frame = body_of(codec.encode_response(api, 3, 1, api.response(error_code=2)))
    assert frame == b"\0\0\0\x01" + b"\0\x02" + b"\x01" + bytes(5)
    frame = body_of(codec.encode_response(api, 99, 1, api.response(error_code=refusal)))
    assert frame == b"\0\0\0\x01" + b"\0\x23" + bytes(4)
    assert codec.decode_response(api, 3, frame) == (1, api.response(error_code=refusal))


def test_a_version_that_the_api_lacks_is_refused(codec):
    api, reason = generated.FETCH, "Fetch has versions 4 to 18, not 3"
    with pytest.raises(MalformedMessageError, match=reason):
        codec.decode_request(api, memoryview(b"\0\x01\0\x03" + bytes(50)))
    with pytest.raises(ValueError, match=reason):
        codec.encode_request(api, 3, 0, "", api.request())
    with pytest.raises(ValueError, match=reason):
        codec.encode_response(api, 3, 0, api.response())
    with pytest.raises(ValueError, match=reason):
        codec.decode_response(api, 3, memoryview(bytes(50)))


def test_small_record_sets_make_one_chunk_and_large_ones_are_not_copied(codec):
    small, large = bytes(PASS_THROUGH_BYTES - 1), bytes(PASS_THROUGH_BYTES)
    assert len(codec.encode_response(generated.FETCH, 13, 0, fetch_response(*[small] * 40))) == 1
    response = fetch_response(small, large, None, large)
    for version, count in ((11, 4), (13, 5)):  # Only a flexible version ends with tags.
        chunks = codec.encode_response(generated.FETCH, version, 0, response)
        assert (len(chunks), chunks[1] is large, chunks[3] is large) == (count, True, True)
        assert codec.decode_response(generated.FETCH, version, body_of(chunks)) == (0, response)


def test_decoded_records_are_views_of_the_frame(codec):
    frame = body_of(codec.encode_response(generated.FETCH, 13, 0, fetch_response(b"abc")))
    for given in (frame, frame.toreadonly()):
        [partition] = codec.decode_response(generated.FETCH, 13, given)[1].responses[0].partitions
        records = partition.records
        assert (records, records.obj is frame.obj, records.readonly) == (
            b"abc",
            True,
            given.readonly,
        )


class Extremes(Struct):
    int8: Int8 = 0
    int16: Int16 = 0
    uint16: Uint16 = 0
    int32: Int32 = 0
    int64: Int64 = 0
    real: float = 0.0
    text: Annotated[str | None, Wire(nullable_since=1)] = ""
    absent: Annotated[list[Int32], Wire(since=5)] = []
    records: Annotated[Records, Wire(since=1, tag=200)] = None
    tagged: Annotated[list[str], Wire(since=1, tag=1)] = []


class Inheriting(Extremes):
    own: bool = False


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("int8", -(2**7), 2**7 - 1),
        ("int16", -(2**15), 2**15 - 1),
        ("uint16", 0, 2**16 - 1),
        ("int32", -(2**31), 2**31 - 1),
        ("int64", -(2**63), 2**63 - 1),
    ],
)
def test_a_number_is_kept_whole_or_refused(codec, name, low, high):
    read, write = codec.reader_for(Extremes, 0, False), codec.writer_for(Extremes, 0, False)
    for value in (low, high):
        [data] = write(message := Extremes(**{name: value}, real=-1.5), bytearray())
        assert read(memoryview(data), 0)[0] == message
    for value in (low - 1, high + 1, None):
        with pytest.raises(struct.error):
            write(Extremes(**{name: value}), bytearray())


def test_a_string_too_long_for_its_length_is_refused(codec):
    message = Extremes(text="x" * 2**15)
    with pytest.raises(struct.error):
        codec.writer_for(Extremes, 0, False)(message, bytearray())
    [data] = codec.writer_for(Extremes, 1, True)(message, bytearray())
    with pytest.raises(MalformedMessageError, match="too long"):
        codec.reader_for(Extremes, 1, True)(memoryview(data), 0)


def test_none_is_written_as_empty_where_a_version_has_no_null(codec):
    for version, expected in ((0, ""), (1, None)):
        [data] = codec.writer_for(Extremes, version, True)(Extremes(text=None), bytearray())
        assert codec.reader_for(Extremes, version, True)(memoryview(data), 0)[0].text == expected


def test_a_writer_appends_to_its_buffer_even_large_records_in_a_tag(codec):
    message = Inheriting(records=bytes(PASS_THROUGH_BYTES), tagged=["a"], own=True)
    [data] = codec.writer_for(Inheriting, 1, True)(message, out := bytearray(b"ab"))
    assert data is out
    assert codec.reader_for(Inheriting, 1, True)(memoryview(out), 2) == (message, len(out), 3)


def test_no_two_messages_share_a_default_list(codec):
    [data] = codec.writer_for(Extremes, 1, True)(Extremes(), bytearray())
    first = codec.reader_for(Extremes, 1, True)(memoryview(data), 0)[0]
    first.absent.append(1)
    first.tagged.append("a")
    assert codec.reader_for(Extremes, 1, True)(memoryview(data), 0)[0] == Extremes()


def test_a_decoded_message_that_is_given_a_container_can_be_collected(codec):
    message = codec.reader_for(generated.HeartbeatResponse, 0, False)(memoryview(bytes(2)), 0)[0]
    assert not gc.is_tracked(message)
    message.error_code = [message]
    assert gc.is_tracked(message)


def test_a_message_that_a_reader_could_not_build_is_refused(codec):
    class Checked(Struct):
        def __post_init__(self):
            raise AssertionError

    class Nested(Struct):
        inner: Annotated[Extremes, Wire(since=1)] = field(default_factory=Extremes)

    for kind, reason in ((Checked, "__post_init__"), (Nested, "plain default")):
        with pytest.raises(TypeError, match=reason):
            codec.reader_for(kind, 0, False)


def test_frames_survive_any_splitting_of_the_stream():
    rng = random.Random(2)
    sent = [rng.randbytes(rng.choice([0, 5, 70_000, 300_000])) for _ in range(60)]
    stream = io.BytesIO(b"".join(len(frame).to_bytes(4) + frame for frame in sent))
    frames, received = FrameBuffer(1 << 20), []
    while count := stream.readinto(frames.space()[: rng.choice([1, 3, 5000, 1 << 20])]):
        frames.unread += count
        while (frame := frames.pop()) is not None:
            received.append(bytes(frame))
    assert received == sent


def test_a_claimed_size_takes_no_memory():
    frames = FrameBuffer(1 << 30)
    frames.space()[:4] = (1 << 30).to_bytes(4)
    frames.unread += 4
    assert frames.pop() is None
    assert len(frames.space().obj) < 100_000


def test_the_generated_module_is_current():
    assert TARGET.read_text() == generate(apache_kafka.jar("kafka-clients"), apache_kafka.VERSION)
