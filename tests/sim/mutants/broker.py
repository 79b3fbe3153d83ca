"""Mutants of the rules in `broker`."""

from floodmark.broker.api import offset_fetch
from floodmark.broker.lifecycle import BrokerLifecycle
from floodmark.broker.metadata_copy import MetadataCopy
from floodmark.coordinator.group.classic_group import ClassicGroup
from floodmark.coordinator.group.consumer_group import ConsumerGroup
from tests.sim.mutants.mutation import Edit, always

MUTANTS = {
    "the same process registers as clean": [
        Edit(BrokerLifecycle._register_again, "clean=True", "clean=False"),
    ],
    "every broker fences": [
        Edit(
            BrokerLifecycle.watch_sessions,
            "elif self._trusts_silence():",
            "elif self._trusts_silence() and self._metadata_log.image.controller == self._id:",
        ),
    ],
    "a replaced broker exits": [
        Edit(
            BrokerLifecycle.check_registration, "if me is None:", "if me is None:\n        return"
        ),
    ],
    "only a current member commits in a transaction": [
        always(ClassicGroup.check_transactional_committer),
        always(ConsumerGroup.check_transactional_committer),
    ],
    "a coordinator proves that it still leads": [
        Edit(offset_fetch.offset_fetch, "await call.confirm_coordinator(", "slice("),
    ],
    "a loaded snapshot is in the broker's copy at once": [
        Edit(MetadataCopy.snapshot_loaded, "self._append(", "len("),
    ],
}
