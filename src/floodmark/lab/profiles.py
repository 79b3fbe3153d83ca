"""Named choices of the replication settings. They are ordinary Kafka settings, and nothing more."""

from dataclasses import dataclass
from typing import Literal

Acks = Literal["all", "1", "0"]
ACKS: tuple[Acks, ...] = ("all", "1", "0")


@dataclass(frozen=True)
class Choice:
    replication_factor: int
    min_insync_replicas: int
    unclean: bool
    acks: Acks
    fsync: bool = False

    @property
    def topic_settings(self) -> dict[str, str]:
        return {
            "min.insync.replicas": str(self.min_insync_replicas),
            "unclean.leader.election.enable": str(self.unclean).lower(),
        } | ({"flush.messages": "1"} if self.fsync else {})

    @property
    def client_settings(self) -> dict[str, str]:
        # Idempotence needs acks=all.
        return {"acks": self.acks, "enable.idempotence": str(self.acks == "all").lower()}


PROFILES = {
    "finance": Choice(5, 3, unclean=False, acks="all", fsync=True),
    "balanced": Choice(3, 2, unclean=False, acks="all"),
    "available": Choice(3, 1, unclean=True, acks="all"),
    "logs": Choice(2, 1, unclean=True, acks="1"),
    "metrics": Choice(1, 1, unclean=True, acks="1"),
}
