"""The `Host` of a running broker."""

import asyncio
from dataclasses import KW_ONLY, dataclass, field

from floodmark.events import EventSink
from floodmark.host.interface import Host
from floodmark.host.pacer import Pacer
from floodmark.host.steady_clock import SteadyClock
from floodmark.host.tasks import Tasks


@dataclass(frozen=True, slots=True)
class BrokerHost(Host):
    """A broker affects the outside only through this object, which holds no state of the broker."""

    clock: SteadyClock
    _: KW_ONLY
    tasks: Tasks  # A task that fails stops the broker.
    emit: EventSink
    # Seeks by time decompress one batch at a time, which bounds their memory and their threads.
    seek_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    pacer: Pacer = field(default_factory=Pacer)
