import json
import os
from itertools import chain

import pytest
from click.testing import CliRunner

from floodmark.cli.main import main
from floodmark.sim.runs import run_seed
from tests.sim.mutants import CAUGHT_BY_SEED, SEARCH_LIMIT, catch, without
from tests.support.commands import fail, report, succeed


@pytest.mark.timeout(800)
def test_a_fixed_batch_passes_and_reaches_every_fault_and_rare_state():
    found = report("simulate", "--runs", 100)
    assert (found["runs"], found["violations"]) == (100, [])
    assert [
        name for name, count in (found["faults"] | found["rare_states"]).items() if not count
    ] == []


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(44, id="compaction and then a loss hide a producer from the winner"),
        pytest.param(26069, id="a throttled move outlasts the usual recovery"),
        pytest.param(20440, id="compaction hides a producer's epoch from a new replica"),
        pytest.param(29942, id="a deletion passes an open transaction on a slow disk"),
    ],
)
def test_what_is_allowed_raises_no_alarm(seed):
    assert run_seed(seed).failure is None


def test_the_digest_depends_on_the_seed_alone():
    def digest(seed, hash_seed):
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return json.loads(
            succeed("simulate", "--seed", seed, "--runs", 4, "--json", env=environment)
        )["digest"]

    assert digest(7, "1") == digest(7, "2") != digest(8, "1")


def test_overrides_take_effect_or_are_refused():
    shown = succeed("simulate", "--timeline", "--override", "replication.factor=5")
    assert b"default.replication.factor=5" in shown
    assert b"broker-5" in shown
    assert "Did you mean" in fail("simulate", "--override", "min.insync.replica=1")
    assert "sets listeners itself" in fail("simulate", "--override", "listeners=A://b:1")


@pytest.mark.parametrize(("rule", "seed"), CAUGHT_BY_SEED.items())
def test_random_seeds_catch_the_removal_of_a_rule(rule, seed):
    assert catch(rule, chain([seed], range(SEARCH_LIMIT)))


def test_a_failure_prints_its_timeline_and_a_command_that_replays_it():
    rule = "nothing commits below min ISR"
    failing = catch(rule, range(SEARCH_LIMIT))
    with without(rule):
        first = CliRunner().invoke(main, ["simulate", "--seed", str(failing.seed)])
        command = first.output.partition("Replay it with: floodmark ")[2].partition("\n")[0]
        again = CliRunner().invoke(main, [*command.split(), "--json"])
    assert (first.exit_code, again.exit_code) == (1, 1)
    assert failing.timeline[-1] in first.output
    assert json.loads(again.output)["violations"][0]["detail"] == failing.failure.detail
