"""floodmark clients"""

import click

from floodmark.admin.client import Target
from floodmark.admin.clients import ClientView, survey_clients
from floodmark.cli.options import json_option
from floodmark.cli.output import note, print_json, print_table, warn
from floodmark.cli.remote import talks_to_cluster
from floodmark.protocol.extensions import RECENT_MINUTES

_HEADINGS = (
    *("CLIENT", "HOST", "LIBRARY", "VERSION", "ACKS", "IDEMPOTENT", "TRANSACTIONS"),
    *("ISOLATION", "GROUP", "TOPICS"),
)


@click.command()
@json_option
@talks_to_cluster()
def clients(target: Target, as_json: bool) -> None:
    """Show each recent client, and the settings that it really uses.

    Of a client's settings, the table has the weakest. Apache Kafka cannot tell any of this.
    """
    survey = target.run(survey_clients)
    if as_json:
        print_json(survey.clients)
    elif survey.clients:
        print_table(_HEADINGS, map(_row, survey.clients))
    else:
        note(f"No client has written, read or joined a group in {RECENT_MINUTES} minutes.")
    for gap in survey.gaps:
        warn(gap)


def _row(client: ClientView) -> list[object]:
    words = {True: "yes", False: "no", None: None}
    return [
        "(others)" if client.client_id is None else client.client_id or None,
        *(client.host, client.library, client.version, client.acks),
        *(words[client.idempotent], words[client.transactions], client.isolation),
        *(client.groups, client.topics),
    ]
