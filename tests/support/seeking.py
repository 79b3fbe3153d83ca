"""This runs a search by time on a bare log."""

import asyncio
from types import SimpleNamespace

from floodmark.replication.time_search import TimeSearch


def seek(log, timestamp, below, meanwhile=lambda: None, has_resigned=lambda: False):
    """Return (offset, timestamp). None asks for the greatest. `meanwhile` runs at each wait."""

    async def pace(cost):
        meanwhile()

    async def run(work):
        result = work()
        meanwhile()
        return result

    host = SimpleNamespace(pacer=SimpleNamespace(pace=pace), workers=SimpleNamespace(run=run))
    host.seek_lock = asyncio.Lock()
    search = TimeSearch(host, log, below, has_resigned)
    found = asyncio.run(
        search.first_with_max_timestamp()
        if timestamp is None
        else search.first_at_or_after(timestamp)
    )
    return found and (found.offset, found.timestamp)
