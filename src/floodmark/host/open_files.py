"""How a broker shares out its limit on open files, so that no use of them can starve another."""

import os
import resource
from typing import NamedTuple

LISTEN_BACKLOG = 1024
_UNLIMITED = 1 << 20


class OpenFileBudget(NamedTuple):
    """The rest of the limit is for the metadata store, the event loop and connections to peers."""

    connections: int
    segments: int
    workers: int  # Each worker has up to four files open at a time.
    # A connection beyond the limit holds its file for about four turns of the event loop.
    accepts_per_turn: int


def open_file_budget() -> OpenFileBudget:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = _UNLIMITED if limit == resource.RLIM_INFINITY else limit
    return OpenFileBudget(
        connections=limit // 2,
        segments=max(limit * 3 // 8 - 192, limit // 16, 1),
        workers=max(min(limit // 64, (os.cpu_count() or 1) + 4, 32), 2),
        accepts_per_turn=max(min(limit // 64, LISTEN_BACKLOG), 1),
    )
