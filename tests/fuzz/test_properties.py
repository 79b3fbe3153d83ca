import random
from collections import Counter

import pytest

from tests.fuzz.properties import PROPERTIES


@pytest.mark.parametrize(
    ("name", "runs"), [("codec", 20_000), ("batch", 20_000), ("recovery", 500)]
)
def test_it_holds_for_changed_samples(name, runs):
    holds, samples = PROPERTIES[name]
    chance, known, outcomes = random.Random(0), list(samples()), Counter()
    for _ in range(runs):
        data = bytearray(chance.choice(known))
        for _ in range(chance.randrange(1, 4)):
            at, new = (
                chance.randrange(len(data) + 1),
                chance.choice([0, 1, 0x80, 0xFF, chance.randrange(256)]),
            )
            data[at : at + chance.choice([0, 1, 1, 1, 4])] = [new]
        outcomes[holds(bytes(data))] += 1
    assert min(outcomes["accepted"], outcomes["refused"]) > runs // 50
