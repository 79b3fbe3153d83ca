"""Waiting for proof that a leader had not been replaced when a read arrived."""

from collections.abc import Iterable

from floodmark.host.interface import Clock
from floodmark.replication.leader import Leader

POLL_MS = 20


async def await_confirmation(clock: Clock, leaders: Iterable[Leader], as_of_ms: int) -> None:
    """Ask `Leader.has_led_since` afterwards, since the proof may not have come.

    A read of the metadata store is proof at once. While the store is away, it takes the next two
    fetches of every follower in the ISR.
    """
    for leader in leaders:
        deadline_ms = as_of_ms + leader.max_silence_ms
        while (
            not leader.has_led_since(as_of_ms)
            and not leader.may_be_deposed
            and clock.monotonic_ms() < deadline_ms
        ):
            await clock.sleep(POLL_MS)
