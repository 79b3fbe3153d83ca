"""floodmark fault, with one command for each kind of fault"""

import re
from functools import partial
from pathlib import Path
from typing import Any

import click

from floodmark.cli.options import NAME, TEXT, Decorator, combined, confirm, json_option, yes_option
from floodmark.cli.output import print_json, print_table, say
from floodmark.cli.supervised import ask_supervisor, which_cluster
from floodmark.events import name_brokers
from floodmark.local import control


def _partition(value: str) -> tuple[str, int]:
    if not (match := re.fullmatch(r"([A-Za-z0-9._-]{1,249}):([0-9]{1,9})", value)):
        raise click.BadParameter("Write TOPIC:PARTITION, such as orders:0.")
    return match[1], int(match[2])


_NAMED_BROKERS = click.argument("brokers", nargs=-1, type=int)
_BROKERS = combined(
    _NAMED_BROKERS,
    click.option(
        "--leader-of",
        type=_partition,
        multiple=True,
        metavar="TOPIC:N",
        help="The broker that leads this partition now.",
    ),
    click.option(
        "--coordinator-of",
        type=NAME,
        multiple=True,
        metavar="GROUP",
        help="The broker that coordinates this group now.",
    ),
)
_BROKER_COUNTS = {"slow": 1, "cut": 2}
_CONFIRMED = (_BROKERS, yes_option)
_GROUP = click.argument("group", type=NAME)
_MEMBER = click.option(
    "--member",
    type=NAME,
    metavar="ID",
    help="By member, instance or client id.  [default: the first]",
)
_CLIENTS = click.option("--clients", is_flag=True, help="From clients too.")
_ERROR = click.argument("error", type=TEXT)
_MS = click.argument("ms", type=int)
_API = click.argument("api", type=TEXT)
_WHICH = (
    click.option("--times", type=int, default=1, show_default=True, help="In the whole cluster."),
    click.option("--after", type=int, default=0, metavar="N", help="Let so many pass first."),
    click.option("--topic", type=NAME, help="Only requests that name this topic."),
    click.option("--group", type=NAME, help="Only requests that name this group."),
    click.option("--client-id", type=NAME, help="Only requests of this client."),
)


@click.group()
def fault() -> None:
    """Break and repair a cluster of `floodmark up` or `floodmark run`."""


def _check_broker_count(do: str, count: int) -> None:
    wanted = _BROKER_COUNTS.get(do)
    if count != wanted if wanted else not count:
        raise click.UsageError(
            f"Name {wanted or 'at least 1'} broker(s): by id, --leader-of or --coordinator-of."
        )


def _perform(
    do: Any, bootstrap_server: str | None, data: Path | None, as_json: bool, **given: Any
) -> None:
    if "leader_of" in given:
        ways = ("brokers", "leader_of", "coordinator_of")
        _check_broker_count(do, sum(len(given[each]) for each in ways))
    if "yes" in given:
        confirm("This destroys data on those brokers. Go on?", yes=given.pop("yes"))
    action = control.Action(do, **given)
    outcome = ask_supervisor(bootstrap_server, data, action)
    if as_json:
        print_json(outcome)
        return
    if action.leader_of or action.coordinator_of:
        say(f"Aimed at {name_brokers(outcome.aimed_at)}.")
    if outcome.expired_member:
        say(f"Expired member {outcome.expired_member}.")
    print_table(
        ["BROKER", "STATE", "PID", "CUT-FROM", "DELAY-MS"],
        [[b.id, b.state, b.pid, b.cut_from, b.delay_ms or None] for b in outcome.brokers],
    )
    if outcome.requests_left_to_break:
        say(f"{outcome.requests_left_to_break} request(s) are yet to be broken.")


def _add(name: str, help: str, *parameters: Decorator, do: str = "") -> None:
    """Add a command. `do` names its action, if that differs from the command's name."""
    with_parameters = combined(*parameters, which_cluster, json_option)
    fault.command(name, help=help)(with_parameters(partial(_perform, do or name)))


_add("status", "Show each broker's process and faults.")
_add("kill", "End brokers at once, as kill -9 does.", _BROKERS)
_add("stop", "Stop brokers cleanly.", _BROKERS)
_add("start", "Start brokers, or all that are down.", _NAMED_BROKERS)
_add("restart", "Stop brokers cleanly, and start them again.", _BROKERS)
_add("pause", "Freeze brokers.", _BROKERS)
_add("resume", "Thaw brokers.", _BROKERS)
_add("power-cut", "Kill brokers, and drop what they had not fsynced.", *_CONFIRMED, do="power_cut")
_add("wipe", "Kill brokers, and erase their disks.", *_CONFIRMED)
_add("isolate", "Cut brokers off from their peers and the metadata store.", _BROKERS, _CLIENTS)
_add("cut", "Cut the network between two brokers.", _BROKERS)
_add("slow", "Delay all that a broker sends to peers and clients.", _BROKERS, _MS)
_add("heal", "End every network and request fault.")
_add("rebalance", "Make a group rebalance.", _GROUP)
_add("expire-member", "End the session of a group's member.", _GROUP, _MEMBER, do="expire_member")
_add("fail-requests", "Refuse the next requests of an API.", _API, _ERROR, *_WHICH, do="error")
_add("delay-requests", "Make the next requests of an API wait.", _API, _MS, *_WHICH, do="delay")
_add(
    "drop-replies",
    "Serve the next requests of an API, and lose the replies.",
    _API,
    *_WHICH,
    do="drop",
)
