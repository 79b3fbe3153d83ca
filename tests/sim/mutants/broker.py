"""Mutants of the rules in `broker`."""

from msgspec.structs import replace

from floodmark.broker.coordinator_lookup import confirm_coordinator
from floodmark.broker.lifecycle import BrokerLifecycle
from floodmark.broker.metadata_copy import MetadataCopy
from floodmark.coordinator.group.classic_group import ClassicGroup
from floodmark.coordinator.group.consumer_group import ConsumerGroup
from floodmark.protocol.generated import OFFSET_FETCH
from tests.sim.mutants.mutation import Instead, always


async def confirm_except_for_offset_fetch(real, broker, context, *arguments):
    if context.api is not OFFSET_FETCH:
        await real(broker, context, *arguments)


def check_unless_replaced(real, lifecycle):
    if lifecycle.registration or lifecycle._id not in lifecycle._metadata_log.image.brokers:
        real(lifecycle)


MUTANTS = {
    "the same process registers as clean": [
        Instead(
            BrokerLifecycle._register_again,
            lambda real, self, image: [replace(each, clean=False) for each in real(self, image)],
        ),
    ],
    "every broker fences": [
        Instead(
            BrokerLifecycle._may_fence_peers,
            lambda real, self: real(self) and self._metadata_log.image.controller == self._id,
        ),
    ],
    "a replaced broker exits": [Instead(BrokerLifecycle.check_registration, check_unless_replaced)],
    "only a current member commits in a transaction": [
        always(ClassicGroup.check_transactional_committer),
        always(ConsumerGroup.check_transactional_committer),
    ],
    "a coordinator proves that it still leads": [
        Instead(confirm_coordinator, confirm_except_for_offset_fetch),
    ],
    "a loaded snapshot is in the broker's copy at once": [
        Instead(MetadataCopy.snapshot_loaded, lambda real, self: self._renew_snapshot_soon()),
    ],
}
