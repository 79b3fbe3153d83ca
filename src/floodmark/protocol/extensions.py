"""Floodmark's own APIs, for what Kafka's protocol cannot say.

Their keys lie far above Kafka's, and ApiVersions lists them only to `SOFTWARE_NAME`.
"""

from __future__ import annotations

from msgspec import Struct

from floodmark.protocol.schema import Api, Int32, Int64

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
