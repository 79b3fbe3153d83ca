"""floodmark down"""

from pathlib import Path

import click

from floodmark.cli.output import note
from floodmark.cli.supervised import ask_supervisor, which_cluster
from floodmark.local.control import Action


@click.command()
@which_cluster
def down(bootstrap_server: str | None, data: Path | None) -> None:
    """Stop a cluster of `floodmark up`, and wait until it has stopped. Its data stays."""
    ask_supervisor(bootstrap_server, data, Action("down"))
    note("The cluster has stopped.")
