"""The cache of a leader's latest batches, compared with a plain list of all of them."""

import random

import pytest

from floodmark.replication.recent_batches import (
    MAX_BATCH_BYTES,
    MAX_PARTITION_BYTES,
    CacheBudget,
    RecentBatches,
)


@pytest.mark.parametrize("seed", range(5))
def test_it_gives_the_right_batches_or_none_and_stays_within_its_bounds(seed):
    rng, budget, hits = random.Random(seed), CacheBudget(400_000), 0
    logs = [(RecentBatches(budget, 7), []) for _ in range(3)]
    for _ in range(2000):
        cache, batches = rng.choice(logs)
        base = batches[-1][1] if batches else 7
        size = MAX_BATCH_BYTES if rng.random() < 0.01 else rng.randrange(61, 9000)
        batches.append((base, end := base + rng.randint(1, 3), data := rng.randbytes(size)))
        cache.add(memoryview(data), end)
        if rng.random() < 0.02:
            cache.drop_below(rng.randrange(end - 30, end + 2))
        offset = rng.randrange(end - 20, end + 1)
        below = rng.randrange(offset, end + 2)
        if found := cache.find(offset, below):
            hits += 1
            assert any(first == offset for first, _, _ in batches)
            assert found == [
                each for first, last, each in batches if offset <= first < last <= below
            ]
        kept = [sum(map(len, each._batches)) for each, _ in logs]
        assert (
            max(kept) <= MAX_PARTITION_BYTES and sum(kept) <= 400_000 - budget.free_bytes <= 400_000
        )
    for cache, _ in logs:
        cache.clear()
    assert hits > 200 and budget.free_bytes == 400_000
