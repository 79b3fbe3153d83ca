"""A loss excuses only what it touches: each check still fails for a bug that lies beside a loss."""

from contextlib import nullcontext

import pytest

from floodmark.sim.checks.verdicts import Guarantee
from floodmark.sim.scenario.player import play
from floodmark.sim.scenario.script import load
from tests.sim.directed import OFFSETS, run_directed
from tests.sim.mutants import without

BUGS = []


def bug(guarantee, rule):
    """The scenario passes as it is, and breaks the guarantee once the rule is taken out."""

    def register(scenario):
        BUGS.append(pytest.param(scenario, guarantee, rule, id=scenario.__name__))
        return scenario

    return register


def lose_a_plain_record(run):
    run.begin()
    run.play("produce kept\nproduce lost")
    run.lose("t", 1)


def lose_a_record_of_another_member(run):
    run.begin()
    run.do(run.owner().leave(1))
    run.lose(OFFSETS, 2)


@bug(Guarantee.ATOMICITY, "a successor aborts what is open")
def a_successor_commits_what_a_zombie_wrote(run):
    lose_a_plain_record(run)
    member = run.owner()
    run.transact(run.producer(), member, 1, commit=None)
    run.transact(run.producer(), member, 1)
    run.transactions.check()


@bug(Guarantee.ATOMICITY, "an open transaction times out")
def a_transaction_hangs(run):
    lose_a_plain_record(run)
    run.transact(run.producer(), run.owner(), 1, commit=None)
    run.play("advance 25s")
    run.transactions.check()


@bug(Guarantee.ATOMICITY, "read_committed stops at the stable offset")
def a_consumer_reads_an_open_transaction(run):
    lose_a_plain_record(run)
    run.play("delete-records 1")
    run.transact(run.producer(), run.owner(), 1, commit=None)
    run.read_committed()


@bug(Guarantee.ATOMICITY, "ListOffsets stops at the stable offset")
def an_open_transaction_is_called_stable(run):
    lose_a_plain_record(run)
    run.play("produce again")
    run.transact(run.producer(), run.owner(), 1, commit=None)
    run.read_committed()


@bug(Guarantee.EXACTLY_ONCE, "an offset waits for its marker")
def an_aborted_offset_is_built_on(run):
    lose_a_plain_record(run)
    member, producer = run.owner(), run.producer()
    run.transact(producer, member, 1, commit=False)
    offset = run.do(run.applications._fetch_offset(run.client, 1, 0))
    run.transact(producer, member, offset + 1)
    run.transactions.check()


@bug(Guarantee.GROUPS, "a partition moves only once its owner lets go")
def two_members_own_a_partition(run):
    lose_a_record_of_another_member(run)
    first = run.owner()
    run.grow(2)
    run.heartbeat(first, run.member())


@bug(Guarantee.GROUPS, "a member is told of a partition that it must give up")
def a_member_that_once_timed_out_keeps_a_partition(run):
    run.begin()
    first, second = run.owner(), run.member()
    run.play("pause 1")
    first._client.timeout_ms = 100
    run.heartbeat(first)
    run.play("resume 1")
    run.grow(2)
    run.heartbeat(first, first, second, first, first, second)


@bug(Guarantee.GROUPS, "only a current member commits")
def a_former_member_commits(run):
    lose_a_record_of_another_member(run)
    former = run.join_and_commit()
    run.play("advance 10s")
    run.join_and_commit()
    run.commit(*former)


@bug(Guarantee.GROUPS, "a new coordinator reads its whole log")
def a_commit_is_forgotten(run):
    lose_a_record_of_another_member(run)
    run.join_and_commit()
    run.play("stop 1\nstart 1\nadvance 1s")
    run.fetch_commit(1)


@bug(Guarantee.GROUPS, "a commit is acknowledged only when it is replicated")
def a_commit_is_acknowledged_early(run):
    run.begin("1,2")
    member = run.join_and_commit()
    run.play("delay 1 2 500ms")
    run.commit(*member)


@bug(Guarantee.GROUPS, "a coordinator proves that it still leads")
def a_deposed_coordinator_gives_an_old_commit(run):
    run.begin("1,2,3")
    member, old = run.join_and_commit(), run.model(OFFSETS).stored.leader
    others = ",".join(str(id) for id in (1, 2, 3) if id != old)
    run.play(f"cut store {old} way=one\nfirewall {others} {old}\nadvance 500ms")
    assert run.model(OFFSETS).stored.leader != old
    run.commit(*member)
    run.fetch_commit(old)


@bug(Guarantee.FENCING, "an older producer epoch is refused")
def a_replaced_producer_writes(run):
    lose_a_plain_record(run)
    run.play("produce new sequence=0 epoch=1\nproduce old sequence=1 epoch=0")


@bug(Guarantee.FENCING, "requests name the leader's epoch")
def a_fetch_names_another_leaders_epoch(run):
    run.play("start 1,2\ncreate 1,2\nproduce a\nstop 1 -> leader=2")
    key = run.ctx.key
    data = run.do(run.cluster.client().fetch(2, key, 0, epoch=0))
    if not data.error_code:
        run.cluster.answers.fetched(key, 2, 0, 0, bytes(data.records))


@bug(Guarantee.IDEMPOTENCE, "a producer's first batch is not overtaken")
def a_producer_begins_in_the_middle(run):
    run.play("start 1\ncreate 1\nproduce lost")
    run.lose("t", 1)
    run.play("produce second sequence=1")


@bug(Guarantee.COMPACTION, "a replica that missed tombstones truncates fully")
def a_deleted_key_returns(run):
    run.play("""
        set log.cleaner.backoff.ms=1000
        start 1,2
        create 1,2 cleanup.policy=compact delete.retention.ms=0 min.insync.replicas=1
        produce k:old,j:kept
        stop 2
        produce other:lost
    """)
    run.lose("t", 1)
    run.play("""
        alter max.compaction.lag.ms=1
        produce k:
        advance 15s    -> log.1=j:kept
        start 2        -> isr=1,2
    """)
    run.cluster.check_recovery()


@pytest.mark.parametrize(("scenario", "guarantee", "rule"), BUGS)
@pytest.mark.parametrize("has_bug", [False, True])
def test_a_check_fails_exactly_when_the_broker_has_the_bug(scenario, guarantee, rule, has_bug):
    with without(rule) if has_bug else nullcontext():
        violation = run_directed(scenario).violation
    assert (violation and violation.guarantee) == (guarantee if has_bug else None), violation


def test_a_commit_by_a_leader_whose_disk_fails_in_the_same_turn_is_seen():
    def scenario(run):
        # The follower's first use of its failed disk is to open the log of the offsets.
        run.play("set floodmark.max.open.segments=1")
        run.play("set replica.high.watermark.checkpoint.interval.ms=600000")
        run.begin("1,2", settings="min.insync.replicas=1")
        run.join_and_commit()
        leader = run.model(OFFSETS).stored.leader
        follower = 3 - leader
        run.play(f"""
            delete
            create {leader},{follower}
            advance 2s
            cut {follower} {leader} way=one
            produce a acks=1   -> end.{follower}=1
            crash {leader}
            fail-dir {follower} 1
            advance 8s         -> processes=0
        """)
        assert len(run.ctx.model.committed) == 1

    assert run_directed(scenario).violation is None


def test_a_removed_segment_excuses_only_its_own_records():
    name = "moved-away-without-its-oldest-segment"
    steps = load(name).replace("-> losses=1-2", "")
    with without("a log is searched for lost records before it goes"):
        failure = play(name, steps).failure
    assert failure.guarantee == Guarantee.LEDGER
    assert "cut the committed offset 1 " in failure.detail
