"""A profile is a combination of replication settings. The broker sees only its topic settings."""

from dataclasses import dataclass
from typing import Literal

from floodmark.config.topic import FLUSH_ON_ONE_MACHINE

Acks = Literal["all", "1", "0"]
ACKS: tuple[Acks, ...] = ("all", "1", "0")


@dataclass(frozen=True)
class Profile:
    replication_factor: int
    min_insync_replicas: int
    unclean: bool
    acks: Acks
    fsync: bool = False
    fsync_on_one_machine: bool = True

    @property
    def topic_settings(self) -> dict[str, str]:
        settings = {
            "min.insync.replicas": str(self.min_insync_replicas),
            "unclean.leader.election.enable": str(self.unclean).lower(),
        }
        if self.fsync:
            settings["flush.messages"] = "1"
        if not self.fsync_on_one_machine:
            settings[FLUSH_ON_ONE_MACHINE] = "false"
        return settings

    @property
    def client_settings(self) -> dict[str, str]:
        # An idempotent producer needs acks=all.
        return {"acks": self.acks, "enable.idempotence": str(self.acks == "all").lower()}


PROFILES = {
    "finance": Profile(5, 3, unclean=False, acks="all", fsync=True),
    "balanced": Profile(3, 2, unclean=False, acks="all"),
    "available": Profile(3, 1, unclean=True, acks="all"),
    "logs": Profile(2, 1, unclean=True, acks="1", fsync_on_one_machine=False),
    "metrics": Profile(1, 1, unclean=True, acks="1", fsync_on_one_machine=False),
}
