from collections import Counter
from random import Random

import pytest

from floodmark.admin.layout import Layout, copies_needed, plan_drain, plan_factor, plan_rebalance
from floodmark.errors import FloodmarkError


def layout_of(racks, assignments):
    replicas = {("t", index): list(each) for index, each in enumerate(assignments)}
    return Layout(racks, replicas, dict(replicas))


@pytest.mark.parametrize("seed", range(50))
def test_rebalancing_evens_the_load_with_the_fewest_copies(seed):
    rng = Random(seed)
    brokers = list(range(rng.randint(3, 7)))
    used = brokers[: rng.randint(3, len(brokers))]
    layout = layout_of(
        dict.fromkeys(brokers), [rng.sample(used, 3) for _ in range(rng.randint(1, 40))]
    )
    plan = plan_rebalance(layout)
    after = (layout.replicas | plan).values()
    assert all(len(set(replicas)) == 3 for replicas in after)
    for counts in (Counter(b for each in after for b in each), Counter(each[0] for each in after)):
        assert max(counts[b] for b in brokers) - min(counts[b] for b in brokers) <= 1

    before = Counter(b for each in layout.replicas.values() for b in each)
    share, extra = divmod(before.total(), len(brokers))
    loads = sorted((before[b] for b in brokers), reverse=True)
    surplus = sum(max(load - share - (rank < extra), 0) for rank, load in enumerate(loads))
    assert copies_needed(layout, plan) == surplus
    assert plan_rebalance(layout_of(layout.racks, after)) == {}


def test_every_plan_spreads_over_racks_before_it_evens_the_load():
    racks = {1: "a", 2: "a", 3: "a", 4: "b", 5: "b"}
    in_one_rack = layout_of(racks, [[1, 2], [2, 3], [3, 1]] * 4)
    spread = layout_of(racks, [[1, 4]] * 6)
    plans = [
        plan_rebalance(in_one_rack),
        plan_drain(spread, 4),
        plan_factor(layout_of(racks, [[1]] * 6), "t", 2),
        plan_factor(layout_of(racks, [[1, 2, 4]] * 6), "t", 2),
    ]
    assert [len(plan) for plan in plans] == [12, 6, 6, 6]
    for plan in plans:
        assert all({racks[b] for b in replicas} == {"a", "b"} for replicas in plan.values())


def test_shrinking_keeps_the_replicas_that_are_in_sync():
    layout = layout_of(dict.fromkeys([1, 2, 3]), [[1, 2, 3]])
    layout.in_sync["t", 0] = [3]
    assert plan_factor(layout, "t", 1) == {("t", 0): [3]}
    with pytest.raises(FloodmarkError, match="--replication-factor 2"):
        plan_drain(layout, 1)
