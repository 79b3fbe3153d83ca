"""floodmark fault, with one command for each kind of fault"""

from functools import partial
from pathlib import Path
from typing import Any

import click

from floodmark.admin.client import parse_servers
from floodmark.cli.options import (
    DIRECTORY,
    TEXT,
    Decorator,
    combined,
    confirm,
    json_option,
    yes_option,
)
from floodmark.cli.output import print_json, print_table, say
from floodmark.cli.remote import DEFAULT_SERVER
from floodmark.errors import FloodmarkError
from floodmark.local import control
from floodmark.local.plan import DEFAULT_DATA, LOOPBACK

_BROKERS = click.argument("brokers", nargs=-1, type=int, required=True)
_ONE_BROKER = click.argument("brokers", type=int, metavar="BROKER", callback=lambda _, __, id: [id])
_TWO_BROKERS = click.argument("brokers", nargs=2, type=int, metavar="A B")
_CONFIRMED = (_BROKERS, yes_option)
_CLIENTS = click.option("--clients", is_flag=True, help="From clients too.")
_ERROR = click.argument("error", type=TEXT)
_MS = click.argument("ms", type=int)
_API = click.argument("api", type=TEXT)
_WHICH = (
    click.option("--times", type=int, default=1, show_default=True, help="In the whole cluster."),
    click.option("--topic", type=TEXT, help="Only requests that name this topic."),
)
_WHERE = (
    click.option(
        "-b", "--bootstrap-server", metavar="HOSTS", help="The cluster, by a broker's port."
    ),
    click.option("--data", type=DIRECTORY, metavar="DIR", help="Or by its --data."),
    json_option,
)


@click.group()
def fault() -> None:
    """Break and repair a cluster that `floodmark up` runs on this machine."""


def _control_sockets(servers: str | None, data: Path | None) -> list[Path]:
    if servers and data:
        raise click.UsageError("Give --bootstrap-server or --data, not both.")
    if data:
        return [data / control.LINK_NAME]
    addresses = parse_servers(servers or DEFAULT_SERVER)
    if remote := [each for each in addresses if each.host not in (LOOPBACK, "localhost", "::1")]:
        raise FloodmarkError(f"{remote[0]} is not a loopback address. Name the cluster by --data.")
    by_port = [control.socket_folder() / str(each.port) for each in addresses]
    return by_port if servers else [Path(DEFAULT_DATA, control.LINK_NAME), *by_port]


def _perform(
    do: Any, bootstrap_server: str | None, data: Path | None, as_json: bool, **given: Any
) -> None:
    if "yes" in given:
        confirm("This destroys data on those brokers. Go on?", yes=given.pop("yes"))
    action = control.Action(do, list(given.pop("brokers", ())), **given)
    outcomes = (control.ask(link, action) for link in _control_sockets(bootstrap_server, data))
    outcome = next(filter(None, outcomes), None)
    if outcome is None:
        raise FloodmarkError(
            "No `floodmark up` of this user runs there. Name its cluster with --data or "
            "--bootstrap-server. Brokers started in any other way take no faults."
        )
    if as_json:
        print_json(outcome)
        return
    print_table(
        ["BROKER", "STATE", "PID", "CUT-FROM", "DELAY-MS"],
        [[b.id, b.state, b.pid, b.cut_from, b.delay_ms or None] for b in outcome.brokers],
    )
    if outcome.requests_left_to_break:
        say(f"{outcome.requests_left_to_break} request(s) are yet to be broken.")


def _add(name: str, help: str, *parameters: Decorator, do: str = "") -> None:
    """Add a command. `do` names its action, if that differs from the command's name."""
    fault.command(name, help=help)(combined(*parameters, *_WHERE)(partial(_perform, do or name)))


_add("status", "Show each broker's process and faults.")
_add("kill", "End brokers at once, as kill -9 does.", _BROKERS)
_add("stop", "Stop brokers cleanly.", _BROKERS)
_add("start", "Start brokers, or all that are down.", click.argument("brokers", nargs=-1, type=int))
_add("restart", "Stop brokers cleanly, and start them again.", _BROKERS)
_add("pause", "Freeze brokers.", _BROKERS)
_add("resume", "Thaw brokers.", _BROKERS)
_add("power-cut", "Kill brokers, and drop what they had not fsynced.", *_CONFIRMED, do="power_cut")
_add("wipe", "Kill brokers, and erase their disks.", *_CONFIRMED)
_add("isolate", "Cut brokers off from their peers and the metadata store.", _BROKERS, _CLIENTS)
_add("cut", "Cut the network between two brokers.", _TWO_BROKERS)
_add("slow", "Delay all that a broker sends to peers and clients.", _ONE_BROKER, _MS)
_add("heal", "End every network and request fault.")
_add("fail-requests", "Refuse the next requests of an API.", _API, _ERROR, *_WHICH, do="error")
_add("delay-requests", "Make the next requests of an API wait.", _API, _MS, *_WHICH, do="delay")
_add(
    "drop-replies",
    "Serve the next requests of an API, and lose the replies.",
    _API,
    *_WHICH,
    do="drop",
)
