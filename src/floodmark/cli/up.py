"""floodmark up"""

import shlex
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from floodmark.cli.options import DIRECTORY, TEXT, override_option, ui_port_option
from floodmark.cli.output import note, print_table, say, warn
from floodmark.cli.signals import StopSignals
from floodmark.errors import FloodmarkError
from floodmark.local import control
from floodmark.local.plan import (
    DEFAULT_DATA,
    LOOPBACK,
    MAX_BROKERS,
    Plan,
    brokers_with_data,
    plan_cluster,
)
from floodmark.local.processes import BrokerProcess
from floodmark.local.shared_settings import shared_settings
from floodmark.local.supervisor import Supervisor
from floodmark.web.server import WebServer

if TYPE_CHECKING:
    from floodmark.admin.client import Target

DEFAULT_BROKERS = 3


def _parse_topics(values: tuple[str, ...]) -> dict[str, int | None]:
    if not values:
        return {}
    from floodmark.metadata.topics import MAX_PARTITIONS_PER_TOPIC, check_name
    from floodmark.protocol.errors import ApiError

    counts = click.IntRange(1, MAX_PARTITIONS_PER_TOPIC)
    topics: dict[str, int | None] = {}
    for value in values:
        name, colon, count = value.partition(":")
        try:
            check_name(name)
            wanted = counts(count) if colon else None
            if topics.setdefault(name, wanted) != wanted:
                raise click.BadParameter(
                    f"{name} is given twice, with different partitions. Keep one."
                )
        except (ApiError, click.BadParameter) as error:
            raise click.BadParameter(error.message, param_hint="'--topic'") from None
    return topics


@click.command()
@click.option(
    "--brokers",
    type=click.IntRange(1, MAX_BROKERS),
    help=f"How many brokers.  [default: as many as --data holds, or {DEFAULT_BROKERS}]",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=9092,
    show_default=True,
    help="The first broker's; the others follow it. 0 takes any free ports.",
)
@click.option(
    "--host", type=TEXT, default=LOOPBACK, show_default=True, metavar="ADDR", help="Listen here."
)
@click.option("--advertise", type=TEXT, metavar="HOST", help="The name that clients reach it by.")
@click.option(
    "--data",
    type=DIRECTORY,
    default=DEFAULT_DATA,
    show_default=True,
    metavar="DIR",
    help="Where everything is kept, across restarts too.",
)
@click.option("--zookeeper", metavar="HOSTS", help="Keep metadata there instead of in SQLite.")
@click.option(
    "--topic",
    "topic_arguments",
    multiple=True,
    metavar="NAME[:PARTITIONS]",
    help="Create this topic before any client is served. May be repeated.",
)
@override_option
@ui_port_option
@click.option("--no-ui", is_flag=True, help="Serve no dashboard.")
def up(
    brokers: int | None,
    port: int,
    host: str,
    advertise: str | None,
    data: Path,
    zookeeper: str | None,
    topic_arguments: tuple[str, ...],
    overrides: dict[str, str],
    ui_port: int | None,
    no_ui: bool,
) -> None:
    """Run a cluster on this machine, until SIGTERM or Ctrl-C."""
    stop = StopSignals()
    topics = _parse_topics(topic_arguments)
    plan = plan_cluster(
        data,
        brokers=brokers or brokers_with_data(data) or DEFAULT_BROKERS,
        port=port,
        host=host,
        advertise=advertise,
        zookeeper=zookeeper,
        overrides=shared_settings(overrides, warn),
    )
    for warning in plan.warnings:
        warn(warning)
    web = None if no_ui else WebServer(ui_port)
    socket_path = control.new_socket_path()
    supervisor = Supervisor(plan, leftovers=[socket_path], on_end=partial(_report_end, plan))
    if stop.has_arrived():
        return
    # The control socket opens first, so that `floodmark fault` works right after `cluster wait`.
    with supervisor as cluster, control.listening(cluster, socket_path) as take_faults:
        if not _start(cluster, topics, stop):
            return
        take_faults()
        if web:
            web.start(partial(_target, plan), cluster)
        _welcome(cluster, next(iter(topics), "demo"), web)
        stop.wait()


def _start(cluster: Supervisor, topics: dict[str, int | None], stop: StopSignals) -> bool:
    """Start the brokers and create the topics. Return False if a signal came first."""
    try:
        partition_counts = cluster.start_together(topics, stop.has_arrived)
    except FloodmarkError:
        if stop.has_arrived():  # The signal may have reached the other processes too.
            return False
        raise
    if partition_counts is None:
        return False
    for name, existing in partition_counts.items():
        if topics[name] not in (None, existing):
            warn(f"Topic {name} exists with {existing} partition(s), and is left as it is.")
    return True


def _target(plan: Plan) -> "Target":
    from floodmark.admin.client import Target, parse_servers

    servers = parse_servers(",".join(each.local_address for each in plan.brokers))
    return Target(servers, credentials=plan.credentials)


def _command() -> str:
    """Return how to run `floodmark`. Under `make up`, its directory is not on the user's PATH."""
    script = Path(sys.executable).with_name("floodmark")
    needs_path = script.exists() and not shutil.which(script.name)
    return shlex.quote(str(script)) if needs_path else script.name


def _welcome(cluster: Supervisor, topic: str, web: WebServer | None) -> None:
    plan = cluster.plan
    first, command = plan.brokers[0], _command()
    where = "" if first.address == f"{LOOPBACK}:9092" else f" -b {plan.bootstrap_servers}"
    say(f"Floodmark is ready. Bootstrap servers: {plan.bootstrap_servers}")
    if web:
        say(f"Dashboard: {web.address}")
    say()
    rows = [[b.id, b.port, cluster.processes[b.id].pid, b.log_file] for b in plan.brokers]
    print_table(["BROKER", "PORT", "PID", "LOG"], rows)
    say()
    say("Try, in another terminal:")
    say(f"  echo hello | {command} produce {topic}{where}")
    say(f"  {command} consume {topic}{where}")
    say(f"  {command} topic describe {topic}{where}")
    if len(plan.brokers) > 1:
        say(f"  {command} fault kill {first.id}{_data_flag(plan)}    # then describe it again")
    say()
    say(f"Ctrl-C stops the cluster. Its data stays in {plan.data}.")


def _data_flag(plan: Plan) -> str:
    is_usual = plan.brokers[0].address == f"{LOOPBACK}:9092"
    return "" if is_usual else f" --data {shlex.quote(str(plan.data))}"


def _report_end(plan: Plan, process: BrokerProcess) -> None:
    id = process.plan.id
    note(f"Broker {id} (pid {process.pid}) is down. {process.exit_reason}")
    note(f"Bring it back with: {_command()} fault start {id}{_data_flag(plan)}")
