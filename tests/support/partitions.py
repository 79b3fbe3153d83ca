"""Short ways to write the inputs of the replication rules. A string such as "13" lists brokers."""

from floodmark.metadata.model import BrokerInfo, PartitionState
from floodmark.replication.rules.isr import IsrTracker

BROKER_EPOCH = 7
MAX_LAG_MS = 10_000


def ids(text):
    return tuple(map(int, text))


def partition(replicas="123", *, isr="123", leader=1, **more):
    fields = {name: ids(each) if isinstance(each, str) else each for name, each in more.items()}
    return PartitionState(ids(replicas), leader, 5, ids(isr), **fields)


def brokers(*, fenced="", stopping="", full="", machines="abcd"):
    return {
        id: BrokerInfo(
            *(id, BROKER_EPOCH, "", "", {}, "", None),
            fenced="down" if id in ids(fenced) else "",
            stopping=id in ids(stopping),
            has_full_disk=id in ids(full),
            cache_id=machine.strip(),
        )
        for id, machine in enumerate(machines, start=1)
    }


def tracker(state, ends=None, *, leader_end=100, epoch_start=0, now_ms=0):
    """Broker 1 was elected at time 0, and its followers have fetched at these offsets."""
    made = IsrTracker(state, epoch_start=epoch_start, max_lag_ms=MAX_LAG_MS, now_ms=0)
    for broker, end in (ends or {}).items():
        made.record_fetch(broker, BROKER_EPOCH, end, leader_end=leader_end, now_ms=now_ms)
    return made
