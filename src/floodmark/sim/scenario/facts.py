"""What a scenario can expect, each as the text that it is compared with."""

from collections.abc import Callable, Iterable
from contextlib import closing

from floodmark.admin.client import error_name
from floodmark.admin.losses import view_of
from floodmark.metadata.model import NO_LEADER
from floodmark.protocol.records import read_records, split_batches
from floodmark.sim.scenario.script import StepError
from floodmark.sim.scenario.stage import TOPIC, UNKNOWN, Stage

# Each is given what follows the dot in its name, as in log.2, or nothing.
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
    return [
        ":".join(
            part.decode(errors="replace") for part in (r.key, r.value or b"") if part is not None
        )
        for r in records
    ]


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
    """Each entry as STATUS, or as FIRST-LAST once it has records. `losses.all` has them all."""
    losses = stage.cluster.checker.image.ledger.losses.values()
    views = (view_of(each, {}) for each in losses if each.is_serious or which == "all")
    return _listed(
        f"{each.first_offset}-{each.last_offset}" if each.status == "saved" else each.status
        for each in views
    )


@_fact
def said(stage: Stage, broker: str) -> str:
    """All that a broker has logged. It need only contain what is expected."""
    name = stage.cluster.machines[stage.addressee(broker)].name
    return "\n".join(str(each) for each in stage.cluster.trace.moments if each.who == name)


@_fact
def read(stage: Stage, via: str) -> str:
    cluster, key, broker = stage.cluster, stage.key, stage.addressee(via)

    async def consume() -> str:
        values: list[str] = []
        copy = stage.truth.copies.get(broker)
        offset = copy.log.start_offset if copy and copy.log else 0
        try:
            with closing(cluster.client(1000)) as client:
                while records := bytes(
                    (data := await client.fetch(broker, key, offset)).records or b""
                ):
                    offset = cluster.answers.fetched(key, broker, -1, offset, records)
                    values += _values(records)
        except OSError:
            return UNKNOWN
        return error_name(data.error_code) if data.error_code else _listed(values)

    return cluster.complete(consume()) or UNKNOWN


@_fact
def latest(stage: Stage, via: str) -> str:
    cluster, key, broker = stage.cluster, stage.key, stage.addressee(via)

    async def ask() -> str:
        try:
            with closing(cluster.client(1000)) as client:
                end = await client.latest(broker, TOPIC, 0)
        except OSError:
            return UNKNOWN
        if end.error_code:
            return error_name(end.error_code)
        cluster.answers.told_latest(key, -1, end.leader_epoch, end.offset)
        return str(end.offset)

    return cluster.complete(ask()) or UNKNOWN
