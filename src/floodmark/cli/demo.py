"""floodmark demo"""

import threading
import webbrowser
from pathlib import Path

import click

from floodmark.cli.options import OUTPUT_FILE, ui_port_option
from floodmark.cli.output import say, write_output
from floodmark.cli.signals import StopSignals
from floodmark.web.pages import story_page
from floodmark.web.server import WebServer
from floodmark.web.stories.catalogue import STORIES


@click.command()
@click.argument(
    "story", type=click.Choice(list(STORIES), case_sensitive=False), default="unclean-election"
)
@click.option("--export", type=OUTPUT_FILE, help="Write one HTML file that works offline, and end.")
@click.option("--no-open", is_flag=True, help="Only print the address.")
@ui_port_option
def demo(story: str, export: Path | None, no_open: bool, ui_port: int | None) -> None:
    """Watch replication in the browser: the real broker plays a story in the simulator."""
    if export:
        write_output(export, story_page(story, with_links=False))
        return
    server = WebServer(ui_port)
    server.start(None)
    address = f"{server.address}/stories/{story}"
    stop = StopSignals()
    say(f"Playing at {address} until Ctrl-C.")
    if not no_open:
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
    stop.wait()
