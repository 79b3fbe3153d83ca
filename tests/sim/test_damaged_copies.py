"""The checker lets a replica drop a log that was corrupt when it closed, and only that once."""

import pytest

from floodmark.replication.rules.truncation import FullTruncation, LogStart
from floodmark.sim.checks.copies import ReplicaCopy
from floodmark.sim.checks.verdicts import Excuse, Guarantee
from floodmark.sim.scenario.script import load
from tests.sim.directed import run_directed

EXCUSED = Guarantee.SAFE_TRUNCATION, Excuse.DAMAGED_REPLICA


def damage_beyond_repair(run):
    """Return broker 2's copy. Its log is now closed, and will soon be reopened."""
    steps, _ = load("damaged-log-is-copied-once").split("advance 10s")
    run.play(steps)
    copy = run.ctx.model.copies[2]
    assert copy.log is None and copy.is_corrupt
    return copy


@pytest.mark.parametrize("remembers", [True, False])
def test_reopening_may_cut_the_damage_away_before_the_log_is_dropped(monkeypatch, remembers):
    if not remembers:
        forgetful = property(lambda copy: False, lambda copy, value: None)
        monkeypatch.setattr(ReplicaCopy, "was_corrupt_when_closed", forgetful)

    def scenario(run):
        damage_beyond_repair(run)
        run.play("slow-disk 2 300ms")
        # The checker looks for corruption again at each entry of the metadata log.
        for number in range(60):
            run.play(f"alter via=1 retention.ms={10**9 + number}")
        run.play("heal\nadvance 5s -> log.2=i:1,j:2,k:2")

    cluster = run_directed(scenario)
    if remembers:
        assert cluster.violation is None
        assert cluster.verdicts.excused[EXCUSED] == 1
    else:
        assert cluster.violation.guarantee == Guarantee.SAFE_TRUNCATION


def test_a_log_that_has_been_copied_again_may_not_be_dropped():
    def scenario(run):
        copy = damage_beyond_repair(run)
        run.play("advance 10s -> log.2=i:1,j:2,k:2 isr=1,2")
        assert copy.was_corrupt_when_closed and run.cluster.violation is None
        truncation = FullTruncation(LogStart(), "a bug")
        loop = run.cluster.machines[2].run.process.loop
        loop.call_soon(copy.replica.replica_log.truncate_fully_and_start_at, copy.log, truncation)
        run.play("advance 1s")

    assert run_directed(scenario).violation.guarantee == Guarantee.SAFE_TRUNCATION
