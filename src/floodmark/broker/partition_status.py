"""What one broker knows of one partition, so that the dashboard can draw it."""

from floodmark.broker.broker import Broker
from floodmark.protocol.extensions import PartitionStatus
from floodmark.replication.status import why_offline

MAX_EPOCHS_SHOWN = 64


def partition_status(broker: Broker, name: str, index: int) -> PartitionStatus:
    image, config, now_ms = broker.image, broker.config, broker.clock.monotonic_ms()
    status = PartitionStatus(
        config.broker_id,
        image.position,
        broker.lifecycle.timeout_ms,
        max(broker.session.expires_ms - now_ms, 0),
        config.replica_lag_time_max_ms,
    )
    topic = image.topics_by_name.get(name)
    if topic is None or not 0 <= index < len(topic.partitions):
        return status
    state = topic.partitions[index]
    status.leader, status.leader_epoch = state.leader, state.leader_epoch
    status.replicas, status.isr = list(state.replicas), list(state.isr)
    status.fenced = [each for each in state.replicas if not image.is_running(each)]
    status.min_isr = image.min_isr(topic, state)
    status.why_offline = why_offline(image, state)
    replica = broker.replicas.get((topic.id, index))
    if replica is None or (log := replica.replica_log.log) is None:
        return status
    stretches = list(log.epochs.ranges(log.start_offset, log.end_offset))[-MAX_EPOCHS_SHOWN:]
    status.log = PartitionStatus.Log(
        log.start_offset,
        log.end_offset,
        replica.replica_log.high_watermark,
        [PartitionStatus.EpochRange(*each) for each in stretches],
    )
    for id, follower in replica.leader.tracker.followers.items() if replica.leader else ():
        if id in state.isr and follower.end_offset != log.end_offset:
            status.lags.append(PartitionStatus.Lag(id, now_ms - follower.caught_up_ms))
    return status
