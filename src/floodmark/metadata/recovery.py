"""Choosing a leader when no running replica is known to be complete.

Each running replica reports its log to the metadata log, and the choice is made from the reports.
"""

from typing import NamedTuple

from floodmark.events import name_brokers
from floodmark.metadata.image import Image
from floodmark.metadata.ledger import holds
from floodmark.metadata.model import LogReport, PartitionState


class Choice(NamedTuple):
    leader: int
    unclean: bool


def choose_leader(image: Image, state: PartitionState, *, allow_unclean: bool) -> Choice | None:
    if not state.reports or _unreported(image, state):
        return None
    unclean = bool(_absent(image, state))
    if unclean and not allow_unclean:
        return None
    return Choice(most_complete(state).broker, unclean)


def most_complete(state: PartitionState) -> LogReport:
    reports = sorted(state.reports, key=lambda report: state.replicas.index(report.broker))
    candidates = [report for report in reports if report.broker in state.last_known_elr]
    # After a restore every replica is a candidate, also one whose newest epoch never committed.
    known = [report.committed for report in candidates if report.committed]
    whole = [report for report in candidates if all(holds(report, each) for each in known)]
    best = max(whole or candidates or reports, key=lambda report: report.tip)
    # A replica that left the ISR earlier can hold a newer epoch that never committed, so its tip
    # proves nothing. It wins only by holding all that the best candidate holds, and more.
    longer = [report for report in reports if report.tip > best.tip and report.contains(best)]
    return max(longer, key=lambda report: report.tip, default=best)


def why_offline(image: Image, state: PartitionState) -> str:
    if absent := _absent(image, state):
        return (
            f"waiting for {name_brokers(absent)}, which may hold committed records that no running "
            "replica has; an unclean election gives those up"
        )
    return "the replicas are comparing their logs to elect the most complete"


def _absent(image: Image, state: PartitionState) -> list[int]:
    return sorted(r for r in (*state.elr, *state.last_known_elr) if not is_up(image, state, r))


def _unreported(image: Image, state: PartitionState) -> list[int]:
    reported = [report.broker for report in state.reports]
    return [r for r in state.replicas if is_up(image, state, r) and r not in reported]


def is_up(image: Image, state: PartitionState, replica: int) -> bool:
    return image.is_running(replica) and replica not in state.offline_replicas
