"""Prints how many random seeds it takes to catch each mutant, and fails if one is not caught."""

import sys
from concurrent.futures import ProcessPoolExecutor

from floodmark.sim.runs import run_seed
from tests.sim.mutants import CAUGHT_AT_RANDOM, SEARCH_LIMIT, catch


def _search(rule):
    """Whether seeds catch the removal of the rule, and a line that says how."""
    outcome = catch(rule, range(SEARCH_LIMIT))
    if outcome is None:
        return False, f"not caught   {rule}"
    if run_seed(outcome.seed).failure:
        return False, f"not shown    {rule}: seed {outcome.seed} fails with the rule too"
    return True, f"{outcome.seed + 1:4} seed(s) {rule}: {outcome.failure.guarantee}"


if __name__ == "__main__":
    missed = 0
    with ProcessPoolExecutor() as pool:
        for is_caught, line in pool.map(_search, sys.argv[1:] or CAUGHT_AT_RANDOM):
            print(line, flush=True)
            missed += not is_caught
    sys.exit(f"{missed} mutant(s) were not caught." if missed else 0)
