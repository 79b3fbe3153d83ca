"""floodmark explain"""

import textwrap
from dataclasses import replace
from typing import Any

import click

from floodmark.admin.client import Admin, Target
from floodmark.admin.clients import ClientsUnknownError, survey_clients, weakest_acks
from floodmark.admin.describe import describe_topics
from floodmark.admin.reassignment import list_reassignments
from floodmark.admin.storage import describe_storage, share_a_machine
from floodmark.admin.topics import settings_in_force
from floodmark.cli.options import TEXT, json_option
from floodmark.cli.output import note, print_json, say, warn
from floodmark.cli.remote import talks_to_cluster
from floodmark.config.setting import quoted
from floodmark.protocol.extensions import RECENT_MINUTES
from floodmark.tools import explain as explainer
from floodmark.tools.profiles import PROFILES, Acks, Profile

MAX_FACTOR = 99
_COUNT = click.IntRange(1, MAX_FACTOR)
_INDENT = 16
_WIDTH = 100


@click.command()
@click.argument("topic", required=False, type=TEXT)
@click.option("--profile", type=click.Choice(list(PROFILES), case_sensitive=False))
@click.option("--replication-factor", type=_COUNT, metavar="N")
@click.option("--min-insync-replicas", type=_COUNT, metavar="N")
@click.option("--acks", type=click.Choice(["all", "-1", "1", "0"], case_sensitive=False))
@click.option("--unclean/--no-unclean", default=None, help="unclean.leader.election.enable")
@click.option("--fsync/--no-fsync", default=None, help="flush.messages=1")
@click.option(
    "--one-machine/--separate-machines", default=None, help="Where the in-sync replicas are."
)
@json_option
@talks_to_cluster()
def explain(
    target: Target,
    topic: str | None,
    profile: str | None,
    one_machine: bool | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Say what some settings guarantee, and how they fail.

    It starts from a live TOPIC, a profile, or the defaults. The other options change that.
    For a TOPIC, acks is the weakest that its producers were seen to use.
    """
    if topic is not None and profile:
        raise click.UsageError("Name a topic or a profile, not both.")
    if given["acks"] == "-1":
        given["acks"] = "all"
    if topic is None:
        base, are_together = PROFILES[profile or "balanced"], False
    else:
        base, are_together = target.run(lambda admin: _profile_of(admin, topic))
        given["acks"] = given["acks"] or target.run(lambda admin: _acks_in_use(admin, topic))
    choice = replace(base, **{name: value for name, value in given.items() if value is not None})
    if given["min_insync_replicas"] and choice.min_insync_replicas > choice.replication_factor:
        warn(f"min.insync.replicas acts as {choice.replication_factor}, the replication factor.")
    explanation = explainer.explain(
        choice, one_machine=are_together if one_machine is None else one_machine
    )
    print_json(explanation) if as_json else _print(explanation)


async def _profile_of(admin: Admin, name: str) -> tuple[Profile, bool]:
    """Return the settings of the topic's weakest partition, and if each ISR is on one machine."""
    (view,) = await describe_topics(admin, [name])
    moving = await list_reassignments(admin)
    adding = {index: len(move.adding) for (of, index), move in moving.items() if of == name}
    in_sync = [each.isr for each in view.partitions if each.isr]
    storage = await describe_storage(admin, {broker for isr in in_sync for broker in isr})
    choice = Profile(
        min(len(each.replicas) - adding.get(each.partition, 0) for each in view.partitions),
        view.min_insync_replicas or 1,
        bool(view.unclean_leader_election),
        acks="all",
        fsync=(await settings_in_force(admin, name)).get("flush.messages") == "1",
        fsync_on_one_machine=view.fsync_on_one_machine,
    )
    return choice, bool(in_sync) and all(share_a_machine(isr, storage) for isr in in_sync)


async def _acks_in_use(admin: Admin, topic: str) -> Acks:
    """Return the weakest acks of the topic's recent producers, and tell the user its source."""
    try:
        survey = await survey_clients(admin)
    except ClientsUnknownError:
        note(
            "This cluster cannot tell its producers' acks, so this assumes all. --acks changes it."
        )
        return "all"
    for gap in survey.gaps:
        warn(gap)
    writes = [(w, client) for client in survey.clients for w in client.writes if w.topic == topic]
    acks = weakest_acks(write for write, _ in writes)
    if acks is None:
        note(f"No producer was seen in {RECENT_MINUTES} minutes, so this assumes acks=all.")
        return "all"
    id = next(client.client_id for write, client in writes if write.acks == acks)
    note(f"The weakest acks seen is {acks}" + (f", from client {quoted(id)}." if id else "."))
    return acks


def _print(found: explainer.Explanation) -> None:
    say(
        f"Replication factor {found.replication_factor}, min in sync {found.min_insync_replicas}, "
        f"unclean election {'on' if found.unclean_leader_election else 'off'}, acks={found.acks}"
        + (", on one machine" if found.one_machine else "")
        + (", fsync before acknowledging" if found.fsync else "")
    )
    say()
    for name, text in found.guarantees.items():
        _paragraph(name.capitalize().ljust(_INDENT), text)
    for story in (found.data_loss, found.writes_stop):
        say()
        say(f"The shortest story in which {story.title.lower()}:")
        for number, step in enumerate(story.steps, start=1):
            _paragraph(f"  {number}. ", step)


def _paragraph(label: str, text: str) -> None:
    indent = " " * len(label)
    for line in textwrap.wrap(text, _WIDTH, initial_indent=label, subsequent_indent=indent):
        say(line)
