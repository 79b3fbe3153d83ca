"""Validates the batches that are too costly for the event loop, one at a time, in a worker.

One batch may decompress to 128 MiB, so two at once would double the bound on memory. They would
also take the threads that flush the logs.
"""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from floodmark.host.interface import Workers
from floodmark.protocol.errors import ApiError, ErrorCode

T = TypeVar("T")

_MIN_REQUEST_BYTES = 16 * 1024  # A waiting request has a task, and so holds more than its bytes.


class ValidationQueue:
    def __init__(self, workers: Workers, max_bytes: int) -> None:
        self._workers = workers
        self._max_bytes = max_bytes
        self._held_bytes = 0
        self._lock = asyncio.Lock()

    async def run(self, validate: Callable[[], T], request_bytes: int) -> T:
        # The memory pool stops counting a request when its connection is lost, so count it here.
        if self._held_bytes > self._max_bytes:
            raise ApiError(ErrorCode.REQUEST_TIMED_OUT, "Too little memory to validate it now.")
        held_bytes = max(request_bytes, _MIN_REQUEST_BYTES)
        self._held_bytes += held_bytes
        try:
            async with self._lock:
                return await self._workers.run(validate)
        finally:
            self._held_bytes -= held_bytes
