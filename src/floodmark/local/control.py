"""Other processes of this user send commands to the supervisor of `floodmark up` through here.

The supervisor listens on a Unix socket in a folder that only this user may enter. Symbolic links in
the data directory, and links named after each broker's port, point to the socket. A connection
carries one `Action` and one `ActionResult`, each as a line of JSON. The supervisor of
`floodmark run` keeps its socket in a temporary folder, and names it in a variable.
"""

import os
import socket
import socketserver
import stat
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec

from floodmark.errors import FloodmarkError
from floodmark.local.active_faults import hits
from floodmark.local.messages import Effect, RequestFilter, as_line
from floodmark.local.supervisor import Supervisor

LINK_NAME = "control.sock"
SOCKET_VARIABLE = "FLOODMARK_CONTROL_SOCKET"
MAX_ACTION_BYTES = 1 << 20
_REQUEST_TIMEOUT_S = 10

ProcessAction = Literal["start", "stop", "kill", "restart", "pause", "resume", "power_cut", "wipe"]
GroupAction = Literal["rebalance", "expire_member"]
NetworkAction = Literal["isolate", "cut", "slow", "heal"]


class Action(msgspec.Struct, forbid_unknown_fields=True):
    do: ProcessAction | NetworkAction | Effect | GroupAction | Literal["status", "down"]
    brokers: list[int] = []
    leader_of: list[tuple[str, int]] = []  # These partitions' leaders are added to `brokers`.
    coordinator_of: list[str] = []  # So are these groups' coordinators.
    clients: bool = False
    ms: int = 0
    api: str = ""
    error: str = ""
    times: int = 1
    after: int = 0
    topic: str | None = None
    group: str | None = None
    client_id: str | None = None
    member: str | None = None


class BrokerStatus(msgspec.Struct):
    id: int
    state: Literal["running", "paused", "down"]
    pid: int | None
    cut_from: list[str]
    delay_ms: int


class ActionResult(msgspec.Struct):
    error: str | None = None
    brokers: list[BrokerStatus] = []
    requests_left_to_break: int = 0
    aimed_at: list[int] = []
    expired_member: str | None = None


def perform(cluster: Supervisor, action: Action) -> ActionResult:
    # Importing the admin client would slow the start of `floodmark up`.
    from floodmark.local import group_faults, reach

    leaders = [reach.leader_of(cluster, *each) for each in action.leader_of]
    coordinators = [reach.coordinator_of(cluster, each) for each in action.coordinator_of]
    brokers, expired = [*action.brokers, *leaders, *coordinators], None
    match action.do, brokers:
        case "status", []:
            pass
        case "heal", []:
            cluster.heal()
        case "isolate", [_, *_]:
            cluster.isolate(*brokers, clients=action.clients)
        case "cut", [a, b]:
            cluster.cut(a, b)
        case "slow", [id]:
            cluster.slow(id, action.ms)
        case (("error" | "delay" | "drop") as effect, []):
            value = action.error if effect == "error" else action.ms
            filter = RequestFilter(action.topic, action.group, action.client_id)
            cluster.break_requests(
                action.api, effect, value, filter, times=action.times, after=action.after
            )
        case "rebalance", []:
            group_faults.rebalance(cluster, action.group or "")
        case "expire_member", []:
            member = group_faults.expire_member(cluster, action.group or "", action.member)
            expired = member.member_id
        case (verb, ids) if verb in get_args(ProcessAction) and (ids or verb == "start"):
            getattr(cluster, verb)(*dict.fromkeys(ids))
        case _:
            raise FloodmarkError(f"{action.do} cannot take {len(brokers)} broker(s).")
    left = sum(each.times - hits(each) for each in cluster.active_faults.requests)
    statuses = [_status(cluster, id) for id in cluster.ids]
    return ActionResult(None, statuses, left, list(dict.fromkeys(brokers)), expired)


def _status(cluster: Supervisor, id: int) -> BrokerStatus:
    faults, process = cluster.active_faults.faults_of(id), cluster.processes[id]
    others = {"store": faults.cut_from_store, "clients": faults.cut_from_clients}
    return BrokerStatus(
        id,
        "down" if process.has_ended else "paused" if process.is_paused else "running",
        None if process.has_ended else process.pid,
        [*map(str, faults.cut_from), *(name for name, is_cut in others.items() if is_cut)],
        faults.delay_ms,
    )


def socket_folder() -> Path:
    # The data directory may lie too deep: a socket's path may have only about 100 bytes.
    folder = Path(tempfile.gettempdir(), f"floodmark-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode != stat.S_IFDIR | 0o700:
        raise FloodmarkError(f"{folder} is open to other users. Remove it, or set TMPDIR.")
    return folder


def new_socket_path() -> Path:
    return socket_folder() / f"{os.urandom(6).hex()}.sock"


@contextmanager
def listening(
    cluster: Supervisor, path: Path, stop: Callable[[], None] | None = None
) -> Iterator[Callable[[], None]]:
    """Serve the socket. Faults wait until the caller runs the function that is yielded.

    `floodmark down` calls `stop` at any time, and then waits for this process to exit.
    """
    takes_faults = threading.Event()

    class Server(socketserver.ThreadingUnixStreamServer):
        daemon_threads = True

        def shutdown_request(self, request: Any) -> None:
            request.close()  # A shutdown would end the copy that is kept for `down` too.

    class Handler(socketserver.StreamRequestHandler):
        timeout = _REQUEST_TIMEOUT_S

        def handle(self) -> None:
            with suppress(OSError):
                try:
                    action = msgspec.json.decode(self.rfile.readline(MAX_ACTION_BYTES), type=Action)
                    if action.do == "down":
                        self._go_down()
                        return
                    takes_faults.wait()
                    result = perform(cluster, action)
                except (FloodmarkError, msgspec.DecodeError) as error:
                    result = ActionResult(str(error))
                self.wfile.write(as_line(result))

        def _go_down(self) -> None:
            if stop is None:
                raise FloodmarkError(
                    "This cluster belongs to `floodmark run`, and stops when its command ends."
                )
            os.dup(self.request.fileno())  # Only this process's exit closes the copy.
            self.wfile.write(as_line(ActionResult()))
            stop()

    links = [cluster.plan.data / LINK_NAME]
    links += [path.with_name(str(each.port)) for each in cluster.plan.brokers]
    try:
        server = Server(str(path), Handler)
    except OSError as error:
        cure = "Set TMPDIR to a shorter path."
        raise FloodmarkError(f"Cannot listen on {path}: {error}. {cure}") from None
    try:
        for link in links:
            link.unlink(missing_ok=True)
            link.symlink_to(path)
    except OSError as error:
        cure = "Use a file system that has symbolic links."
        raise FloodmarkError(f"Cannot make the link {link}: {error.strerror}. {cure}") from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield takes_faults.set
    finally:
        for link in links:
            if link.resolve() == path.resolve():
                link.unlink()


def ports_beside(port: int) -> list[int]:
    """Return the other brokers' ports, if a running `floodmark up` has a broker on `port`."""
    with suppress(OSError, FloodmarkError), socket.socket(socket.AF_UNIX) as probe:
        path = (socket_folder() / str(port)).resolve()
        probe.setblocking(False)  # A suspended supervisor must not block the caller.
        probe.connect(str(path))
        links = (each for each in path.parent.glob("[0-9]*") if each.is_symlink())
        return sorted({int(each.name) for each in links if each.resolve() == path} - {port})
    return []


def ask(link: Path, action: Action) -> ActionResult | None:
    """Send the action to the supervisor behind `link`. Return None if no supervisor listens."""
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(os.path.realpath(link))
        except OSError:
            return None
        answer = b""
        with suppress(ConnectionError):
            connection.sendall(as_line(action))
            answer = connection.makefile("rb").read()
    if not answer:
        raise FloodmarkError("`floodmark up` ended before it answered.")
    result = msgspec.json.decode(answer, type=ActionResult)
    if result.error:
        raise FloodmarkError(result.error)
    return result
