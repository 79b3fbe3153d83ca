"""The checker sees a commit even if the broker crashes in its first reaction to it."""

from tests.sim.directed import run_directed


def test_a_commit_that_a_crash_interrupts_still_counts():
    def scenario(run):
        run.begin(settings="floodmark.flush.on.one.machine=true")
        machine = run.cluster.machines[1]
        leader = run.model("t").copies[1].leader
        # A coordinator waits in this way, and writes its markers as soon as it is called.
        leader.waiting.for_commit.add(lambda error: machine.crash(), 1)
        run.play("produce a -> processes=0")
        assert len(run.model("t").committed) == 1
        run.play("start 1\nadvance 2s -> leader=1 read=a")

    assert run_directed(scenario).violation is None
