"""The metadata log in ZooKeeper, for brokers on several machines. Under `<path>/floodmark`:

head                        the layout version; its node version is the log's end
log/<position>              one entry
snapshot                    which snapshot counts: "<position> <writer> <parts>"
parts/<position>-<writer>-<number>
sessions/<name>             ephemeral
"""

import os
from collections.abc import Callable
from contextlib import suppress

from kazoo.exceptions import BadVersionError, NodeExistsError, NoNodeError
from kazoo.security import ACL, CREATOR_ALL_ACL, OPEN_ACL_UNSAFE, make_digest_acl

from floodmark.config.security import ZooKeeperAccess
from floodmark.errors import FloodmarkError
from floodmark.metadata.stores.interface import (
    MAX_ENTRIES_PER_READ,
    MAX_ENTRY_BYTES,
    Snapshot,
    StoreUnavailableError,
    TrimmedError,
)
from floodmark.metadata.stores.zookeeper_connection import ZooKeeperConnection

LAYOUT_VERSION = 1
_LAYOUT = str(LAYOUT_VERSION).encode()
_PARENTS = ("log", "parts", "sessions")
_OPEN_ACCESS = ZooKeeperAccess()


def _acl_for(access: ZooKeeperAccess) -> list[ACL] | None:
    if access.sets_acl and (login := access.login):
        return [make_digest_acl(login.user, login.password, all=True)]
    return list(CREATOR_ALL_ACL) if access.sets_acl else None


class ZooKeeperStore:
    def __init__(
        self, connect: str, session_timeout_ms: int, access: ZooKeeperAccess = _OPEN_ACCESS
    ) -> None:
        self.location = f"ZooKeeper at {connect}"
        servers, _, path = connect.partition("/")
        self._root = "/".join(["", *filter(None, path.split("/")), "floodmark"])
        self._head = f"{self._root}/head"
        self._pointer = f"{self._root}/snapshot"
        self._connection = ZooKeeperConnection(servers, session_timeout_ms, access)
        self._zk = self._connection.client
        self._zk.default_acl = _acl_for(access)
        self._call = self._connection.call
        self._on_growth: Callable[..., None]

    async def open(self, on_growth: Callable[[], None]) -> None:
        self._on_growth = self._connection.on_loop(on_growth)
        try:
            await self._connection.connect()
            # The nodes above the root may be shared with other programs, so they stay open.
            chroot = self._root.rpartition("/")[0] or "/"
            await self._call(self._zk.ensure_path_async, chroot, OPEN_ACL_UNSAFE)
            for parent in _PARENTS:
                await self._call(self._zk.ensure_path_async, f"{self._root}/{parent}")
            for path, data in ((self._pointer, b""), (self._head, _LAYOUT)):
                with suppress(NodeExistsError):
                    await self._call(self._zk.create_async, path, data)
            layout, _ = await self._call(self._zk.get_async, self._head, self._on_growth)
            await self._secure_existing_nodes()
        except StoreUnavailableError as error:
            raise FloodmarkError(
                f"Cannot use {self.location}: {error}. Start ZooKeeper, or correct "
                "zookeeper.connect and the other zookeeper settings."
            ) from None
        if layout != _LAYOUT:
            raise FloodmarkError(
                f"{self.location} holds metadata in a layout that this Floodmark does not read. "
                "Upgrade Floodmark."
            )

    async def _secure_existing_nodes(self) -> None:
        """Set the ACL on a cluster that had none. The root comes last, to show that all is done."""
        acl = self._zk.default_acl
        present, _ = await self._call(self._zk.get_acls_async, self._root)
        if acl is None or present != OPEN_ACL_UNSAFE:
            return
        paths = [self._head, self._pointer]
        for parent in _PARENTS:
            path = f"{self._root}/{parent}"
            paths += [path, *(f"{path}/{name}" for name in await self._children(parent))]
        for path in (*paths, self._root):
            with suppress(NoNodeError):
                await self._call(self._zk.set_acls_async, path, acl)

    async def append(self, position: int, entry: bytes) -> bool:
        transaction = self._zk.transaction()
        transaction.set_data(self._head, _LAYOUT, version=position - 1)
        transaction.create(self._entry(position), entry)
        results = await self._call(transaction.commit_async)
        if isinstance(results[0], BadVersionError):
            return False
        if any(isinstance(result, Exception) for result in results):
            raise StoreUnavailableError(f"it refused entry {position}: {results}")
        return True

    async def read(self, position: int) -> list[bytes]:
        await self._sync()
        try:
            _, head = await self._call(self._zk.get_async, self._head, self._on_growth)
        except NoNodeError:
            raise StoreUnavailableError(f"{self._head} is gone; restore its data") from None
        positions = range(position, head.version + 1)[:MAX_ENTRIES_PER_READ]
        paths = [self._entry(each) for each in positions]
        try:
            found = await self._connection.call_each(self._zk.get_async, paths)
        except NoNodeError:
            raise TrimmedError from None
        return [data for data, _ in found]

    def _entry(self, position: int) -> str:
        return f"{self._root}/log/{position}"

    async def _children(self, parent: str) -> list[str]:
        return list(await self._call(self._zk.get_children_async, f"{self._root}/{parent}"))

    async def _sync(self) -> None:
        """Make the connected server catch up, since it may lag behind the ensemble's leader."""
        await self._call(self._zk.sync_async, self._root)

    async def save_snapshot(self, snapshot: Snapshot, *, trim_through: int) -> None:
        writer = os.urandom(8).hex()
        starts = range(0, len(snapshot.data), MAX_ENTRY_BYTES)
        try:
            for number, start in enumerate(starts):
                path = f"{self._root}/parts/{snapshot.position}-{writer}-{number}"
                part = snapshot.data[start : start + MAX_ENTRY_BYTES]
                await self._call(self._zk.create_async, path, part)
            kept = await self._point_at(snapshot.position, writer, len(starts))
            await self._clean_up(*kept, trim_through)
        except NoNodeError:
            raise StoreUnavailableError(f"nodes under {self._root} are gone") from None

    async def _point_at(self, position: int, writer: str, parts: int) -> tuple[int, str]:
        """Move the pointer, only ever forward, to a complete snapshot. Return where it points."""
        while True:
            data, stat = await self._call(self._zk.get_async, self._pointer)
            if data:
                kept_position, kept_writer, _ = data.decode().split()
                if int(kept_position) >= position:
                    return int(kept_position), kept_writer
            with suppress(BadVersionError):
                pointer = f"{position} {writer} {parts}".encode()
                await self._call(self._zk.set_async, self._pointer, pointer, stat.version)
                return position, writer

    async def _clean_up(self, kept_position: int, kept_writer: str, trim_through: int) -> None:
        obsolete = []
        for name in await self._children("parts"):
            position, writer, _ = name.split("-")
            # A later snapshot may still be being written. These can never be pointed at again.
            if int(position) <= kept_position and writer != kept_writer:
                obsolete.append(f"{self._root}/parts/{name}")
        entries = await self._children("log")
        obsolete += [self._entry(p) for p in sorted(map(int, entries)) if p <= trim_through]
        for path in obsolete:
            with suppress(NoNodeError):
                await self._call(self._zk.delete_async, path)

    async def load_snapshot(self) -> Snapshot | None:
        await self._sync()
        try:
            data, _ = await self._call(self._zk.get_async, self._pointer)
            if not data:
                return None
            position, writer, count = data.decode().split()
            stem = f"{self._root}/parts/{position}-{writer}"
            parts = [await self._call(self._zk.get_async, f"{stem}-{n}") for n in range(int(count))]
        except NoNodeError:
            raise StoreUnavailableError("its snapshot was replaced while it was read") from None
        return Snapshot(int(position), b"".join(part for part, _ in parts))

    async def renew_session(self, name: str) -> int:
        path = f"{self._root}/sessions/{name}"
        await self._sync()
        try:
            if await self._call(self._zk.exists_async, path) is None:
                await self._call(self._zk.create_async, path, b"", None, True)
        except (NoNodeError, NodeExistsError):
            raise StoreUnavailableError(f"{path} could not be created") from None
        return self._connection.session_timeout_ms

    async def list_sessions(self) -> frozenset[str]:
        await self._sync()
        try:
            return frozenset(await self._children("sessions"))
        except NoNodeError:
            raise StoreUnavailableError(f"nodes under {self._root} are gone") from None

    async def close(self) -> None:
        await self._connection.close()
