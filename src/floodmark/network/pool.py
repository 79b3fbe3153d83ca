"""Keeps one open connection to each broker, and opens another when that connection has closed."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Generic, TypeVar

from floodmark.network.connection import Connection

K = TypeVar("K")  # The key that names a broker: its id or its address.
_Attempt = asyncio.Task[Connection | OSError]


class ConnectionPool(Generic[K]):
    def __init__(
        self,
        connect: Callable[[K], Awaitable[Connection]],
        spawn: Callable[[Coroutine[Any, Any, Any]], asyncio.Task[Any]] = asyncio.create_task,
    ) -> None:
        self._connect = connect
        self._spawn = spawn
        self._attempts: dict[K, _Attempt] = {}

    async def get(self, key: K) -> Connection:
        """Return an open connection to the broker, or raise `OSError`.

        Concurrent callers share one attempt, so a burst of requests opens only one connection.
        The attempt runs in its own task, so a caller that is cancelled does not fail the others.
        """
        attempt = self._attempts.get(key)
        if attempt is None or (attempt.done() and not _open_connection(attempt)):
            attempt = self._attempts[key] = self._spawn(self._try_to_connect(key))
        if not attempt.done():
            await asyncio.wait([attempt])
        if attempt.cancelled():
            raise ConnectionAbortedError("the connection was closed before it had opened")
        if isinstance(result := attempt.result(), OSError):
            raise result
        return result

    async def _try_to_connect(self, key: K) -> Connection | OSError:
        try:
            return await self._connect(key)
        except OSError as error:
            return error  # A task that raised would stop the broker that spawned it.

    def close(self) -> None:
        """Close every connection and cancel every attempt. A later `get` connects again."""
        for attempt in self._attempts.values():
            if not attempt.cancel() and (connection := _open_connection(attempt)):
                connection.close()
        self._attempts.clear()


def _open_connection(finished: _Attempt) -> Connection | None:
    result = None if finished.cancelled() or finished.exception() else finished.result()
    return None if result is None or isinstance(result, OSError) or result.is_closed else result
