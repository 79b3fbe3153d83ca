"""Finding the supervisor of a cluster on this machine, for `fault` and `down`."""

import os
from pathlib import Path

import click

from floodmark.admin.client import parse_servers
from floodmark.cli.options import DIRECTORY, combined
from floodmark.cli.remote import DEFAULT_SERVER
from floodmark.errors import FloodmarkError
from floodmark.local import control
from floodmark.local.plan import DEFAULT_DATA, LOOPBACK

which_cluster = combined(
    click.option(
        "-b", "--bootstrap-server", metavar="HOSTS", help="The cluster, by a broker's port."
    ),
    click.option("--data", type=DIRECTORY, metavar="DIR", help="Or by its --data."),
)


def ask_supervisor(
    servers: str | None, data: Path | None, action: control.Action
) -> control.ActionResult:
    for link in _control_sockets(servers, data):
        if result := control.ask(link, action):
            return result
    is_named = data or servers
    cure = "" if is_named else "Name its cluster with --data or --bootstrap-server. "
    raise FloodmarkError(
        f"No `floodmark up` of this user runs there. {cure}"
        "Brokers started in any other way take no faults, and no `down`."
    )


def _control_sockets(servers: str | None, data: Path | None) -> list[Path]:
    if servers is not None and data:
        raise click.UsageError("Give --bootstrap-server or --data, not both.")
    if data:
        return [data / control.LINK_NAME]
    of_run = [Path(path)] if (path := os.environ.get(control.SOCKET_VARIABLE)) else []
    if of_run and servers is None:
        return of_run
    addresses = parse_servers(DEFAULT_SERVER if servers is None else servers)
    if remote := [each for each in addresses if each.host not in (LOOPBACK, "localhost", "::1")]:
        raise FloodmarkError(f"{remote[0]} is not a loopback address. Name the cluster by --data.")
    folders = [*(path.parent for path in of_run), control.socket_folder()]
    by_port = [folder / str(each.port) for folder in folders for each in addresses]
    return by_port if servers else [Path(DEFAULT_DATA, control.LINK_NAME), *by_port]
