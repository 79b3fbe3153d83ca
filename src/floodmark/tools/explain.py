"""What a choice of settings guarantees, and the shortest stories in which it fails. No I/O.

Each story is also a scenario, so the simulator can play it on the real broker.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec import Struct

from floodmark.events import name_brokers
from floodmark.tools.profiles import Acks, Choice


class Story(Struct):
    title: str
    steps: list[str]
    scenario: str  # For `floodmark simulate --scenario`.


class Explanation(Struct):
    replication_factor: int
    min_insync_replicas: int  # In force: capped at the factor.
    unclean_leader_election: bool
    acks: Acks
    fsync: bool
    writes_survive: int
    reads_survive: int  # Brokers that may fail while new records still become readable.
    data_survives: int
    guarantees: dict[str, str]
    data_loss: Story
    writes_stop: Story
    one_machine: bool  # All in-sync replicas are on one machine.


class _Step(NamedTuple):
    text: str
    script: str


def explain(choice: Choice, *, one_machine: bool = False) -> Explanation:
    factor = choice.replication_factor
    one_machine = one_machine or factor == 1
    choice = replace(choice, fsync=choice.fsync or (one_machine and choice.fsync_on_one_machine))
    choice = replace(choice, min_insync_replicas=min(choice.min_insync_replicas, factor))
    minimum, waits = choice.min_insync_replicas, choice.acks == "all"
    writes_survive = factor - (minimum if waits else 1)
    data_survives = minimum - 1 if waits else 0
    return Explanation(
        factor,
        minimum,
        choice.unclean,
        choice.acks,
        choice.fsync,
        writes_survive,
        factor - minimum,
        data_survives,
        {
            "durability": _durability(choice, data_survives, one_machine=one_machine),
            "availability": _availability(choice, writes_survive),
            "consistency": _consistency(choice),
            "latency": _latency(choice),
            "throughput": _throughput(choice),
            "disk": f"Each record is stored {_times(factor)}: 1 GB takes {factor} GB.",
        },
        _data_loss(choice),
        _writes_stop(choice, writes_survive + 1),
        one_machine,
    )


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")


def _brokers(count: int) -> str:
    return "1 broker" if count == 1 else f"{count} brokers"


def _durability(choice: Choice, survives: int, *, one_machine: bool) -> str:
    if choice.acks == "0":
        return "None: nothing is acknowledged, so the producer never learns what was lost."
    if choice.replication_factor == 1:
        promise = "A record has one copy, and is lost with that broker's disk."
    elif choice.acks == "1":
        promise = "An acknowledged record may be on the leader alone, and is lost if it fails then."
    elif not survives:
        promise = (
            "An acknowledged record is on every in-sync replica, but that may be the leader "
            "alone. Then one lost disk loses it."
        )
    else:
        promise = (
            f"An acknowledged record is on at least {_brokers(survives + 1)}, so {survives} may "
            "be lost for good at any moment."
        )
        if choice.unclean:
            promise += " That holds only while another of them stays up."
    if one_machine and choice.replication_factor > 1:
        promise += " All copies are on one machine, and are lost if it is."
    if choice.fsync and choice.acks == "1" and choice.replication_factor > 1:
        return f"{promise} The fsync does not help, since a follower takes over without it."
    if choice.fsync:
        return f"{promise} Each copy is fsynced first, so a power cut loses none."
    if one_machine:
        return f"{promise} Nothing is fsynced first, so one power cut loses the newest records."
    promise += " Copies are not fsynced first, so a power cut can count as a lost disk."
    if choice.fsync_on_one_machine:
        promise += " They are fsynced whenever all in-sync replicas are on one machine."
    return promise


def _availability(choice: Choice, survives: int) -> str:
    factor, minimum = choice.replication_factor, choice.min_insync_replicas
    if survives:
        promise = f"Writes go on with {survives} of the {factor} replicas down."
    else:
        promise = "Writes stop whenever a replica is down, even for a planned restart."
    if choice.acks != "all" and minimum > 1:
        promise += f" With fewer than {minimum} in sync, new records stay unreadable."
    if factor == 1:
        return promise
    if choice.unclean:
        return f"{promise} If all in-sync replicas die, any other that is up leads at once."
    return f"{promise} If all in-sync replicas die, the partition waits for them."


def _consistency(choice: Choice) -> str:
    if choice.unclean and choice.min_insync_replicas == choice.replication_factor > 1:
        return (
            "History can fork, if a replica that lost its power or its disk is the first one back: "
            "it leads without waiting for the others. The loss ledger keeps what is discarded."
        )
    if choice.unclean and choice.replication_factor > 1:
        return (
            f"History can fork. With {_brokers(choice.min_insync_replicas)} merely down at a bad "
            "moment, a stale replica leads and reuses offsets that consumers have read. The loss "
            "ledger keeps what is discarded."
        )
    return (
        "Consumers see only committed records, and an offset keeps its value unless every copy of "
        "it is destroyed."
    )


def _latency(choice: Choice) -> str:
    fsync = ", and for an fsync" if choice.fsync else ""
    if choice.acks == "0":
        return "The producer waits for nothing."
    if choice.acks == "1" or choice.replication_factor == 1:
        return f"A write waits for the leader alone{fsync}."
    wait = f"A write waits for the slowest in-sync replica{fsync}."
    if choice.min_insync_replicas == choice.replication_factor:
        return f"{wait} If that one leaves the ISR, writes stop."
    return f"{wait} One that lags for replica.lag.time.max.ms leaves the ISR, and slows no one."


def _throughput(choice: Choice) -> str:
    followers = choice.replication_factor - 1
    if not followers:
        return "The highest: nothing is copied."
    return (
        f"The leader sends each record on to {followers} follower{'s' * (followers > 1)}, so the "
        f"cluster does {choice.replication_factor} times the work of an unreplicated topic."
    )


def _ids(brokers: Sequence[int]) -> str:
    return ",".join(map(str, brokers))


def _story(choice: Choice, title: str, steps: list[_Step]) -> Story:
    everyone = _ids(range(1, choice.replication_factor + 1))
    settings = " ".join(f"{key}={value}" for key, value in choice.topic_settings.items())
    opening = [f"# {title}", "set auto.leader.rebalance.enable=false", f"start {everyone}"]
    lines = [*opening, f"create {everyone} {settings}", *(step.script for step in steps), ""]
    return Story(title, [step.text for step in steps], "\n".join(lines))


def _data_loss(choice: Choice) -> Story:
    factor = choice.replication_factor
    if choice.acks != "all" and factor > 1:
        return _story(choice, "A write is lost", _lost_with_the_leader(choice))
    holders = range(1, choice.min_insync_replicas + 1)
    others = range(len(holders) + 1, factor + 1)
    names, steps = name_brokers(holders), []
    if others:
        steps.append(
            _Step(
                f"The ISR shrinks to {names}, as the rest fall behind or restart.",
                f"stop {_ids(others)} -> isr={_ids(holders)}",
            )
        )
    steps.append(
        _Step(
            f"A record is written to {names}, and consumers read it.",
            f"produce lost acks={choice.acks} -> read=lost",
        )
    )
    if choice.unclean and others:
        steps += [
            _Step(
                f"Before another replica has caught up, {names} crash{'es' * (len(holders) == 1)}.",
                f"crash {_ids(holders)}",
            ),
            _Step(
                f"Broker {others[0]} leads without the record, and its offset goes to another.",
                f"start {others[0]}\nadvance 10s -> leader={others[0]} log.{others[0]}=none",
            ),
        ]
    else:
        is_fsynced = choice.fsync or (choice.fsync_on_one_machine and len(holders) == 1)
        cause = "loses its disk" if is_fsynced else "loses its disk, or its power before a flush"
        steps += [
            _Step(
                f"{'That broker' if len(holders) == 1 else 'Each of them'} {cause}.",
                f"wipe {_ids(holders)}",
            ),
            _Step(
                "No replica has the record. The loss ledger lists the election that follows.",
                f"start {_ids(range(1, factor + 1))}\nadvance 20s -> loss-marks=1 read=none",
            ),
        ]
    return _story(choice, "A committed record is lost", steps)


def _lost_with_the_leader(choice: Choice) -> list[_Step]:
    followers = _ids(range(2, choice.replication_factor + 1))
    told, result = ("acknowledges", "0") if choice.acks == "1" else ("stores", "unknown")
    return [
        _Step(
            f"The leader, broker 1, {told} a record that no follower has copied yet.",
            f"cut 1 {followers}\nproduce lost acks={choice.acks} -> result={result} log.1=lost",
        ),
        _Step(
            "It crashes, and broker 2 leads without the record.", "crash 1\nadvance 8s -> leader=2"
        ),
        _Step(
            "Broker 1 returns and cuts it. `floodmark losses list --all` still has it.",
            "heal\nstart 1\nadvance 3s -> read=none log.1=none",
        ),
    ]


def _writes_stop(choice: Choice, failures: int) -> Story:
    factor = choice.replication_factor
    down = range(factor - failures + 1, factor + 1)
    verb = "goes" if failures == 1 else "go"
    steps = [_Step(f"{name_brokers(down).capitalize()} {verb} down.", f"crash {_ids(down)}")]
    if failures == factor:
        steps.append(_Step("No replica is left to lead.", "produce refused -> result=unknown"))
    else:
        steps.append(
            _Step(
                f"The ISR has {factor - failures} of the {choice.min_insync_replicas} that it "
                "needs, so writes are refused until one has caught up again.",
                "produce refused -> result=NOT_ENOUGH_REPLICAS",
            )
        )
    return _story(choice, "Writes stop", steps)
