"""Keeps Python's full garbage collections short in a broker with many partitions or groups.

A full collection visits every object, which takes over 0.1 s with 10,000 partitions. So once the
heap is large, whatever survives a full collection is frozen, and later ones pass it over. Frozen
objects are still freed when nothing refers to them, unless they form a cycle. To find those, one
collection visits everything again each time that the heap has doubled.
"""

import gc
import sys

LARGE_HEAP_BLOCKS = 200_000  # This is in addition to what the modules take.
OLDEST_GENERATION = 2


class SurvivorFreezer:
    """This is a callback for `gc.callbacks`."""

    def __init__(self) -> None:
        self._large_blocks = sys.getallocatedblocks() + LARGE_HEAP_BLOCKS
        self._thaw_blocks: int | None = None  # This is set while survivors are frozen.

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        if info["generation"] < OLDEST_GENERATION:
            return
        blocks = sys.getallocatedblocks()
        if phase == "start":
            if self._thaw_blocks and blocks > self._thaw_blocks:
                self._thaw_blocks = None
                gc.unfreeze()
        elif self._thaw_blocks or blocks > self._large_blocks:
            self._thaw_blocks = self._thaw_blocks or 2 * blocks
            gc.freeze()
