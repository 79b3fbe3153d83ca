"""The supervisor keeps the injected network and request faults here, and derives each broker's."""

import os
import re
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from floodmark.config.setting import closest, quoted
from floodmark.errors import FloodmarkError
from floodmark.local.messages import Effect, Faults, RequestFault, RequestFilter
from floodmark.local.request_filter import check_filter
from floodmark.protocol.errors import ErrorCode

MAX_DELAY_MS = 3_600_000
MAX_TIMES = 1_000_000
MAX_REQUEST_FAULTS = 100


class ActiveFaults:
    def __init__(self, ids: list[int], counter_folder: Path, log_file: Path) -> None:
        self.isolated: dict[int, bool] = {}  # A value is true if clients are cut off too.
        self.cuts: dict[tuple[int, int], None] = {}  # The first broker cannot reach the second.
        self.delays_ms: dict[int, int] = {}
        self.requests: list[RequestFault] = []
        self._ids = ids
        self._counter_folder = counter_folder
        self._log_file = log_file
        self._serials = count(1)
        self._heals = 0

    def faults_of(self, id: int) -> Faults:
        return Faults(
            next(self._serials),
            tuple(other for other in self._ids if other != id and self._are_cut(id, other)),
            cut_from_store=id in self.isolated,
            cut_from_clients=self.isolated.get(id, False),
            delay_ms=self.delays_ms.get(id, 0),
            requests=tuple(self.requests),
            heals=self._heals,
        )

    def _are_cut(self, a: int, b: int) -> bool:
        return a in self.isolated or b in self.isolated or (a, b) in self.cuts

    def clear(self) -> None:
        self.isolated, self.cuts, self.delays_ms, self.requests = {}, {}, {}, []
        self._heals += 1

    def cut(self, a: int, b: int, *, one_way: bool) -> None:
        if a == b:
            raise FloodmarkError(f"Broker {a} cannot be cut off from itself. Name two brokers.")
        self.cuts |= dict.fromkeys([(a, b)] if one_way else [(a, b), (b, a)])

    def slow(self, id: int, ms: int) -> None:
        self.delays_ms[id] = _in_range("A delay in ms", ms, 0, MAX_DELAY_MS)

    def break_requests(
        self,
        api: str,
        effect: Effect,
        value: int | str,
        filter: RequestFilter,
        *,
        times: int,
        after: int,
    ) -> RequestFault:
        self.requests = [each for each in self.requests if hits(each) < each.times]
        if len(self.requests) >= MAX_REQUEST_FAULTS:
            raise FloodmarkError(f"{MAX_REQUEST_FAULTS} request faults are waiting. Heal first.")
        self._counter_folder.mkdir(exist_ok=True)
        (name, key), tally = _find_api(api), str(self._counter_folder / os.urandom(8).hex())
        check_filter(filter, name)
        if effect == "error":
            value = _error_code(value)
        else:
            value = _in_range("A delay in ms", value, 0, MAX_DELAY_MS)
        times = _in_range("The number of requests", times, 1, MAX_TIMES)
        after = _in_range("The number of requests that pass first", after, 0, MAX_TIMES)
        log = str(self._log_file)
        fault = RequestFault(key, effect, value, filter, after, times, tally, log)
        self.requests.append(fault)
        return fault


def hits(fault: RequestFault) -> int:
    tally = Path(fault.tally)
    matches = tally.stat().st_size if tally.exists() else 0
    return min(max(matches - fault.after, 0), fault.times)


def _in_range(what: str, value: object, lowest: int, highest: int) -> int:
    if not (isinstance(value, int | float) and lowest <= value <= highest):
        raise FloodmarkError(f"{what} must be a number from {lowest} to {highest}, not {value!r}.")
    return round(value)


def _find_api(name: str) -> tuple[str, int]:
    from floodmark.protocol import generated
    from floodmark.protocol.schema import Api

    keys = {each.name: each.key for each in vars(generated).values() if isinstance(each, Api)}
    found = _match_name("API", name, keys)
    return found, keys[found]


def _error_code(error: int | str) -> int:
    if isinstance(error, str) and not re.fullmatch("-?[0-9]{1,5}", error):
        error = ErrorCode[_match_name("error", error, ErrorCode.__members__)]
    if not int(error) or not -1 <= int(error) < 2**15:
        raise FloodmarkError(f"{error} is no error code. Name one such as NOT_ENOUGH_REPLICAS.")
    return int(error)


def _match_name(kind: str, name: str, names: Iterable[str]) -> str:
    def fold(text: str) -> str:
        return re.sub("[-_ ]", "", text).lower()

    by_folded = {fold(each): each for each in names}
    if (folded := fold(str(name))) in by_folded:
        return by_folded[folded]
    guess = closest(folded, by_folded, similarity=0.6)
    cure = f"Did you mean {by_folded[guess]}?" if guess else "Use Kafka's name for it."
    raise FloodmarkError(f"There is no {kind} {quoted(str(name))}. {cure}")
