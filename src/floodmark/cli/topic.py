"""floodmark topic create|list|describe|alter|delete"""

import re
from collections.abc import Mapping

import click

from floodmark.admin import topics
from floodmark.admin.client import Admin, RefusedError, Target
from floodmark.admin.describe import TopicView, describe_topics
from floodmark.admin.layout import plan_factor
from floodmark.admin.reassignment import read_layout
from floodmark.cli import reassignments
from floodmark.cli.options import INT32_MAX, TEXT, combined, confirm, json_option, pairs, yes_option
from floodmark.cli.output import print_json, print_table, say, warn
from floodmark.cli.reassignments import MoveOptions, check_leaders, move_options
from floodmark.cli.remote import talks_to_cluster
from floodmark.config.topic import FLUSH_ON_ONE_MACHINE, without_effect
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.extensions import DESCRIBE_STORAGE, IDENTIFY
from floodmark.tools.profiles import PROFILES

_MIN_ISR = "min.insync.replicas"
_UNCLEAN = "unclean.leader.election.enable"
_COUNT = click.IntRange(1, INT32_MAX)


@click.group()
def topic() -> None:
    """Create, inspect, change and delete topics."""


_setting_options = combined(
    click.option(
        "--profile",
        type=click.Choice(list(PROFILES), case_sensitive=False),
        help="Set the factor, min in sync and unclean election together. Other options win.",
    ),
    click.option("--replication-factor", type=click.IntRange(1, 32767), metavar="N"),
    click.option("--min-insync-replicas", type=_COUNT, metavar="N", help=f"Set {_MIN_ISR}."),
    click.option("--unclean/--no-unclean", default=None, help=f"Set {_UNCLEAN}."),
    click.option(
        "--config",
        type=TEXT,
        multiple=True,
        metavar="KEY=VALUE",
        callback=pairs,
        help="A topic setting. May be repeated.",
    ),
)


def _settings(
    config: dict[str, str], min_isr: int | None, unclean: bool | None, profile: str | None
) -> dict[str, str]:
    for key, value in ((_MIN_ISR, min_isr), (_UNCLEAN, unclean)):
        text = str(value).lower()
        if value is not None and config.setdefault(key, text).lower() != text:
            raise click.UsageError(f"{key} is given twice, with different values. Keep one.")
    return (PROFILES[profile].topic_settings if profile else {}) | config


async def _unknown_to_cluster(admin: Admin, config: Mapping[str, str]) -> set[str]:
    """Return the keys that a profile must leave out, since Apache Kafka would refuse them."""
    is_known = (await admin.connect()).supports(DESCRIBE_STORAGE)
    return set() if is_known else {FLUSH_ON_ONE_MACHINE} - config.keys()


def _factor(given: int | None, profile: str | None) -> int | None:
    return given or (PROFILES[profile].replication_factor if profile else None)


def _tell_client_settings(profile: str | None) -> None:
    if profile:
        wanted = " ".join(f"{k}={v}" for k, v in PROFILES[profile].client_settings.items())
        say(f"For the {profile} profile, give its producers: {wanted}")


def _assignments(ctx: click.Context, param: click.Parameter, text: str | None) -> list[list[int]]:
    if text is None:
        return []
    if not re.fullmatch(r"[0-9]{1,9}([:,][0-9]{1,9})*", text.replace(" ", "")):
        raise click.BadParameter("Write broker ids as 1:2:3,2:3:1, with commas between partitions.")
    return [[int(broker) for broker in partition.split(":")] for partition in text.split(",")]


async def _warn_of_surprises(
    admin: Admin, name: str, settings: Mapping[str, str], *, with_min_isr: bool = True
) -> None:
    if (await admin.connect()).supports(IDENTIFY) and (inert := without_effect(settings)):
        warn(f"Stored, but without effect in Floodmark: {', '.join(inert)}.")
    if with_min_isr and (wanted := int(settings.get(_MIN_ISR, 0))):
        (listed,) = (await admin.metadata([name])).topics
        factor = min((len(each.replica_nodes) for each in listed.partitions), default=wanted)
        _warn_of_min_isr(wanted, factor)


def _warn_of_min_isr(minimum: int, factor: int) -> None:
    if minimum > factor:
        warn(f"min.insync.replicas={minimum} acts as {factor}, the replication factor.")
    if minimum >= factor > 1:
        warn(f"All {factor} replicas must be in sync, so any restart will stop acks=all writes.")


@topic.command()
@click.argument("name", type=TEXT)
@click.option("--partitions", type=_COUNT, metavar="N", help="[default: the broker's]")
@click.option(
    "--replica-assignment",
    metavar="1:2:3,...",
    callback=_assignments,
    help="Each partition's brokers, the preferred leader first.",
)
@_setting_options
@click.option("--if-not-exists", is_flag=True, help="Succeed if the topic exists already.")
@talks_to_cluster()
async def create(
    admin: Admin,
    name: str,
    partitions: int | None,
    replication_factor: int | None,
    replica_assignment: list[list[int]],
    config: dict[str, str],
    unclean: bool | None,
    min_insync_replicas: int | None,
    profile: str | None,
    if_not_exists: bool,
) -> None:
    """Create a topic."""
    if replica_assignment and (partitions or replication_factor):
        raise click.UsageError(
            "--replica-assignment sets the partitions and the factor. Omit them."
        )
    settings = _settings(config, min_insync_replicas, unclean, profile)
    for key in await _unknown_to_cluster(admin, config):
        settings.pop(key, None)
    try:
        made = await topics.create_topic(
            admin,
            name,
            partitions=partitions,
            factor=None if replica_assignment else _factor(replication_factor, profile),
            assignments=replica_assignment,
            config=settings,
        )
    except RefusedError as error:
        if not (if_not_exists and error.code == ErrorCode.TOPIC_ALREADY_EXISTS):
            raise
        say(f"Topic {name} exists already.")
        return
    count, factor = made.num_partitions, made.replication_factor
    say(f"Created topic {name}: {count} partition(s), replication factor {factor}.")
    _tell_client_settings(profile)
    await _warn_of_surprises(admin, name, settings)


@topic.command("list")
@json_option
@talks_to_cluster()
async def list_topics(admin: Admin, as_json: bool) -> None:
    """Print the names of the topics."""
    names = sorted(each.name or "" for each in (await admin.metadata(None)).topics)
    if as_json:
        print_json(names)
    else:
        for name in names:
            say(name)


@topic.command()
@click.argument("names", nargs=-1, type=TEXT)
@json_option
@talks_to_cluster()
def describe(target: Target, names: tuple[str, ...], as_json: bool) -> None:
    """Show the leaders, ISRs and offsets of some topics, or of all."""
    views = target.run(lambda admin: describe_topics(admin, list(names) or None))
    if as_json:
        print_json(views)
        return
    if not views:
        say("There are no topics.")
    for number, view in enumerate(views):
        if number:
            say()
        _print_topic(view)


def _print_topic(view: TopicView) -> None:
    say(
        f"Topic {view.name}: {len(view.partitions)} partition(s), replication factor "
        f"{view.replication_factor}, min in sync {view.min_insync_replicas}, unclean election "
        f"{'on' if view.unclean_leader_election else 'off'}"
    )
    if view.config:
        say("Settings: " + " ".join(f"{key}={value}" for key, value in sorted(view.config.items())))
    headings = ["PARTITION", "LEADER", "EPOCH", "REPLICAS", "ISR", "HIGH-WATERMARK", "END-OFFSETS"]
    rows = [
        [
            *(each.partition, each.leader, each.leader_epoch, each.replicas, each.isr),
            each.high_watermark,
            [f"{r.broker}:{r.end_offset}" for r in each.replica_states if r.end_offset is not None],
        ]
        for each in view.partitions
    ]
    shown = len(headings) if any(row[-1] for row in rows) else -1
    print_table(headings[:shown], [row[:shown] for row in rows])
    for each in view.partitions:
        name = f"{view.name}-{each.partition}"
        if each.leader is None:
            say(f"{name} is offline: {each.offline_reason or 'it has no leader'}.")
        elif len(each.isr) < min(view.min_insync_replicas or 0, len(each.replicas)):
            say(f"{name} is below min in sync: acks=all is refused, other writes stay unreadable.")
        for replica in each.replica_states:
            if replica.reason:
                say(f"{name} on broker {replica.broker} is out of sync: {replica.reason}.")
    replicas = (replica for each in view.partitions for replica in each.replica_states)
    for broker, trouble in sorted({r.broker: r.full_disk for r in replicas if r.full_disk}.items()):
        say(f"Broker {broker} refuses writes: {trouble}.")


@topic.command()
@click.argument("name", type=TEXT)
@click.option("--partitions", type=_COUNT, metavar="N", help="Grow to this many.")
@_setting_options
@click.option(
    "--delete-config",
    type=TEXT,
    multiple=True,
    metavar="KEY",
    help="Put a setting back to its default. May be repeated.",
)
@click.option("--cancel", is_flag=True, help="Cancel the topic's change of factor.")
@move_options
@talks_to_cluster()
async def alter(
    admin: Admin,
    name: str,
    partitions: int | None,
    config: dict[str, str],
    unclean: bool | None,
    min_insync_replicas: int | None,
    replication_factor: int | None,
    profile: str | None,
    delete_config: tuple[str, ...],
    cancel: bool,
    options: MoveOptions,
) -> None:
    """Change a topic's settings or replication factor, or add partitions, while it is in use."""
    settings = _settings(config, min_insync_replicas, unclean, profile)
    factor = _factor(replication_factor, profile)
    if both := [key for key in delete_config if key in settings]:
        raise click.UsageError(f"{both[0]} is both set and deleted. Keep one.")
    changes: dict[str, str | None] = {**dict.fromkeys(delete_config), **settings}
    if profile:
        for key in ("flush.messages", FLUSH_ON_ONE_MACHINE):
            changes.setdefault(key, None)  # An earlier profile may have set this key.
    if cancel:
        if changes or partitions or factor or options.throttle:
            raise click.UsageError("--cancel goes alone. Make other changes afterwards.")
        await topics.topic_metadata(admin, name)
        await reassignments.cancel(admin, lambda key, _: key[0] == name)
        (view,) = await describe_topics(admin, [name])
        _warn_of_min_isr(view.min_insync_replicas or 1, view.replication_factor)
        return
    if not (changes or partitions or factor or options.throttle):
        raise click.UsageError("Say what to change, such as --config KEY=VALUE or --partitions N.")
    await topics.topic_metadata(admin, name)
    for key in await _unknown_to_cluster(admin, config) if profile else ():
        changes.pop(key)
    # The new partitions and factor are checked first, so that a refusal leaves nothing half done.
    if partitions:
        await topics.grow_topic(admin, name, partitions, dry_run=True)
    later = await _check_factor(admin, name, factor, changes, options) if factor else {}
    if changes:
        await topics.alter_topic(admin, name, {k: v for k, v in changes.items() if k not in later})
    if partitions:
        await topics.grow_topic(admin, name, partitions)
    is_done = not (factor or options.throttle) or await _move(admin, name, factor, options)
    if later:
        await topics.alter_topic(admin, name, later)
    say(f"Altered topic {name}." if is_done else f"The replicas of {name} are being moved.")
    _tell_client_settings(profile)
    await _warn_of_surprises(admin, name, settings, with_min_isr=not factor)


async def _check_factor(
    admin: Admin, name: str, factor: int, changes: Mapping[str, str | None], options: MoveOptions
) -> dict[str, str]:
    """Check the new factor. Return a raised minimum ISR, which must wait for the new replicas."""
    layout = await read_layout(admin)
    targets = plan_factor(layout, name, factor)
    check_leaders(layout, targets)
    old = (await topics.settings_in_force(admin, name))[_MIN_ISR] or "1"
    new = changes.get(_MIN_ISR) or old
    if not new.isdecimal():
        return {}  # The cluster will refuse this value, and say why.
    _warn_of_min_isr(int(new), factor)
    grows = any(len(layout.replicas[key]) < factor for key in targets)
    return {_MIN_ISR: new} if options.wait and grows and int(new) > int(old) else {}


async def _move(admin: Admin, name: str, factor: int | None, options: MoveOptions) -> bool:
    layout = await read_layout(admin)
    targets = plan_factor(layout, name, factor) if factor else {}
    if not (factor or any(topic == name for topic, _ in layout.moving)):
        warn("--throttle has no effect, since nothing is being moved.")
        return True
    return await reassignments.carry_out(admin, layout, targets, options, name)


@topic.command()
@click.argument("name", type=TEXT)
@click.option("--if-exists", is_flag=True, help="Succeed if there is no such topic.")
@yes_option
@talks_to_cluster()
def delete(target: Target, name: str, if_exists: bool, yes: bool) -> None:
    """Delete a topic and all its records."""
    try:
        target.run(lambda admin: topics.topic_metadata(admin, name))
        confirm(f"Delete topic {name} and all its records?", yes=yes)
        target.run(lambda admin: topics.delete_topic(admin, name))
    except RefusedError as error:
        if not (if_exists and error.code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION):
            raise
        say(f"Topic {name} does not exist.")
    else:
        say(f"Deleted topic {name}.")
