import pytest

from floodmark.protocol.array_encoder import ArrayEncoder
from floodmark.protocol.generated import DESCRIBE_CONFIGS, METADATA
from floodmark.protocol.wire import encode_response
from tests.support.messages import examples


@pytest.mark.parametrize(("api", "field"), [(METADATA, "topics"), (DESCRIBE_CONFIGS, "results")])
def test_elements_that_are_encoded_apart_make_the_same_frame(api, field):
    for version in range(api.min_version, api.max_version + 1):
        responses = [each for each, _ in examples(api, api.response, version, 12)]
        elements = [element for each in responses for element in getattr(each, field)] * 150
        options = {"field": field, "example": elements[0]}
        other = ArrayEncoder(api, version, 1, api.response(), **options)
        for count, response in zip((0, 1, 126, 127, 150), responses, strict=False):
            setattr(response, field, chosen := elements[:count])
            pieces = [other.encode(chosen[:1]), other.encode(chosen[1:])]
            frame = ArrayEncoder(api, version, 77, response, **options).frame(count, pieces)
            assert frame == b"".join(encode_response(api, version, 77, response))
