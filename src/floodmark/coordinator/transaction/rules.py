"""Each rule here takes a transactional id's state (KIP-98) and returns the next, without I/O.

    Empty -> Ongoing -> PrepareCommit -> CompleteCommit -> Ongoing ...
                     -> PrepareAbort  -> CompleteAbort

The Prepare record is the decision. Markers are sent only once it is committed, and Complete is
written only once every marker is committed. A rule refuses a request by raising `ApiError`.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from floodmark.coordinator.transaction.records import Status, Transaction
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.ids import TopicPartition

LAST_EPOCH = 2**15 - 2  # No producer gets a higher epoch, so that one is left to fence it with.
NONE = -1

NewId = Callable[[], int]


class ProducerIdAndEpoch(NamedTuple):
    producer_id: int
    epoch: int


def initialise(
    old: Transaction | None, producer: ProducerIdAndEpoch, *, timeout_ms: int, new_id: NewId
) -> Transaction:
    """Handle InitProducerId, which fences the previous instance of the producer.

    A new instance sends no producer id. A running instance sends its own to get a new epoch
    (KIP-360). An open transaction is aborted first, and the producer must then ask again.
    """
    if old is None:
        return Transaction(new_id(), 0, timeout_ms, Status.Empty, None, 0, NONE)
    is_new_instance, is_retry = producer.producer_id == NONE, _is_retry(old, producer)
    if not (is_new_instance or is_retry or producer == (old.producer_id, old.epoch)):
        raise ApiError(ErrorCode.PRODUCER_FENCED)
    _check_not_ending(old)
    last_epoch = NONE if is_new_instance else old.epoch
    if old.status == Status.Ongoing:
        return replace(prepare(old, commit=False, new_id=new_id), last_epoch=last_epoch)
    fresh = replace(old, status=Status.Empty, timeout_ms=timeout_ms, started_ms=NONE)
    if is_retry:
        return fresh
    if old.epoch >= LAST_EPOCH:
        fresh = replace(fresh, producer_id=new_id(), previous_producer_id=old.producer_id)
        return replace(fresh, epoch=0, last_epoch=last_epoch)
    return replace(fresh, epoch=old.epoch + 1, last_epoch=last_epoch)


def _is_retry(old: Transaction, producer: ProducerIdAndEpoch) -> bool:
    producer_id = old.producer_id if old.epoch else old.previous_producer_id
    return old.last_epoch != NONE and producer == (producer_id, old.last_epoch)


def _check_not_ending(old: Transaction) -> None:
    if old.is_ending:
        raise ApiError(ErrorCode.CONCURRENT_TRANSACTIONS)


def current(old: Transaction | None, producer: ProducerIdAndEpoch) -> Transaction:
    """Return the state if `producer` is current and no transaction is waiting for its markers."""
    if old is None or producer.producer_id != old.producer_id:
        raise ApiError(ErrorCode.INVALID_PRODUCER_ID_MAPPING)
    if producer.epoch != old.epoch:
        raise ApiError(ErrorCode.PRODUCER_FENCED)
    _check_not_ending(old)
    return old


def add_partitions(
    old: Transaction | None,
    producer: ProducerIdAndEpoch,
    partitions: Iterable[TopicPartition],
    *,
    wall_ms: int,
) -> Transaction:
    old = current(old, producer)
    known = old.partitions
    added = dict.fromkeys([*known, *partitions])
    if old.status == Status.Ongoing and len(added) == len(known):
        return old
    by_topic: dict[str, list[int]] = {}
    for topic, index in added:
        by_topic.setdefault(topic, []).append(index)
    return replace(
        old,
        status=Status.Ongoing,
        topics=[Transaction.Topic(*each) for each in by_topic.items()],
        started_ms=old.started_ms if old.status == Status.Ongoing else wall_ms,
        last_epoch=NONE,
    )


def end(old: Transaction | None, producer: ProducerIdAndEpoch, *, commit: bool) -> Transaction:
    """Handle EndTxn before v5, which cannot tell a retry from the next transaction's end."""
    old = current(old, producer)
    if old.status == Status.Ongoing:
        return replace(old, status=_preparing(commit), version=0)
    if old.status != _completed(commit):
        raise ApiError(ErrorCode.INVALID_TXN_STATE)
    return old


def end_with_new_epoch(
    old: Transaction | None, producer: ProducerIdAndEpoch, *, commit: bool, new_id: NewId
) -> Transaction:
    """Handle EndTxn v5 (KIP-890). The new epoch keeps late requests out of the next transaction."""
    if old is not None and _is_retry(old, producer) and old.status != Status.Empty:
        if old.status not in (_preparing(commit), _completed(commit)):
            raise ApiError(ErrorCode.INVALID_TXN_STATE)
        return old
    old = current(old, producer)
    # An abort is always allowed: the client cannot know whether its writes began a transaction.
    if commit and old.status != Status.Ongoing:
        raise ApiError(ErrorCode.INVALID_TXN_STATE)
    return prepare(old, commit=commit, new_id=new_id)


def prepare(old: Transaction, *, commit: bool, new_id: NewId) -> Transaction:
    """Decide with a higher epoch, so that the markers fence the old epoch in every partition."""
    return replace(
        old,
        status=_preparing(commit),
        epoch=old.epoch + 1,
        last_epoch=old.epoch,
        next_producer_id=new_id() if old.epoch >= LAST_EPOCH else NONE,
        version=2,
    )


def complete(old: Transaction) -> Transaction:
    done = replace(old, status=_completed(old.status == Status.PrepareCommit), topics=None)
    if old.next_producer_id == NONE:
        return done
    return replace(
        done,
        producer_id=old.next_producer_id,
        epoch=0,
        previous_producer_id=old.producer_id,
        next_producer_id=NONE,
    )


def next_id_and_epoch(state: Transaction) -> ProducerIdAndEpoch:
    """Return the producer id and epoch that the next transaction must use."""
    if state.next_producer_id != NONE:
        return ProducerIdAndEpoch(state.next_producer_id, 0)
    return ProducerIdAndEpoch(state.producer_id, state.epoch)


def _preparing(commit: bool) -> Status:
    return Status.PrepareCommit if commit else Status.PrepareAbort


def _completed(commit: bool) -> Status:
    return Status.CompleteCommit if commit else Status.CompleteAbort
