"""Floodmark's own APIs, for what Kafka's protocol cannot say.

Their keys lie far above Kafka's, and ApiVersions lists them only to `SOFTWARE_NAME`.
"""

from __future__ import annotations

from msgspec import Struct

from floodmark.protocol.schema import Api, Int16, Int32, Int64

SOFTWARE_NAME = "floodmark"
FIRST_KEY = 10_000


class IdentifyRequest(Struct):
    pass


class IdentifyResponse(Struct):
    broker_id: Int32
    incarnation: str


IDENTIFY = Api(FIRST_KEY, "Identify", IdentifyRequest, IdentifyResponse)


class DescribeReplicasRequest(Struct):
    topics: list[str]


class DescribeReplicasResponse(Struct):
    """The replicas that the answering broker holds."""

    class Absence(Struct):
        broker_id: Int32
        reason: str

    class Replica(Struct):
        topic: str
        partition: Int32
        end_offset: Int64
        high_watermark: Int64
        why_offline: str
        out_of_sync: list[DescribeReplicasResponse.Absence]

    replicas: list[DescribeReplicasResponse.Replica]


DESCRIBE_REPLICAS = Api(
    FIRST_KEY + 1, "DescribeReplicas", DescribeReplicasRequest, DescribeReplicasResponse
)


class ListLossesRequest(Struct):
    id: str | None = None  # Or every entry.


class ListLossesResponse(Struct):
    losses: bytes  # JSON, as the metadata log stores them.


LIST_LOSSES = Api(FIRST_KEY + 2, "ListLosses", ListLossesRequest, ListLossesResponse)


class ReadTailRequest(Struct):
    tail: str
    position: Int64


class ReadTailResponse(Struct):
    error_code: Int16
    data: bytes  # May end in the middle of a batch.


READ_TAIL = Api(FIRST_KEY + 3, "ReadTail", ReadTailRequest, ReadTailResponse)


class NoteReplayRequest(Struct):
    id: str
    replays_seen: Int32
    replay: bytes  # JSON, as the metadata log stores it.


class NoteReplayResponse(Struct):
    error_code: Int16
    error_message: str | None


NOTE_REPLAY = Api(FIRST_KEY + 4, "NoteReplay", NoteReplayRequest, NoteReplayResponse)
