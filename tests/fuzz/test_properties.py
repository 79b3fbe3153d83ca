import random
from collections import Counter

import pytest

from tests.fuzz.properties import PROPERTIES


@pytest.mark.parametrize(
    ("name", "runs"), [("codec", 20_000), ("batch", 20_000), ("recovery", 500)]
)
def test_each_property_holds_for_mutated_samples(name, runs):
    holds, samples = PROPERTIES[name]
    rng, known, outcomes = random.Random(0), list(samples()), Counter()
    for _ in range(runs):
        data = bytearray(rng.choice(known))
        for _ in range(rng.randrange(1, 4)):
            at, new = (
                rng.randrange(len(data) + 1),
                rng.choice([0, 1, 0x80, 0xFF, rng.randrange(256)]),
            )
            data[at : at + rng.choice([0, 1, 1, 1, 4])] = [new]
        outcomes[holds(bytes(data))] += 1
    assert min(outcomes["accepted"], outcomes["refused"]) > runs // 50
