"""Words a change of a client's settings in its library's own names. It does no I/O."""

from typing import Literal

from floodmark.admin.clients import ClientView

Change = Literal[
    "acks_all",
    "idempotence",
    "read_committed",
    "manual_commits",
    "longer_timeouts",
    "shorter_transactions",
]

_JAVA: dict[Change, str] = {
    "acks_all": "Set acks=all.",
    "idempotence": "Set enable.idempotence=true, which needs acks=all and retries above 0.",
    "read_committed": "Set isolation.level=read_committed.",
    "manual_commits": "Set enable.auto.commit=false, and call commitSync() after processing.",
    "longer_timeouts": (
        "Raise max.poll.interval.ms or session.timeout.ms, or lower max.poll.records."
    ),
    "shorter_transactions": "Lower transaction.timeout.ms.",
}
_LIBRDKAFKA: dict[Change, str] = _JAVA | {
    "manual_commits": "Set enable.auto.commit=false, and commit each message after processing it.",
    "longer_timeouts": "Raise max.poll.interval.ms or session.timeout.ms.",
}
_PYTHON: dict[Change, str] = {
    "acks_all": 'Pass acks="all" to the producer.',
    "idempotence": 'Pass enable_idempotence=True to the producer, which needs acks="all".',
    "read_committed": 'Pass isolation_level="read_committed" to the consumer.',
    "manual_commits": "Pass enable_auto_commit=False, and call commit() after processing.",
    "longer_timeouts": (
        "Raise max_poll_interval_ms or session_timeout_ms, or lower max_poll_records."
    ),
    "shorter_transactions": "Lower transaction_timeout_ms.",
}
_FRANZ_GO: dict[Change, str] = {
    "acks_all": "Use kgo.RequiredAcks(kgo.AllISRAcks()).",
    "idempotence": "Remove kgo.DisableIdempotentWrite(), and use kgo.AllISRAcks().",
    "read_committed": "Use kgo.FetchIsolationLevel(kgo.ReadCommitted()).",
    "manual_commits": "Use kgo.DisableAutoCommit(), and call CommitRecords after processing.",
    "longer_timeouts": "Raise kgo.RebalanceTimeout or kgo.SessionTimeout.",
    "shorter_transactions": "Lower kgo.TransactionTimeout.",
}
_SARAMA: dict[Change, str] = {
    "acks_all": "Set Producer.RequiredAcks = sarama.WaitForAll.",
    "idempotence": (
        "Set Producer.Idempotent = true, which needs Producer.RequiredAcks = sarama.WaitForAll "
        "and Net.MaxOpenRequests = 1."
    ),
    "read_committed": "Set Consumer.IsolationLevel = sarama.ReadCommitted.",
    "manual_commits": (
        "Set Consumer.Offsets.AutoCommit.Enable = false, and call MarkMessage and Commit after "
        "processing."
    ),
    "longer_timeouts": "Raise Consumer.Group.Rebalance.Timeout or Consumer.Group.Session.Timeout.",
    "shorter_transactions": "Lower Producer.Transaction.Timeout.",
}
_KAFKAJS: dict[Change, str] = {
    "acks_all": "Pass acks: -1 to send().",
    "idempotence": "Pass idempotent: true to producer(), which needs acks: -1.",
    "read_committed": "Pass readUncommitted: false to consumer().",
    "manual_commits": "Pass autoCommit: false to run(), and call commitOffsets() after processing.",
    "longer_timeouts": (
        "Raise sessionTimeout or rebalanceTimeout, or call heartbeat() in long work."
    ),
    "shorter_transactions": "Lower transactionTimeout.",
}
_BY_LIBRARY = {
    "aiokafka": _PYTHON,
    "kafka-python": _PYTHON,
    "franz-go": _FRANZ_GO,
    "sarama": _SARAMA,
    "kafkajs": _KAFKAJS,
}


def cure(client: ClientView | None, change: Change) -> str:
    """Return a sentence. An unknown client or library gets the names of Kafka's Java client."""
    library = client.library or "" if client else ""
    # Wrappers have names such as confluent-kafka-go and node-rdkafka.
    if "rdkafka" in library or library.startswith("confluent-kafka"):
        return _LIBRDKAFKA[change]
    return _BY_LIBRARY.get(library, _JAVA)[change]
