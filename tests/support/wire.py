"""This blocking connection sends exactly the requests that a test asks for."""

import socket

from floodmark.protocol.generated import (
    FETCH,
    LIST_OFFSETS,
    PRODUCE,
    FetchRequest,
    ListOffsetsRequest,
    ProduceRequest,
)
from floodmark.protocol.records import BatchRecord, build_batch, read_records, split_batches
from floodmark.protocol.wire import decode_response, encode_request

BY_NAME = 12  # This is the last version of Produce and of Fetch without topic ids.


def batch_of(*values, timestamp=1000, **options):
    return build_batch(
        [BatchRecord(timestamp=timestamp, value=value) for value in values], **options
    )


def produce_request(topic, batch, *, acks=-1, partition=0, timeout_ms=30_000):
    data = [ProduceRequest.PartitionProduceData(partition, batch)]
    topics = [ProduceRequest.TopicProduceData(topic, partition_data=data)]
    return ProduceRequest(None, acks, timeout_ms, topics)


def fetch_request(topic, offset, *, partition=0, wait_ms=0, max_bytes=1 << 24, **more):
    wanted = FetchRequest.FetchPartition(
        partition, fetch_offset=offset, partition_max_bytes=max_bytes, **more
    )
    topics = [FetchRequest.FetchTopic(topic, partitions=[wanted])]
    return FetchRequest(max_wait_ms=wait_ms, min_bytes=1, topics=topics)


def values_in(records):
    return [record.value for _, batch in split_batches(records) for record in read_records(batch)]


class WireClient:
    def __init__(self, port, source="127.0.0.1", tls=None):
        self.socket = socket.create_connection(("127.0.0.1", port), 60, (source, 0))
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="127.0.0.1")
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._replies = self.socket.makefile("rb")
        self._sent = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._replies.close()
        self.socket.close()

    def send(self, api, request, version=None):
        """Send the request, and return a function that waits for the response."""
        version = api.max_version if version is None else version
        self._sent = number = self._sent + 1
        self.socket.sendall(b"".join(encode_request(api, version, number, "test", request)))

        def receive():
            correlation_id, response = decode_response(api, version, self.read_frame())
            assert correlation_id == number
            return response

        return receive

    def read_frame(self):
        size = self._replies.read(4)
        if not size:
            raise ConnectionResetError("the broker closed the connection")
        return memoryview(self._replies.read(int.from_bytes(size)))

    def ask(self, api, request, version=None):
        return self.send(api, request, version)()

    def produce(self, topic, batch, version=BY_NAME, **options):
        reply = self.ask(PRODUCE, produce_request(topic, batch, **options), version)
        return reply.responses[0].partition_responses[0]

    def fetch(self, topic, offset, version=BY_NAME, **options):
        reply = self.ask(FETCH, fetch_request(topic, offset, **options), version)
        return reply.responses[0].partitions[0]

    def values(self, topic):
        """Return every value that a consumer may read."""
        values, offset = [], self.offset(topic, -2).offset
        while (data := self.fetch(topic, offset)).records:
            for header, batch in split_batches(data.records):
                values += [each.value for each in read_records(batch) if each.offset >= offset]
                offset = header.next_offset
        assert data.error_code == 0
        return values

    def offset(self, topic, time, version=None, epoch=-1):
        wanted = [ListOffsetsRequest.ListOffsetsPartition(0, epoch, time)]
        request = ListOffsetsRequest(
            -1, topics=[ListOffsetsRequest.ListOffsetsTopic(topic, wanted)]
        )
        return self.ask(LIST_OFFSETS, request, version).topics[0].partitions[0]
