"""A fact is what a scenario can expect. Each returns the text to compare with the expectation."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import closing, suppress

from floodmark.admin.client import error_name
from floodmark.admin.losses import view_of
from floodmark.metadata.model import NO_LEADER
from floodmark.protocol.records import read_records, split_batches
from floodmark.sim.client import Client
from floodmark.sim.scenario.script import StepError
from floodmark.sim.scenario.stage import TOPIC, UNKNOWN, Stage

# Each function is given what follows the dot in the fact's name, as in log.2, or an empty string.
FACTS: dict[str, Callable[[Stage, str], str]] = {
    "leader": lambda stage, _: _listed({stage.truth.stored.leader} - {NO_LEADER}),
    "epoch": lambda stage, _: str(stage.truth.stored.leader_epoch),
    "isr": lambda stage, _: _listed(sorted(stage.truth.stored.isr)),
    "replicas": lambda stage, _: _listed(stage.truth.stored.replicas),
    "eligible": lambda stage, _: _listed(sorted(stage.truth.stored.elr)),
    "candidates": lambda stage, _: _listed(sorted(stage.truth.stored.last_known_elr)),
    "loss-marks": lambda stage, _: str(len(stage.truth.stored.loss_marks)),
    "registered": lambda stage, _: _listed(
        info.id for info in stage.cluster.checker.image.running_brokers()
    ),
    "processes": lambda stage, _: str(
        sum(bool(m.run) for m in (*stage.cluster.machines.values(), *stage.cluster.replaced))
    ),
}


def _fact(tell: Callable[[Stage, str], str]) -> Callable[[Stage, str], str]:
    FACTS[tell.__name__] = tell
    return tell


def _listed(items: Iterable[object]) -> str:
    return ",".join(map(str, items)) or "none"


def _values(data: bytes) -> list[str]:
    records = (record for _, batch in split_batches(data) for record in read_records(batch))
    pairs = ([r.value or b""] if r.key is None else [r.key, r.value or b""] for r in records)
    return [b":".join(pair).decode(errors="replace") for pair in pairs]


@_fact
def result(stage: Stage, write: str) -> str:
    name = write or stage.last
    if name not in stage.results:
        raise StepError(f"nothing called {name!r} has been produced")
    return stage.results[name]


@_fact
def log(stage: Stage, broker: str) -> str:
    copy = stage.truth.copies.get(stage.addressee(broker))
    stored = copy.stored if copy else []
    held = (content for header, content in stored if copy and header.base_offset < copy.end_offset)
    return _listed(_values(b"".join(held)))


@_fact
def end(stage: Stage, broker: str) -> str:
    copy = stage.truth.copies.get(stage.addressee(broker))
    return str(copy.end_offset if copy else 0)


@_fact
def losses(stage: Stage, which: str) -> str:
    """List the serious entries, or with `losses.all` all, as STATUS or, if saved, FIRST-LAST."""
    losses = stage.cluster.checker.image.ledger.losses.values()
    views = (view_of(each, {}) for each in losses if each.is_serious or which == "all")
    return _listed(
        f"{each.first_offset}-{each.last_offset}" if each.status == "saved" else each.status
        for each in views
    )


@_fact
def said(stage: Stage, broker: str) -> str:
    """Return all that a broker has logged, which need only contain the expected text."""
    name = stage.cluster.machines[stage.addressee(broker)].name
    return "\n".join(str(each) for each in stage.cluster.trace.moments if each.who == name)


def _as_client(stage: Stage, work: Callable[[Client], Awaitable[str]]) -> str:
    async def run() -> str | None:
        with suppress(OSError), closing(stage.cluster.client(1000)) as client:
            return await work(client)
        return None

    return stage.cluster.complete(run()) or UNKNOWN


@_fact
def read(stage: Stage, via: str) -> str:
    key, broker = stage.key, stage.addressee(via)

    async def consume(client: Client) -> str:
        values: list[str] = []
        copy = stage.truth.copies.get(broker)
        offset = copy.log.start_offset if copy and copy.log else 0
        while (data := await client.fetch(broker, key, offset)).records:
            offset = stage.cluster.answers.fetched(key, broker, -1, offset, bytes(data.records))
            values += _values(bytes(data.records))
        return error_name(data.error_code) if data.error_code else _listed(values)

    return _as_client(stage, consume)


@_fact
def latest(stage: Stage, via: str) -> str:
    key, broker = stage.key, stage.addressee(via)

    async def ask(client: Client) -> str:
        end = await client.latest(broker, TOPIC, 0)
        if end.error_code:
            return error_name(end.error_code)
        stage.cluster.answers.told_latest(key, -1, end.leader_epoch, end.offset)
        return str(end.offset)

    return _as_client(stage, ask)
