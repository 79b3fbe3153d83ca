"""floodmark ui"""

import click

from floodmark.admin.client import Target
from floodmark.cli.options import ui_port_option
from floodmark.cli.output import say
from floodmark.cli.remote import talks_to_cluster
from floodmark.cli.signals import StopSignals
from floodmark.web.server import WebServer


@click.command()
@ui_port_option
@talks_to_cluster()
def ui(target: Target, ui_port: int | None) -> None:
    """Serve the dashboard for any cluster, on loopback, until Ctrl-C. It only reads."""
    server = WebServer(ui_port)
    server.start(lambda: target)
    stop = StopSignals()
    say(f"Dashboard of {target}: {server.address}")
    stop.wait()
