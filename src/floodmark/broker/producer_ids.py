"""Producer ids that are unique in the cluster, and that need no write to the metadata store.

No other process has this broker's epoch, so each epoch owns a block of ids. A broker can therefore
hand out ids while the store is down.
"""

from floodmark.metadata.metadata_log import MetadataLog

_IDS_PER_EPOCH = 1 << 32


class ProducerIdGenerator:
    def __init__(self, broker_id: int, metadata_log: MetadataLog) -> None:
        self._broker_id = broker_id
        self._metadata_log = metadata_log
        self._issued = 0

    def next_id(self) -> int:
        self._issued += 1
        assert self._issued < _IDS_PER_EPOCH
        broker_epoch = self._metadata_log.image.brokers[self._broker_id].epoch
        return broker_epoch * _IDS_PER_EPOCH + self._issued
