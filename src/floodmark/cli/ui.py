"""floodmark ui"""

from contextlib import suppress
from dataclasses import replace

import click

from floodmark.admin.client import Target, UnreachableError
from floodmark.cli.options import ui_port_option
from floodmark.cli.output import say
from floodmark.cli.remote import talks_to_cluster
from floodmark.cli.signals import StopSignals
from floodmark.web.server import WebServer

_FIRST_LOOK_MS = 2000


@click.command()
@ui_port_option
@talks_to_cluster()
def ui(target: Target, ui_port: int | None) -> None:
    """Serve the dashboard for any cluster, on loopback, until Ctrl-C. It only reads."""
    # The page waits for a cluster that is down, but waiting cannot fix a certificate or a login.
    with suppress(UnreachableError):
        replace(target, timeout_ms=_FIRST_LOOK_MS).run(lambda admin: admin.metadata([]))
    server = WebServer(ui_port)
    server.start(lambda: target)
    stop = StopSignals()
    say(f"Dashboard of {target}: {server.address}")
    stop.wait()
