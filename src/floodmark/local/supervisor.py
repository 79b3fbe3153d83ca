"""Starts, stops and breaks the brokers of a local cluster. None outlives this process for long."""

import fcntl
import os
import shlex
import shutil
import signal
import socket
import sqlite3
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from floodmark.config.files import write_properties
from floodmark.errors import FloodmarkError
from floodmark.events import name_brokers
from floodmark.local.faults.disk import lose_unsynced
from floodmark.local.messages import Effect, RequestFault
from floodmark.local.mischief import Mischief
from floodmark.local.plan import (
    LOCK_FILE,
    BrokerPlan,
    Plan,
    check_data_directory,
    plan_throwaway_cluster,
)
from floodmark.local.processes import BrokerProcess, Nursery

STOP_LIMIT_S = 30
STORE_LOCK_LIMIT_S = 10
_CANCEL_CHECK_S = 0.05


class Supervisor:
    """Any thread may call it. A method that is given no ids does nothing, except `start`."""

    def __init__(
        self,
        plan: Plan,
        *,
        is_temporary: bool = False,
        leftovers: Iterable[Path] = (),
        on_end: Callable[[BrokerProcess], None] = lambda process: None,
    ) -> None:
        """`leftovers` are removed at the end, and so is the data of a temporary cluster."""
        self.plan = plan
        self.ids = [each.id for each in plan.brokers]
        self.processes: dict[int, BrokerProcess] = {}  # The latest run of each broker.
        self.mischief = Mischief(self.ids, plan.data / "tallies")
        self.log_file = plan.data / "faults.log"
        self._is_temporary = is_temporary
        self._leftovers = [*leftovers, plan.data if is_temporary else plan.data / "tallies"]
        self._on_end = on_end
        self._held = ExitStack()
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        with ExitStack() as held:
            self._claim_folder(held)
            self._nursery = Nursery(kills_at_end=self._is_temporary, leftovers=self._leftovers)
            held.callback(self._await_ends)
            held.callback(self._nursery.close)
            # Or an outgoing connection could take the port of a broker that is down. Only Linux
            # lets the broker bind it meanwhile.
            for each in self.plan.brokers if sys.platform == "linux" else ():
                family = socket.AF_INET6 if ":" in self.plan.host else socket.AF_INET
                guard = held.enter_context(socket.socket(family))
                guard.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                guard.bind((self.plan.host, each.port))
            self._held = held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._on_end = lambda process: None
        self._held.close()

    def _await_ends(self) -> None:
        self._end(list(self.processes), signal.SIGKILL)  # In case the nursery was killed.

    def _claim_folder(self, held: ExitStack) -> None:
        data = self.plan.data
        try:
            data.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = held.enter_context((data / LOCK_FILE).open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The next `up` counts the brokers by the highest directory, so that one comes first.
            for each in reversed(self.plan.brokers):
                each.log_dir.mkdir(mode=0o700, exist_ok=True)
            self.log_file.write_text("")
        except BlockingIOError:
            raise FloodmarkError(
                f"{data} is locked by another running `floodmark up`. Stop that one, or give "
                "--data another directory."
            ) from None
        except OSError as error:
            raise FloodmarkError(
                f"Cannot use {data}: {error.strerror}. Give --data a directory that this user may "
                "write to."
            ) from None

    def is_running(self, id: int) -> bool:
        return id in self.processes and not self.processes[id].has_ended

    @contextmanager
    def doing(self, what: str, *ids: int, detail: str = "") -> Iterator[None]:
        """Checks the ids, and puts the deed on the timeline."""
        for id in ids:
            self.plan.broker(id)
        now = datetime.now().isoformat(sep=" ", timespec="milliseconds")
        words = filter(None, [what, ",".join(map(str, ids)), detail])
        with self._lock:
            with self.log_file.open("a") as log:
                print(now, "FAULT  ", *words, file=log)
            yield

    # Processes

    def start(self, *ids: int) -> None:
        """Start those of these brokers, or of all, that are down, and wait until they serve."""
        with self.doing("start", *ids):
            wanted = (each for each in self.plan.brokers if each.id in (ids or self.ids))
            plans = [each for each in wanted if not self.is_running(each.id)]
            self._check_startable(each.id for each in plans)
            for process in self._launch(plans, holds_requests=False):
                process.await_ready()

    def start_together(
        self, topics: dict[str, int | None], is_cancelled: Callable[[], bool]
    ) -> dict[str, int] | None:
        """The first start of a cluster whose clients may be waiting already.

        No request is served until every broker has registered and these topics exist. Returns
        their numbers of partitions, or None as soon as `is_cancelled` is true.
        """

        def await_all(step: Callable[[BrokerProcess, float], bool]) -> bool:
            # Each round looks at every broker, so that a slow one cannot hide a failed one.
            while not is_cancelled():
                outcomes = [step(each, _CANCEL_CHECK_S / len(processes)) for each in processes]
                if all(outcomes):
                    return True
                for process in processes:
                    self._check_restore_can_end(process)
            return False

        with self.doing("start"):
            processes = self._launch(self.plan.brokers, holds_requests=True)
            if not await_all(BrokerProcess.await_registered):
                return None
            for process in processes:
                process.start_serving(topics)
            return processes[0].partition_counts if await_all(BrokerProcess.await_ready) else None

    def _check_restore_can_end(self, process: BrokerProcess) -> None:
        if absent := sorted(process.awaited_brokers - set(self.ids)):
            command = f"floodmark metadata restore {shlex.quote(str(process.plan.properties))}"
            without = " ".join(f"--without {id}" for id in absent)
            raise FloodmarkError(
                f"The metadata is being restored, and waits for {name_brokers(absent)}, which may "
                f"have a newer copy. Give --brokers {absent[-1]}; or, to go on without, run "
                f"`{command} {without}`."
            )

    def _launch(self, plans: list[BrokerPlan], *, holds_requests: bool) -> list[BrokerProcess]:
        for plan in plans:
            faults = self.mischief.faults_of(plan.id)
            self.processes[plan.id] = BrokerProcess(
                self._nursery, plan, faults, self._ended, holds_requests=holds_requests
            )
        for plan in plans:
            write_properties(plan.properties, plan.settings)  # For starting it by hand.
        return [self.processes[plan.id] for plan in plans]

    def _check_startable(self, ids: Iterable[int]) -> None:
        if isolated := [id for id in ids if id in self.mischief.isolated]:
            raise FloodmarkError(
                f"Broker {isolated[0]} is isolated, and cannot start without the metadata store. "
                "Heal the network first."
            )

    def _ended(self, process: BrokerProcess) -> None:
        self._on_end(process)

    def stop(self, *ids: int) -> None:
        with self.doing("stop", *ids):
            self._end(ids, signal.SIGTERM)

    def kill(self, *ids: int) -> None:
        with self.doing("kill", *ids):
            self._end(ids, signal.SIGKILL)

    def restart(self, *ids: int) -> None:
        self._check_startable(ids)
        self.stop(*ids)
        if ids:
            self.start(*ids)

    def power_cut(self, *ids: int) -> None:
        with self.doing("power cut", *ids):
            self._end(ids, signal.SIGKILL)
            for id in ids:
                with self._idle_directory(id):
                    lose_unsynced(self.plan.broker(id).unsynced_file)

    def wipe(self, *ids: int) -> None:
        with self.doing("wipe", *ids):
            self._end(ids, signal.SIGKILL)
            for id in ids:
                with self._idle_directory(id) as directory:
                    shutil.rmtree(directory)
                    directory.mkdir(mode=0o700)  # The next `up` counts the brokers by these.

    @contextmanager
    def _idle_directory(self, id: int) -> Iterator[Path]:
        directory = self.plan.broker(id).log_dir
        directory.mkdir(mode=0o700, exist_ok=True)
        with (directory / ".lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise FloodmarkError(f"Broker {id} was started by hand. Stop it first.") from None
            yield directory

    def pause(self, *ids: int) -> None:
        with self.doing("pause", *ids), self._store_lock():
            if down := [id for id in ids if not self.is_running(id)]:
                raise FloodmarkError(f"Broker {down[0]} is not running. Start it first.")
            for id in ids:
                self.processes[id].pause()

    @contextmanager
    def _store_lock(self) -> Iterator[None]:
        """A broker that froze while it held SQLite's write lock would hold up all the others."""
        if (path := self.plan.metadata_file) is None:
            yield
            return
        with closing(sqlite3.connect(path, STORE_LOCK_LIMIT_S, isolation_level=None)) as store:
            try:
                store.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError as error:
                raise FloodmarkError(f"Cannot lock {path}: {error}. Try again.") from None
            yield

    def resume(self, *ids: int) -> None:
        with self.doing("resume", *ids):
            for id in ids:
                self.processes[id].resume()

    def _end(self, ids: Sequence[int], number: signal.Signals) -> None:
        processes = [self.processes[id] for id in ids]
        for process in processes:
            process.send(number)
        deadline = time.monotonic() + STOP_LIMIT_S
        for process in processes:
            process.resume()
        for process in processes:
            if not process.await_end(max(deadline - time.monotonic(), 0)):
                process.send(signal.SIGKILL)
                process.await_end()
        for id, survivor in self.processes.items():
            if (faults := self.mischief.faults_of(id)).cut_from:
                survivor.impose(replace(faults, ended=tuple(ids)))

    # The network and requests

    def isolate(self, *ids: int, clients: bool = False) -> None:
        with self._changing("isolate", *ids, detail="from clients too" if clients else ""):
            self.mischief.isolated |= dict.fromkeys(ids, clients)

    def cut(self, a: int, b: int) -> None:
        with self._changing("cut", a, b):
            self.mischief.cut(a, b)

    def slow(self, id: int, ms: int) -> None:
        with self._changing("slow", id, detail=f"by {ms} ms"):
            self.mischief.slow(id, ms)

    def heal(self) -> None:
        with self._changing("heal"):
            self.mischief.clear()

    def break_requests(
        self, api: str, effect: Effect, value: int | str, *, times: int, topic: str | None
    ) -> RequestFault:
        detail = f"{times} x {api}{f' of {topic}' if topic else ''}: {effect} {value or ''}"
        with self._changing("break requests:", detail=detail):
            return self.mischief.break_requests(api, effect, value, times=times, topic=topic)

    @contextmanager
    def _changing(self, what: str, *ids: int, detail: str = "") -> Iterator[None]:
        with self.doing(what, *ids, detail=detail):
            yield
            for id, process in self.processes.items():
                process.impose(self.mischief.faults_of(id))


@contextmanager
def temporary_cluster(
    brokers: int, settings: Mapping[str, str], zookeeper: str | None = None
) -> Iterator[Supervisor]:
    """Started, on free ports, with its data in a folder that goes with it."""
    data = Path(tempfile.gettempdir(), f"floodmark-cluster-{os.urandom(8).hex()}")
    check_data_directory(data, origin="TMPDIR")
    plan = plan_throwaway_cluster(data, brokers=brokers, zookeeper=zookeeper, overrides=settings)
    for warning in plan.warnings:
        warnings.warn(warning, stacklevel=1)
    data.mkdir(mode=0o700)
    with Supervisor(plan, is_temporary=True) as cluster:
        cluster.start()
        yield cluster
