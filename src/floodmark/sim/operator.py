"""A simulated operator changes topics, reassigns partitions and calls elections at random."""

from contextlib import suppress

from floodmark.admin import reassignment, topics
from floodmark.admin.client import Admin
from floodmark.admin.cluster import elect_leaders
from floodmark.admin.offsets import delete_records
from floodmark.errors import FloodmarkError
from floodmark.metadata.topics import INTERNAL_TOPICS
from floodmark.sim.cluster import SimCluster
from floodmark.sim.run_config import RECREATED_TOPIC

MAX_PARTITIONS = 5


async def operate(cluster: SimCluster, operations: list[str]) -> None:
    while True:
        await cluster.clients.clock.sleep(cluster.rng.randint(1, 16_000))
        broker = cluster.rng.choice(list(cluster.machines))
        with cluster.admin([broker]) as admin, suppress(FloodmarkError):
            await _change_something(cluster, admin, operations)


async def _change_something(cluster: SimCluster, admin: Admin, operations: list[str]) -> None:
    rng = cluster.rng
    known = cluster.checker.image.topics_by_name
    name = rng.choice(list(known))
    action = rng.choice(operations)
    cluster.trace.note("operator", f"{action}, with {name} in mind")
    cluster.trace.count(action)
    match action:
        case "create or delete a topic" if RECREATED_TOPIC in known:
            await topics.delete_topic(admin, RECREATED_TOPIC)
        case "create or delete a topic":
            await topics.create_topic(admin, RECREATED_TOPIC, partitions=1)
        case "add a partition" if name not in INTERNAL_TOPICS:
            if cluster.checker.image.partition_count < MAX_PARTITIONS:
                await topics.grow_topic(admin, name, len(known[name].partitions) + 1)
        case "change min.insync.replicas":
            await topics.alter_topic(admin, name, {"min.insync.replicas": str(rng.randint(1, 3))})
        case "change flush.messages":
            await topics.alter_topic(admin, name, {"flush.messages": rng.choice(["1", "9"])})
        case "delete records":
            topic, offset = known[name], rng.choice([-1, rng.randrange(99)])
            start = await delete_records(admin, name, 0, offset=offset)
            if cluster.checker.image.topics_by_name.get(name) is topic:
                cluster.answers.deleted((topic.id, 0), start if offset < 0 else offset)
        case "move replicas" | "move replicas slowly":
            key = name, rng.randrange(len(known[name].partitions))
            brokers = list(cluster.machines)
            count = min(rng.choice([1, 2, 2, 3, 3, 3, 4]), len(brokers))
            targets = {key: rng.sample(brokers, count)}
            layout = await reassignment.read_layout(admin)
            if action == "move replicas slowly" and key in layout.replicas:
                await reassignment.set_throttle(admin, layout, targets, rng.choice([400, 2000]))
            await reassignment.reassign(admin, targets)
        case "cancel a move":
            moving = await reassignment.list_reassignments(admin)
            await reassignment.reassign(admin, dict.fromkeys(moving))
        case "switch unclean election":
            value = rng.choice(["true", "false"])
            await topics.alter_topic(admin, name, {"unclean.leader.election.enable": value})
        case "elect preferred leaders" | "force an election":
            unclean = action == "force an election"
            await elect_leaders(admin, topic=name, partition=None, unclean=unclean)
