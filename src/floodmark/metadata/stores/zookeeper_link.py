"""kazoo's threaded client, as calls that an event loop can await and that end in time."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from kazoo.client import KazooClient
from kazoo.exceptions import (
    BadVersionError,
    KazooException,
    NoAuthError,
    NodeExistsError,
    NoNodeError,
)
from kazoo.retry import KazooRetry

from floodmark.config.credentials import Tls
from floodmark.config.security import ZooKeeperAccess
from floodmark.metadata.stores.interface import StoreUnavailableError

_CONNECT_LIMIT_S = 8
_CALL_LIMIT_S = 4
_CLOSE_LIMIT_S = 2
_ANSWERS = (BadVersionError, NodeExistsError, NoNodeError)


class Link:
    def __init__(self, servers: str, session_timeout_ms: int, access: ZooKeeperAccess) -> None:
        tls, login = access.tls or Tls(), access.login
        self.session_timeout_ms = session_timeout_ms
        logger = logging.Logger("kazoo", level=1)
        logger.addFilter(self._note_granted_timeout)
        self.client = KazooClient(
            servers,
            timeout=session_timeout_ms / 1000,
            connection_retry=KazooRetry(max_tries=-1, delay=0.05, max_delay=0.5),
            logger=logger,
            auth_data=[("digest", f"{login.user}:{login.password}")] if login else None,
            use_ssl=access.tls is not None,
            certfile=tls.certificate or None,
            keyfile=tls.certificate or None,
            keyfile_password=tls.password or None,
            ca=tls.authorities or None,
            check_hostname=tls.checks_host,
        )

    def _note_granted_timeout(self, record: logging.LogRecord) -> bool:
        # ZooKeeper clamps the timeout to between 2 and 20 ticks, and kazoo tells only its log.
        if "negotiated session timeout" in str(record.msg):
            granted = record.getMessage().partition("negotiated session timeout:")[2]
            self.session_timeout_ms = int(granted.split()[0])
        return False

    def on_loop(self, callback: Callable[[], object]) -> Callable[..., None]:
        """A function for kazoo's threads to call."""
        loop = asyncio.get_running_loop()

        def hand_over(*_: object) -> None:
            with suppress(RuntimeError):  # The loop has ended.
                loop.call_soon_threadsafe(callback)

        return hand_over

    async def connect(self) -> None:
        connected = asyncio.Event()
        self.client.add_listener(self.on_loop(connected.set))
        self.client.start_async()
        try:
            await asyncio.wait_for(connected.wait(), _CONNECT_LIMIT_S)
        except TimeoutError:
            raise StoreUnavailableError(f"no server answered in {_CONNECT_LIMIT_S} s") from None

    async def call(self, start: Callable[..., Any], *arguments: object) -> Any:
        """Raises those of kazoo's errors that are an answer; any other means that there is none."""
        (value,) = await self._finish(lambda: [start(*arguments)])
        return value

    async def call_each(self, start: Callable[[str], Any], paths: Iterable[str]) -> list[Any]:
        return await self._finish(lambda: [start(path) for path in paths])

    async def _finish(self, start: Callable[[], list[Any]]) -> list[Any]:
        # Without a connection kazoo would queue the requests, with no bound.
        if not self.client.connected:
            raise StoreUnavailableError("there is no connection to ZooKeeper")
        try:
            return [await self._value(result) for result in start()]
        except _ANSWERS:
            raise
        except NoAuthError:
            raise StoreUnavailableError(
                "the cluster's nodes are closed to this broker; check floodmark.zookeeper.user "
                "and its password"
            ) from None
        except TimeoutError:
            raise StoreUnavailableError(f"ZooKeeper was silent for {_CALL_LIMIT_S} s") from None
        except (KazooException, OSError) as error:
            raise StoreUnavailableError(f"ZooKeeper failed with {type(error).__name__}") from None

    async def _value(self, result: Any) -> Any:
        if not result.ready():
            ready = asyncio.Event()
            result.rawlink(self.on_loop(ready.set))
            async with asyncio.timeout(_CALL_LIMIT_S):
                await ready.wait()
        return result.get_nowait()

    async def close(self) -> None:
        stopped = asyncio.Event()
        report = self.on_loop(stopped.set)

        def stop() -> None:
            with suppress(KazooException, OSError):
                self.client.stop()
                self.client.close()
            report()

        # A daemon, since kazoo waits long for a server that is frozen.
        threading.Thread(target=stop, daemon=True).start()
        with suppress(TimeoutError):
            await asyncio.wait_for(stopped.wait(), _CLOSE_LIMIT_S)
