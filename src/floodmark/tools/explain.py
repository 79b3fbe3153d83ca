"""This module says what a profile guarantees, and tells the shortest stories in which it fails.

It does no I/O. Each story is also a scenario, so the simulator can play it on the real broker.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec import Struct

from floodmark.events import name_brokers
from floodmark.tools.profiles import Acks, Profile

_Steps = Iterator[tuple[str, str]]  # Each step is a sentence and the scenario lines that play it.


class FailureStory(Struct):
    title: str
    steps: list[str]
    scenario: str  # `floodmark simulate --scenario` can play this text.


class Explanation(Struct):
    replication_factor: int
    min_insync_replicas: int  # This is the effective value, capped at the replication factor.
    unclean_leader_election: bool
    acks: Acks
    fsync: bool
    writes_survive: int
    reads_survive: int  # New records still become readable with this many brokers down.
    data_survives: int
    guarantees: dict[str, str]
    data_loss: FailureStory
    writes_stop: FailureStory
    one_machine: bool  # If true, all in-sync replicas are on one machine.


def explain(profile: Profile, *, one_machine: bool = False) -> Explanation:
    factor = profile.replication_factor
    one_machine = one_machine or factor == 1
    fsync = profile.fsync or (one_machine and profile.fsync_on_one_machine)
    minimum, waits = min(profile.min_insync_replicas, factor), profile.acks == "all"
    profile = replace(profile, fsync=fsync, min_insync_replicas=minimum)
    writes_survive = factor - (minimum if waits else 1)
    data_survives = minimum - 1 if waits else 0
    return Explanation(
        factor,
        minimum,
        profile.unclean,
        profile.acks,
        profile.fsync,
        writes_survive,
        factor - minimum,
        data_survives,
        {
            "durability": _durability(profile, data_survives, one_machine=one_machine),
            "availability": _availability(profile, writes_survive),
            "consistency": _consistency(profile),
            "latency": _latency(profile),
            "throughput": _throughput(profile),
            "disk": f"Each record is stored {_times(factor)}: 1 GB takes {factor} GB.",
        },
        _data_loss(profile),
        _story(profile, "Writes stop", _writes_stop(profile, writes_survive + 1)),
        one_machine,
    )


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")


def _brokers(count: int) -> str:
    return "1 broker" if count == 1 else f"{count} brokers"


def _durability(profile: Profile, survives: int, *, one_machine: bool) -> str:
    if profile.acks == "0":
        return "None: nothing is acknowledged, so the producer never learns what was lost."
    if profile.replication_factor == 1:
        promise = "A record has one copy, and is lost with that broker's disk."
    elif profile.acks == "1":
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
        if profile.unclean:
            promise += " That holds only while another of them stays up."
    if one_machine and profile.replication_factor > 1:
        promise += " All copies are on one machine, and are lost if it is."
    if profile.fsync and profile.acks == "1" and profile.replication_factor > 1:
        return f"{promise} The fsync does not help, since a follower takes over without it."
    if profile.fsync:
        return f"{promise} Each copy is fsynced first, so a power cut loses none."
    if one_machine:
        return f"{promise} Nothing is fsynced first, so one power cut loses the newest records."
    promise += " Copies are not fsynced first, so a power cut can count as a lost disk."
    if profile.fsync_on_one_machine:
        promise += " They are fsynced whenever all in-sync replicas are on one machine."
    return promise


def _availability(profile: Profile, survives: int) -> str:
    factor, minimum = profile.replication_factor, profile.min_insync_replicas
    if survives:
        promise = f"Writes go on with {survives} of the {factor} replicas down."
    else:
        promise = "Writes stop whenever a replica is down, even for a planned restart."
    if profile.acks != "all" and minimum > 1:
        promise += f" With fewer than {minimum} in sync, new records stay unreadable."
    if factor == 1:
        return promise
    if profile.unclean:
        return f"{promise} If all in-sync replicas die, any other that is up leads at once."
    return f"{promise} If all in-sync replicas die, the partition waits for them."


def _consistency(profile: Profile) -> str:
    if profile.unclean and profile.min_insync_replicas == profile.replication_factor > 1:
        return (
            "History can fork, if a replica that lost its power or its disk is the first one back: "
            "it leads without waiting for the others. The loss ledger keeps what is discarded."
        )
    if profile.unclean and profile.replication_factor > 1:
        return (
            f"History can fork. With {_brokers(profile.min_insync_replicas)} merely down at a bad "
            "moment, a stale replica leads and reuses offsets that consumers have read. The loss "
            "ledger keeps what is discarded."
        )
    return (
        "Consumers see only committed records, and an offset keeps its value unless every copy of "
        "it is destroyed."
    )


def _latency(profile: Profile) -> str:
    fsync = ", and for an fsync" if profile.fsync else ""
    if profile.acks == "0":
        return "The producer waits for nothing."
    if profile.acks == "1" or profile.replication_factor == 1:
        return f"A write waits for the leader alone{fsync}."
    wait = f"A write waits for the slowest in-sync replica{fsync}."
    if profile.min_insync_replicas == profile.replication_factor:
        return f"{wait} If that one leaves the ISR, writes stop."
    return f"{wait} One that lags for replica.lag.time.max.ms leaves the ISR, and slows no one."


def _throughput(profile: Profile) -> str:
    followers = profile.replication_factor - 1
    if not followers:
        return "The highest: nothing is copied."
    return (
        f"The leader sends each record on to {followers} follower{'s' * (followers > 1)}, so the "
        f"cluster does {profile.replication_factor} times the work of an unreplicated topic."
    )


def _ids(brokers: Sequence[int]) -> str:
    return ",".join(map(str, brokers))


def _story(profile: Profile, title: str, steps: _Steps) -> FailureStory:
    everyone = _ids(range(1, profile.replication_factor + 1))
    settings = " ".join(f"{key}={value}" for key, value in profile.topic_settings.items())
    texts, scripts = zip(*steps, strict=True)
    opening = [f"# {title}", "set auto.leader.rebalance.enable=false", f"start {everyone}"]
    lines = [*opening, f"create {everyone} {settings}", *scripts, ""]
    return FailureStory(title, list(texts), "\n".join(lines))


def _data_loss(profile: Profile) -> FailureStory:
    if profile.acks != "all" and profile.replication_factor > 1:
        return _story(profile, "A write is lost", _lost_with_the_leader(profile))
    return _story(profile, "A committed record is lost", _lost_with_the_isr(profile))


def _lost_with_the_isr(profile: Profile) -> _Steps:
    everyone, minimum = range(1, profile.replication_factor + 1), profile.min_insync_replicas
    isr, others = everyone[:minimum], everyone[minimum:]
    names = name_brokers(isr)
    if others:
        text = f"The ISR shrinks to {names}, as the rest fall behind or restart."
        yield text, f"stop {_ids(others)} -> isr={_ids(isr)}"
    text = f"A record is written to {names}, and consumers read it."
    yield text, f"produce lost acks={profile.acks} -> read=lost"
    if profile.unclean and others:
        text = f"Before another replica has caught up, {names} crash{'es' * (minimum == 1)}."
        yield text, f"crash {_ids(isr)}"
        text = f"Broker {others[0]} leads without the record, and its offset goes to another."
        yield text, f"start {others[0]}\nadvance 10s -> leader={others[0]} log.{others[0]}=none"
    else:
        is_fsynced = profile.fsync or (profile.fsync_on_one_machine and minimum == 1)
        cause = "loses its disk" if is_fsynced else "loses its disk, or its power before a flush"
        yield f"{'That broker' if minimum == 1 else 'Each of them'} {cause}.", f"wipe {_ids(isr)}"
        text = "No replica has the record. The loss ledger lists the election that follows."
        yield text, f"start {_ids(everyone)}\nadvance 20s -> loss-marks=1 read=none"


def _lost_with_the_leader(profile: Profile) -> _Steps:
    followers = _ids(range(2, profile.replication_factor + 1))
    verb, result = ("acknowledges", "0") if profile.acks == "1" else ("stores", "unknown")
    text = f"The leader, broker 1, {verb} a record that no follower has copied yet."
    yield text, f"cut 1 {followers}\nproduce lost acks={profile.acks} -> result={result} log.1=lost"
    yield "It crashes, and broker 2 leads without the record.", "crash 1\nadvance 8s -> leader=2"
    text = "Broker 1 returns and cuts it. `floodmark losses list --all` still has it."
    yield text, "heal\nstart 1\nadvance 3s -> read=none log.1=none"


def _writes_stop(profile: Profile, failures: int) -> _Steps:
    factor = profile.replication_factor
    down = range(factor - failures + 1, factor + 1)
    verb = "goes" if failures == 1 else "go"
    yield f"{name_brokers(down).capitalize()} {verb} down.", f"crash {_ids(down)}"
    if failures == factor:
        yield "No replica is left to lead.", "produce refused -> result=unknown"
    else:
        text = (
            f"The ISR has {factor - failures} of the {profile.min_insync_replicas} that it needs, "
            "so writes are refused until one has caught up again."
        )
        yield text, "produce refused -> result=NOT_ENOUGH_REPLICAS"
