"""Checks for records that a group will never read, by its committed offsets. No I/O."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from floodmark.admin.clients import ClientView, CommitView
from floodmark.admin.coordinators import OffsetsByGroup
from floodmark.admin.describe import TopicView
from floodmark.protocol.extensions import Delivery
from floodmark.protocol.ids import TopicPartition
from floodmark.tools.audit.client_checks import applications, client_ids
from floodmark.tools.audit.finding import Finding, Severity
from floodmark.tools.client_settings import cure

_OWN_GROUP_PREFIX = "floodmark-"  # The dashboard's traffic leaves such a group behind.

GroupAndTopic = tuple[str, str]
Offsets = Mapping[TopicPartition, int]


def _last_commits(clients: list[ClientView]) -> dict[GroupAndTopic, tuple[ClientView, CommitView]]:
    commits = [(client, commit) for client in clients for commit in client.commits]
    commits.sort(key=lambda each: -each[1].idle_ms)
    return {(commit.group, commit.topic): (client, commit) for client, commit in commits}


def _last_committing_consumers(clients: list[ClientView]) -> dict[GroupAndTopic, ClientView]:
    """Leave out offsets that a tool set last, since a reset skips records on purpose."""
    return {key: each[0] for key, each in _last_commits(clients).items() if _consumes(*each)}


def _consumes(client: ClientView, commit: CommitView) -> bool:
    return not client.is_floodmark and (
        commit.transactional
        or any(each.group == commit.group for each in client.memberships)
        or any(each.topic == commit.topic for each in client.reads)
    )


def check_commits_ahead(
    clients: list[ClientView],
    committed: OffsetsByGroup,
    ends: Offsets,
    deliveries: Mapping[TopicPartition, Delivery],
) -> Iterator[Finding]:
    consumers = _last_committing_consumers(clients)
    ahead: defaultdict[tuple[str, str, Severity], dict[int, str]] = defaultdict(dict)
    for group, offsets in committed.items():
        for key, offset in sorted(offsets.items()):
            (topic, index), delivery = key, deliveries.get(key)
            if offset > ends.get(key, offset):
                ahead[group, topic, "serious"][index] = (
                    f"It has committed offset {offset} of partition {index}, which ends at "
                    f"{ends[key]}. When it restarts, it will skip records or reset its offset."
                )
            elif (group, topic) in consumers and delivery and offset > delivery.delivered_end:
                ahead[group, topic, "warning"][index] = (
                    f"It has committed offset {offset} of partition {index}, but no consumer was "
                    f"sent anything from {delivery.delivered_end} on. It will skip those records."
                )
    last_commits = _last_commits(clients)
    for (group, topic, severity), problems in ahead.items():
        client, _ = last_commits.get((group, topic), (None, None))
        words = (
            "Commit the offset of the last processed record plus one, and never a log's end. "
            f"{cure(client, 'manual_commits')} `floodmark group reset` moves the group back."
        )
        first, ids = next(iter(problems.values())), client_ids([client] if client else [])
        yield Finding("commit-ahead", severity, topic, list(problems), first, words, group, ids)


def check_deleted_unread(
    clients: list[ClientView], committed: OffsetsByGroup, starts: Offsets, topics: list[TopicView]
) -> Iterator[Finding]:
    deleting = {each.name for each in topics if each.config.get("cleanup.policy") != "compact"}
    missed: defaultdict[GroupAndTopic, dict[int, int]] = defaultdict(dict)
    for group, offsets in committed.items():
        for (topic, index), offset in sorted(offsets.items()):
            # A single offset may be only the marker behind the last transaction that was read.
            if (count := starts.get((topic, index), offset) - offset) > 1:
                missed[group, topic][index] = count
    # Once a consumer has moved on and committed, only its refused fetch shows what happened.
    refused: defaultdict[GroupAndTopic, list[ClientView]] = defaultdict(list)
    for client in applications(clients):
        for commit in client.commits:
            if commit.topic in client.missed_topics:
                refused[commit.group, commit.topic].append(client)
    for group, topic in sorted({*missed, *refused}):
        if topic not in deleting or group.startswith(_OWN_GROUP_PREFIX):
            continue
        counts, ids = missed[group, topic], client_ids(refused[group, topic])
        what = f"Up to {sum(counts.values())} records" if counts else "Records"
        problem = f"{what} were deleted, by retention or on request, before the group read them."
        words = (
            "Keep the group running or give it more members, or raise retention.ms and "
            f"retention.bytes with `floodmark topic alter {topic} --config`. If the group is no "
            "longer used, `floodmark group delete` removes it."
        )
        yield Finding("deleted-unread", "warning", topic, list(counts), problem, words, group, ids)
