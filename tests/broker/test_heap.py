import subprocess
import sys

# The script has a process of its own, because freezing would affect every later test.
SCRIPT = """
import gc, sys, weakref
from floodmark.broker.heap import LARGE_HEAP_BLOCKS, SurvivorFreezer

class Cycle:
    def __init__(self):
        self.itself = self

gc.callbacks.append(SurvivorFreezer())
gc.collect()
assert gc.get_objects(), "a small heap was frozen"
heap, cycle = [[] for _ in range(2 * LARGE_HEAP_BLOCKS)], Cycle()
gc.collect()
assert len(gc.get_objects()) < 100, "the next collection would visit the survivors"
gone = weakref.ref(cycle)
del cycle
heap += [[] for _ in range(sys.getallocatedblocks() + 10_000)]
gc.collect()
assert gone() is None, "a frozen cycle outlived a doubling of the heap"
"""


def test_a_large_heap_is_visited_again_only_when_it_has_doubled():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
